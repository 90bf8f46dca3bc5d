"""Lets an output take the memory of an input, as an optimizer's new weights do."""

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
    layouts = {store.layout for store in kernel.stores if store.buffer is new}
    reads = [s for s in kernel.scalars if isinstance(s, Load | Lookup) and s.buffer is old]
    return not reads or (
        is_map(kernel)
        and all(store.sharing == UNSHARED for store in kernel.stores)
        and all(isinstance(read, Load) and {read.index} == layouts for read in reads)
    )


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
