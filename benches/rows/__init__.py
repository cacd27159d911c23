"""The rows of wide.py. `row.py` says how to add one, and importing a module registers its rows."""

from . import checking, converting, indexing, jax_loop, loading, networks, saving  # noqa: F401
from .row import ROWS

__all__ = ["ROWS"]
