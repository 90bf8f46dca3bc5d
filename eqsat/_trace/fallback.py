"""`jit(fallback=True)`: a function that cannot be traced runs as it is."""

import warnings
from collections.abc import Callable, Hashable
from typing import Any

from eqsat._core.support import errors
from eqsat._core.support.bounded import BoundedDict
from eqsat._core.support.plugins import name_of
from eqsat._trace.places import Place, PlacedError, users_line


class Fallback:
    def __init__(self, function: Callable[..., Any], capacity: int) -> None:
        self._function, self._has_warned = function, False
        self.untraceable = BoundedDict[Hashable, bool](capacity)

    def run(self, failure: Exception, key: Hashable, arguments: Any, keywords: Any) -> Any:
        """If it fails as it is, the fault was the caller's, and nothing is noted or said."""
        result = self._function(*arguments, **keywords)
        if key is not None:
            self.untraceable[key] = True
        if not self._has_warned:
            self._has_warned = True
            self._warn(failure)
        return result

    def _warn(self, failure: Exception) -> None:
        if isinstance(failure, PlacedError):
            place, reason = failure.place, failure.reason
        else:
            place, reason = users_line(failure), errors.described(failure)
        if not place.file and (code := getattr(self._function, "__code__", None)):
            place = Place(code.co_filename, code.co_firstlineno)
        where = f" at {place.file}:{place.line}" if place.file else ""
        message = f"eqsat.jit runs {name_of(self._function)} as it is, since{where}: {reason}"
        warnings.warn(message, RuntimeWarning, stacklevel=4)
