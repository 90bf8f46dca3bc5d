"""NumPy's mutable arrays and their views, over values that never change.

Arrays that alias share one `Memory`, which holds a value of the array that owns it. A view is a
function of its parent. A write makes a new value of the parent, and so on up to the owner, and each
other view is derived again when it is next read.
"""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from eqsat._core.ir import builder, ops
from eqsat._core.ir.dtypes import Array
from eqsat._core.ir.graph import Node
from eqsat._core.support.errors import EqsatError
from eqsat._trace.indexing import assigned, indexed, written_back
from eqsat._trace.operands import tensor
from eqsat._trace.recording import Value, applied, current

ARGUMENT = "cannot write in place to an argument; write to x.copy(), and return that"
CAPTURED = (
    "cannot write a traced value in place to an array that the function did not make; "
    "write to np.array(a), which is a copy"
)
_LENT = (
    "cannot write a traced value in place to an array while other code holds a plain view of it; "
    "write to a copy"
)
_UNKNOWN_LAYOUT = (
    "cannot tell whether NumPy makes a view or a copy in a reshape of an array that is written "
    "in place; copy the array first"
)


class Memory:
    """Until a traced value is written to it, one that NumPy made has its `known` contents."""

    def __init__(self, known: bool, refusal: str | None) -> None:
        self.is_known, self.refusal = known, refusal
        self.recording = current()
        self.version = 0  # It counts the writes.
        self.writer: object = None  # The `side` of the last.
        self.loans = weakref.WeakValueDictionary[int, Array]()


class Step(NamedTuple):
    """The view is `function(parent, *given, **options)`, or that `part` of it."""

    function: Callable[..., Any]
    given: tuple[Any, ...]
    options: dict[str, Any]
    part: int | None = None


class _Side(NamedTuple):
    """The views that alias for certain. A reshape that is only taken to be a view starts one."""

    since: int


class View:
    """`array` is what NumPy made in its place, if it ran. Unless the memory is known, only its
    strides count.
    """

    def __init__(
        self,
        memory: Memory,
        value: Value | None,
        array: Array | None,
        source: "tuple[View, Step] | None" = None,
    ) -> None:
        self.memory, self.array, self._source = memory, array, source
        self._value, self._version = value, memory.version
        self._is_traced = value is not None  # As is `known[i]`, for a traced integer.
        self.is_read_only: bool = bool(source and source[0].is_read_only)
        self._side: _Side = source[0]._side if source else _Side(0)

    @staticmethod
    def owning(value: Value, array: Array | None = None, refusal: str | None = None) -> "View":
        return View(Memory(False, refusal), value, array)

    @staticmethod
    def known(array: Array, refusal: str | None = None) -> "View":
        return View(Memory(True, refusal), None, array)

    def child(self, step: Step, value: Value | None, array: Array | None, is_sure: bool) -> "View":
        view = View(self.memory, value, array, (self, step))
        if not is_sure:
            view._side = _Side(self.memory.version)
        return view

    @property
    def is_known(self) -> bool:
        return self.memory.is_known and not self._is_traced

    @property
    def outline(self) -> Value:
        """A value of its type, which may be out of date."""
        return self._value or self._derived()

    def read(self) -> Value | Array:
        if self.is_known:
            assert self.array is not None
            return self.array
        if self.memory.version > self._side.since and self.memory.writer is not self._side:
            self._need_layouts()
        return self._derived()

    def lent(self) -> Array:
        """The known contents, for code that is not traced. The loan lasts as long as its views."""
        assert self.array is not None
        loan = np.lib.stride_tricks.as_strided(self.array)
        self.memory.loans[id(loan)] = loan
        return loan

    def write(self, function: Callable[..., Any], /, *given: Any, **options: Any) -> None:
        """Its contents become `function(contents, ...)`, which keeps their type."""
        memory = self.memory
        is_read_only = self.is_read_only or not (self.array is None or self.array.flags.writeable)
        if is_read_only or memory.refusal or memory.recording is not current():
            if self._side is not self._owner._side:  # It may be a copy after all.
                self._need_layouts()
            if is_read_only:
                raise ValueError("assignment destination is read-only")
            raise EqsatError(memory.refusal or CAPTURED)
        if memory.is_known:
            if memory.loans:
                raise EqsatError(_LENT)
            self._owner._value, memory.is_known = Value(_constant(self._owner.array)), False
            memory.version, memory.writer = memory.version + 1, self._owner._side
        values = {self: applied(function, self.read(), *given, **options)}
        view = self
        while view._source:
            parent, step = view._source
            values[parent] = applied(_with_view, parent._derived(), step, values[view])
            view = parent
        memory.version, memory.writer = memory.version + 1, self._side
        for view, value in values.items():
            view._value, view._version = value, memory.version

    @property
    def _owner(self) -> "View":
        view = self
        while view._source:
            view = view._source[0]
        return view

    @property
    def _is_current(self) -> bool:
        """NumPy's own writes to known memory are not counted."""
        is_counted = not self.memory.is_known
        return is_counted and self._value is not None and self._version == self.memory.version

    def _derived(self) -> Value:
        stale, view = [], self
        while view._source and not (view.is_known or view._is_current):
            stale.append((view, view._source[1]))
            view = view._source[0]
        value = Value(_constant(view.array)) if view.is_known else view._value
        assert value
        for view, step in reversed(stale):
            view._value = value = applied(_viewed, value, step)
            view._version = self.memory.version
        return value

    def _need_layouts(self) -> None:
        recording = self.memory.recording
        if recording is None or recording.granted.layouts:
            raise EqsatError(_UNKNOWN_LAYOUT)
        recording.needs.layouts = True


def _viewed(parent: Node, step: Step) -> Node:
    found = step.function(parent, *step.given, **step.options)
    view: Node = found if step.part is None else found[step.part]
    return view


def _with_view(parent: Node, step: Step, new: Node) -> Node:
    if step.function is indexed:  # What it reads may come from a piece, and not from the parent.
        whole: Node = assigned(parent, step.given[0], new).result
        return whole
    return written_back(parent, _viewed(parent, step), new)


def _constant(array: Array | None) -> Node:
    node = tensor(array)
    if isinstance(node.op, ops.Constant) and (only := node.op.sole_value):
        return builder.fill(only.array, node.dtype, node.shape)
    return node
