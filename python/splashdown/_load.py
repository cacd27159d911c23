"""Reading a whole checkpoint, as a tree or by name."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from typing import Any, Unpack

from . import _arrays, _native, _options
from ._checkpoint import by_name, open_native
from ._errors import warn_of_overflows
from ._job import Progress, current, job
from ._options import Globs, LoadOptions, Location, RuleOptions, Size, selection


def load(
    path: Location,
    *,
    step: int | None = None,
    item: str | None = None,
    include: Globs = None,
    exclude: Globs = None,
    void_dtype: object = None,
    progress: Progress | None = None,
    max_memory: Size | None = None,
    **rules: Unpack[RuleOptions],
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
        progress: It is called with a word for the work, the bytes that are done, and their total.
            An exception in it stops the work.
        max_memory: The most memory to work in, beyond the result and what the process holds
            already, as a number or as in `"256MiB"`.
        rules: What reshapes the leaves, such as `preset`, `rename` or `dtype`, as in `convert`.

    Raises:
        FileNotFoundError: There is nothing at `path`.
        KeyError: There is no such step or item, or an included glob matches nothing.
        DamagedError: Something that is needed is missing, cut off or corrupt.
    """
    _options.refuse_unknown(rules, RuleOptions, "load")
    chosen = selection(step, item, include, exclude, void_dtype)
    with job(progress, max_memory), reshaped(open_native(path, chosen), rules) as tree:
        leaves = tree.leaves()
        values = _arrays.values(leaves)
    return nest(list(zip([leaf.path for leaf in leaves], values, strict=True)), 0)


def nest(found: list[tuple[list[str | int], Any]], depth: int) -> Any:
    """The branch that holds these sorted paths, which share their first `depth` keys."""
    if found and len(found[0][0]) == depth:
        return found[0][1]
    groups = groupby(found, key=lambda leaf: leaf[0][depth])
    branch = {key: nest(list(group), depth + 1) for key, group in groups}
    # A list from which entries were left out keeps its positions, as a dict.
    return list(branch.values()) if branch and list(branch) == [*range(len(branch))] else branch


@contextmanager
def reshaped(tree: _native.Checkpoint, rules: RuleOptions) -> Iterator[_native.Checkpoint]:
    """What `rules` make of a sound `tree`. Read it inside, since only reading shows overflows."""
    tree.check()
    result = _native.Reshaped(tree, _options.reshaping_in(rules))
    for note in result.notes():
        current.get().note(note)
    yield result.checkpoint()
    warn_of_overflows(result)


@contextmanager
def tensors(path: Location, options: LoadOptions) -> Iterator[dict[str, _native.Leaf]]:
    """The leaves that hold numbers, by name, to be read inside."""
    _options.refuse_unknown(options, LoadOptions, "load_file")
    with reshaped(open_native(path, _options.selection_in(options)), options) as tree:
        yield by_name(leaf for leaf in tree.leaves() if leaf.dtype)
