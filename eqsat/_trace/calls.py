"""A call of NumPy on traced arrays: what it reads, what it writes, and what its results alias."""

import contextlib
import inspect
import warnings
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from eqsat._core.ir.dtypes import Array
from eqsat._core.ir.graph import Node
from eqsat._core.support.errors import EqsatError
from eqsat._trace import ufunc_methods, ufuncs
from eqsat._trace.indexing import fitted, is_view
from eqsat._trace.memory import CAPTURED, Step, View
from eqsat._trace.operands import tensor
from eqsat._trace.recording import Value, applied, current, needing_stand_in, require
from eqsat._trace.registry import FUNCTIONS, Implementation, Result, name_in_numpy, unsupported
from eqsat._trace.traced_size import Recorded, TracedSize
from eqsat._trace.trees import leaves, mapped, mapped_with_slices

_VIEWS = Result.VIEW, Result.READ_ONLY, Result.VIEW_OR_COPY
# NumPy would need the value of each size in their arguments.
_FROM_SIZES = {"np.zeros", "np.ones", "np.empty", "np.full", "np.eye", "np.arange"}


class Aliasing(Recorded):
    """An array that is a view of some memory, or a scalar, which nothing can write to."""

    _slot = None

    def __init__(self, view: View, is_scalar: bool = False) -> None:
        self._view, self._is_scalar = view, is_scalar

    @property
    def _is_known(self) -> bool:
        return self._view.is_known

    def _read(self) -> Value | Array:
        return self._view.read()


Kind = type[Aliasing]  # The class of the results.


def read(tree: Any) -> Any:
    return mapped_with_slices(lambda x: x._read() if isinstance(x, Aliasing) else x, tree)


def require_all(holds: Any, fault: str) -> None:
    """Where NumPy would raise an error for the values that it is given."""
    if isinstance(value := read(np.all(holds)), Value):
        require(value, fault)
    elif not value:
        raise ValueError(fault)


def call_function(kind: Kind, function: Callable[..., Any], given: Any, options: Any) -> Any:
    name = name_in_numpy(function)
    return call(kind, f"np.{name}", function, FUNCTIONS.get(name), given, options)


def call_ufunc(kind: Kind, ufunc: np.ufunc, method: str, given: Any, options: Any) -> Any:
    name = f"np.{ufunc.__name__}.{method}".removesuffix(".__call__")
    function, found = getattr(ufunc, method), ufunc_methods.implementation(ufunc, method)
    if method not in ("__call__", "outer") or found is None or are_known(given, options):
        return call(kind, name, function, found, given, options)
    options = dict(options)
    outs, where = options.pop("out", (None,) * ufunc.nout), options.pop("where", True)
    results = call(kind, name, function, found, given, options)
    placed = []
    for y, out in zip(results if ufunc.nout > 1 else [results], outs, strict=True):
        if out is not None:
            casting = options.get("casting", "same_kind")
            _write(out, ufuncs.stored, _value(y), read(where), casting)
        elif where is not True:  # NumPy leaves the other elements as they happen to be.
            y = call_function(kind, np.where, (where, y, y.dtype.type(0)), {})
        placed.append(y if out is None else out)
    return tuple(placed) if ufunc.nout > 1 else placed[0]


def call(
    kind: Kind,
    name: str,
    function: Callable[..., Any],
    found: Implementation | None,
    given: tuple[Any, ...],
    options: Mapping[str, Any],
) -> Any:
    """`function` is NumPy's own, and `found` is ours."""
    is_transparent = found is not None and found.result is Result.OWN
    has_sizes = name in _FROM_SIZES and TracedSize in map(type, leaves((given, options)))
    if are_known(given, options) and not (has_sizes or is_transparent):
        return _known(kind, function, found, given, options)
    if found is None:
        raise EqsatError(unsupported(name))
    given, options = _with_out_by_name(function, given, options)
    (out,) = own if isinstance(own := options.pop("out", None), tuple) else (own,)
    try:
        bound = _signature(found.function).bind(*given, **options)
    except TypeError as error:
        raise EqsatError(unsupported(f"{name} with these arguments ({error})")) from None
    if is_transparent and out is None:
        return found.function(*given, **options)
    if found.result is Result.WRITTEN:
        _write(bound.args[0], found.function, *read(bound.args[1:]), **read(bound.kwargs))
        return None
    if found.is_composite:
        values = mapped(_value, found.function(*given, **options))
    else:
        nodes = _with_nodes(bound)
        values = applied(found.function, *nodes.args, **nodes.kwargs)
    if out is not None:
        _write(out, _replaced, values)
        return out
    arrays = _numpys_result(function, given, options)
    return _wrapped(kind, found, bound, values, arrays)


def are_known(*trees: Any) -> bool:
    return all(x._is_known for x in leaves(trees) if isinstance(x, Aliasing))


@lru_cache(1024)
def _signature(function: Callable[..., Any]) -> inspect.Signature:
    return inspect.signature(function)


