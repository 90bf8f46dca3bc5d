"""`@eqsat.jit`."""

import contextlib
import functools
import logging
import threading
from collections.abc import Callable, Hashable, Sequence
from types import MethodType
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
from eqsat._stored import cached_plan
from eqsat._trace.axes import AxisHistory
from eqsat._trace.cupy_code import with_numpy_for_cupy
from eqsat._trace.fallback import Fallback
from eqsat._trace.families import Families
from eqsat._trace.objects import NotRepeatable
from eqsat._trace.places import PlacedError
from eqsat._trace.recording import Fault, Needs, Value, current
from eqsat._trace.signatures import Call, Signature
from eqsat._trace.tracing import OpenTrace, Trace
from eqsat._trace.trees import mapped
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
    result: Any  # What the function returned, with a `Value` in the place of each array.
    faults: Sequence[Fault]

    def run(self, arrays: list[Any]) -> Any:
        found = self.program(*arrays, *self.constants)
        if self.faults and (number := int(found[-1])):
            raise PlacedError(*self.faults[number - 1])
        outputs = (y[()] if type(y) is np.ndarray and not y.ndim else y for y in found)
        return mapped(lambda leaf: next(outputs) if type(leaf) is Value else leaf, self.result)


class _Opened(NamedTuple):
    trace: OpenTrace
    variant: Variant
    constants: list[Array]


