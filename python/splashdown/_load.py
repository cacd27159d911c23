"""Reading a whole checkpoint, as a tree or by name."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, Unpack

from . import _native, _options
from ._checkpoint import with_warnings
from ._errors import warn_of_overflows
from ._job import Progress, current, job
from ._options import (
    Globs,
    LoadOptions,
    Location,
    RuleOptions,
    Size,
    absolute,
    selection,
)
from ._restarts import restarting

T = TypeVar("T")


@restarting("path")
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
    # Only globs and rules need each number of a long list to be a leaf with a name.
    joins_numbers = not (rules or chosen.include or chosen.exclude)
    with job(progress, max_memory):
        opened = _native.Checkpoint(
            absolute(path), chosen, joins_numbers=joins_numbers, reads_now=True
        )
        return read_reshaped(with_warnings(opened), rules, _native.Checkpoint.load)


def read_reshaped(
    tree: _native.Checkpoint, rules: RuleOptions, read: Callable[[_native.Checkpoint], T]
) -> T:
    """As `read` inside `reshaped`, which alone takes a tenth of the time of a small `load`."""
    if not rules:
        tree.check()
        return read(tree)
    with reshaped(tree, rules) as result:
        return read(result)


@contextmanager
def reshaped(tree: _native.Checkpoint, rules: RuleOptions) -> Iterator[_native.Checkpoint]:
    """What `rules` make of a sound `tree`. Read it inside, since only reading shows overflows."""
    tree.check()
    if rules.keys().isdisjoint(RuleOptions.__annotations__):
        yield tree
        return
    result = _native.Reshaped(tree, _options.reshaping_in(rules))
    for note in result.notes():
        current.get().note(note)
    # A rule may read from anywhere while its result is read, as a LoRA in a bucket does. With a
    # callback, even a small read gets a thread, so that Ctrl-C stops it.
    outer = current.get()
    with job(outer.progress or (lambda *_: None), outer.max_memory):
        yield result.checkpoint()
    warn_of_overflows(result)


def load_file(path: Location, options: LoadOptions, read: Callable[[_native.Checkpoint], T]) -> T:
    """What `read` makes of the leaves that `options` choose and reshape."""
    _options.refuse_unknown(options, LoadOptions, "load_file")
    opened = _native.Checkpoint(absolute(path), _options.selection_in(options), reads_now=True)
    return read_reshaped(with_warnings(opened), options, read)
