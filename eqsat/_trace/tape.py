"""What a function did with arrays and their sizes, to be done again with open dimensions.

The function itself runs once, at the shapes of a call. Only its tape is replayed, so a question
that an open size cannot answer never passes through the user's code.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from eqsat import _arrays
from eqsat._core.generalising import Values
from eqsat._core.index.sizes import is_open, substituted, typical
from eqsat._core.ir.graph import Node
from eqsat._core.support.errors import NotModelledError
from eqsat._trace.operands import copied
from eqsat._trace.trees import leaves, mapped, mapped_with_slices


@dataclass(frozen=True, eq=False)
class Slot:
    """A node or an integer that depends on the inputs, and its `value` in the recorded call."""

    tape: "Tape"
    value: Any


class Guard(NamedTuple):
    """The function went its way because `test` of the `sizes` had this `outcome`."""

    test: Callable[..., Any]
    sizes: Sequence[Any]
    outcome: Any

    def holds_at(self, values: Values) -> bool:
        return bool(self.test(*(substituted(size, values) for size in self.sizes)) == self.outcome)


class _Step(NamedTuple):
    function: Callable[..., Any]
    given: Sequence[Any]
    options: Mapping[str, Any]
    result: Any


class Tape:
    def __init__(self) -> None:
        self.is_recording = True
        self.is_complete = True  # Not if a step failed, which it might not at another size.
        self._steps: list[_Step] = []
        self._guards: list[Guard] = []

    def record(self, function: Callable[..., Any], /, *given: Any, **options: Any) -> Any:
        """Calls it on the values of the slots. Each node or integer that it gives gets a slot."""
        plain, named = with_slots(lambda slot: slot.value, (given, options))
        try:
            result = function(*plain, **named)
        except Exception:
            self.is_complete = False
            raise
        result = mapped(lambda y: Slot(self, y) if isinstance(y, Node | int) else y, result)
        given, options = mapped(_snapshot, (given, options))
        self._steps.append(_Step(function, given, options, result))
        return result

    def guard(self, test: Callable[..., Any], *sizes: Slot | int) -> Any:
        """The outcome of the test, which is noted."""
        outcome = test(*with_slots(lambda slot: slot.value, sizes))
        self._guards.append(Guard(test, sizes, outcome))
        return outcome

    def replayed(self, inputs: Mapping[Slot, Node]) -> tuple[dict[Slot, Any], list[Guard]]:
        """Each slot's value for these inputs, whose samples must be the recorded sizes."""
        values: dict[Slot, Any] = dict(inputs)
        for function, given, options, result in self._steps:
            given, options = with_slots(values.__getitem__, (given, options))
            for old, new in zip(leaves(result), leaves(function(*given, **options)), strict=True):
                if isinstance(old, Slot):
                    if _at_samples(new) != _at_samples(old.value):
                        raise NotModelledError(f"{new} stands for {old.value}, which differs")
                    values[old] = new
        guards = (x._replace(sizes=with_slots(values.__getitem__, x.sizes)) for x in self._guards)
        return values, [each for each in dict.fromkeys(guards) if is_open(*each.sizes)]


def with_slots(function: Callable[[Slot], Any], tree: Any) -> Any:
    """The tree with `function` of each slot in its place."""
    return mapped_with_slices(lambda x: function(x) if type(x) is Slot else x, tree)


def _snapshot(x: Any) -> Any:
    """The function may write to an array of its own after it has used it."""
    return copied(x) if _arrays.is_array(x) and not isinstance(x, np.generic) else x


def _at_samples(x: Node | int) -> object:
    return (x.dtype, *map(typical, x.shape)) if isinstance(x, Node) else typical(x)
