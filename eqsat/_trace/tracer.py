"""What a traced function is given in place of an array. NumPy hands it every operation."""

import inspect
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any, NoReturn

import numpy as np

from eqsat._core.ir.graph import Node
from eqsat._core.support.errors import EqsatError
from eqsat._trace import ufuncs
from eqsat._trace.functions import FUNCTIONS
from eqsat._trace.indexing import indexed
from eqsat._trace.tape import Slot
from eqsat._trace.traced_size import Recorded, TracedSize, operand_on
from eqsat._trace.trees import leaves, mapped, mapped_with_slices

_METHODS = """all any argmax argmin astype clip copy dot max mean min prod ravel repeat round
    squeeze std sum swapaxes take var"""
_REDUCES = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}
_IN_PLACE = "a traced array cannot be written in place; make a new one, by x = x + y or np.where"


class _NoSuchMethodError(EqsatError, AttributeError):
    pass


def _unsupported(what: str) -> str:
    return f"{what} is not supported; spell it in simpler functions, or call it outside eqsat.jit"


def _traced(name: str, function: Callable[..., Any], *given: Any, **options: Any) -> Any:
    if options.pop("out", None) is not None:
        raise EqsatError(_IN_PLACE)
    try:
        inspect.signature(function).bind(*given, **options)
    except TypeError as error:
        raise EqsatError(_unsupported(f"{name} with these arguments ({error})")) from None
    return _applied(function, *given, **options)


def _applied(function: Callable[..., Any], /, *given: Any, **options: Any) -> Any:
    """A function of nodes, on tracers. It goes on their tape, if they have one."""
    recorded = [x for x in leaves((given, options)) if isinstance(x, Recorded) and x._tape]
    tape = min(recorded, key=lambda x: type(x) is TracedSize)._tape if recorded else None

    def operand(x: Any) -> Any:
        if not isinstance(x, Tracer):
            return operand_on(tape, x)
        return x._slot if tape and x._tape is tape else x._node

    def seen(y: Any) -> Any:
        if isinstance(y, Slot):
            return Tracer(y.value, y) if isinstance(y.value, Node) else TracedSize(y)
        return Tracer(y) if isinstance(y, Node) else y

    given, options = mapped_with_slices(operand, (given, options))
    call = partial(tape.record, function) if tape else function
    return mapped(seen, call(*given, **options))


class Tracer(Recorded, np.lib.mixins.NDArrayOperatorsMixin):
    __array_priority__ = 1000  # CuPy's operators then give way to ours.

    def __init__(self, node: Node, slot: Slot | None = None) -> None:
        self._node, self._slot = node, slot
        self.dtype, self.ndim, self.itemsize = node.dtype.numpy, node.rank, node.dtype.itemsize

    @cached_property
    def shape(self) -> Any:
        return _applied(FUNCTIONS["shape"], self)

    @cached_property
    def size(self) -> Any:
        return _applied(FUNCTIONS["size"], self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *given: Any, **options: Any) -> Any:
        name = ufunc.__name__
        if options.get("out", [None])[0] is self and not self.ndim and self._node.operands:
            del options["out"]  # `total += y` makes a new NumPy scalar, too.
        if method == "__call__" and name in ufuncs.UFUNCS:
            return _traced(f"np.{name}", ufuncs.call, ufunc, *given, **options)
        if method == "reduce" and name in _REDUCES:
            return _traced(
                f"np.{name}.reduce", FUNCTIONS[_REDUCES[name]], *given, **{"axis": 0} | options
            )
        raise EqsatError(_unsupported(f"np.{name}.{method}".removesuffix(".__call__")))

    def __array_function__(self, function: Any, types: Any, given: Any, options: Any) -> Any:
        name = f"{function.__module__.replace('numpy', 'np')}.{function.__name__}"
        if (
            function.__module__ not in ("numpy", "numpy.linalg")
            or function.__name__ not in FUNCTIONS
        ):
            raise EqsatError(_unsupported(name))
        return _traced(name, FUNCTIONS[function.__name__], *given, **options)

    def __getattr__(self, name: str) -> Any:
        if name not in _METHODS.split():
            raise _NoSuchMethodError(_unsupported(f"the attribute {name} of a traced array"))
        return partial(_traced, name, FUNCTIONS[name], self)

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return np.reshape(self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self, *axes: Any) -> Any:
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self, *order: Any, **options: Any) -> Any:
        return self.ravel(*order, **options)

    T = property(np.transpose)
    mT = property(np.matrix_transpose)  # noqa: N815

    def __pow__(self, exponent: Any) -> Any:
        return _traced("**", ufuncs.power, self, exponent)

    def __getitem__(self, key: Any) -> Any:
        return _traced("indexing", indexed, self, key)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise EqsatError(_IN_PLACE)

    def __bool__(self) -> NoReturn:
        raise EqsatError("cannot branch on a traced value, which is not known yet; use np.where")

    def __index__(self, *_: Any) -> NoReturn:
        raise EqsatError(
            "a traced value is not known yet, so it is no Python number; use NumPy's functions on "
            "it, or pass a number as an argument"
        )

    __int__ = __float__ = __round__ = item = tolist = __index__

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise EqsatError(
            "a traced array has no values yet; for np.asarray or np.float32 use x.astype, and to "
            "index another array with it, pass that array as an argument too"
        )

    def __repr__(self) -> str:
        return f"<traced {self._node.type}>"
