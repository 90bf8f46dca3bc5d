"""Faults in what a user gave us. A broken invariant of our own is never one of these."""

import traceback
from collections.abc import Callable


class EqsatError(Exception):
    """A model, an input or an option that eqsat cannot take. The message says why."""

    __module__ = "eqsat"


class ShapeError(EqsatError):
    """An op was given operands whose shapes or types it does not accept."""


class NotModelledError(EqsatError):
    """Valid, perhaps, but beyond our ops."""


class NotConstantError(NotModelledError):
    def __init__(self, name: str) -> None:
        super().__init__(f"the value depends on the input {name!r}, but must be a constant")
        self.name = name


class RuleError(EqsatError):
    """A rule is at fault. With no name, it was one of several that ran together."""

    def __init__(self, rule: str | None, fault: str) -> None:
        culprit = f"the rule {rule}" if rule else "a rule"
        super().__init__(f"{culprit} {fault}" + ("" if rule else "; find it with eqsat verify"))
        self.rule, self.fault = rule, fault

    @staticmethod
    def raised(rule: str, statement: Callable[..., object], error: Exception) -> "RuleError":
        code = statement.__code__
        place = f"{code.co_filename}:{last_line(error, code.co_filename) or code.co_firstlineno}"
        return RuleError(rule, f"failed at {place}: {described(error)}")


def require_format(found: object, newest: int) -> None:
    """Of a file that users keep."""
    if isinstance(found, int | float) and found > newest:
        raise EqsatError(
            f"its format is {found:g}, and this eqsat reads up to {newest}; upgrade it"
        )
    if found not in range(1, newest + 1):
        known = " or ".join(map(str, range(1, newest + 1)))
        raise EqsatError(f"it must say format = {known}, got {found!r}")


def last_line(error: BaseException, filename: str) -> int | None:
    """The line of that file where the error was raised, or which it last passed through."""
    frames = traceback.extract_tb(error.__traceback__)
    return next((frame.lineno for frame in reversed(frames) if frame.filename == filename), None)


def one_line(message: object) -> str:
    return " ".join(str(message).split())


def described(error: BaseException) -> str:
    text = one_line(error)
    return text if isinstance(error, EqsatError) else f"{type(error).__name__}: {text}"
