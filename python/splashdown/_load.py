"""Reading a whole checkpoint, as a tree or by name."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from typing import Any

from . import _arrays, _native, _options
from ._checkpoint import by_name, open_native
from ._errors import warn_of_overflows
from ._options import Globs, LoadOptions, Location, selection


def load(
    path: Location,
    *,
    step: int | None = None,
    item: str | None = None,
    include: Globs = None,
    exclude: Globs = None,
    void_dtype: object = None,
) -> Any:
    """Reads a checkpoint of any format as nested dicts and lists of NumPy arrays.

    Args:
        path: A folder, a file, or a `gs://`, `s3://`, `https://` or `hf://` location.
        step: The step of a manager's root; by default the latest finished one.
        item: The item of a step that holds several trees; by default all, each under its name.
        include: Globs for the names of leaves or branches to keep; by default all. `*` also
            matches dots.
        exclude: Globs for those to leave out. They are never read.
        void_dtype: The type of the arrays that NumPy saved without one, such as `float8_e4m3fn`.

    Raises:
        FileNotFoundError: There is nothing at `path`.
        KeyError: There is no such step or item, or an included glob matches nothing.
        DamagedError: Something that is needed is missing, cut off or corrupt.
    """
    tree = open_native(path, selection(step, item, include, exclude, void_dtype))
    tree.check()
    leaves = tree.leaves()
    return nest(list(zip([leaf.path for leaf in leaves], _arrays.values(leaves), strict=True)), 0)


def nest(found: list[tuple[list[str | int], Any]], depth: int) -> Any:
    """The branch that holds these sorted paths, which share their first `depth` keys."""
    if found and len(found[0][0]) == depth:
        return found[0][1]
    groups = groupby(found, key=lambda leaf: leaf[0][depth])
    branch = {key: nest(list(group), depth + 1) for key, group in groups}
    # A list from which entries were left out keeps its positions, as a dict.
    return list(branch.values()) if branch and list(branch) == [*range(len(branch))] else branch


@contextmanager
def tensors(path: Location, options: LoadOptions) -> Iterator[dict[str, _native.Leaf]]:
    """The leaves that hold numbers, by name. Read them inside, since only that shows overflows."""
    _options.refuse_unknown(options, LoadOptions, "load_file")
    tree = open_native(path, _options.selection_in(options))
    tree.check()
    result = _native.Reshaped(tree, _options.reshaping_in(options))
    yield by_name(leaf for leaf in result.checkpoint().leaves() if leaf.dtype)
    warn_of_overflows(result)
