"""Indented C++ text, and the spelling of numbers and conversions in it."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from eqsat._core.ir.dtypes import DType, Number
from eqsat.runtime.cuda.parameters import Speller


class Writer:
    def __init__(self, speller: Speller) -> None:
        self.size, self.divisor, self.index = speller.size, speller.divisor, speller.index
        self._lines: list[str] = []
        self._depth = 0
        self._used: Counter[str] = Counter()

    def line(self, text: str = "") -> None:
        self._lines.append("  " * self._depth + text if text else "")

    @contextmanager
    def block(self, opening: str) -> Iterator[None]:
        self.line(f"{opening} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    def name(self, stem: str) -> str:
        self._used[stem] += 1
        return f"{stem}{self._used[stem] - 1}"

    def __str__(self) -> str:
        return "\n".join(self._lines) + "\n"


def literal(number: Number) -> str:
    """The number in the type that it is computed in."""
    dtype = number.dtype.compute
    value = number.array.astype(dtype.numpy)
    if dtype is DType.BOOL:
        return "true" if value else "false"
    if dtype.is_integer:
        return (
            f"{dtype}({value})"
            if abs(int(value)) < 1 << 31
            else f"{dtype}({int(value) % 2**64}ull)"
        )
    if not math.isfinite(value):
        bits = value.view(f"u{dtype.itemsize}")
        return f"bit_cast<{dtype}>(u{8 * dtype.itemsize}({int(bits):#x}) /* {value} */)"
    text = str(value[()]) + ("f" if dtype is DType.F32 else "")
    return f"({text})" if text.startswith("-") else text


def converted(text: str, source: DType, target: DType) -> str:
    """A value held as `source`, as `target`. It means what `dtypes.convert` does."""
    if source is target:
        return text
    if source.is_half:
        return converted(f"f32({text})", DType.F32, target)
    if target is DType.BOOL:
        return f"{text} != 0"
    if target.is_integer and source.is_float:
        return f"to_u64({text})" if target is DType.U64 else f"{target}(to_i64({text}))"
    if target.is_half and (source, target) != (DType.F64, DType.F16):
        return f"{target}({converted(text, source, DType.F32)})"
    return f"{target}({text})"
