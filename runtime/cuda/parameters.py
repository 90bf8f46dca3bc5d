"""Open sizes as the parameters of a kernel.

Each size that the source mentions is one parameter, which the host works out for each call. So the
source shows no dimension and no arithmetic on sizes, and is often the same for many size classes.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from eqsat._core.index.expressions import Atom, Clamp, Index, Quotient, Variable
from eqsat._core.index.sizes import Dimension, is_open, magnitude, substituted


class Parameters(NamedTuple):
    """They follow the buffers: the `sizes`, then a multiplier and a shift for each divisor."""

    sizes: tuple[int, ...] = ()
    divisors: tuple[int, ...] = ()
    index_bytes: int = 4

    def at(self, values: Mapping[Dimension, int]) -> tuple[np.generic, ...] | None:
        """None if one is too large for the kernel's indices, or if it would divide by 0."""
        words = [substituted(size, values) for size in self.sizes]
        divisors = [substituted(size, values) for size in self.divisors]
        bits = 8 * self.index_bytes
        if any(abs(word) >> bits - 1 for word in words) or any(by < 1 for by in divisors):
            return None
        for by in divisors if bits == 32 else ():
            shift = 31 + (by - 1).bit_length()
            words += [-(-(1 << shift) // by), shift]
        word_type = np.dtype(f"u{self.index_bytes}").type
        return tuple(word_type(word % (1 << bits)) for word in words)


class Speller:
    """Writes sizes and indices as C++, and collects the parameters that they need."""

    def __init__(self, index_bytes: int = 4) -> None:
        self._index_bytes = index_bytes
        self._sizes: dict[int, str] = {}
        self._divisors: dict[int, str] = {}

    @property
    def parameters(self) -> Parameters:
        return Parameters(tuple(self._sizes), tuple(self._divisors), self._index_bytes)

    @property
    def declarations(self) -> list[str]:
        """Those of the parameters, in their order."""
        names = list(self._sizes.values())
        names += [f"{n}_{part}" for n in self._reciprocals for part in ("multiplier", "shift")]
        return [f"u{8 * self._index_bytes} {name}" for name in names]

    @property
    def definitions(self) -> list[str]:
        """The statements that the body of the kernel begins with."""
        return [
            f"const Divisor by_{n}{{{n}, {n}_multiplier, {n}_shift}};" for n in self._reciprocals
        ]

    @property
    def _reciprocals(self) -> list[str]:
        return list(self._divisors.values()) if self._index_bytes == 4 else []

    def size(self, size: int) -> str:
        if not is_open(size):
            return str(size)
        return self._sizes.setdefault(size, f"n{len(self._sizes)}")

    def divisor(self, size: int) -> str:
        """The right operand of `/` or `%`."""
        if not is_open(size):
            return str(size)
        name = self._divisors.setdefault(size, self.size(size))
        return f"by_{name}" if self._index_bytes == 4 else name

    def index(self, index: Index) -> str:
        """As it prints, if its sizes are known. Unsigned sums wrap, so any signs give its value."""
        terms = [(self._atom(atom), k) for atom, k in index.terms]
        terms += [("", index.offset)] * (index.offset != 0 or not terms)
        parts = []
        for text, k in terms:
            falls = magnitude(k) < 0
            count = self.size(-k if falls else k)
            product = text if text and count == "1" else f"{text} * {count}" if text else count
            parts.append((falls, product))
        parts.sort(key=lambda part: part[0])
        total = " ".join(f"{'-' if falls else '+'} {part}" for falls, part in parts)
        return total[2:] if total[0] == "+" else f"0 {total}"

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Variable):
            return atom.name
        of = self.index(atom.of)
        if isinstance(atom, Clamp):
            return f"clamp({of}, {', '.join(map(self.size, atom.bounds))})"
        grouped = of if atom.of.sole_atom and atom.of.offset == 0 else f"({of})"
        return f"{grouped} {'/' if isinstance(atom, Quotient) else '%'} {self.divisor(atom.by)}"
