"""A checkpoint as a lazy mapping from name to leaf."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from . import _arrays, _indexing, _native
from ._errors import printable, warn
from ._options import Globs, Location, Selection, absolute, selection

if TYPE_CHECKING:
    import numpy.typing as npt

ROWS_SHOWN = 40


def open(
    path: Location,
    *,
    step: int | None = None,
    item: str | None = None,
    include: Globs = None,
    exclude: Globs = None,
    void_dtype: object = None,
) -> "Checkpoint":
    """Opens a checkpoint of any format, reading only its metadata. The arguments are `load`'s."""
    chosen = selection(step, item, include, exclude, void_dtype)
    location = absolute(path)
    return Checkpoint(with_warnings(_native.Checkpoint(location, chosen)), location, chosen)


def open_native(path: Location, chosen: Selection, *, salvage: bool = False) -> _native.Checkpoint:
    return with_warnings(_native.Checkpoint(absolute(path), chosen, salvage=salvage))


def with_warnings(tree: _native.Checkpoint) -> _native.Checkpoint:
    """Passes on what opening `tree` had to say."""
    for warning in tree.warnings():
        warn(warning)
    return tree


def reopen(location: str, chosen: Selection) -> "Checkpoint":
    return Checkpoint(_native.Checkpoint(location, chosen), location, chosen)


class Checkpoint(Mapping[str, "Leaf"]):
    """What `open` returns: each leaf by its name, in natural order.

    It needs no closing. A pickle of it holds its location and its step, and no data.
    """

    # A mapping's own would compare leaves that have not been read. That is `diff`'s job.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(self, tree: _native.Checkpoint, location: str, chosen: Selection) -> None:
        info = tree.info()
        self.location: str = info["location"]
        """The path or URL, without any password or signature."""
        self.format: str = info["format"]
        """Such as `orbax`, `safetensors`, `msgpack`, `pickle`, `npz` or `torch`."""
        self.step: int | None = info["step"]
        """For a manager's root, the step that is open."""
        self.steps: list[int] = info["steps"]
        """For a manager's root, its finished steps in ascending order."""
        self.item_names: list[str] = info["items"]
        """The items of the step that hold trees."""
        self._tree = tree
        self._leaves = tree.by_name(False)
        self._indexer = _native.Indexer()
        # A worker must see the same step, even if a later one has been saved since.
        self._source = location, chosen if self.step is None else chosen._replace(step=self.step)

    @property
    def extras(self) -> dict[str, Any]:
        """What it holds besides its leaves, such as `custom_metadata`, as `info --json` has it."""
        import json

        return dict(json.loads(self._tree.extras()))

    @property
    def families(self) -> list[str]:
        """The families of language models whose weights in MaxText have these names and shapes."""
        return self._tree.families()

    def __getitem__(self, name: str) -> "Leaf":
        return Leaf(self._leaves.get(name) or self._tree.leaf(str(name)), self)

    def __contains__(self, name: object) -> bool:
        return name in self._leaves

    def __iter__(self) -> Iterator[str]:
        return iter(self._leaves)

    def __len__(self) -> int:
        return len(self._leaves)

    def __reduce__(self) -> tuple[Any, ...]:
        return reopen, self._source

    def _table(self) -> tuple[str, list[tuple[str, str]]]:
        leaves = list(self._leaves.values())
        step = "" if self.step is None else f", step {self.step}"
        size = sum(leaf.nbytes for leaf in leaves)
        title = f"{self.location} ({self.format}{step}): {len(leaves):,} leaves, {size:,} bytes"
        rows = [(printable(leaf.name), describe(leaf)) for leaf in leaves[:ROWS_SHOWN]]
        if len(leaves) > ROWS_SHOWN:
            rows.append(("...", f"{len(leaves) - ROWS_SHOWN:,} more"))
        return printable(title), rows

    def __repr__(self) -> str:
        title, rows = self._table()
        width = max((len(name) for name, _ in rows), default=0)
        return "\n".join([title, *(f"  {name:{width}}  {what}" for name, what in rows)])

    def _repr_html_(self) -> str:
        import html

        title, rows = self._table()
        cell = '<td style="text-align: left"><code>{}</code></td>'.format
        lines = (f"<tr>{cell(html.escape(name))}{cell(html.escape(it))}</tr>" for name, it in rows)
        return f"<p><b>{html.escape(title)}</b></p><table>{''.join(lines)}</table>"


class Leaf:
    """One leaf, not read yet. Index it as a NumPy array, or `read` all of it."""

    def __init__(self, leaf: _native.Leaf, checkpoint: Checkpoint) -> None:
        self._leaf = leaf
        self._checkpoint = checkpoint

    @property
    def name(self) -> str:
        """The keys of the path, joined by dots."""
        return self._leaf.name

    @property
    def path(self) -> tuple[str | int, ...]:
        """The keys from the root of the tree. A position in a list is an integer."""
        return tuple(self._leaf.path)

    @property
    def kind(
        self,
    ) -> Literal["array", "prng_key", "scalar", "string", "none", "empty", "placeholder"]:
        """What the leaf is. The first three have a dtype and a shape."""
        return self._leaf.kind

    @property
    def dtype(self) -> np.dtype[Any] | None:
        """The type of the elements; None if there is no data."""
        return _arrays.dtype_of(self._leaf) if self._leaf.dtype else None

    @property
    def shape(self) -> tuple[int, ...] | None:
        """The whole array's shape; None if there is no data."""
        shape = self._leaf.shape
        return None if shape is None else tuple(shape)

    @property
    def nbytes(self) -> int:
        """The size of the decoded data."""
        return self._leaf.nbytes

    def read(self) -> Any:
        """The whole value, as `load` gives it."""
        return self._checkpoint._indexer.value(self._leaf)

    def __getitem__(self, index: Any) -> Any:
        indexer = self._checkpoint._indexer
        taken = indexer.basic(self._leaf, index)
        return _indexing.take(indexer, self._leaf, index) if taken is None else taken

    def __len__(self) -> int:
        if not (shape := self._leaf.shape):
            raise TypeError(f"leaf `{self.name}` has no axes")
        return shape[0]

    def __bool__(self) -> bool:
        return True

    def __array__(self, dtype: "npt.DTypeLike | None" = None, copy: bool | None = None) -> Any:
        if copy is False:
            raise ValueError("a leaf has to be read into a new array")
        return np.asarray(_arrays.read([self._leaf])[0], dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return Checkpoint.__getitem__, (self._checkpoint, self.name)

    def __repr__(self) -> str:
        return f"<splashdown.Leaf {printable(self.name)}: {describe(self._leaf)}>"


def describe(leaf: _native.Leaf) -> str:
    if leaf.dtype:
        key = f" key<{printable(leaf.detail)}>" if leaf.kind == "prng_key" else ""
        return f"{leaf.dtype} {'scalar' if leaf.kind == 'scalar' else leaf.shape}{key}"
    words = {"string": repr(leaf.detail[:60]), "none": "None", "empty": f"empty {leaf.detail}"}
    return words.get(leaf.kind, f"{leaf.kind} without data")
