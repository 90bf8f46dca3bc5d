"""`@eqsat.jit`."""

import contextlib
import functools
import logging
import threading
from collections.abc import Callable, Hashable, Sequence
from types import FunctionType, MethodType
from typing import Any, NamedTuple, Unpack

import numpy as np

from eqsat import _arrays
from eqsat._core.ir.dtypes import Array, Shape
from eqsat._core.ir.graph import Graph
from eqsat._core.support import errors
from eqsat._core.support.bounded import BoundedDict
from eqsat._core.support.errors import EqsatError, NotModelledError
from eqsat._program import Program
from eqsat._settings import Options, settings_from_keywords
from eqsat._trace.axes import AxisHistory
from eqsat._trace.cupy_code import with_numpy_for_cupy
from eqsat._trace.families import Families
from eqsat._trace.tape import Tape
from eqsat._trace.tracer import Tracer
from eqsat._trace.tracing import IMMUTABLE, OpenTrace, Trace
from eqsat._trace.trees import described, mapped
from eqsat._variant import Variant

MAX_SIGNATURES = 1024  # An older one is worked out again, with no search while its plan is kept.
MAX_OPEN_TRACES = 16  # For arguments that differ only in their sizes.
# For arrays of the same types and ranks. A function that needs more has a graph for each size, and
# a search for known shapes is the quicker.
MAX_OPEN_SEARCHES = 12

_log = logging.getLogger("eqsat")


class _Traced(NamedTuple):
    program: Program
    constants: list[Array]
    result: Any  # What the function returned, with a tracer in the place of each array.


class _Opened(NamedTuple):
    trace: OpenTrace
    variant: Variant
    constants: list[Array]


