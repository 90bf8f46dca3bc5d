"""PyTorch's symbolic sizes in terms of ours.

Only their expressions are read. Any test of a `SymInt` itself would add a guard, and Dynamo, which
has frozen its guards by now, would never check it.
"""

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, TypeAlias

import torch

from eqsat._core.index.sizes import larger, smaller
from eqsat._core.support.errors import NotModelledError

# For each of SymPy's symbols, an integer or an open size.
Binding: TypeAlias = Mapping[Any, int]

_FUNCTIONS: dict[str, Callable[[int, int], int]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "PowByNatural": operator.pow,
    "Max": larger,
    "Min": smaller,
}


def size_of(size: Any, binding: Binding) -> int:
    """Of a `SymInt` or an integer."""
    return evaluated(expression_of(size), binding)


def expression_of(size: Any) -> Any:
    """An integer, or SymPy's expression of a `SymInt`. PyTorch simplifies it anew at each read."""
    return size.node.expr if isinstance(size, torch.SymInt) else int(size)


def evaluated(expression: Any, binding: Binding) -> int:
    if isinstance(expression, int) or expression.is_Integer:
        return int(expression)
    if expression.is_Symbol:
        if expression not in binding:
            raise NotModelledError("the data decides a shape")
        return binding[expression]
    if expression.is_Pow and expression.exp.is_Integer and expression.exp > 0:
        return math.prod([evaluated(expression.base, binding)] * int(expression.exp))
    function = _FUNCTIONS.get(type(expression).__name__)
    if function and all(operand.is_integer for operand in expression.args):
        return reduce(function, (evaluated(operand, binding) for operand in expression.args))
    # Such as a size that was rounded from a float. `int` asks for the value of an open one.
    values = {each: int(evaluated(each, binding)) for each in expression.free_symbols}
    return int(expression.xreplace(values))


def symbols_in(example: Any) -> dict[Any, int]:
    """Those in a `SymInt`, or in the sizes and strides of tensors, each with its least value."""
    found = {}
    for size in _sizes_in(example):
        if isinstance(size, torch.SymInt):
            for symbol in sorted(size.node.expr.free_symbols, key=str):
                known = size.node.shape_env.var_to_range.get(symbol)
                found[symbol] = int(known.lower) if known and known.lower.is_Integer else 0
    return found


class Binder:
    """Reads the values of a graph's symbols from the arguments of a call."""

    def __init__(self, examples: Sequence[Any]) -> None:
        self._expressions = list(map(expression_of, _shapes_in(examples)))
        self._places = {
            each: i for i, each in enumerate(self._expressions) if getattr(each, "is_Symbol", False)
        }
        self._strides = {
            stride.node.expr: (i, axis)
            for i, x in enumerate(examples)
            for axis, stride in enumerate(_strides_of(x))
            if isinstance(stride, torch.SymInt) and stride.node.expr.is_Symbol
        }

    def binding(self, arguments: Sequence[Any]) -> Binding:
        """It raises `NotModelledError` unless it accounts for all their sizes."""
        sizes = list(_shapes_in(arguments))
        binding = {each: arguments[i].stride(axis) for each, (i, axis) in self._strides.items()}
        if len(sizes) == len(self._expressions):
            binding |= {symbol: sizes[i] for symbol, i in self._places.items()}
            if sizes == [evaluated(each, binding) for each in self._expressions]:
                return binding
        raise NotModelledError("its arguments do not have the sizes that were traced")


def _shapes_in(example: Any) -> Iterator[Any]:
    if isinstance(example, tuple | list):
        for part in example:
            yield from _shapes_in(part)
    elif isinstance(example, torch.Tensor):
        yield from example.shape
    elif isinstance(example, int | torch.SymInt):
        yield example


def _sizes_in(example: Any) -> Iterator[Any]:
    for part in example if isinstance(example, tuple | list) else [example]:
        yield from (*_shapes_in(part), *_strides_of(part))


def _strides_of(example: Any) -> Sequence[Any]:
    is_dense = isinstance(example, torch.Tensor) and example.layout is torch.strided
    return example.stride() if is_dense else ()
