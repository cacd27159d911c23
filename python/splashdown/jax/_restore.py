"""Reading a checkpoint into the shards that this process's devices hold."""

import gc
import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Unpack

import jax
import numpy as np

from .. import _arrays, _native, _options
from .._arrays import Array
from .._checkpoint import open_native
from .._errors import warn_of_overflows
from .._options import LoadOptions, Location
from .._save import jax_key
from . import _compat
from ._layout import Shape, Start, is_key, layout_of, start_of

# On the CPU, JAX takes over memory with this alignment instead of copying it.
ALIGNMENT = 64
# On the way to an accelerator, about this much lies in main memory at a time, or else one leaf.
BATCH_BYTES = 2 << 30


def restore(
    location: Location, like: Any, *, partial: bool = False, **options: Unpack[LoadOptions]
) -> Any:
    """Reads a checkpoint of any format as a tree with the structure, dtypes and shardings of `like`.

    Each process reads only what its own devices hold, and none waits for another.

    Args:
        location: Anything that `splashdown.load` takes.
        like: A pytree of arrays, `jax.ShapeDtypeStruct`s, PRNG keys, numbers and strings.
        partial: Whether the checkpoint may have leaves that `like` has not.
        options: `step`, and the other options of `splashdown.numpy.load_file`, such as `item`,
            `rules` and `preset`.

    Raises:
        ValueError: Leaves are missing, unused or misshapen, or overflow their dtype in `like`. The
            message lists them all.
    """
    _options.refuse_unknown(options, LoadOptions, "restore")
    return restore_from(
        open_native(location, _options.selection_in(options)), like, partial, options
    )


def restore_from(tree: _native.Checkpoint, like: Any, partial: bool, options: LoadOptions) -> Any:
    reshaped = _native.Reshaped(tree, _options.reshaping_in(options))
    found, structure = _compat.flatten_with_path(like)
    targets = [target_of(".".join(str(jax_key(key)) for key in path), it) for path, it in found]
    expected = [(it.name, it.dtype_name, it.shape, it.generator) for it in targets]
    selected = _native.Selected(reshaped.checkpoint(), expected, partial)

    # JAX lets go of deleted arrays' memory only when Python collects garbage. Without this, a state
    # that is being replaced would still be there beside the new one.
    gc.collect(0)
    values = [selected.text(at) if it.dtype is None else None for at, it in enumerate(targets)]
    for batch in batches(targets):
        buffers = {at: Buffers.allocate(targets[at]) for at in batch}
        selected.read([(at, *it) for at, it in buffers.items()])
        while buffers:
            at, filled = buffers.popitem()
            values[at] = value_of(targets[at], filled)
        # Until a transfer is over, JAX holds its source in main memory.
        jax.block_until_ready([values[at] for at in batch if targets[at].is_on_accelerator])
    warn_of_overflows(reshaped)
    if overflows := selected.overflows():
        lines = "".join(f"\n  `{name}`: {count} of its values" for name, count in overflows)
        raise ValueError(f"the dtypes in `like` are too narrow, and would make infinite:{lines}")
    return jax.tree.unflatten(structure, values)


class Target(NamedTuple):
    """One leaf of `like`. For PRNG keys, the dtype and the shape are those of their data."""

    name: str
    like: Any
    dtype: np.dtype[Any] | None = None
    dtype_name: str | None = None
    shape: Shape = ()
    sharding: jax.sharding.Sharding | None = None
    generator: str | None = None

    @property
    def shards(self) -> tuple[Shape, list[Start]]:
        """The shape and the starts of the distinct shards that this process needs."""
        if self.sharding is None:
            return self.shape, [(0,) * len(self.shape)]
        return layout_of(self.sharding, self.shape)[:2]

    @property
    def is_on_accelerator(self) -> bool:
        if self.sharding is None:
            return is_jax(self.like) and jax.default_backend() != "cpu"
        device: Any = next(iter(self.sharding.device_set))
        return bool(device.platform != "cpu")


def is_jax(like: Any) -> bool:
    return isinstance(like, jax.ShapeDtypeStruct | jax.Array)


def target_of(name: str, like: Any) -> Target:
    if isinstance(like, str):
        return Target(name, like)
    if isinstance(like, np.ndarray | np.generic | int | float | complex):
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


def batches(targets: list[Target]) -> Iterator[list[int]]:
    """The positions of the targets with data. What stays in main memory counts for nothing."""
    batch, size = [], 0
    for at, target in enumerate(targets):
        if target.dtype is None:
            continue
        batch.append(at)
        if target.is_on_accelerator:
            shape, starts = target.shards
            size += len(starts) * math.prod(shape) * target.dtype.itemsize
        if size >= BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch


class Buffers(NamedTuple):
    """The memory for one leaf's shards, which lie `stride` bytes apart."""

    shape: Shape
    starts: list[Start]
    memory: Array
    stride: int

    @staticmethod
    def allocate(target: Target) -> "Buffers":
        shape, starts = target.shards
        size = math.prod(shape) * np.dtype(target.dtype).itemsize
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
