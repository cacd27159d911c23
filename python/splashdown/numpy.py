"""A flat dict of NumPy arrays from any checkpoint, as `safetensors.numpy` gives."""

from typing import Unpack

from . import _arrays, _load
from ._options import LoadOptions, Location

__all__ = ["load_file"]


def load_file(filename: Location, **options: Unpack[LoadOptions]) -> dict[str, _arrays.Array]:
    """Reads each leaf that holds numbers, by name.

    `step`, `item`, `include` and `exclude` choose leaves as in `splashdown.load`. Then `rules`,
    `rule`, `preset`, `rename` and `dtype` apply in that order, as in `splashdown.convert`.
    """
    with _load.tensors(filename, options) as leaves:
        return dict(zip(leaves, _arrays.read(list(leaves.values())), strict=True))
