"""Writes LLVM IR as text, with Python's operators for its arithmetic.

Equal instructions are written once, so callers need not remember what they have computed.
"""

from __future__ import annotations

import contextlib
import itertools
import struct
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from eqsat._core.index.sizes import Factor, Size


class Type(NamedTuple):
    """A scalar, or a vector of so many `lanes`. Unlike LLVM's, an integer type knows its sign."""

    kind: str  # "float", "signed", "unsigned", "ptr" or "void".
    bits: int = 0
    lanes: int = 0

    def of(self, lanes: int) -> Type:
        return Type(self.kind, self.bits, lanes)

    @property
    def bytes(self) -> int:
        return self.bits // 8 * max(self.lanes, 1)

    @property
    def suffix(self) -> str:
        """As in the name of an overloaded intrinsic."""
        element = (
            "p0" if self.kind == "ptr" else f"{'f' if self.kind == 'float' else 'i'}{self.bits}"
        )
        return f"v{self.lanes}{element}" if self.lanes else element

    def __str__(self) -> str:
        element = self.kind if self.kind in ("ptr", "void") else f"i{self.bits}"
        if self.kind == "float":
            element = {16: "half", 32: "float", 64: "double"}[self.bits]
        return f"<{self.lanes} x {element}>" if self.lanes else element


BIT, U8, U16, U32, U64 = (Type("unsigned", bits) for bits in (1, 8, 16, 32, 64))
I32, I64 = Type("signed", 32), Type("signed", 64)
HALF, F32, F64 = (Type("float", bits) for bits in (16, 32, 64))
PTR, VOID = Type("ptr", 64), Type("void")

ValueLike: TypeAlias = "Value | float"
_Operator: TypeAlias = Callable[["Value", ValueLike], "Value"]


def _binary(for_floats: str, signed: str, unsigned: str = "") -> tuple[_Operator, _Operator]:
    """The operator and its reflection."""
    opcodes = {"float": for_floats, "signed": signed}

    def forward(a: Value, b: ValueLike) -> Value:
        opcode = opcodes.get(a.type.kind, unsigned or signed)
        result = BIT.of(a.type.lanes) if "cmp" in opcode else a.type
        return a.function.pure(result, f"{opcode} {a}, {a.like(b).name}")

    return forward, lambda b, a: forward(b.like(a), b)


