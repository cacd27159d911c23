"""The rows of wide.py. `row.py` says how to add one, and importing a module registers its rows."""

from . import (  # noqa: F401
    checking,
    converting,
    dtypes,
    indexing,
    jax_loop,
    loading,
    media,
    networks,
    rearranging,
    saving,
)
from .row import ROWS

__all__ = ["ROWS"]
