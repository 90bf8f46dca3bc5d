"""What a traced function is given in place of an array. NumPy hands it every operation."""

import operator
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np

from eqsat._core.ir.dtypes import Array
from eqsat._core.support.errors import EqsatError
from eqsat._trace import calls, masks, ufuncs
from eqsat._trace.indexing import assigned, indexed, is_filler
from eqsat._trace.memory import View
from eqsat._trace.recording import applied, needing_stand_in
from eqsat._trace.registry import FUNCTIONS, Implementation, Result, unsupported
from eqsat._trace.traced_size import TracedSize

# These take the arguments of the function of the same name.
_METHODS = """all any argmax argmin argpartition argsort choose clip compress cumprod cumsum
    diagonal dot max mean min nonzero prod put ravel repeat round searchsorted squeeze std sum
    swapaxes take trace var"""
_IN_PLACE = "add sub mul matmul truediv floordiv mod pow lshift rshift and xor or"
_NO_NUMBER = (
    "a traced value is not known yet, so it is no Python number; use NumPy's functions on it, or "
    "pass a number as an argument"
)
_NO_ARRAY = (
    "a traced array has no values yet, which this call needs; for np.float32(x) use x.astype, and "
    "to index another array with it or to write it there, make that array by np.array"
)


class _NoSuchMethodError(EqsatError, AttributeError):
    pass


