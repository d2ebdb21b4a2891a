"""The one exception that stands for a user's mistake, and the checks that raise it."""

import math
from numbers import Integral


class UdlensError(Exception):
    """Bad input or settings. The message names the cause and the cure."""


class FormatError(UdlensError):
    """A fault at a known line of a user's file."""

    def __init__(self, source: str, line: int, cause: str) -> None:
        super().__init__(source, line, cause)
        self.source, self.line, self.cause = source, line, cause

    def __str__(self) -> str:
        return f"{self.source}, line {self.line}: {self.cause}"


def require_at_least(least: float, **options: float | None) -> None:
    """Refuse any named option that is set and is below `least` or not finite."""
    for name, value in options.items():
        if value is not None and not least <= value < math.inf:
            raise UdlensError(f"{name} is {value}; give a finite value of {least} or more")


def require_whole(least: int, **options: object) -> None:
    for name, value in options.items():
        if not isinstance(value, Integral) or int(value) < least:
            raise UdlensError(f"{name} is {value!r}; give a whole number of {least} or more")


def require_positive(**options: float | None) -> None:
    for name, value in options.items():
        if value is not None and not 0 < value < math.inf:
            raise UdlensError(f"{name} is {value}; give a finite value above 0")


def require_fraction(**options: float) -> None:
    for name, value in options.items():
        if not 0 <= value < 1:
            raise UdlensError(f"{name} is {value}; give a value from 0 up to, but not including, 1")


def first_line(error: BaseException) -> str:
    """Another library's error, cut to fit inside one of our messages."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
