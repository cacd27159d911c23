"""A flat dict of NumPy arrays from any checkpoint, as `safetensors.numpy` gives."""

from collections.abc import Mapping

from . import _arrays, _load
from ._options import Globs, Location, selection

__all__ = ["load_file"]


def load_file(
    filename: Location,
    *,
    preset: str | None = None,
    rules: Location | None = None,
    rename: Mapping[str, str] | None = None,
    step: int | None = None,
    item: str | None = None,
    include: Globs = (),
    exclude: Globs = (),
) -> dict[str, _arrays.Array]:
    """Reads each leaf that holds numbers, by name.

    A file of `rules`, a `preset` and `rename` apply in that order, as in `convert`. The other
    arguments are those of `splashdown.load`.
    """
    leaves = _load.tensors(filename, selection(step, item, include, exclude), rules, preset, rename)
    return dict(zip(leaves, _arrays.read(list(leaves.values())), strict=True))
