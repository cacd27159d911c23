"""The arguments that name a checkpoint and choose a part of it."""

import os
import warnings
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from . import _native

Location: TypeAlias = str | os.PathLike[str]
Globs: TypeAlias = str | Iterable[str]


class Selection(NamedTuple):
    step: int | None
    item: str | None
    include: tuple[str, ...]
    exclude: tuple[str, ...]


def selection(step: int | None, item: str | None, include: Globs, exclude: Globs) -> Selection:
    def several(globs: Globs) -> tuple[str, ...]:
        return (globs,) if isinstance(globs, str) else tuple(globs or ())

    return Selection(step, item, several(include), several(exclude))


def absolute(path: Location) -> str:
    """A location that means the same after a change of folder, and in another process."""
    text = os.fspath(path)
    return text if "://" in text or os.path.isabs(text) else os.path.join(os.getcwd(), text)


def open_native(path: Location, chosen: Selection, salvage: bool = False) -> _native.Checkpoint:
    """Opens a checkpoint, and passes its warnings on to the caller's caller."""
    tree = _native.Checkpoint(absolute(path), chosen, salvage)
    for warning in tree.info()["warnings"]:
        warnings.warn(warning, stacklevel=3)
    return tree