def _with_out_by_name(
    function: Callable[..., Any], given: tuple[Any, ...], options: Mapping[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """And all that follow it. A method, or a function in C, may not tell its parameters."""
    named = getattr(np, function.__name__, None) if inspect.ismethoddescriptor(function) else None
    with contextlib.suppress(ValueError, TypeError):
        parameters = _signature(named or function).parameters
        if parameters.get("out") and parameters["out"].kind is not inspect.Parameter.KEYWORD_ONLY:
            at = list(parameters).index("out")
            return given[:at], {
                **dict(zip(list(parameters)[at:], given[at:], strict=False)),
                **options,
            }
    return given, dict(options)


def _with_nodes(bound: inspect.BoundArguments) -> inspect.BoundArguments:
    """With a value for each tracer, and for whatever a parameter of the type `Node` is given."""
    arguments = read(bound.arguments)
    for name, x in arguments.items():
        if bound.signature.parameters[name].annotation is Node and not isinstance(x, Value):
            arguments[name] = applied(tensor, x)
    return inspect.BoundArguments(bound.signature, arguments)


def _value(y: Any) -> Any:
    if isinstance(y := read(y), np.ndarray | np.generic):
        return Value(tensor(y))
    return y


def _replaced(old: Node, new: Node) -> Node:
    if (old.dtype, old.rank) != (new.dtype, new.rank):
        raise EqsatError(f"out must have the type of the result, {new.type}, got {old.type}")
    return fitted(new, old)


def _write(target: Any, function: Callable[..., Any], /, *given: Any, **options: Any) -> None:
    if not isinstance(target, Aliasing):
        raise needing_stand_in(CAPTURED)
    if target._is_scalar:
        raise TypeError("a NumPy scalar cannot be written in place")
    target._view.write(function, *given, **options)


def _step(found: Implementation, bound: inspect.BoundArguments, part: int | None) -> Step:
    def kept(x: Any) -> Any:
        return x.copy() if type(x) is np.ndarray else x

    given, options = mapped(kept, read((bound.args[1:], bound.kwargs)))
    return Step(found.function, given, options, part)


def _source(found: Implementation | None, bound: inspect.BoundArguments | None) -> View | None:
    """The view that the result may be a view of."""
    if found is None or bound is None or found.result not in _VIEWS:
        return None
    first = bound.args[0]
    copy = bound.signature.parameters.get("copy")
    if copy and bound.arguments.get("copy", copy.default):
        return None
    return first._view if isinstance(first, Aliasing) and not first._is_scalar else None


def _wrapped(
    kind: Kind,
    found: Implementation,
    bound: inspect.BoundArguments,
    values: Any,
    arrays: Any,
) -> Any:
    source = _source(found, bound)

    def wrap(value: Any, array: Any, part: int | None) -> Any:
        if not isinstance(value, Value):
            return value
        array = array if type(array) is np.ndarray else None
        is_sure, aliases = found.result is not Result.VIEW_OR_COPY, source is not None
        if source and not is_sure:
            aliases = is_view(value.node, source.outline.node)
            if array is not None and source.array is not None:
                is_sure, aliases = True, aliases and np.may_share_memory(array, source.array)
        if not (source and aliases):
            is_scalar = found.result is Result.NEW and not value.node.rank
            return kind(View.owning(value, array), is_scalar)
        view = source.child(_step(found, bound, part), value, array, is_sure)
        view.is_read_only |= found.result is Result.READ_ONLY
        return kind(view)

    if not isinstance(values, list | tuple):
        return wrap(values, arrays, None)
    own = arrays if isinstance(arrays, list | tuple) else [None] * len(values)
    make = getattr(values, "_make", type(values))
    return make(wrap(*pair, i) for i, pair in enumerate(zip(values, own, strict=True)))


def _numpys_result(function: Callable[..., Any], given: Any, options: Any) -> Any:
    """For its strides, if the trace follows them. Writes are left out, so its values are wrong."""
    if not ((recording := current()) and recording.granted.layouts):
        return None

    def array(x: Any) -> Any:
        if not isinstance(x, Aliasing):
            return x
        if x._is_scalar:
            zero = np.zeros((), x._view.outline.node.dtype.numpy)
            return zero if inspect.ismethoddescriptor(function) and x is given[0] else zero[()]
        if x._view.array is None:
            raise LookupError
        return x._view.array

    quiet = warnings.catch_warnings(action="ignore")
    with contextlib.suppress(Exception), np.errstate(all="ignore"), quiet:
        plain, named = mapped_with_slices(array, (given, options))
        return function(*plain, **named)
    return None


def _known(
    kind: Kind, function: Callable[..., Any], found: Implementation | None, given: Any, options: Any
) -> Any:
    """NumPy itself runs, since no argument depends on the inputs. Any function will do."""
    owners: dict[int, Aliasing] = {}

    def lent(x: Any) -> Any:
        if not isinstance(x, Aliasing):
            return x
        owners[id(loan := x._view.lent())] = x
        return loan

    plain, named = mapped_with_slices(lent, (given, options))
    result = function(*plain, **named)
    arrays = [x for x in leaves((plain, named)) if type(x) is np.ndarray]
    bound = None
    with contextlib.suppress(TypeError):
        bound = _signature(found.function).bind(*given, **options) if found else None
    source = _source(found, bound)

    def wrap(y: Any, part: int | None = None) -> Any:
        if type(y) is not np.ndarray or id(y) in owners:
            return owners.get(id(y), y)
        if not y.size:
            return kind(View.known(y.copy()))
        if not any(np.may_share_memory(y, x) for x in arrays):
            return kind(View.known(y, None if _is_made_by_numpy(y) else CAPTURED))
        if found and bound and source and np.may_share_memory(y, source.array):
            own = _reborrowed(y, source.array)
            return kind(source.child(_step(found, bound, part), None, own, True))
        return kind(View.known(y, CAPTURED))

    if isinstance(result, list | tuple):
        make = getattr(result, "_make", type(result))
        return make(wrap(y, part) for part, y in enumerate(result))
    return wrap(result)


def _is_made_by_numpy(y: Any) -> bool:
    """And so no view of a buffer, or of another library's array."""
    while type(y.base) is np.ndarray:
        y = y.base
    return y.base is None


def _reborrowed(view: Array, owner: Array | None) -> Array:
    """The same view, which keeps `owner` alive and not the loan that it was made from."""

    class Holder:
        __array_interface__, base = view.__array_interface__, owner

    return np.asarray(Holder()).view(view.dtype)
