"""Lets an output take the memory of an input, as an optimizer's new weights do."""

import itertools
from collections.abc import Mapping
from dataclasses import replace

from eqsat._core.cpu.nest import is_map
from eqsat._core.cpu.schedule import Loops
from eqsat._core.plan.kernel import UNSHARED, Buffer, Kernel, Load, Lookup
from eqsat._core.plan.plan import Plan
from eqsat._core.plan.renaming import renamed_kernel


def may_overwrite(plan: Plan, old: Buffer, new: Buffer) -> bool:
    """Whether each element of `old` is read for the last time just as its new value is stored."""
    writers = [i for i, step in enumerate(plan.steps) if new in step.work.outputs]
    if (old.dtype, old.size) != (new.dtype, new.size) or len(writers) != 1:
        return False
    step, *later = plan.steps[writers[0] :]
    users = [kernel for kernel, _ in step.segments if old in kernel.inputs or new in kernel.outputs]
    if len(users) != 1 or any(old in each.work.inputs for each in later):
        return False
    (kernel,) = users
    stores = [store for store in kernel.stores if store.buffer is new]
    reads = [s for s in kernel.scalars if isinstance(s, Load | Lookup) and s.buffer is old]
    if not reads:
        return True
    store, *others = stores
    if others or store.sharing != UNSHARED or kernel.group > 1:
        return False
    if not all(isinstance(read, Load) and read.index == store.layout for read in reads):
        return False
    # A tile computes all its values before it stores any, but a later sweep would load again.
    after = itertools.dropwhile(lambda sweep: store not in sweep.stores, kernel.sweeps)
    is_last = not any(read in sweep.scalars for sweep in list(after)[1:] for read in reads)
    return is_map(kernel) or (store.columns != 1 and is_last)


def overwriting(
    kernel: Kernel, schedule: Loops, successors: Mapping[Buffer, Buffer]
) -> tuple[Kernel, Loops]:
    """The kernel reads an input through the output that succeeds it, so no two pointers alias.

    It does not stream: the lines are in the cache already, and a peeled row is computed twice.
    """
    own = {old: new for old, new in successors.items() if new in kernel.outputs}
    if not own:
        return kernel, schedule
    return renamed_kernel(kernel, lambda x: own.get(x, x)), replace(schedule, streams=False)
