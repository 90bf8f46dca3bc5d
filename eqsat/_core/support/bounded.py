"""A dict that forgets."""

from typing import TypeVar

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class BoundedDict(dict[_Key, _Value]):
    """The oldest entry makes way for a new one. Reading is as quick as from any dict."""

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self._capacity = capacity

    def __setitem__(self, key: _Key, value: _Value) -> None:
        if key not in self and len(self) >= self._capacity:
            self.pop(list(self)[0], None)  # noqa: RUF015 (another thread may be writing)
        super().__setitem__(key, value)

    def setdefault(self, key: _Key, default: _Value, /) -> _Value:
        self[key] = value = self.get(key, default)
        return value
