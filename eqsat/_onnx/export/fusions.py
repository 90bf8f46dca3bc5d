"""Finds a layer norm, a GELU, a softmax or a Gemm among an e-graph's elementwise ops.

Each find is one more way to write its class, which extraction may choose. The one op rounds
differently from the many.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

from eqsat._core.egraph.snapshot import Snapshot
from eqsat._core.index.sizes import is_open
from eqsat._core.ir import ops
from eqsat._core.ir.dtypes import DType, Number
from eqsat._core.support.dag import postorder
from eqsat._onnx.export.composites import OP_TYPES

MAX_FACTORS = 3
_CUBIC = 0.044715  # In the approximation of GELU by tanh.

# A number, and the classes that it multiplies, in order.
_Product: TypeAlias = tuple[float, tuple[int, ...]]


class Fusion(NamedTuple):
    """An input is a class, or a number that fills a row."""

    op_type: str
    inputs: tuple[int | float, ...]
    attributes: dict[str, Any]


class Fusions:
    """`masked` are the classes into which a mask may flow."""

    def __init__(self, egraph: Snapshot, masked: set[int]) -> None:
        self._egraph, self._types, self._masked = egraph, egraph.types, masked
        self._products = functools.cache(self._multiplied)
        self._standardized = functools.cache(lambda y: set(self._as_standardized(y)))
        present = {enode.attributes[0] for enodes in egraph.classes for enode in enodes}
        self._has_step = not present.isdisjoint([ops.Map("erf"), ops.Map("tanh")])
        self._has_composite = any(isinstance(op, ops.Composite) for op in present)

    def of(self, y: int) -> Iterator[Fusion]:
        """Only where the primitives compute in float32, as these ops do whatever their type."""
        if self._types[y].dtype is DType.F32:
            yield from self._gelu(y) if self._has_step else ()
            for find in self._layer_norm, self._softmax, self._log_softmax, self._gemm:
                yield from find(y)
            yield from self._named_norm(y)
        elif self._types[y].dtype.is_half and self._has_composite:
            yield from self._named_norm_of_halves(y)

    def _gelu(self, y: int) -> Iterator[Fusion]:
        for half, factors in sorted(self._products(y, 3)):
            for x, gate in (factors, factors[::-1]) if (half, len(factors)) == (0.5, 2) else ():
                for step in self._plus(gate, 1):
                    if any(self._is(u, math.sqrt(0.5), x) for (u,) in self._args(step, "erf")):
                        yield Fusion("Gelu", (x,), {})
                    if any(self._is_tanh_argument(u, x) for (u,) in self._args(step, "tanh")):
                        yield Fusion("Gelu", (x,), {"approximate": "tanh"})

    def _is_tanh_argument(self, u: int, x: int) -> bool:
        """Whether it is √(2/π) (x + c x³), or √(2/π) x (1 + c x²)."""
        for number, factors in self._products(u, 3):
            if not _is_near(number, math.sqrt(2 / math.pi)):
                continue
            sums = self._either(factors[0], "add") if len(factors) == 1 else ()
            if any(a == x and self._is(b, _CUBIC, x, x, x) for a, b in sums):
                return True
            for a, b in (factors, factors[::-1]) if len(factors) == 2 else ():
                if a == x and any(self._is(t, _CUBIC, x, x) for t in self._plus(b, 1)):
                    return True
        return False

    def _layer_norm(self, y: int) -> Iterator[Fusion]:
        for normal, parameters in self._affine(y):
            for x, epsilon in sorted(self._standardized(normal)):
                settings = {"axis": -1, "epsilon": epsilon}
                yield Fusion("LayerNormalization", (x, *parameters), settings)

    def _named_norm(self, y: int) -> Iterator[Fusion]:
        """One that a user's rule names, with its scale and bias."""
        for normal, parameters in self._affine(y) if self._has_composite else ():
            for op, x in self._on_rows(normal):
                name = op.definition.name
                if name == "layer_norm" or (name == "rms_norm" and len(parameters) == 1):
                    yield Fusion(OP_TYPES[name], (x, *parameters), {"axis": -1, **op.attributes})

    def _named_norm_of_halves(self, y: int) -> Iterator[Fusion]:
        """The one node widens its operands, and rounds its result."""
        dtype = self._types[y].dtype
        for wide in self._carried_from(y, DType.F32):
            for fusion in self._named_norm(int(wide)):
                narrow = (self._carried_from(x, dtype) for x in fusion.inputs)
                yield from (fusion._replace(inputs=each) for each in itertools.product(*narrow))

    def _carried_from(self, y: int | float, dtype: DType) -> list[int | float]:
        """What it is an implicit cast of, in that type."""
        if isinstance(y, float):
            return [y] if Number.of(y, dtype).value == y else []
        cast = (ops.Cast(self._types[y].dtype, implicit=True),)
        sources = (e.children[0] for e in self._egraph.classes[y] if e.attributes == cast)
        return [x for x in sources if self._types[x].dtype is dtype]

    def _affine(self, y: int) -> Iterator[tuple[int, tuple[int | float, ...]]]:
        """Each class that it is with a scale on its rows and perhaps a bias, and those."""
        shape = self._types[y].shape
        if not shape or is_open(shape[-1]):
            return
        shifts = [(z, (b,)) for z, wide in self._either(y, "add") for b in self._rows(wide)]
        for z, bias in [(y, ()), *shifts]:
            scales = [(n, g) for n, wide in self._either(z, "mul") for g in self._rows(wide)]
            yield from ((normal, (scale, *bias)) for normal, scale in [(z, 1.0), *scales])

    def _as_standardized(self, y: int) -> Iterator[tuple[int, float]]:
        """Each `x` and `epsilon` for which it is (x - mean) / √(variance + epsilon)."""
        for centred, divisor in self._quotients(y):
            for x in self._minus_own(centred, "ReduceMean"):
                for (shifted,) in self._args(divisor, "sqrt"):
                    for variance, addend in self._either(shifted, "add"):
                        squares = (s for (s,) in self._args(variance, "ReduceMean"))
                        epsilon = self._number(addend)
                        if epsilon is not None and any(
                            self._is(square, 1, centred, centred) for square in squares
                        ):
                            yield x, epsilon

    def _softmax(self, y: int) -> Iterator[Fusion]:
        for weights, total in self._quotients(y):
            for (shifted,) in self._args(weights, "exp"):
                if (weights,) in self._args(total, "ReduceSum"):
                    for x in self._minus_own(shifted, "ReduceMax"):
                        yield Fusion("Softmax", (x,), {"axis": len(self._types[x].shape) - 1})

    def _log_softmax(self, y: int) -> Iterator[Fusion]:
        """The logarithm of a softmax is -inf under a mask, where the one op is finite."""
        found = list(self._minus_own(y, "ReduceLogSumExp"))
        for (weights,) in self._args(y, "log"):
            found += (x for (x,) in self._args(weights, "Softmax") if x not in self._masked)
        for shifted, wide in self._args(y, "sub"):
            totals = (t for each in self._narrower(wide) for (t,) in self._args(each, "log"))
            terms = (term for total in totals for (term,) in self._args(total, "ReduceSum"))
            if any((shifted,) in self._args(term, "exp") for term in terms):
                found += self._minus_own(shifted, "ReduceMax")
        for x in found:
            yield Fusion("LogSoftmax", (x,), {"axis": len(self._types[x].shape) - 1})

    def _gemm(self, y: int) -> Iterator[Fusion]:
        for product, wide in self._either(y, "add") if len(self._types[y].shape) == 2 else ():
            for _, (op,), (a, b) in (
                e for e in self._egraph.classes[product] if e.head == "MatMul"
            ):
                flags = {"transA": op.transpose_a, "transB": op.transpose_b}
                for bias in self._rows(wide) if not op.widens else ():
                    yield Fusion("Gemm", (a, b, bias), {k: 1 for k, on in flags.items() if on})

    def _args(self, y: int, name: str) -> Iterator[tuple[int, ...]]:
        """The operands of each elementwise or row-wise op of that name in a class."""
        for _, (op,), children in self._egraph.classes[y]:
            if isinstance(op, ops.Map | ops.Rowwise) and op.name == name:
                yield children
        yield from ((x,) for op, x in self._on_rows(y) if OP_TYPES.get(op.definition.name) == name)

    def _on_rows(self, y: int) -> Iterator[tuple[ops.Composite, int]]:
        """The composite ops along the last axis in a class, each with its operand."""
        for _, (op,), children in self._egraph.classes[y]:
            if isinstance(op, ops.Composite) and op.axes == (len(self._types[y].shape) - 1,):
                yield op, children[0]

    def _either(self, y: int, name: str) -> list[tuple[int, ...]]:
        return [pair for a, b in self._args(y, name) for pair in ((a, b), (b, a))]

    def _number(self, y: int) -> float | None:
        fills = (enode.attributes[0] for enode in self._egraph.classes[y] if enode.head == "Fill")
        return next((float(fill.value.value) for fill in fills), None)

    def _plus(self, y: int, number: float) -> list[int]:
        return [x for x, other in self._either(y, "add") if self._number(other) == number]

    def _narrower(self, y: int) -> list[int]:
        """The class, and those that it is a broadcast of."""

        def sources(of: int) -> list[int]:
            return [e.children[0] for e in self._egraph.classes[of] if e.head == "Broadcast"]

        return postorder([y], sources)

    def _rows(self, y: int) -> list[int | float]:
        """The vectors that it repeats as each of its rows."""
        shape = self._types[y].shape
        if (number := self._number(y)) is not None:
            return [] if is_open(shape[-1]) else [number]
        thin = [x for x in self._narrower(y) if set(self._types[x].shape[:-1]) <= {1}]
        lifted = (
            e.children[0] for x in thin for e in self._egraph.classes[x] if e.head == "Reshape"
        )
        vectors = (x for x in (*thin, *lifted) if self._types[x].shape == shape[-1:])
        return [x for x in dict.fromkeys(vectors) if self._types[x].size != 1 or shape[-1] == 1]

    def _minus_own(self, y: int, reduction: str) -> Iterator[int]:
        """Each `x` for which it is `x` less that reduction of each row of `x`."""
        for x, wide in self._args(y, "sub"):
            if any((x,) in self._args(each, reduction) for each in self._narrower(wide)):
                yield x

    def _quotients(self, y: int) -> Iterator[tuple[int, int]]:
        """Dividends and divisors, the latter before they are broadcast."""
        pairs = list(self._args(y, "div"))
        for x, wide in self._either(y, "mul"):
            for inverse in self._narrower(wide):
                pairs += ((x, d) for (d,) in self._args(inverse, "reciprocal"))
                pairs += ((x, d) for n, d in self._args(inverse, "div") if self._number(n) == 1)
        return ((x, divisor) for x, wide in pairs for divisor in self._narrower(wide))

    def _is(self, y: int, number: float, *factors: int) -> bool:
        """Whether it is the product of these."""
        return any(_is_near(n, number) and own == factors for n, own in self._products(y, 3))

    def _multiplied(self, y: int, depth: int) -> set[_Product]:
        """The ways to read a class as a product, through so many levels of multiplications."""
        if (number := self._number(y)) is not None:
            return {(number, ())}
        found: set[_Product] = {(1.0, (y,))}
        if not depth:
            return found
        for a, b in self._args(y, "mul"):
            lefts, rights = self._products(a, depth - 1), self._products(b, depth - 1)
            found |= {(m * n, tuple(sorted(p + q))) for m, p in lefts for n, q in rights}
        for (a,) in self._args(y, "Mul"):  # The half that ends a GELU.
            found |= {(n / 2, p) for n, p in self._products(a, depth - 1)}
        for a, b in self._args(y, "div"):
            if divisor := self._number(b):
                found |= {(n / divisor, p) for n, p in self._products(a, depth - 1)}
        for a, b in self._args(y, "pow"):
            found |= {(1.0, (a,) * power) for power in (2, 3) if self._number(b) == power}
        return {(n, p) for n, p in found if len(p) <= MAX_FACTORS and math.isfinite(n)}


def _is_near(number: float, constant: float) -> bool:
    """To within the rounding of float32."""
    return math.isclose(number, constant, rel_tol=2**-22)
