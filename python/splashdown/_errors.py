"""The one exception that Python has no word for, and warnings."""

import sys
import warnings
from collections import Counter
from types import FrameType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._native import Reshaped


class DamagedError(Exception):
    """A part of a checkpoint is missing, cut off or corrupt. `verify` lists all the damage."""

    __module__ = "splashdown"

    def __init__(self, message: str, leaf: str | None, file: str | None, cause: str) -> None:
        super().__init__(message, leaf, file, cause)
        self.leaf = leaf
        """The name of the leaf that is hit, if it is one."""
        self.file = file
        """The file or folder at fault."""
        self.cause = cause
        """What is wrong, without the leaf and the file."""

    def __str__(self) -> str:
        return str(self.args[0])


def warn(message: str) -> None:
    """Warns at the line that called into the package."""
    modules = []
    frame: FrameType | None = sys._getframe()
    while frame:
        modules.append(str(frame.f_globals.get("__name__")))
        frame = frame.f_back
    outermost = max(at for at, name in enumerate(modules) if name.startswith("splashdown."))
    warnings.warn(printable(message), stacklevel=outermost + 2)


def printable(text: str) -> str:
    """Text from a file, with its control characters escaped."""
    return text if text.isprintable() else repr(text)[1:-1]


def warn_of_overflows(result: "Reshaped") -> dict[str, int]:
    """Returns their count for each leaf."""
    overflows = Counter[str]()
    for name, count in result.overflows():
        overflows[name] += count
    for name, count in overflows.items():
        warn(f"leaf `{name}`: {count} of its values overflowed")
    return dict(overflows)
