"""What must be alike in two calls for one trace to serve both."""

import functools
from collections.abc import Callable, Hashable
from types import FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np

from eqsat import _arrays
from eqsat._trace.masks import Selection
from eqsat._trace.objects import key_of, unpacked
from eqsat._trace.tracer import Tracer
from eqsat._trace.trees import described


class Signature(NamedTuple):
    arrays: list[Any]
    outline: Hashable  # All but the arrays' shapes, and but what could change unseen.
    is_complete: bool  # Nothing could.
    is_traced: bool  # The call comes from another traced function.

    def key(self, has_strides: bool) -> Hashable:
        if not self.is_complete:
            return None
        shapes = tuple([x.shape for x in self.arrays])
        return self.outline, shapes, has_strides and tuple(map(_strides, self.arrays))


class Call(NamedTuple):
    function: Callable[..., Any]
    arguments: Any
    keywords: Any

    def signature(self) -> Signature:
        arrays, unkeyed = [], []

        def leaf(x: Any) -> Any:
            if (kind := type(x)) is np.ndarray or _arrays.is_array(x):
                arrays.append(x)
                return kind, len(x.shape), x.dtype
            if kind in (Tracer, Selection) or (key := key_of(x)) is None:
                unkeyed.append(kind)
                return kind
            return key

        outline = described(leaf, (self.arguments, self.keywords))
        is_complete = not unkeyed and type(self.function) is FunctionType
        return Signature(arrays, outline, is_complete, Tracer in unkeyed or Selection in unkeyed)

    def unpacked(self, arrays: list[Any]) -> "Call":
        """A call of a plain function, on the attributes of its objects. These are its arrays."""
        function, arguments, keywords = self
        if type(function) is MethodType:
            inner = Call(function.__func__, (function.__self__, *arguments), keywords)
        elif type(function) is functools.partial:
            inner = Call(function.func, (*function.args, *arguments), function.keywords | keywords)
        elif type(method := type(function).__call__) is FunctionType:
            inner = Call(method, (function, *arguments), keywords)
        else:
            array_types = {np.ndarray, *map(type, arrays)}
            return Call(function, *unpacked((arguments, keywords), array_types))
        return inner.unpacked(arrays)


def _strides(x: Any) -> Hashable:
    strides: Hashable = _arrays.native(x).strides
    return strides
