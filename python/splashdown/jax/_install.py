"""Having Orbax's own checkpointers save and restore their arrays through splashdown.

This module imports neither JAX nor Orbax, so that a program can still set their variables.
"""

import functools
import importlib.abc
import importlib.util
import logging
import re
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NamedTuple

from .. import _native
from .._options import Compress, Globs, Size, in_bytes, texts

ORBAX = "orbax.checkpoint"
# Orbax does not promise that its handlers' methods can be replaced, so only these are trusted.
OLDEST = (0, 11, 13)
NEWEST = (0, 12, 13)


class FrozenGlobs:
    """The globs of frozen leaves. Orbax hands over one tree at a time, and a glob may be for another."""

    def __init__(self, globs: tuple[str, ...]) -> None:
        self.globs = globs
        self.unmatched = set(globs)
        self.seen: set[tuple[str, ...]] = set()

    def note_save(self, names: tuple[str, ...], matched: Sequence[str]) -> None:
        """Once a tree with these `names` comes again, all of a step has been seen."""
        self.unmatched.difference_update(matched)
        for glob in sorted(self.unmatched) if names in self.seen else ():
            say_once(f"no leaf that was saved so far matches `{glob}` of `frozen`")
        if self.unmatched:
            self.seen.add(names)


class Settings(NamedTuple):
    compression: str | None
    max_memory: int | None
    frozen: FrozenGlobs


# The methods that have been replaced, by their class and name.
originals: dict[tuple[type, str], Any] = {}


def install(
    *, compress: Compress = True, max_memory: Size | None = None, frozen: Globs = None
) -> None:
    """Has Orbax save and restore arrays through splashdown, from now on.

    That holds for its managers, its checkpointers and its v1 API, whenever they were made. Orbax
    still does all else. What splashdown does not understand goes to Orbax's own code, and the
    logger `splashdown` says so once. Every process of a job calls this, with the same `compress`.

    Args:
        compress: As for `save`. Where Orbax is told not to compress, nothing is.
        max_memory: As for `save`.
        frozen: As for `Manager`, but a leaf's name never starts with its item's.
    """
    compression = compression_of(compress)
    settings = Settings(compression, in_bytes(max_memory), FrozenGlobs(texts(frozen)))
    # This refuses a compression that does not exist.
    _native.Save(False, compression, None)
    uninstall()
    if ORBAX in sys.modules:
        replace_methods(sys.modules[ORBAX], settings)
    else:
        sys.meta_path.insert(0, ImportWatcher(settings))


def uninstall() -> None:
    """Undoes `install`. A save that is under way is finished by splashdown."""
    sys.meta_path[:] = [it for it in sys.meta_path if not isinstance(it, ImportWatcher)]
    while originals:
        (handler, name), method = originals.popitem()
        setattr(handler, name, method)


def compression_of(compress: Compress) -> str | None:
    """Its name, or None for the default."""
    return compress if isinstance(compress, str) else None if compress else "none"


@functools.cache
def say_once(message: str) -> None:
    logging.getLogger("splashdown").warning("%s", message)


def replace_methods(orbax: ModuleType, settings: Settings) -> None:
    version = str(getattr(orbax, "__version__", "of an unknown version"))
    numbers = tuple(map(int, version.split("."))) if re.fullmatch(r"\d+(\.\d+)*", version) else ()
    if not OLDEST <= numbers <= NEWEST:
        known = " to ".join(".".join(map(str, it)) for it in (OLDEST, NEWEST))
        say_once(f"Orbax {version} saves and restores by itself, as splashdown knows only {known}")
        return
    try:
        from ._handlers import replacements
    except (ImportError, AttributeError) as error:
        say_once(f"Orbax {version} saves and restores by itself, as it is not as expected: {error}")
        return
    for (handler, name), method in replacements(settings).items():
        originals[handler, name] = getattr(handler, name)
        setattr(handler, name, method)
    logging.getLogger("splashdown").info("Orbax %s now uses splashdown for its arrays", version)


class ImportWatcher(importlib.abc.MetaPathFinder):
    """Replaces the methods as soon as the program has imported Orbax."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.is_searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != ORBAX or self.is_searching:
            return None
        self.is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.is_searching = False
        if spec and spec.loader:
            spec.loader = WatchedLoader(spec.loader, self)
        return spec


class WatchedLoader(importlib.abc.Loader):
    def __init__(self, loader: importlib.abc.Loader, watcher: ImportWatcher) -> None:
        self.loader = loader
        self.watcher = watcher

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__, "it was made from one"
        module.__spec__.loader = module.__loader__ = self.loader
        self.loader.exec_module(module)
        if self.watcher in sys.meta_path:
            sys.meta_path.remove(self.watcher)
            replace_methods(module, self.watcher.settings)