class Jitted:
    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        self._backend, self._settings = settings_from_keywords(options)
        self._function, self._lock = function, threading.RLock()
        self._families = Families(self._planned)
        self._known = BoundedDict[Hashable, _Traced](MAX_SIGNATURES)
        self._opened = BoundedDict[Hashable, list[_Opened]](MAX_SIGNATURES)
        self._histories = BoundedDict[Hashable, AxisHistory](MAX_SIGNATURES)
        self._open_searches = BoundedDict[Hashable, int](MAX_SIGNATURES)
        functools.update_wrapper(self, function, updated=())

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        arrays, key = _signature((arguments, keywords))
        if any(isinstance(x, Tracer) for x in arrays):  # One decorated function calls another.
            return with_numpy_for_cupy(self._function)(*arguments, **keywords)
        if not isinstance(self._function, FunctionType):  # It has a state, as a bound method does.
            key = None
        if (traced := self._known.get(key)) is None:
            with _arrays.on_gpu_of(arrays):  # A program is first built for the current GPU.
                traced = self._traced(key, arrays, arguments, keywords)
        program, constants, result = traced
        outputs = (
            y[()] if type(y) is np.ndarray and not y.ndim else y
            for y in program(*arrays, *constants)
        )
        return mapped(lambda leaf: next(outputs) if isinstance(leaf, Tracer) else leaf, result)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str:
        """Pickled and copied as a function is: by its name."""
        return self._function.__qualname__

    def program(self, /, *arguments: Any, **keywords: Any) -> Program:
        """The program for such arguments, to print or to save. It takes their arrays, in order."""
        graph = Trace(self._function, arguments, keywords).graph
        return _program(self._planned(graph), [x.shape for x in graph.inputs], [])

    def _traced(self, key: Hashable, arrays: list[Any], arguments: Any, keywords: Any) -> _Traced:
        shapes = [tuple(x.shape) for x in arrays]
        sizeless = key and _signature((arguments, keywords), len)[1]
        kinds = tuple((x.dtype, len(x.shape)) for x in arrays)
        with self._lock:
            patterns = self._histories.setdefault(kinds, AxisHistory(shapes)).patterns(shapes)
            traced = self._recalled(self._opened.get(sizeless, []), shapes)
        if traced is None:
            trace = None
            if patterns != shapes and self._settings.autotune <= 1:  # Tuning is for one size.
                with contextlib.suppress(Exception):  # A trace with plain sizes has the last word.
                    trace = Trace(self._function, arguments, keywords, Tape())
            is_taped, trace = bool(trace), trace or Trace(self._function, arguments, keywords)
            with self._lock:
                traced = self._generalised(trace, patterns, sizeless) if is_taped else None
                if traced is None:
                    variant, constants = self._families.variant(trace.graph)
                    traced = _Traced(_program(variant, shapes, constants), constants, trace.result)
        if key is not None:
            self._known[key] = traced
        return traced

    def _recalled(self, opened: Sequence[_Opened], shapes: list[Shape]) -> _Traced | None:
        for trace, variant, constants in opened:
            for result in trace.result_at(shapes):
                with contextlib.suppress(EqsatError):  # A new trace says it in the user's terms.
                    return _Traced(_program(variant, shapes, constants), constants, result)
        return None

    def _generalised(
        self, trace: Trace, patterns: list[Shape], sizeless: Hashable
    ) -> _Traced | None:
        """None if the trace serves only the shapes at which it was made."""
        shapes = [x.shape for x in trace.graph.inputs]
        try:
            found = trace.opened(patterns)
            if list(found.patterns) == shapes:
                raise NotModelledError("the function needs the value of each size that changes")
            variant, constants = self._families.variant(found.graph)
            program = _program(variant, shapes, constants)
        except (
            Exception
        ) as error:  # The graph for these shapes is as right, and raises what is due.
            _log.info("planned for the shapes %s alone: %s", shapes, errors.described(error))
            return None
        if sizeless is not None:
            others = self._opened.get(sizeless, [])[: MAX_OPEN_TRACES - 1]
            self._opened[sizeless] = [_Opened(found, variant, constants), *others]
        return _Traced(program, constants, trace.result)

    def _planned(self, graph: Graph) -> Variant:
        if any(x.type.is_open for x in graph.inputs):
            kinds = tuple((x.dtype, x.rank) for x in graph.inputs)
            self._open_searches[kinds] = count = self._open_searches.get(kinds, 0) + 1
            if count > MAX_OPEN_SEARCHES:
                raise NotModelledError("the function's graph keeps changing")
        return Variant.planned(graph, self._settings, self._backend)


def jit(function: Callable[..., Any] | None = None, /, **options: Unpack[Options]) -> Any:
    """Runs a function written in NumPy or CuPy as fused kernels. The options are `compile`'s."""
    if function is None:
        return functools.partial(jit, **options)
    if not callable(function):
        raise EqsatError("put @eqsat.jit, or @eqsat.jit(backend=...), above a function")
    return Jitted(function, options)


def _program(variant: Variant, shapes: list[Shape], constants: list[Array]) -> Program:
    program = variant.at((*shapes, *(x.shape for x in constants)))
    assert isinstance(program, Program), "the trace holds for these shapes"
    return program


def _signature(
    tree: Any, of_shape: Callable[[Shape], Hashable] | None = None
) -> tuple[list[Any], Hashable]:
    """The arrays, and a key. There is none if an argument could change unseen."""
    arrays, mutable = [], []

    def leaf(x: Any) -> Any:
        if _arrays.is_array(x) or isinstance(x, Tracer):
            arrays.append(x)
            return type(x), of_shape(x.shape) if of_shape else x.shape, x.dtype
        is_dtype = isinstance(x, type) and issubclass(x, np.generic | int | float)
        if not (is_dtype or isinstance(x, IMMUTABLE)):
            mutable.append(x)
            return None
        if isinstance(x, np.generic):
            return x.dtype, x.tobytes()
        return type(x), x.hex() if isinstance(x, float) else x  # Or -0.0 would be 0.0.

    key = described(leaf, tree)
    return arrays, None if mutable else key
