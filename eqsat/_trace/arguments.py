"""What a function calls the arrays that it is given."""

import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from eqsat import _arrays
from eqsat._trace.trees import Attributes


def array_names(
    function: Callable[..., Any], arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> list[str]:
    """Such as `x`, `self.bias` or `layers[0]['w']`, in the order in which `mapped` meets them."""
    named = [*zip(_positional_names(function), arguments, strict=False), *keywords.items()]
    return [path for name, tree in named for path in _paths(name, tree)]


def _positional_names(function: Callable[..., Any]) -> Iterator[str]:
    """It never ends."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # Some built-in functions have no signature.
        parameters = []
    yield from (x.name for x in parameters if x.kind < x.VAR_POSITIONAL)
    rest = next((x.name for x in parameters if x.kind is x.VAR_POSITIONAL), "args")
    yield from (f"{rest}[{i}]" for i in itertools.count())


def _paths(path: str, tree: Any) -> Iterator[str]:
    if isinstance(tree, dict):
        for key, value in tree.items():
            step = f".{key}" if isinstance(tree, Attributes) else f"[{key!r}]"
            yield from _paths(path + step, value)
    elif isinstance(tree, tuple | list):
        fields = getattr(tree, "_fields", None)
        for i, value in enumerate(tree):
            yield from _paths(f"{path}.{fields[i]}" if fields else f"{path}[{i}]", value)
    elif _arrays.is_array(tree):
        yield path
