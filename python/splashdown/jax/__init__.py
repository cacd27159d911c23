"""Saving and restoring in a training loop, by itself or inside Orbax. The files are plain Orbax."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._install import install, uninstall
    from ._manager import Manager
    from ._restore import restore
    from ._save import save

__all__ = ["Manager", "install", "restore", "save", "uninstall"]

# Names are imported on first use. A program that `python -m splashdown.jax` runs may set variables
# that JAX reads only as it is imported.
_HOMES = {
    "Manager": "_manager",
    "install": "_install",
    "restore": "_restore",
    "save": "_save",
    "uninstall": "_install",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _HOMES:
            return getattr(import_module(f".{_HOMES[name]}", __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
