"""Writing a tree of arrays."""

import dataclasses
import sys
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, TypeAlias

import numpy as np

from . import _arrays, _native
from ._checkpoint import Checkpoint, Leaf
from ._job import Progress, job
from ._model_files import files_of, models_in, with_loaded_statistics
from ._options import Compress, Format, Location, Size, Writing, absolute, in_bytes

Key: TypeAlias = str | int


def save(
    path: Location,
    tree: Any,
    *,
    force: bool = False,
    zarr: Literal[2, 3] | None = None,
    ocdbt: bool = True,
    chunk_size: Size | None = None,
    to: Format | None = None,
    max_shard_size: Size | None = None,
    progress: Progress | None = None,
    max_memory: Size | None = None,
    compress: Compress = True,
) -> None:
    """Writes a tree as an Orbax checkpoint, which appears whole or not at all.

    Args:
        path: A new folder, or an `s3://` or `gs://` location. A name that ends in `.safetensors`
            or `.npz` gets that format.
        tree: Nested dicts, lists, tuples, dataclasses and JAX pytrees. Its leaves are arrays of
            NumPy, PyTorch or JAX, PRNG keys, numbers, strings, None, or what `open` gives,
            whole or as leaves. Arrays are not copied, so they must not change during the call.
        force: Whether to replace a checkpoint that is there.
        zarr: The version of Zarr; 2 by default.
        ocdbt: Whether to pack the chunks into a few files.
        chunk_size: The most bytes in a chunk, as a number or as in `"64MiB"`.
        to, max_shard_size: As for `convert`.
        progress, max_memory: As for `load`.
        compress: `"planes"`, which True stands for, `"zstd"`, or `"none"`, which False stands for.
    """
    writing = Writing(
        force=force,
        zarr=zarr,
        ocdbt=ocdbt,
        chunk_size=in_bytes(chunk_size),
        to=to,
        max_shard_size=in_bytes(max_shard_size),
        compress=compress,
    )
    location = absolute(path)
    # Only Equinox's format goes by the order, as it has no names.
    is_equinox = to == "equinox" or location.lower().endswith(".eqx")
    order = list(flattening_order(tree, [])) if is_equinox else []
    models = models_in(tree)
    tree = with_loaded_statistics(tree, models)
    with job(progress, max_memory):
        _native.save(tree, leaves, location, writing, order, files_of(models))


def flattening_order(node: Any, path: list[Key]) -> Iterator[str]:
    """The leaves' names as JAX orders them, without those of open checkpoints, which do not say."""
    if isinstance(node, Checkpoint):
        return
    if (below := children(node)) is None:
        yield ".".join(map(str, path))
        return
    if isinstance(node, Mapping) and not isinstance(node, OrderedDict):
        below = ((str(key), node[key]) for key in sorted(node))
    for key, child in below:
        yield from flattening_order(child, [*path, key])


def leaves(node: Any, path: list[Key], *, copy: bool = False) -> Iterator[_native.Leaf]:
    """With `copy`, the leaves share no memory with `node`, which may then change."""
    if node is None:
        yield _native.Leaf(path, "none")
    elif node is ...:
        yield _native.Leaf(path, "placeholder")
    elif isinstance(node, str):
        yield _native.Leaf(path, "string", node)
    elif isinstance(node, Leaf):
        yield node._leaf.with_path(path)
    elif isinstance(node, Checkpoint) and node:
        yield from (leaf.with_path([*path, *leaf.path]) for leaf in node._tree.leaves())
    elif (below := children(node)) is None:
        try:
            yield array_leaf(node, path, copy=copy)
        except (TypeError, ValueError, RuntimeError) as error:
            raise TypeError(f"leaf `{'.'.join(map(str, path))}`: {error}") from error
    elif below := list(below):
        for key, child in below:
            yield from leaves(child, [*path, key], copy=copy)
    elif isinstance(node, Mapping):
        yield _native.Leaf(path, "empty", "dict")
    elif type(node) in (list, tuple):
        yield _native.Leaf(path, "empty", type(node).__name__)
    else:
        # Orbax saves optax's `EmptyState` like this.
        yield _native.Leaf(path, "none")


def children(node: Any) -> Iterable[tuple[Key, Any]] | None:
    """The keys and values of a container; None for anything else."""
    if isinstance(node, np.ndarray):
        return None
    if isinstance(node, Mapping):
        return ((str(key), value) for key, value in node.items())
    if isinstance(node, tuple) and hasattr(node, "_fields"):
        return zip(node._fields, node, strict=True)
    if isinstance(node, list | tuple):
        return enumerate(node)
    # Nobody can hold one of JAX's trees without having imported it.
    if jax := sys.modules.get("jax"):
        found, _ = jax.tree_util.tree_flatten_with_path(node, is_leaf=lambda it: it is not node)
        if all(keys for keys, _ in found):
            return ((jax_key(keys[0]), value) for keys, value in found)
    if dataclasses.is_dataclass(node) and not isinstance(node, type):
        return ((field.name, getattr(node, field.name)) for field in dataclasses.fields(node))
    return None


def jax_key(key: Any) -> Key:
    if hasattr(key, "idx"):
        return int(key.idx)
    return str(key.name if hasattr(key, "name") else key.key)


def array_leaf(value: Any, path: list[Key], *, copy: bool) -> _native.Leaf:
    generator, jax = "", sys.modules.get("jax")
    if (
        jax
        and isinstance(value, jax.Array)
        and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
    ):
        # That module imports JAX, which most programs that save do not have.
        from .jax._compat import generator_of

        generator, value = generator_of(value.dtype).name, jax.random.key_data(value)
    # Nobody can hold a masked array without having imported its module, which takes a while.
    if "numpy.ma" in sys.modules and np.ma.is_masked(value):
        raise TypeError("a masked array would lose its mask")
    array = _arrays.to_numpy(value)
    # Objects, bytes, text, dates, durations and records.
    if array.dtype.kind in "OSUTMm" or array.dtype.names:
        raise TypeError(f"this `{type(value).__name__}` holds no numbers that can be saved")
    notes: dict[str, Any] = dict(array.dtype.metadata or {})
    generator = notes.get(_arrays.PRNG_IMPL, generator)
    is_scalar = isinstance(value, int | float | complex | np.generic)
    kind = "scalar" if is_scalar else "prng_key" if generator else "array"
    native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    array = array.astype(native, order="K", copy=copy)
    name = _arrays.name_of(native)
    if kind == "array" and (leaf := _native.leaf_viewing(path, name, array)):
        return leaf
    data = name, array.shape, _arrays.as_bytes(np.ascontiguousarray(array))
    return _native.Leaf(path, kind, generator, data)