class Tracer(calls.Aliasing, np.lib.mixins.NDArrayOperatorsMixin):
    __array_priority__ = 1000  # CuPy's operators then give way to ours.
    device = "cpu"  # The back end decides where the graph runs.
    _subscript: tuple[object, object] = None, None  # The array and the key that gave this view.

    def __init__(self, view: View, is_scalar: bool = False) -> None:
        super().__init__(view, is_scalar)
        if view.is_known and view.array is not None:
            self.dtype, self.ndim = view.array.dtype, view.array.ndim
        else:
            self.dtype, self.ndim = view.outline.node.dtype.numpy, view.outline.node.rank
        self.itemsize = self.dtype.itemsize

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance`."""
        return Tracer if self._is_scalar else np.ndarray

    @property
    def shape(self) -> Any:
        return self._shape

    @cached_property
    def _shape(self) -> Any:
        return self._view.lent().shape if self._is_known else self._asked("shape")

    @cached_property
    def size(self) -> Any:
        return self._view.lent().size if self._is_known else self._asked("size")

    def _asked(self, name: str) -> Any:
        return applied(FUNCTIONS[name].function, self._view.outline)

    @property
    def nbytes(self) -> Any:
        return self.size * self.itemsize

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *given: Any, **options: Any) -> Any:
        if masks.any_selection(given, options):
            return NotImplemented
        return calls.call_ufunc(Tracer, ufunc, method, given, options)

    def __array_function__(self, function: Any, types: Any, given: Any, options: Any) -> Any:
        if masks.any_selection(given, options):
            return NotImplemented
        return call(function, *given, **options)

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        from eqsat._trace.stand_in import NUMPY  # It makes tracers in its turn.

        np.empty(0).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]
        return NUMPY

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS.split():
            return partial(self._method, name, name)
        if name.startswith("_") or not self._is_known:
            raise _NoSuchMethodError(unsupported(f"the attribute {name} of a traced array"))
        if callable(getattr(np.ndarray, name, None)):
            return partial(self._method, name, None)
        return getattr(self._view.lent(), name)

    def _method(self, name: str, function: str | None, /, *given: Any, **options: Any) -> Any:
        method, found = getattr(np.ndarray, name), FUNCTIONS.get(function or "")
        y = calls.call(Tracer, name, method, found, (self, *given), options)
        if self._is_scalar and type(y) is Tracer and not y.ndim:
            y._is_scalar = True
        return y

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return self._method("reshape", "reshape", shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self, *axes: Any) -> Any:
        return self._method("transpose", "transpose", axes[0] if len(axes) == 1 else axes or None)

    def flatten(self, order: str = "C") -> Any:
        return self.ravel(order).copy()

    def copy(self, order: str = "C") -> Any:
        return self._method("copy", "copy", order)

    def __copy__(self) -> Any:
        return self.copy("K")

    def __deepcopy__(self, _: object) -> Any:
        return self.copy("K")

    def astype(self, *given: Any, **options: Any) -> Any:
        return self._method("astype", "ndarray.astype", *given, **options)

    def view(self, dtype: Any = None) -> Any:
        if dtype is None or np.dtype(dtype) == self.dtype:
            return self[...]
        return self._method("view", None, dtype)

    def conj(self) -> Any:
        return self._method("conj", "real")

    conjugate = conj

    def to_device(self, device: Any, /, *, stream: Any = None) -> Any:
        return self

    def fill(self, value: Any) -> None:
        self[...] = value

    def sort(self, axis: int = -1, *given: Any, **options: Any) -> None:
        self[...] = np.sort(self, operator.index(axis), *given, **options)

    def partition(self, kth: Any, axis: int = -1, *given: Any, **options: Any) -> None:
        self[...] = np.partition(self, kth, operator.index(axis), *given, **options)

    @property
    def flat(self) -> Any:
        return _Flat(self)

    T = property(np.transpose)
    mT = property(np.matrix_transpose)  # noqa: N815
    real = property(np.real)
    imag = property(np.imag)

    def __pow__(self, exponent: Any) -> Any:
        if masks.any_selection(exponent):
            return NotImplemented
        power = Implementation(ufuncs.power)
        return calls.call(Tracer, "**", operator.pow, power, (self, exponent), {})

    def __getitem__(self, key: Any) -> Any:
        if masks.is_in(key):
            return masks.selected(self, key)
        keys = key if isinstance(key, tuple) else (key,)
        # With an integer for each axis NumPy gives a scalar, which is a copy.
        is_view = all(map(_is_basic, keys)) and (
            len(keys) < self.ndim or any(is_filler(k) or type(k) is slice for k in keys)
        )
        found = Implementation(indexed, Result.VIEW if is_view else Result.NEW)
        y = calls.call(Tracer, "indexing", operator.getitem, found, (self, key), {})
        if is_view and type(y) is Tracer:
            y._subscript = self, key
        return y

    def __setitem__(self, key: Any, value: Any) -> None:
        source, own = value._subscript if type(value) is Tracer else (None, None)
        if source is self and own is key:
            return  # The last step of `x[key] += y`, which has written through the view.
        if masks.is_in(key) or masks.any_selection(value):
            masks.assign(self, key, value)
        else:
            found = Implementation(assigned, Result.WRITTEN)
            calls.call(Tracer, "assignment", operator.setitem, found, (self, key, value), {})

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def _known(self, fault: str) -> Array:
        if self._is_known:
            return self._view.lent()
        raise needing_stand_in(fault)

    def __bool__(self) -> bool:
        if self._is_known:
            return bool(self._view.lent())
        raise EqsatError("cannot branch on a traced value, which is not known yet; use np.where")

    def __index__(self) -> int:
        return operator.index(self._known(_NO_NUMBER))

    def __int__(self) -> int:
        return int(self._known(_NO_NUMBER))

    def __float__(self) -> float:
        return float(self._known(_NO_NUMBER))

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item()) if digits is None else self.round(digits)

    def __contains__(self, value: Any) -> bool:
        return bool((self == value).any())

    def item(self, *position: Any) -> Any:
        return self._known(_NO_NUMBER).item(*position)

    def tolist(self) -> Any:
        return self._known(_NO_NUMBER).tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._known(_NO_ARRAY), dtype, copy=copy)

    def __repr__(self) -> str:
        return (
            repr(self._view.array) if self._is_known else f"<traced {self._view.outline.node.type}>"
        )


def _in_place(name: str) -> Callable[[Tracer, Any], Any]:
    plain, writing = getattr(operator, f"__{name}__"), getattr(Tracer, f"__i{name}__")

    def method(self: Tracer, other: Any) -> Any:
        if self._is_scalar:  # `total += y` makes a new NumPy scalar.
            return plain(self, other)
        if name == "pow" and type(other) in (int, float) and self.dtype.kind == "f":
            self[...] = self**other  # For some exponents the operator is another ufunc.
            return self
        return writing(self, other)

    return method


for _name in _IN_PLACE.split():
    setattr(Tracer, f"__i{_name}__", _in_place(_name))


class _Flat:
    """`x.flat`, which is read as a copy and written in place, whatever the strides."""

    def __init__(self, array: Tracer) -> None:
        self._array = array

    def __getitem__(self, key: Any) -> Any:
        return self._array.flatten()[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        whole = self._array.flatten()
        whole[key] = value
        self._array[...] = whole.reshape(self._array.shape)

    def __len__(self) -> int:
        return int(self._array.size)

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))


def _is_basic(key: object) -> bool:
    if type(key) is Tracer:
        return key._is_scalar and key.dtype.kind in "iu"
    return is_filler(key) or type(key) in (slice, int, TracedSize) or isinstance(key, np.integer)


def call(function: Callable[..., Any], /, *given: Any, **options: Any) -> Any:
    """A function of NumPy's, whichever of its arguments are traced."""
    return calls.call_function(Tracer, function, given, options)


def call_own(numpys: Callable[..., Any], ours: Implementation | None, *given: Any) -> Any:
    """A step of a composite that NumPy has no name for."""
    return calls.call(Tracer, "this function", numpys, ours, given, {})


def as_array(x: Any) -> Any:
    """`np.asarray`, for a composite. What is not traced becomes a tracer with known contents."""
    return x if type(x) is Tracer else call(np.asarray, x)
