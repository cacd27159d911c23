"""Reading a checkpoint into the shards that this process's devices hold."""

import gc
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Unpack

import jax
import numpy as np

from .. import _arrays, _job, _native, _options
from .._arrays import Array
from .._checkpoint import open_native
from .._errors import warn, warn_of_overflows
from .._job import Progress
from .._options import Globs, LoadOptions, Location, Size
from . import _as_saved, _compat, _positions
from ._layout import Shape, Start, is_key, layout_of, start_of

# On the CPU, JAX takes over memory with this alignment instead of copying it.
ALIGNMENT = 64
# On the way to an accelerator, about this much lies in main memory at a time, or else one leaf.
BATCH_BYTES = 2 << 30
# The leaves of `like` that are read as numbers, apart from JAX's own.
NUMBERS = np.ndarray | np.generic | int | float | complex


def restore(
    location: Location,
    like: Any = None,
    *,
    partial: bool = False,
    grow: Globs = None,
    by_position: bool = False,
    progress: Progress | None = None,
    max_memory: Size | None = None,
    **options: Unpack[LoadOptions],
) -> Any:
    """Reads a checkpoint of any format as a tree with the structure, dtypes and shardings of `like`.

    Each process reads only what its own devices hold, and none waits for another.

    Args:
        location: Anything that `splashdown.load` takes.
        like: A pytree of arrays, `jax.ShapeDtypeStruct`s, PRNG keys, numbers and strings. Without
            it, the result is nested dicts and lists, with the dtypes and shardings that were saved.
        partial: Whether the checkpoint and `like` may each have leaves that the other has not.
            Those of `like` keep their values, and a warning names them.
        grow: Globs for the leaves of `like` that may have longer axes than were saved. The saved
            values come first on each axis, and the rest are those in `like`, or else zeros.
        by_position: Whether the leaves of a file without names are those of `like`, in the order
            of `jax.tree.leaves`. Equinox's files are always read so.
        progress: It is called with `"reading"`, the bytes that are done, and all that this process
            reads.
        max_memory: The most main memory to use beside the result, as in `"2GiB"`.
        options: `step`, and the other options of `splashdown.numpy.load_file`, such as `item`,
            `rules` and `preset`.

    Raises:
        ValueError: Leaves are missing, extra or misshapen, or overflow their dtype in `like`. The
            message lists them all.
    """
    _options.refuse_unknown(options, LoadOptions, "restore")
    with _job.job(progress, max_memory):
        tree = open_native(location, _options.selection_in(options))
        return restore_from(tree, like, Matching(partial, grow, by_position), options)


class Matching(NamedTuple):
    """How far `like` may differ from the checkpoint. The fields are `restore`'s arguments."""

    partial: bool = False
    grow: Globs = None
    by_position: bool = False


def restore_from(
    tree: _native.Checkpoint, like: Any, matching: Matching, options: LoadOptions
) -> Any:
    reshaped = _native.Reshaped(tree, _options.reshaping_in(options))
    tree = reshaped.checkpoint()
    if like is None:
        like = _as_saved.like_of(tree)
    found, structure = _compat.flatten_with_path(like)
    targets = targets_in(tree, like, found, matching.by_position)
    selected = _native.Selected(
        tree, list(targets.values()), matching.partial, _options.texts(matching.grow)
    )
    values = [value for _, value in found]
    for at, value in zip(targets, read(selected, list(targets.values())), strict=True):
        values[at] = value
    warn_of_overflows(reshaped)
    if overflows := selected.overflows():
        lines = "".join(f"\n  `{name}`: {count} of its values" for name, count in overflows)
        raise ValueError(f"the dtypes in `like` are too narrow, and would make infinite:{lines}")
    return jax.tree.unflatten(structure, values)


def targets_in(
    tree: _native.Checkpoint, like: Any, found: list[tuple[Any, Any]], by_position: bool
) -> dict[int, "Target"]:
    """What to read for the leaves `found` in `like`, by their positions. The others stay."""
    names = {at: _positions.name_of(path) for at, (path, it) in enumerate(found) if it is not ...}
    saved = {leaf.name for leaf in tree.leaves()}
    # Rules may have given the leaves of Equinox's file their names.
    if tree.info()["format"] == "equinox" and all(map(str.isdigit, saved)):
        # It holds only numbers, and a module's functions and strings come from `like`.
        names = {at: it for at, it in names.items() if is_numeric(found[at][1])}
        by_position = by_position or not all(map(str.isdigit, names.values()))
    saved_names: Sequence[str | None] = [None] * len(names)
    if by_position:
        saved_names = _positions.in_order(tree, len(names))
    elif not saved.issuperset(names.values()):
        saved_names = list(map(_positions.of_named_tuples(tree, like).get, names.values()))
    return {
        at: target_of(name, found[at][1])._replace(saved_name=saved_name)
        for (at, name), saved_name in zip(names.items(), saved_names, strict=True)
    }


