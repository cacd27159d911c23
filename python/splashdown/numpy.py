"""A flat dict of NumPy arrays from any checkpoint, as `safetensors.numpy` gives."""

from typing import Unpack

from . import _arrays, _load, _native
from ._job import Progress, job
from ._options import LoadOptions, Location, Size
from ._restarts import restarting

__all__ = ["load_file"]


@restarting("filename")
def load_file(
    filename: Location,
    *,
    progress: Progress | None = None,
    max_memory: Size | None = None,
    **options: Unpack[LoadOptions],
) -> dict[str, _arrays.Array]:
    """Reads each leaf that holds numbers, by name. The arguments are those of `splashdown.load`."""
    with job(progress, max_memory):
        return _load.load_file(filename, options, _native.Checkpoint.arrays_by_name)