class Jitted:
    def __init__(self, function: Callable[..., Any], options: Options, fallback: bool) -> None:
        self._backend, self._settings = settings_from_keywords(options)
        self._function, self._lock = function, threading.RLock()
        self._families, self._needs = Families(self._planned), Needs()
        self._fallback = Fallback(function, MAX_SIGNATURES) if fallback else None
        self._known = BoundedDict[Hashable, _Traced](MAX_SIGNATURES)
        self._opened = BoundedDict[Hashable, list[_Opened]](MAX_SIGNATURES)
        self._histories = BoundedDict[Hashable, AxisHistory](MAX_SIGNATURES)
        self._open_searches = BoundedDict[Hashable, int](MAX_SIGNATURES)
        # Of calls whose objects must be given as they are, to a new trace each time.
        self._unrepeatable = BoundedDict[Hashable, bool](MAX_SIGNATURES)
        self._changed_objects = False  # At the last such call.
        functools.update_wrapper(self, function, updated=())

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        call = Call(self._function, arguments, keywords)
        signature = call.signature()
        if signature.is_traced or (not signature.is_complete and current()):
            # One decorated function calls another.
            return with_numpy_for_cupy(self._function)(*arguments, **keywords)
        if self._fallback is None:
            traced, arrays = self._prepared(call, signature)
            return traced.run(arrays)
        key = signature._replace(is_complete=True).key(has_strides=False)
        if key in self._fallback.untraceable:
            return self._function(*arguments, **keywords)
        try:
            traced, arrays = self._prepared(call, signature)
            key = None  # What fails from here on fails for these values alone.
            return traced.run(arrays)
        except Exception as error:
            failure = error
        return self._fallback.run(failure, key, arguments, keywords)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str:
        """Pickled and copied as a function is: by its name."""
        return self._function.__qualname__

    def program(self, /, *arguments: Any, **keywords: Any) -> Program:
        """The program for such arguments, to print or to save. It takes their arrays, in order."""
        graph = Trace(self._function, arguments, keywords, needs=self._needs).graph
        settings = self._settings
        plan = cached_plan(graph, settings)
        return Program(graph, plan, self._backend, settings.threads, settings, self._function)

    def _prepared(self, call: Call, signature: Signature) -> tuple[_Traced, list[Any]]:
        """With the arrays that its program takes."""
        if signature.is_complete:
            return self._traced(call, signature, call.signature), signature.arrays

        def again() -> Signature:
            return call.unpacked(signature.arrays).signature()

        unpacked = call.unpacked(signature.arrays)
        whole = unpacked.signature()
        is_ruled_out = self._changed_objects or whole.outline in self._unrepeatable
        if whole.is_complete and not is_ruled_out:
            try:
                return self._traced(unpacked, whole, again), whole.arrays
            except (Exception, NotRepeatable) as error:
                _log.info(
                    "traced at every call, since its objects are needed as they are: %r", error
                )
                self._unrepeatable[whole.outline] = True
        traced = self._traced(call, signature, None)
        self._changed_objects = again().outline != whole.outline
        return traced, signature.arrays

    def _traced(
        self, call: Call, signature: Signature, again: Callable[[], Signature] | None
    ) -> _Traced:
        """It is kept if `again` then gives the same signature: if the function changed nothing."""
        if traced := self._known.get(signature.key(self._needs.layouts)):
            return traced
        shapes = [tuple(x.shape) for x in signature.arrays]
        kinds = tuple((x.dtype, len(x.shape)) for x in signature.arrays)
        outline = signature.outline if again else None
        with _arrays.on_gpu_of(signature.arrays):  # A program is first built for the current GPU.
            with self._lock:
                patterns = self._histories.setdefault(kinds, AxisHistory(shapes)).patterns(shapes)
                traced = self._recalled(self._opened.get(outline, []), shapes)
            if traced is None:
                trace, is_taped = self._trace(call, patterns != shapes)
                outline = outline if again and again().outline == outline else None
                with self._lock:
                    traced = self._generalised(trace, patterns, outline) if is_taped else None
                    traced = traced or self._particular(trace, shapes)
        if outline is not None:
            self._known[signature.key(self._needs.layouts)] = traced
        return traced

    def _trace(self, call: Call, is_open: bool) -> tuple[Trace, bool]:
        """And whether it has a tape."""
        if is_open and self._settings.autotune <= 1:  # Tuning is for one size.
            with contextlib.suppress(Exception):  # A trace with plain sizes has the last word.
                return Trace(*call, is_taped=True, needs=self._needs), True
        return Trace(*call, needs=self._needs), False

    def _recalled(self, opened: Sequence[_Opened], shapes: list[Shape]) -> _Traced | None:
        for trace, variant, constants in opened:
            for result in trace.result_at(shapes):
                with contextlib.suppress(EqsatError):  # A new trace says it in the user's terms.
                    program = _program(variant, shapes, constants)
                    return _Traced(program, constants, result, trace.faults)
        return None

    def _particular(self, trace: Trace, shapes: list[Shape]) -> _Traced:
        variant, constants = self._families.variant(trace.graph)
        return _Traced(_program(variant, shapes, constants), constants, trace.result, trace.faults)

    def _generalised(
        self, trace: Trace, patterns: list[Shape], outline: Hashable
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
        if outline is not None:
            others = self._opened.get(outline, [])[: MAX_OPEN_TRACES - 1]
            self._opened[outline] = [_Opened(found, variant, constants), *others]
        return _Traced(program, constants, trace.result, trace.faults)

    def _planned(self, graph: Graph) -> Variant:
        if any(x.type.is_open for x in graph.inputs):
            kinds = tuple((x.dtype, x.rank) for x in graph.inputs)
            self._open_searches[kinds] = count = self._open_searches.get(kinds, 0) + 1
            if count > MAX_OPEN_SEARCHES:
                raise NotModelledError("the function's graph keeps changing")
        return Variant.planned(graph, self._settings, self._backend)


def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    fallback: bool = False,
    **options: Unpack[Options],
) -> Any:
    """Runs a function written in NumPy or CuPy as fused kernels. The options are `compile`'s.

    With `fallback`, one that cannot be traced runs as it is, after one warning.
    """
    if function is None:
        return functools.partial(jit, fallback=fallback, **options)
    if not callable(function):
        raise EqsatError("put @eqsat.jit, or @eqsat.jit(backend=...), above a function")
    return Jitted(function, options, fallback)


def _program(variant: Variant, shapes: list[Shape], constants: list[Array]) -> Program:
    program = variant.at((*shapes, *(x.shape for x in constants)))
    assert isinstance(program, Program), "the trace holds for these shapes"
    return program