class Value:
    """A comparison gives a value too, so equality is spelled `eq` and `ne`."""

    __slots__ = ("function", "name", "type")

    def __init__(self, function: IrFunction, type: Type, name: str) -> None:
        self.function, self.type, self.name = function, type, name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    __add__, __radd__ = _binary("fadd", "add")
    __sub__, __rsub__ = _binary("fsub", "sub")
    __mul__, __rmul__ = _binary("fmul", "mul")
    __truediv__, __rtruediv__ = _binary("fdiv", "")
    __floordiv__ = _binary("", "sdiv", "udiv")[0]  # It truncates, as C's does.
    __mod__ = _binary("", "srem", "urem")[0]
    __and__, __or__, __xor__ = (_binary("", opcode)[0] for opcode in ("and", "or", "xor"))
    __lshift__, __rshift__ = _binary("", "shl")[0], _binary("", "ashr", "lshr")[0]
    __lt__ = _binary("fcmp olt", "icmp slt", "icmp ult")[0]
    __le__ = _binary("fcmp ole", "icmp sle", "icmp ule")[0]
    __gt__ = _binary("fcmp ogt", "icmp sgt", "icmp ugt")[0]
    __ge__ = _binary("fcmp oge", "icmp sge", "icmp uge")[0]
    eq, ne = _binary("fcmp oeq", "icmp eq")[0], _binary("fcmp une", "icmp ne")[0]

    def __invert__(self) -> Value:
        return self ^ -1

    def __neg__(self) -> Value:
        return self.function.pure(self.type, f"fneg {self}") if self.is_float else 0 - self

    def __abs__(self) -> Value:
        return self.intrinsic("fabs") if self.is_float else (self < 0).select(-self, self)

    @property
    def is_float(self) -> bool:
        return self.type.kind == "float"

    def like(self, other: ValueLike) -> Value:
        """A Python number becomes a constant of this type."""
        return other if isinstance(other, Value) else self.function.constant(self.type, other)

    def select(self, if_true: ValueLike, if_false: ValueLike) -> Value:
        model = if_true if isinstance(if_true, Value) else if_false
        assert isinstance(model, Value)
        text = f"select {self}, {model.like(if_true)}, {model.like(if_false)}"
        return self.function.pure(model.type, text)

    def any(self) -> Value:
        """Whether a comparison holds in some lane."""
        return self.function.call(BIT, f"@llvm.vector.reduce.or.{self.type.suffix}", self)

    def select_rarely(self, if_true: Callable[[], Value], if_false: Value) -> Value:
        """The code that `if_true` writes runs only if some lane needs it."""
        function, result = self.function, self.function.variable(if_false.type)
        result.store(if_false)
        with function.when(self.any()):
            result.store(self.select(if_true(), if_false))
        return result.load(if_false.type)

    def intrinsic(self, name: str, *others: ValueLike) -> Value:
        operands = self, *map(self.like, others)
        return self.function.call(
            self.type, f"@llvm.{name}.{self.type.suffix}", *operands, pure=True
        )

    def to(self, element: Type) -> Value:
        """C's conversion."""
        old, new = self.type, element.of(self.type.lanes)
        is_wider, is_signed = new.bits > old.bits, "signed" in (old.kind, new.kind)
        if (old.kind == "float") != (new.kind == "float"):
            sign = "s" if is_signed else "u"
            opcode = f"fpto{sign}i" if self.is_float else f"{sign}itofp"
        elif old.bits == new.bits:
            return Value(self.function, new, self.name)
        elif self.is_float:
            opcode = "fpext" if is_wider else "fptrunc"
        else:
            opcode = ("sext" if old.kind == "signed" else "zext") if is_wider else "trunc"
        return self.function.pure(new, f"{opcode} {self} to {new}")

    def bitcast(self, element: Type) -> Value:
        new = element.of(self.type.lanes)
        return self.function.pure(new, f"bitcast {self} to {new}")

    def splat(self, lanes: int) -> Value:
        one = self.type.of(1)
        vector = self.function.pure(one, f"insertelement {one} poison, {self}, i32 0")
        return vector.shuffle(vector, [0] * lanes)

    def shuffle(self, other: Value, picks: Sequence[int]) -> Value:
        """Lanes are numbered through this vector and on through the other."""
        if list(picks) == list(range(self.type.lanes)):
            return self
        mask = self.function.vector(I32, picks)
        return self.function.pure(
            self.type.of(len(picks)), f"shufflevector {self}, {other}, {mask}"
        )

    def lane(self, number: int) -> Value:
        return self.function.pure(self.type.of(0), f"extractelement {self}, i32 {number}")

    def at(self, element: Type, offset: Value | int) -> Value:
        """The address of a pointer's element. A vector of offsets gives a vector of addresses."""
        if not isinstance(offset, Value):
            if offset == 0:
                return self
            offset = self.function.constant(I64, offset)
        text = f"getelementptr {element}, {self}, {offset}"
        return self.function.pure(PTR.of(offset.type.lanes), text)

    def load(self, type: Type) -> Value:
        return self.function.emit(type, f"load {type}, {self}, align {type.bits // 8}")

    def store(self, value: Value) -> None:
        self.function.emit(VOID, f"store {value}, {self}, align {value.type.bits // 8}")

    def prefetch(self, to_l1: bool) -> None:
        """Of any address, even one that is not mapped."""
        hints = (self.function.constant(I32, hint) for hint in (0, 3 if to_l1 else 2, 1))
        self.function.call(VOID, "@llvm.prefetch.p0", self, *hints)


class Module:
    def __init__(self) -> None:
        self.functions: dict[str, IrFunction] = {}
        self.declarations: dict[str, str] = {}

    def define(
        self, name: str, result: Type, *parameters: Type, is_inner: bool = False
    ) -> IrFunction:
        """Only this module calls an inner function, and its pointers never overlap."""
        self.functions[f"@{name}"] = IrFunction(self, f"@{name}", result, parameters, is_inner)
        return self.functions[f"@{name}"]

    def __str__(self) -> str:
        declared = (text for name, text in self.declarations.items() if name not in self.functions)
        return "\n".join([*map(str, self.functions.values()), *declared, "!0 = !{i32 1}"])


