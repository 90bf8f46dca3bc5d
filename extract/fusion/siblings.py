"""Kernels with several outputs."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from eqsat._core.index.sizes import magnitude
from eqsat._core.plan.kernel import Kernel, Load
from eqsat._core.plan.plan import Work
from eqsat.extract.fusion.buffers import Buffers
from eqsat.extract.fusion.cuts import Cuts
from eqsat.extract.fusion.launches import fits


class Siblings:
    """Independent reductions of equal shape, together in one kernel.

    Selection must see these, or it could split two sums of one tensor by different factors and so
    read the tensor twice.
    """

    def __init__(self, buffers: Buffers, cuts: Cuts) -> None:
        self._buffers, self._cuts = buffers, cuts
        self._results = {*buffers.reductions, *buffers.outputs}
        self._groups: dict[Hashable, list[Kernel]] = defaultdict(list)

    @property
    def kernels(self) -> list[Kernel]:
        return [k for groups in self._groups.values() for k in groups if len(k.stores) > 1]

    def add(self, work: Work, same_inputs: bool) -> tuple[Kernel, Kernel] | None:
        """Takes work in rank order. Returns the group that it joins, before and after."""
        if not (isinstance(work, Kernel) and work.reductions and work.row_stores):
            return None
        if work.outputs[0] not in self._results or not self._cuts.can_fuse(work):
            return None
        columns = max((reduction.columns for reduction in work.reductions), key=magnitude)
        groups = self._groups[work.rows, columns, same_inputs and frozenset(work.inputs)]
        if groups and work.outputs[0] in groups[-1].outputs:
            return None
        joined = together(groups[-1], work) if groups else None
        if joined and fits(joined) and self._buffers.may_feed(joined.inputs, joined.outputs[0]):
            before, groups[-1] = groups[-1], joined
            return before, joined
        groups.append(work)
        return None


def multi_output_kernels(
    works: Sequence[Work], buffers: Buffers, cuts: Cuts, is_arithmetic_costly: bool
) -> list[Kernel]:
    """The joins that decide how to split, and so must be in the pool before anything is chosen."""
    kernels = [work for work in works if isinstance(work, Kernel)]
    siblings = Siblings(buffers, cuts)
    for kernel in sorted(kernels, key=lambda kernel: buffers.rank[kernel.outputs[0]]):
        for same_inputs in True, False:
            siblings.add(kernel, same_inputs)
    found = [*siblings.kernels, *_with_folds(kernels, buffers)]
    if is_arithmetic_costly:
        found += _sharing_reductions(kernels, buffers, cuts)
    return list(dict.fromkeys(found))


def _with_folds(kernels: Sequence[Kernel], buffers: Buffers) -> Iterator[Kernel]:
    """Each kernel that reduces rows, with the column partials of what it reads as further outputs.

    Selection must see these, or it would cut the columns into parts that suit them alone.
    """
    folds: dict[int, dict[int, list[Kernel]]] = defaultdict(lambda: defaultdict(list))
    for kernel in kernels:
        if kernel.folds:
            folds[kernel.rows][kernel.owned_rows].append(kernel)
    for host in (kernel for kernel in kernels if kernel.reductions and not kernel.folds):
        at_hand = {*host.inputs, *host.outputs}
        for guests in folds[host.rows].values():
            joined = host
            for guest in guests:
                if at_hand.issuperset(guest.inputs) and guest.outputs[0] not in joined.outputs:
                    both = together(joined, guest)
                    if fits(both) and all(buffers.may_feed(both.inputs, b) for b in both.outputs):
                        joined = both
            if joined is not host:
                yield joined


def _sharing_reductions(
    kernels: Sequence[Kernel], buffers: Buffers, cuts: Cuts
) -> Iterator[Kernel]:
    """Kernels for different outputs of the graph, joined if they make the same reduction.

    Selection must see these, or it would store for one output what both could work out at once.
    """
    groups: dict[Hashable, Kernel] = {}
    place = {buffer: i for i, buffer in enumerate(buffers.outputs)}
    finals = (kernel for kernel in kernels if kernel.outputs[0] in place and not kernel.folds)
    for work in sorted(finals, key=lambda kernel: place[kernel.outputs[0]]):
        if work.reductions and cuts.can_fuse(work):
            key = work.rows, frozenset(work.inputs), work.reductions[0]
            if work.outputs[0] not in (group := groups.setdefault(key, work)).outputs:
                both = together(group, work)
                if fits(both) and all(buffers.may_feed(both.inputs, b) for b in both.outputs):
                    groups[key] = both
                    yield both


def together(first: Kernel, second: Kernel) -> Kernel:
    """What one wrote and the other read at the same point now stays in a register."""
    both = Kernel(first.stores + second.stores)
    if set(both.inputs).isdisjoint(both.outputs):
        return both
    finished = (store for store in both.stores if not store.sharing.fold)
    return both.replacing({Load(store.buffer, store.layout): store.value for store in finished})
