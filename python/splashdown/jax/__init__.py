"""Restoring onto any mesh and saving from a training loop. The files are plain Orbax."""

from ._manager import Manager
from ._restore import restore
from ._save import save

__all__ = ["Manager", "restore", "save"]