class IrFunction:
    def __init__(
        self, module: Module, name: str, result: Type, parameters: Sequence[Type], is_inner: bool
    ) -> None:
        self.module, self.name, self.result, self._is_inner = module, name, result, is_inner
        self.parameters = [Value(self, type, f"%a{i}") for i, type in enumerate(parameters)]
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._known: ChainMap[str, str] = ChainMap()
        self._numbers = itertools.count()
        # Open sizes are polynomials in the `factors`, whose values the parameter `sizes` points to.
        self.sizes: Value | None = None
        self.factors: dict[Factor, Value] = {}
        self._open: dict[Size, Value] = {}

    def __call__(self, *arguments: Value) -> Value:
        return arguments[0].function.call(self.result, self.name, *arguments)

    def constant(self, type: Type, value: float) -> Value:
        if isinstance(value, Size):
            size = self._size(value).to(type)
            return size.splat(type.lanes) if type.lanes else size
        text = _literal(type, value)
        return Value(self, type, f"splat ({type.of(0)} {text})" if type.lanes else text)

    def _size(self, size: Size) -> Value:
        if size not in self._open:
            total = self.constant(U64, 0)
            for monomial, k in size.terms:
                term = self.constant(U64, k)
                for factor in monomial:
                    term = self.on_entry(U64, f"mul {term}, {self._factor(factor).name}")
                total = self.on_entry(U64, f"add {total}, {term.name}")
            self._open[size] = total
        return self._open[size]

    def _factor(self, factor: Factor) -> Value:
        if factor not in self.factors:
            at = self.on_entry(PTR, f"getelementptr i64, {self.sizes}, i64 {len(self.factors)}")
            self.factors[factor] = self.on_entry(U64, f"load i64, {at}")
        return self.factors[factor]

    def vector(self, element: Type, values: Sequence[float]) -> Value:
        prefix = str(element.of(0))
        text = ", ".join(f"{prefix} {_literal(element, value)}" for value in values)
        return Value(self, element.of(len(values)), f"<{text}>")

    def emit(self, type: Type, instruction: str) -> Value:
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"  {instruction}" if type == VOID else f"  {name} = {instruction}")
        return Value(self, type, name)

    def pure(self, type: Type, instruction: str) -> Value:
        """An instruction whose result its operands decide."""
        if (name := self._known.get(instruction)) is None:
            name = self._known[instruction] = self.emit(type, instruction).name
        return Value(self, type, name)

    def call(self, result: Type, callee: str, *arguments: Value, pure: bool = False) -> Value:
        """Of a symbol, which starts with @, or of a pointer's name."""
        if callee[0] == "@":
            types = ", ".join(str(argument.type) for argument in arguments)
            self.module.declarations[callee] = f"declare {result} {callee}({types}) nounwind"
        text = f"call {result} {callee}({', '.join(map(str, arguments))})"
        return self.pure(result, text) if pure else self.emit(result, text)

    def variable(self, type: Type) -> Value:
        """A pointer to a local variable, which LLVM keeps in a register if it can."""
        return self.on_entry(PTR, f"alloca {type}")

    def on_entry(self, type: Type, instruction: str) -> Value:
        """An instruction ahead of all loops and branches, so its result serves everywhere."""
        name = f"%v{next(self._numbers)}"
        self._entry.append(f"  {name} = {instruction}")
        return Value(self, type, name)

    def give(self, value: Value | None = None) -> None:
        """Returns from the function."""
        self._end_block(f"ret {value or 'void'}", self._label("unreached"))

    @contextlib.contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        then, after = self._label("then"), self._label("after")
        self._end_block(f"br {condition}, label %{then}, label %{after}", then)
        with self._scope():
            yield
        self._end_block(f"br label %{after}", after)

    @contextlib.contextmanager
    def forever(self) -> Iterator[Callable[[Value], None]]:
        """Gives a function that leaves the loop if its condition holds."""
        head, after = self._label("loop"), self._label("after")

        def leave_if(condition: Value) -> None:
            stay = self._label("stay")
            self._end_block(f"br {condition}, label %{after}, label %{stay}", stay)

        self._end_block(f"br label %{head}", head)
        with self._scope():
            yield leave_if
        self._end_block(f"br label %{head}", after)

    @contextlib.contextmanager
    def loop(self, stop: Value | int, start: Value | int = 0) -> Iterator[Value]:
        zero = self.constant(U64, 0)
        if isinstance(stop, int) and (start, stop) == (0, 1):
            yield zero
            return
        counter = self.variable(U64)
        counter.store(zero.like(start))
        with self.forever() as leave_if:
            leave_if((i := counter.load(U64)) >= stop)
            yield i
            counter.store(self.emit(U64, f"add nuw nsw {i}, 1"))

    @contextlib.contextmanager
    def _scope(self) -> Iterator[None]:
        self._known = self._known.new_child()
        yield
        self._known = self._known.parents

    def _label(self, stem: str) -> str:
        return f"{stem}{next(self._numbers)}"

    def _end_block(self, terminator: str, next_label: str) -> None:
        self._lines += [f"  {terminator}", f"{next_label}:"]

    def __str__(self) -> str:
        parameters = ", ".join(
            f"ptr noalias {x.name}" if self._is_inner and x.type == PTR else str(x)
            for x in self.parameters
        )
        head = f"define {'internal ' * self._is_inner}{self.result} {self.name}({parameters})"
        last = "  ret void" if self.result == VOID else "  unreachable"
        return "\n".join([f"{head} nounwind {{", *self._entry, *self._lines, last, "}"])


def _literal(type: Type, value: float) -> str:
    if type.kind == "float":  # LLVM takes the bits of the double that equals the constant.
        exact = float(np.float32(value)) if type.bits == 32 else float(value)
        return "0x" + struct.pack(">d", exact).hex()
    if type.kind == "ptr":
        return f"inttoptr (i64 {value} to ptr)" if value else "null"
    return str(int(value) % (1 << type.bits))
