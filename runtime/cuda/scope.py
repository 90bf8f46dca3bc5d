"""Writes the scalars of one point of a walk: packs of loads, arithmetic by lane, and stores."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from eqsat._core.gpu.functions import CUDA_FUNCTIONS, cuda_function, shares_divisor
from eqsat._core.gpu.lanes import Packing, Walk, WalkAxis, varies
from eqsat._core.index.expressions import Index, Quotient
from eqsat._core.index.proofs import at_least
from eqsat._core.index.sizes import is_open
from eqsat._core.ir.dtypes import DType
from eqsat._core.ir.ops import Cast
from eqsat._core.ir.reductions import Reduction
from eqsat._core.plan.kernel import (
    Apply,
    Buffer,
    GroupReduce,
    Immediate,
    Load,
    Lookup,
    Position,
    Scalar,
    Select,
    Store,
)
from eqsat._core.support.dag import postorder
from eqsat.runtime.cuda.writer import Writer, converted, literal


class CudaValue(NamedTuple):
    """A C++ expression of type `held_as`. One that differs by lane mentions `j`.

    A 16-bit value is held as float32 until something rounds it, and as itself if it is only moved.
    """

    text: str
    held_as: DType
    by_lane: bool

    def to(self, dtype: DType) -> str:
        return converted(self.text, self.held_as, dtype)

    @property
    def array(self) -> str:
        """The name of a variable that has all the lanes."""
        return self.text.removesuffix("[j]")


@dataclass(frozen=True)
class Scope:
    out: Writer
    names: Mapping[Buffer, str]
    always_round: bool
    walk: Walk
    known: dict[Scalar, CudaValue] = field(default_factory=dict)

    def inner(self, walk: Walk | None = None) -> Scope:
        walk = walk or self.walk
        known = {s: v._replace(text=self.seen_from(walk, v.text)) for s, v in self.known.items()}
        return replace(self, walk=walk, known=known)

    def seen_from(self, walk: Walk, text: str) -> str:
        """In a tile, the lane's row is `j` modulo the rows."""
        lanes = self.walk.lanes
        return text if walk.lanes == lanes else text.replace("[j]", f"[j % {lanes}]")

    def merger(self, kind: Reduction, dtype: DType) -> str:
        """Declares the function that merges two states of a reduction."""
        name, state = self.out.name(f"merge_{kind}"), str(dtype)
        merged = CUDA_FUNCTIONS[kind.merge].spelling(dtype, "a", "b")
        if kind.finds_position:
            state, merged = f"Best<{dtype}, idx>", f"{kind}(a, b)"
        self.out.line(
            f"const auto {name} = []({state} a, {state} b) -> {state} {{ return {merged}; }};"
        )
        return name

    def each_lane(self, statement: str, by_lane: bool = True) -> None:
        self.out.line(f"EACH_LANE({self.walk.lanes}) {statement}" if by_lane else statement)

    def value(self, scalar: Scalar) -> CudaValue:
        for needed in postorder([scalar], self._needed_first):
            if needed not in self.known:
                self.known[needed] = self._write(needed)
        return self.known[scalar]

    def loads(self, load: Load) -> list[tuple[str, str]]:
        """The type and the expression of each pack that a load is made of."""
        buffer, run = load.buffer, self.walk.run(load.buffer, load.index)
        if run is None:
            return self._packs(buffer, self._packing(load), "")
        width, name, text = run.packing.width, self.names[buffer], self.out.index
        place = f"[&](idx j) {{ return {text(self.walk.place(load.index))}; }}"
        steady = " && ".join(f"{text(a)} == {text(b)}" for a, b in run.jumps) or "true"
        if is_open(buffer.size):
            call = (
                f"load_run_within<{width}>({name}, {self.out.size(buffer.size)}, {steady}, {place}"
            )
        else:
            call = f"load_run<{width}, {buffer.size}ull>({name}, {steady}, {place}"
        lanes = range(0, self.walk.lanes, width)
        return [(f"Pack<{buffer.dtype}, {width}>", f"{call}, {lane})") for lane in lanes]

    def unpack(self, load: Load, packs: list[str]) -> None:
        """Takes a load from packs that were read earlier."""
        self.known[load] = self._unpacked(self._packing(load), packs, load.dtype)

    def store(self, store: Store, guards: Iterable[str], value: CudaValue | None = None) -> None:
        dtype, value = store.buffer.dtype, value or self.value(store.value)
        if (threads := store.sharing.columns // self.walk.lanes) > 1:
            guards = [*guards, f"x % {threads} == 0"]
        lanes = self.out.name("v")
        self.out.line(f"{dtype} {lanes}[{self.walk.lanes}];")
        self.each_lane(f"{lanes}[j] = {value.to(dtype)};")
        packing = self.walk.packing(store.buffer, store.layout, whole=True)
        for number, start in enumerate(map(self.out.index, packing.starts)):
            owners = (packing.picks.index((number, place)) for place in range(packing.width))
            pack = ", ".join(f"{lanes}[{lane}]" for lane in owners)
            call = f"store<{packing.width}>({self.names[store.buffer]}, {start}, {{{{{pack}}}}});"
            self.out.line(guarded(guards, call))

    def _packing(self, load: Load) -> Packing:
        run = self.walk.run(load.buffer, load.index)
        return run.packing if run else self.walk.packing(load.buffer, load.index)

    def _needed_first(self, scalar: Scalar) -> Iterable[Scalar]:
        """The operands to write ahead of a scalar. Ahead of a branch, only what both sides use."""
        if scalar in self.known:
            return ()
        if not self._branches(scalar):
            return self._operands(scalar)
        first, second = (self._unknown(operand) for operand in scalar.operands)
        return [needed for needed in first if needed in set(second)]

    def _operands(self, scalar: Scalar) -> tuple[Scalar, ...]:
        if isinstance(scalar, Select):
            side = self.walk.place(scalar.index)
            if not (side.terms or is_open(side.offset)):
                return (scalar.operands[side.offset != 0],)
        return scalar.operands

    def _branches(self, scalar: Scalar) -> bool:
        """A select that all lanes agree on is a branch, so the other side is never loaded."""
        if not isinstance(scalar, Select) or scalar.has_groups:
            return False
        side = self.walk.place(scalar.index)
        return (bool(side.terms) or is_open(side.offset)) and not varies(side)

    def _unknown(self, scalar: Scalar) -> list[Scalar]:
        return postorder([scalar], lambda s: () if s in self.known else self._operands(s))

    def _write(self, scalar: Scalar) -> CudaValue:
        if self._branches(scalar):
            assert isinstance(scalar, Select)
            return self._branch(scalar)
        operands = [self.known[operand] for operand in self._operands(scalar)]
        match scalar:
            case Immediate():
                return CudaValue(literal(scalar.value), scalar.dtype.compute, False)
            case Position():
                index = self.walk.place(scalar.index)
                text = self.out.index(index)
                if not at_least(index.low, 0) and (index.terms or is_open(index.offset)):
                    text = f"with_sign({text})"
                return self._define(f"i64({text})", DType.I64, varies(index))
            case Load():
                return self._read(self.loads(scalar), self._packing(scalar), scalar.dtype)
            case Lookup():
                return self._lookup(scalar, operands[0])
            case Apply():
                return self._apply(scalar, operands)
            case GroupReduce():
                return self._group_reduce(scalar, operands[0])
            case Select() if len(operands) == 1:
                return operands[0]
            case Select():
                dtype = _common(scalar, (operand.held_as for operand in operands))
                first, second = (operand.to(dtype) for operand in operands)
                test = _is_zero(self.out, self.walk.place(scalar.index))
                return self._define(f"{test} ? {first} : {second}", dtype, True)
        raise AssertionError("a reduction or a scan is used before its turn")

    def _apply(self, scalar: Apply, operands: list[CudaValue]) -> CudaValue:
        op, by_lane = scalar.op, any(operand.by_lane for operand in operands)
        dtype = self._held_as(scalar, [operand.held_as for operand in operands])
        if isinstance(op, Cast):
            return operands[0] if operands[0].held_as is dtype else self._cast(operands[0], dtype)
        if op.name == "where":
            texts = [operands[0].text, *(operand.to(dtype) for operand in operands[1:])]
            return self._define(CUDA_FUNCTIONS[op.name].spelling(dtype, *texts), dtype, by_lane)
        working = scalar.operands[-1].dtype.compute
        texts = [operand.to(working) for operand in operands]
        if by_lane and not operands[-1].by_lane and shares_divisor(scalar, self.walk.lanes):
            quotients = self._define(texts[0], working, True)
            self.out.line(f"divide_lanes({quotients.array}, {texts[1]});")
            return quotients if dtype is working else self._cast(quotients, dtype)
        text = cuda_function(scalar, self.always_round).spelling(working, *texts)
        return self._cast(CudaValue(text, scalar.dtype.compute, by_lane), dtype)

    def _cast(self, value: CudaValue, dtype: DType) -> CudaValue:
        """A new variable with the value, as `dtype`."""
        if dtype is not DType.BF16 or not value.by_lane or self.walk.lanes % 2:
            return self._define(value.to(dtype), dtype, value.by_lane)
        wide = self._define(value.to(DType.F32), DType.F32, True)
        rounded = self._declare(dtype, True)
        self.out.line(f"round_lanes({rounded.array}, {wide.array});")
        return rounded

    def _group_reduce(self, scalar: GroupReduce, operand: CudaValue) -> CudaValue:
        """Within each thread's lanes first, and then among the threads of the group."""
        dtype, lanes, out = scalar.dtype.compute, self.walk.lanes, self.out
        merge, name, own = (
            self.merger(scalar.kind, dtype),
            out.name("group"),
            min(scalar.group, lanes),
        )
        state = f"{name}[j / {own}]" if own < lanes else f"{name}[0]"
        out.line(f"{dtype} {name}[{lanes // own}];")
        self.each_lane(f"{state} = {literal(scalar.kind.identity(dtype))};")
        self.each_lane(f"{state} = {merge}({state}, {operand.to(dtype)});")
        if scalar.group > lanes:
            threads = self.walk.fast.threads * self.walk.slow.threads
            out.line(f"{state} = combine<{threads}, 1, {scalar.group // lanes}>({state}, {merge});")
        held_as = scalar.dtype if self.always_round else dtype
        return self._define(converted(state, dtype, held_as), held_as, own < lanes)

    def _held_as(self, scalar: Scalar, operands: list[DType]) -> DType:
        match scalar:
            case Load() | Lookup() | Apply(op=Cast(implicit=False)):
                return scalar.dtype
            case Select():
                return _common(scalar, operands)
            case Apply() if len(operands) == 3:
                return _common(scalar, operands[1:])
            case Apply() if self.always_round:
                return scalar.dtype
        return scalar.dtype.compute

    def _branch(self, select: Select) -> CudaValue:
        # The result is declared ahead of both sides, so its form must be worked out first.
        forms: dict[Scalar, CudaValue] = {}
        for scalar in self._unknown(select):
            if scalar in self.known:
                forms[scalar] = self.known[scalar]
                continue
            operands = [forms[operand] for operand in self._operands(scalar)]
            by_lane = any(operand.by_lane for operand in operands)
            by_lane |= scalar.index is not None and varies(self.walk.place(scalar.index))
            forms[scalar] = CudaValue(
                "", self._held_as(scalar, [o.held_as for o in operands]), by_lane
            )
        result = self._declare(forms[select].held_as, forms[select].by_lane)
        test = _is_zero(self.out, self.walk.place(select.index))
        for opening, operand in zip((f"if ({test})", "else"), select.operands, strict=True):
            with self.out.block(opening):
                value = self.inner().value(operand)
                self.each_lane(f"{result.text} = {value.to(result.held_as)};", result.by_lane)
        return result

    def _lookup(self, lookup: Lookup, position: CudaValue) -> CudaValue:
        table, out = lookup.table, self.out
        offset = f" + within({position.text}, {out.size(table.size)}) * {out.size(table.stride)}"
        packing = self.walk.packing(lookup.buffer, lookup.index)
        if not position.by_lane and table.stride % packing.width == 0:
            return self._read(self._packs(lookup.buffer, packing, offset), packing, lookup.dtype)
        start = self.walk.place(lookup.index)
        element = f"load<1>({self.names[lookup.buffer]}, ({out.index(start)}){offset})[0]"
        return self._define(element, lookup.dtype, position.by_lane or varies(start))

    def _packs(self, buffer: Buffer, packing: Packing, offset: str) -> list[tuple[str, str]]:
        kind = f"Pack<{buffer.dtype}, {packing.width}>"
        call = f"load<{packing.width}>({self.names[buffer]}"
        starts = (f"({x}){offset}" if offset else x for x in map(self.out.index, packing.starts))
        return [(kind, f"{call}, {start})") for start in starts]

    def _read(self, packs: list[tuple[str, str]], packing: Packing, dtype: DType) -> CudaValue:
        names = []
        for kind, call in packs:
            names.append(self.out.name("p"))
            self.out.line(f"const {kind} {names[-1]} = {call};")
        return self._unpacked(packing, names, dtype)

    def _unpacked(self, packing: Packing, packs: list[str], dtype: DType) -> CudaValue:
        elements = [f"{packs[pack]}[{place}]" for pack, place in packing.picks]
        if len(set(elements)) == 1:
            return CudaValue(elements[0], dtype, False)
        if packing.picks == tuple((0, lane) for lane in range(len(elements))):
            return CudaValue(f"{packs[0]}[j]", dtype, True)
        name = self.out.name("v")
        self.out.line(f"const {dtype} {name}[] = {{{', '.join(elements)}}};")
        return CudaValue(f"{name}[j]", dtype, True)

    def _declare(self, dtype: DType, by_lane: bool) -> CudaValue:
        name = self.out.name("v")
        self.out.line(f"{dtype} {name}[{self.walk.lanes}];" if by_lane else f"{dtype} {name};")
        return CudaValue(f"{name}[j]" if by_lane else name, dtype, by_lane)

    def _define(self, text: str, dtype: DType, by_lane: bool) -> CudaValue:
        name = self.out.name("v")
        if not by_lane:
            self.out.line(f"const {dtype} {name} = {text};")
            return CudaValue(name, dtype, False)
        lanes = self.walk.lanes
        self.out.line(f"{dtype} {name}[{lanes}]; EACH_LANE({lanes}) {name}[j] = {text};")
        return CudaValue(f"{name}[j]", dtype, True)


def position(out: Writer, axis: WalkAxis, unclamped: str, is_ragged: bool) -> list[str]:
    """Declares a thread's position on an axis, and returns the guards of its stores.

    A thread past the end repeats the last position, so that its loads need no branch and it still
    reaches every barrier.
    """
    if not is_ragged:
        out.line(f"[[maybe_unused]] const idx {axis.name} = {unclamped};")
        return []
    count = out.size(axis.count)
    out.line(f"[[maybe_unused]] const bool has_{axis.name} = {unclamped} < {count};")
    last = f"{count} - 1" if is_open(axis.count) else axis.count - 1
    out.line(f"[[maybe_unused]] const idx {axis.name} = has_{axis.name} ? {unclamped} : {last};")
    return [f"has_{axis.name}"]


def guarded(guards: Iterable[str], statement: str) -> str:
    condition = " && ".join(guards)
    return f"if ({condition}) {statement}" if condition else statement


def _common(scalar: Scalar, held_as: Iterable[DType]) -> DType:
    return scalar.dtype if set(held_as) == {scalar.dtype} else scalar.dtype.compute


def _is_zero(out: Writer, side: Index) -> str:
    if isinstance(atom := side.sole_atom, Quotient) and side.offset == 0:
        return f"{out.index(atom.of)} < {out.size(atom.by)}"
    return f"{out.index(side)} == 0"