def read(selected: _native.Selected, targets: list["Target"]) -> list[Any]:
    """The value of each target. One that the checkpoint has not keeps that of `like`."""
    leaves = selected.leaves()
    values = [
        leaf.detail if leaf.kind == "string" else target.like
        for target, leaf in zip(targets, leaves, strict=True)
    ]
    name_absent([targets[at] for at in selected.absent()], selected.unused())
    shapes = {at: tuple(leaf.shape or ()) for at, leaf in enumerate(leaves) if leaf.dtype}
    outer = _job.current.get()
    # Leaves on their way to an accelerator have one half of the memory, and decoding has the other.
    limit = outer.max_memory
    if limit and any(target.is_on_accelerator for target in targets):
        limit //= 2
    sizes = {at: targets[at].bytes_within(shape) for at, shape in shapes.items()}
    total, done = sum(sizes.values()), 0

    def report(work: str, in_batch: int, _: int) -> None:
        outer.advanced(work, done + in_batch, total)

    # JAX lets go of deleted arrays' memory only when Python collects garbage. Without this, a state
    # that is being replaced would still be there beside the new one.
    gc.collect(0)
    for batch in batches(
        {at: targets[at] for at in shapes}, min(limit or BATCH_BYTES, BATCH_BYTES)
    ):
        buffers = {at: Buffers.allocate(targets[at]) for at in batch}
        # Of a leaf that has grown, only a corner of each shard is read.
        corners = {
            at: Buffers.corners(targets[at], shapes[at])
            for at in batch
            if shapes[at] != targets[at].shape
        }
        with _job.job(report if outer.progress else None, limit):
            selected.read([(at, *it) for at in batch for it in corners.get(at, [buffers[at]])])
        done += sum(sizes[at] for at in batch)
        while buffers:
            at, filled = buffers.popitem()
            if at in corners:
                fill_grown(targets[at], filled, corners.pop(at))
            values[at] = value_of(targets[at], filled)
        # Until a transfer is over, JAX holds its source in main memory.
        jax.block_until_ready([values[at] for at in batch if targets[at].is_on_accelerator])
    return values


def name_absent(absent: list["Target"], unused: list[str]) -> None:
    """Warns of the leaves that keep their values. Unused ones may be the same under old names."""
    for target in absent:
        target.check_not_deleted()
    if absent:
        names = ", ".join(f"`{target.name}`" for target in absent)
        others = f"; {len(unused)} of its own are unused, such as `{unused[0]}`" if unused else ""
        warn(f"these leaves are not in the checkpoint, and stay as in `like`: {names}{others}")


def fill_grown(target: "Target", buffers: "Buffers", corners: list["Buffers"]) -> None:
    """Fills a leaf's shards with its value in `like`, and then with the `corners` that were saved."""
    target.check_not_deleted()
    shards = dict(zip(buffers.starts, buffers.shards(target.dtype), strict=True))
    if isinstance(target.like, jax.Array):
        for own in target.like.addressable_shards:
            shards[start_of(own.index)][...] = own.data
    else:
        for shard in shards.values():
            shard[...] = target.like if isinstance(target.like, np.ndarray) else 0
    for corner in corners:
        (start,) = corner.starts
        (saved,) = corner.shards(target.dtype)
        shards[start][tuple(map(slice, corner.shape))] = saved


class Target(NamedTuple):
    """One leaf of `like`. For PRNG keys, the dtype and the shape are those of their data."""

    name: str
    like: Any
    dtype: np.dtype[Any] | None = None
    dtype_name: str | None = None
    shape: Shape = ()
    sharding: jax.sharding.Sharding | None = None
    generator: str | None = None
    saved_name: str | None = None
    """What the checkpoint calls it, if that is not `name`."""

    @property
    def shards(self) -> tuple[Shape, list[Start]]:
        """The shape and the starts of the distinct shards that this process needs."""
        if self.sharding is None:
            return self.shape, [(0,) * len(self.shape)]
        return layout_of(self.sharding, self.shape)[:2]

    def parts_within(self, saved: Shape) -> dict[Start, Shape]:
        """The shapes of the shards' parts that lie within the shape `saved`, unless they are empty."""
        shape, starts = self.shards
        parts = {
            start: tuple(
                min(dim, end - first) for dim, end, first in zip(shape, saved, start, strict=True)
            )
            for start in starts
        }
        return {start: part for start, part in parts.items() if all(dim > 0 for dim in part)}

    def bytes_within(self, saved: Shape) -> int:
        """How much this process needs of a leaf that was saved with that shape."""
        shape, starts = self.shards
        if saved == self.shape:
            return len(starts) * math.prod(shape) * np.dtype(self.dtype).itemsize
        return (
            sum(map(math.prod, self.parts_within(saved).values())) * np.dtype(self.dtype).itemsize
        )

    def check_not_deleted(self) -> None:
        if isinstance(self.like, jax.Array) and self.like.is_deleted():
            raise ValueError(f"leaf `{self.name}`: its value in `like` is needed, and was donated")

    @property
    def is_on_accelerator(self) -> bool:
        if self.sharding is None:
            return is_jax(self.like) and jax.default_backend() != "cpu"
        device: Any = next(iter(self.sharding.device_set))
        return bool(device.platform != "cpu")


