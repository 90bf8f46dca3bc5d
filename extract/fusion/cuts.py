"""Candidate kernels, enumerated like priority cuts in FPGA mapping.

A *cut* of a scalar class is one expression for it, which stops at loads. There are exponentially
many, so each class keeps a few: the most promising by a quick score, and some of each kind.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from eqsat._core.egraph.snapshot import ENode, Snapshot
from eqsat._core.index import access
from eqsat._core.index.expressions import Index, Variable
from eqsat._core.index.sizes import divides, magnitude
from eqsat._core.plan.kernel import (
    UNSHARED,
    Apply,
    Buffer,
    GroupReduce,
    Immediate,
    Kernel,
    Load,
    Lookup,
    Position,
    RowReduce,
    RowScan,
    Scalar,
    Select,
    Store,
)
from eqsat._core.support.dag import postorder
from eqsat.extract.fusion.buffers import Buffers
from eqsat.extract.fusion.pricing import Pricer
from eqsat.extract.fusion.traffic import bytes_read

MAX_READS = 64
READ_COUNTS_KEPT = 2
PRODUCTS_KEPT = 4
COSTLY_INSTRUCTIONS = 12
TIE_BREAK_US = 1e-6  # The score counts bytes and stored values. Arithmetic only breaks its ties.

_SCALARS = {
    kind.__name__: kind
    for kind in (Immediate, Position, Apply, Select, RowReduce, GroupReduce, RowScan)
}


class Cut(NamedTuple):
    scalar: Scalar
    reads: frozenset[Load | Lookup]
    reductions: frozenset[RowReduce]
    depth: int  # Instructions on the longest path.
    score: float
    scalars: frozenset[Scalar]
    work: int  # The instructions of all those, at all the points where each differs.


class Cuts:
    """`flow_us` estimates what it costs each reader to have a buffer stored.

    The caller fills it in rank order, and a buffer is not loaded before it has an entry.
    """

    def __init__(self, egraph: Snapshot, buffers: Buffers, pricer: Pricer, best_kept: int) -> None:
        self.flow_us: dict[Buffer, float] = {}
        self._egraph, self._buffers, self.copies = egraph, buffers, buffers.copies
        self._target, self._device, self._best_kept = pricer.target, pricer.device, best_kept
        self._sampled = pricer.sampled
        self.has_fusion = any(buffers.stores.values())
        self._inlined: dict[int, list[Cut]] = {}
        self._domain = cache(self._smallest_domain)
        self._own_us, self._work = cache(self._own_time), cache(self._own_work)
        self._load_cut = cache(self._cut)

    def stores(self, buffer: Buffer, rows: int | None = None) -> Iterator[Store]:
        """Ways to fill `buffer` from lower ranks, the most promising of each layout first."""
        if source := self._buffers.copies.get(buffer):
            layouts = self._layouts(source, rows or 1)
            yield from (Store(buffer, layout, Load(source, layout)) for layout in layouts)
        for enode in self._buffers.stores[buffer]:
            (layout, _, sharing), (value,) = enode.attributes, enode.children
            if rows in (None, access.rows(layout)):
                self._explore(value)
                for cut in self._options(value, below=buffer):
                    if self._buffers.may_feed((read.buffer for read in cut.reads), buffer):
                        yield Store(buffer, layout, cut.scalar, sharing)

    def can_fuse(self, kernel: Kernel) -> bool:
        """Whether the rules have shown that what `kernel` stores can be computed in place."""
        return all(
            store.buffer in self._buffers.copies
            or any(
                self._is_inlined(enode, store.buffer)
                for enode in self._buffers.stores[store.buffer]
                if enode.attributes[0] is store.layout
            )
            for store in kernel.stores
        )

    def can_fuse_into(self, buffer: Buffer) -> bool:
        return any(self._is_inlined(enode, buffer) for enode in self._buffers.stores[buffer])

    def _layouts(self, buffer: Buffer, rows: int) -> list[Index]:
        """Those with so many rows that it may be stored in, and then the plainest."""
        known = (e.attributes for e in self._buffers.stores[buffer])
        found = [a for a, _, sharing in known if sharing == UNSHARED and access.rows(a) == rows]
        is_whole = divides(rows, buffer.size)
        return [*found, access.in_rows((rows, buffer.size // rows), [1])] if is_whole else found

    def _is_inlined(self, store: ENode, buffer: Buffer) -> bool:
        values = self._egraph.classes[store.children[0]]
        return any(e.head != "Load" or self._buffers.operands(e) != [buffer] for e in values)

    def _explore(self, root: int) -> None:
        def unexplored(number: int) -> list[int]:
            operands = (n for e in self._egraph.classes[number] for n in self._scalar_operands(e))
            return [n for n in operands if n not in self._inlined]

        for number in postorder([] if root in self._inlined else [root], unexplored):
            enodes = (enode for enode in self._egraph.classes[number] if enode.head != "Load")
            cuts = (cut for enode in enodes for cut in self._cuts_of(enode))
            domain = self._domain(number)
            usable = [cut for cut in cuts if cut.scalar.variables <= domain]
            kept = self._inlined[number] = _few(usable, self._buffers, self._best_kept)
            lighter = self._target.is_arithmetic_costly and _without_costly_value(usable)
            kept += [lighter] if lighter and lighter not in kept else []

    def _smallest_domain(self, number: int) -> frozenset[Variable]:
        """The variables that every kernel which uses the class has.

        A value that is the same in every row, as under a broadcast, is one class for kernels of
        different rows. Some of its e-nodes still mention the rows that they were made for.
        """
        accesses = (e.attributes[0] for e in self._egraph.classes[number] if e.head == "Load")
        return frozenset.intersection(*(index.variables for index in accesses))

    def _options(self, number: int, below: Buffer | None = None) -> list[Cut]:
        """The cuts that compute a class, and the loads that are worth making instead."""
        buffers = self._buffers
        loads = [
            Load(buffer, enode.attributes[0])
            for enode in self._egraph.classes[number]
            if enode.head == "Load" and enode.attributes[0].variables <= self._domain(number)
            for buffer in buffers.operands(enode)
            if buffer in self.flow_us and (below is None or buffers.may_feed([buffer], below))
        ]
        worthwhile = [load for load in loads if load.buffer in buffers.worth_storing]
        inlined = self._inlined.get(number, [])
        if loads and not worthwhile and all(len(cut.reads) > MAX_READS // 2 for cut in inlined):
            worthwhile = [min(loads, key=lambda load: buffers.rank[load.buffer])]
        options = {cut.scalar: cut for cut in [*inlined, *map(self._load_cut, worthwhile)]}
        return sorted(options.values(), key=lambda cut: cut.score)

    def _cuts_of(self, enode: ENode) -> Iterator[Cut]:
        operands = self._scalar_operands(enode)
        distinct = list(dict.fromkeys(operands))
        for chosen in itertools.product(*map(self._options, distinct)):
            scalars = (chosen[distinct.index(operand)].scalar for operand in operands)
            if enode.head == "Lookup":
                table = self._buffers.tensors[enode.children[0]].buffer
                cut = self._cut(Lookup(table, enode.attributes[0], *scalars), *chosen)
            else:
                kind = _SCALARS[enode.head.rstrip("123")]
                cut = self._cut(kind(*enode.attributes, *scalars), *chosen)
            if len(cut.reads) <= MAX_READS:
                yield cut

    def _scalar_operands(self, enode: ENode) -> list[int]:
        return [child for child in enode.children if child not in self._egraph.types]

    def _cut(self, scalar: Scalar, *operands: Cut) -> Cut:
        own_read = frozenset([scalar] if isinstance(scalar, Load | Lookup) else [])
        own_reduction = frozenset([scalar] if isinstance(scalar, RowReduce) else [])
        reads = own_read.union(*(cut.reads for cut in operands))
        reductions = own_reduction.union(*(cut.reductions for cut in operands))
        depth = self._target.instructions(scalar) + max((cut.depth for cut in operands), default=0)
        stored = (self.flow_us.get(buffer, 0.0) for buffer in {read.buffer for read in reads})
        # Unlike `sum`, `fsum` does not depend on the order of a set.
        score = math.fsum([*stored, *map(self._own_us, reads | reductions), depth * TIE_BREAK_US])
        scalars, work = (operands[0].scalars, operands[0].work) if operands else (frozenset(), 0)
        added = frozenset([scalar]).union(*(cut.scalars for cut in operands[1:])) - scalars
        work += sum(map(self._work, added))
        return Cut(scalar, reads, reductions, depth, score, scalars | added, work)

    def _own_work(self, scalar: Scalar) -> int:
        each = self._target.instructions(scalar) + (len(scalar.index.atoms) if scalar.index else 0)
        return each * math.prod(self._sampled(variable.size) for variable in scalar.variables)

    def _own_time(self, scalar: Load | Lookup | RowReduce) -> float:
        if isinstance(scalar, RowReduce):
            return TIE_BREAK_US * math.log2(2 * self._sampled(scalar.columns))
        moved_bytes = bytes_read([self._sampled(scalar)], self._target.sector_bytes)
        return self._target.transfer_us(moved_bytes, self._device)


def _few(cuts: Iterable[Cut], buffers: Buffers, best_kept: int) -> list[Cut]:
    """The best few, the best with few reads, and the best for each longest reduction.

    The score knows nothing of parallelism, so it is the cost model that must choose the length.
    Nor does it know which matrix products other values read, or which layout of a constant suits
    the vectors, so some of each stay. It counts bytes, which matter little in a small kernel, so
    the least work and the most fused stay too.
    """

    def most_fused(cut: Cut) -> tuple[int, int]:
        return len({read.buffer for read in cut.reads} - buffers.sources), cut.work

    ranked = sorted(cuts, key=lambda cut: cut.score)
    by_length: dict[int, Cut] = {}
    by_reads: dict[int, Cut] = {}
    by_products: dict[frozenset[Buffer], Cut] = {}
    by_constants: dict[frozenset[Buffer], Cut] = {}
    for cut in ranked:
        by_products.setdefault(
            frozenset(r.buffer for r in cut.reads if r.buffer in buffers.products), cut
        )
        if constants := frozenset(r.buffer for r in cut.reads if r.buffer in buffers.constants):
            by_constants.setdefault(constants, cut)
        by_length.setdefault(max((magnitude(r.columns) for r in cut.reductions), default=0), cut)
        by_reads.setdefault(len(cut.reads), cut)
    fewest = (by_reads[count] for count in sorted(by_reads)[:READ_COUNTS_KEPT])
    sources = itertools.islice(by_products.values(), PRODUCTS_KEPT)
    kept = [*ranked[:best_kept], *by_length.values(), *fewest, *sources]
    if best_kept > 1 and len(ranked) > best_kept:
        kept += itertools.islice(by_constants.values(), best_kept)
        kept += [min(ranked, key=lambda cut: cut.work), min(ranked, key=most_fused)]
    return list({cut.scalar: cut for cut in kept}.values())


def _without_costly_value(cuts: Sequence[Cut]) -> Cut | None:
    """The best one that loads a costly value, where the best of all computes it."""
    ranked = sorted(cuts, key=lambda cut: cut.score)
    return next((cut for cut in ranked if cut.depth + COSTLY_INSTRUCTIONS <= ranked[0].depth), None)
