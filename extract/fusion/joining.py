"""Proposes joins of a plan's kernels. They are candidates, which the solver may or may not take.

Two kernels become one with several outputs if they share their rows. If they do not, the e-graph
may know the stores of one in the rows of the other.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

from eqsat._core.plan.kernel import Buffer, Kernel, Load, Lookup, Store
from eqsat._core.plan.plan import Copy, Step, Work
from eqsat.extract.fusion.cuts import Cuts
from eqsat.extract.fusion.launches import MAX_BUFFERS, fits
from eqsat.extract.fusion.pricing import Pricer
from eqsat.extract.fusion.siblings import together

WINDOW = 16  # How far apart in the plan two kernels may be, which keeps the search linear.


Joiner: TypeAlias = Callable[[Step, Step, Counter[Buffer], Cuts], Iterator[Work]]


def joined(
    steps: list[Step],
    outputs: Sequence[Buffer],
    cuts: Cuts,
    pricer: Pricer,
    out_of_time: Callable[[], bool],
) -> Iterator[list[Step]]:
    """The plan with kernels that share their rows joined, and then in the fewest launches."""
    copies: dict[Work, Step] = {}

    def as_kernel(step: Step) -> Step:
        """A copy may join a kernel. It stays the library's if it does not."""
        if not (isinstance(step.work, Copy) and cuts.has_fusion):
            return step
        kernel = Kernel((next(cuts.stores(step.work.target)),))
        copies[kernel] = step
        return replace(pricer.price(kernel), predicted_us=step.predicted_us)

    steps = _in_pairs(list(map(as_kernel, steps)), cuts, pricer, out_of_time)
    steps = merge(steps, outputs, _sharing_rows, cuts, pricer, out_of_time)
    steps = _without_unused(steps, outputs, pricer)
    for plan in steps, pricer.target.packed(steps, outputs, cuts, pricer, out_of_time):
        yield [copies.get(step.work, step) for step in plan]


def _in_pairs(
    steps: list[Step], cuts: Cuts, pricer: Pricer, out_of_time: Callable[[], bool]
) -> list[Step]:
    """Halves a long plan by joining neighbours that read the same, as often as that pays.

    A kernel that grew by one store at a time would be priced again for each.
    """

    def paired(pair: Sequence[Step]) -> Sequence[Step]:
        match [step.work for step in pair]:
            case [Kernel() as a, Kernel() as b] if (a.rows, a.inputs) == (b.rows, b.inputs):
                may_join = cuts.can_fuse(a) and cuts.can_fuse(b) and not (a.folds or b.folds)
                if may_join and fits(both := together(a, b)) and not out_of_time():
                    is_cheaper = pricer.price(both).predicted_us < sum(x.predicted_us for x in pair)
                    return [pricer.price(both)] if is_cheaper else pair
        return pair

    before = math.inf
    while WINDOW < len(steps) < before:
        before = len(steps)
        steps = [step for i in range(0, len(steps), 2) for step in paired(steps[i : i + 2])]
    return steps


def merge(
    steps: Sequence[Step],
    outputs: Sequence[Buffer],
    joins: Joiner,
    cuts: Cuts,
    pricer: Pricer,
    out_of_time: Callable[[], bool],
) -> list[Step]:
    plan = list(steps)
    readers = Counter([*outputs, *(buffer for step in plan for buffer in step.work.inputs)])
    later = 1
    while later < len(plan) and not out_of_time():
        best: tuple[float, int, Step] | None = None
        for earlier in range(max(later - WINDOW, 0), later):
            first, second = plan[earlier], plan[later]
            if not (first.segments and second.segments):
                continue
            waiting = _waiting_for(first, plan[earlier + 1 : later])
            if any(b in second.work.inputs for step in waiting for b in step.work.outputs):
                continue
            for both in map(pricer.price, joins(first, second, readers, cuts)):
                saved_us = first.predicted_us + second.predicted_us - both.predicted_us
                if saved_us > (best[0] if best else 0):
                    best = saved_us, earlier, both
        if best is None:
            later += 1
            continue
        _, earlier, both = best
        readers.subtract([*plan[earlier].work.inputs, *plan[later].work.inputs])
        readers.update(both.work.inputs)
        between = plan[earlier + 1 : later]
        waiting = _waiting_for(plan[earlier], between)
        free = [step for step in between if step not in waiting]
        plan[earlier : later + 1] = [*free, both, *waiting]
        later = earlier + len(free)
    return plan


def _waiting_for(step: Step, following: Sequence[Step]) -> list[Step]:
    """The steps that depend on `step`, directly or not."""
    tainted, waiting = set(step.work.outputs), []
    for other in following:
        if tainted.intersection(other.work.inputs):
            tainted.update(other.work.outputs)
            waiting.append(other)
    return waiting


def _sharing_rows(a: Step, b: Step, readers: Counter[Buffer], cuts: Cuts) -> Iterator[Kernel]:
    first, second = a.work, b.work
    if not (isinstance(first, Kernel) and isinstance(second, Kernel)):
        return
    at_hand = {*first.inputs, *first.outputs, *second.inputs, *second.outputs}
    written = {*first.outputs, *second.outputs}
    if len(written) > MAX_BUFFERS + 1 or len(at_hand - written) > MAX_BUFFERS:
        return
    if not (cuts.can_fuse(first) and cuts.can_fuse(second)):
        return
    pairs = [(first, second)] if first.rows == second.rows else []
    for host, guest in ((first, second), (second, first)):
        is_in_place = host.rows == guest.rows and _agree(host, guest)
        if (host.needs_rows or guest.outputs[0] in cuts.copies) and not is_in_place:
            moved = [_in_rows_of(host, buffer, at_hand, cuts) for buffer in guest.outputs]
            if all(moved):
                pairs.append((host, Kernel(tuple(filter(None, moved)))))
    for one, other in pairs:
        if one.folds and other.folds and one.owned_rows != other.owned_rows:
            continue
        both = together(one, other)
        stores = [
            store
            for store in both.stores
            if readers[store.buffer] > (store.buffer in second.inputs)
        ]
        if stores and set(both.inputs).isdisjoint(both.outputs) and fits(both):
            yield Kernel(tuple(stores))


def _without_unused(steps: Sequence[Step], outputs: Sequence[Buffer], pricer: Pricer) -> list[Step]:
    wanted, kept = set(outputs), []
    for step in reversed(steps):
        if not wanted.isdisjoint(step.work.outputs):
            if isinstance(step.work, Kernel) and not wanted.issuperset(step.work.outputs):
                step = pricer.price(
                    Kernel(tuple(s for s in step.work.stores if s.buffer in wanted))
                )
            kept.append(step)
            wanted.update(step.work.inputs)
    return kept[::-1]


def _in_rows_of(host: Kernel, buffer: Buffer, at_hand: set[Buffer], cuts: Cuts) -> Store | None:
    """A store of `buffer` that could run inside `host`, with no input that neither had before."""
    for store in cuts.stores(buffer, host.rows):
        guest = Kernel((store,))
        if not guest.folds and at_hand.issuperset(guest.inputs) and _agree(host, guest):
            return store
    return None


def _agree(a: Kernel, b: Kernel) -> bool:
    """Whether each reads the other's outputs only at the place where they are written."""

    def agrees(reader: Kernel, writer: Kernel) -> bool:
        written = {Load(store.buffer, store.layout) for store in writer.stores}
        reads = (s for s in reader.scalars if isinstance(s, Load | Lookup))
        return all(read in written for read in reads if read.buffer in writer.outputs)

    return agrees(a, b) and agrees(b, a)