def is_jax(like: Any) -> bool:
    return isinstance(like, jax.ShapeDtypeStruct | jax.Array)


def is_numeric(like: Any) -> bool:
    return is_jax(like) or isinstance(like, NUMBERS)


def target_of(name: str, like: Any) -> Target:
    if isinstance(like, str):
        return Target(name, like)
    if isinstance(like, NUMBERS):
        dtype = np.asarray(like).dtype.newbyteorder("=")
        return Target(name, like, dtype, _arrays.name_of(dtype), np.shape(like))
    if not is_jax(like):
        raise TypeError(f"leaf `{name}`: a `{type(like).__name__}` cannot be restored")
    sharding = sharding_of(name, like)
    if is_key(like.dtype):
        generator, data_shape, _ = _compat.generator_of(like.dtype)
        shape = (*like.shape, *data_shape)
        return Target(name, like, np.dtype("uint32"), "uint32", shape, sharding, generator)
    # Unless it is told otherwise, JAX has no 64-bit types, and would narrow them unchecked.
    dtype = np.dtype(jax.dtypes.canonicalize_dtype(like.dtype))
    return Target(name, like, dtype, _arrays.name_of(dtype), like.shape, sharding)


def sharding_of(name: str, like: Any) -> jax.sharding.Sharding | None:
    """None for an array that JAX is free to move to wherever it is used."""
    sharding: jax.sharding.Sharding | None = like.sharding
    if isinstance(sharding, jax.sharding.SingleDeviceSharding) and isinstance(like, jax.Array):
        return sharding if like.committed else None
    # `jax.eval_shape` gives shardings on a mesh without devices, which stands for the current one.
    if isinstance(sharding, jax.NamedSharding) and not isinstance(sharding.mesh, jax.sharding.Mesh):
        if sharding.mesh.empty:
            return None
        mesh = _compat.current_mesh()
        if mesh is None or mesh.shape != sharding.mesh.shape:
            raise ValueError(f"leaf `{name}`: its mesh has no devices; use `jax.set_mesh`")
        return sharding.update(mesh=mesh)
    return sharding


def batches(targets: dict[int, Target], limit: int) -> Iterator[list[int]]:
    """The keys of `targets`, in batches of at most `limit` bytes or else of one leaf.

    What stays in main memory counts for nothing.
    """
    batch: list[int] = []
    filled = 0
    for at, target in targets.items():
        size = target.bytes_within(target.shape) if target.is_on_accelerator else 0
        if filled and filled + size > limit:
            yield batch
            batch, filled = [], 0
        batch.append(at)
        filled += size
    yield batch


class Buffers(NamedTuple):
    """The memory for one leaf's shards, which lie `stride` bytes apart."""

    shape: Shape
    starts: list[Start]
    memory: Array
    stride: int

    @staticmethod
    def allocate(target: Target) -> "Buffers":
        return Buffers.of(*target.shards, target.dtype)

    @staticmethod
    def corners(target: Target, saved: Shape) -> list["Buffers"]:
        parts = target.parts_within(saved)
        return [Buffers.of(shape, [start], target.dtype) for start, shape in parts.items()]

    @staticmethod
    def of(shape: Shape, starts: list[Start], dtype: Any) -> "Buffers":
        size = math.prod(shape) * np.dtype(dtype).itemsize
        stride = max(size + -size % ALIGNMENT, ALIGNMENT)
        memory = np.empty(len(starts) * stride + ALIGNMENT, np.uint8)
        first = -memory.ctypes.data % ALIGNMENT
        return Buffers(shape, starts, memory[first : first + len(starts) * stride], stride)

    def shards(self, dtype: Any) -> list[Array]:
        offsets = range(0, len(self.memory), self.stride)
        return [np.ndarray(self.shape, dtype, self.memory, offset) for offset in offsets]


def value_of(target: Target, buffers: Buffers) -> Any:
    like, shards = target.like, buffers.shards(target.dtype)
    if isinstance(like, np.ndarray):
        return shards[0]
    if not is_jax(like):
        return shards[0][()] if isinstance(like, np.generic) else shards[0].item()
    if target.sharding is None:
        array = jax.device_put(shards[0])
    else:
        by_start = dict(zip(buffers.starts, shards, strict=True))

        def shard_at(index: Any) -> Array:
            return by_start[start_of(index)]

        array = _compat.array_from_shards(target.shape, target.sharding, target.dtype, shard_at)
    if target.generator:
        return _compat.wrap_keys(array, _compat.generator_of(like.dtype).impl)
    return _compat.weakly_typed(array) if like.weak_type else array
