"""Taking the shards that this process owns off the devices, and writing them."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

# JAX has no public name for its runtime's key-value store. Orbax reaches it in the same way.
from jax._src.distributed import global_state

from .. import _arrays, _native, _save
from .._arrays import Array
from .._options import Location, absolute
from . import _compat
from ._background import Background
from ._layout import Layout, Shape, Start, described, is_key, layout_of

TIMEOUT = 600.0

# All processes make the same saves in the same order, so a number names one in each of them.
save_numbers = itertools.count()


def save(
    location: Location,
    state: Any,
    *,
    force: bool = False,
    compress: bool = True,
    timeout: float = TIMEOUT,
) -> None:
    """Writes a pytree as an Orbax checkpoint, which appears whole or not at all.

    Every process calls it, and writes the shards that it owns.

    Args:
        location: A new folder that all processes see, or an `s3://` or `gs://` location.
        state: A pytree of arrays, PRNG keys, numbers and strings.
        force: Whether to replace a checkpoint that is there.
        compress: Whether to compress the chunks. They have checksums either way.
        timeout: How many seconds process 0 waits for another once it has written its own part.
            The others wait twice as long for it.
    """
    job = new_job(force, compress, timeout)
    destination, leaves = absolute(location), snapshot(state, copy=False)
    Background(job, lambda: job.tree(destination, leaves)).finish()


def new_job(force: bool, compress: bool, timeout: float) -> _native.Save:
    """Call it before anything that could fail in one process alone, so that all keep count."""
    rendezvous = Rendezvous(f"splashdown/{next(save_numbers)}")
    if not timeout > 0:
        raise ValueError(f"`timeout` is a positive number of seconds, not {timeout}")
    if jax.process_count() == 1:
        return _native.Save(force, compress, None)
    if global_state.client is None:
        raise RuntimeError("several processes can only save after `jax.distributed.initialize`")
    processes = jax.process_index(), jax.process_count(), rendezvous, timeout
    return _native.Save(force, compress, processes)


class Rendezvous:
    """One save's keys in the store of JAX's distributed runtime."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.client: Any = global_state.client

    def set(self, key: str, value: str) -> None:
        self.client.key_value_set(f"{self.folder}/{key}", value)

    def get(self, key: str, timeout: float) -> str | None:
        try:
            milliseconds = round(1000 * timeout)
            return str(self.client.blocking_key_value_get(f"{self.folder}/{key}", milliseconds))
        except jax.errors.JaxRuntimeError as error:
            if "DEADLINE_EXCEEDED" in str(error):
                return None
            raise

    def delete(self, key: str) -> None:
        self.client.key_value_delete(f"{self.folder}/{key}")


class Shards(NamedTuple):
    """An array, with the bytes of the shards that this process writes."""

    path: list[_save.Key]
    dtype: str
    generator: str | None
    shape: Shape
    shard_shape: Shape
    sharding: _native.Sharding | None
    owned: list[tuple[Start, Any]]


def snapshot(state: Any, *, copy: bool) -> list[_native.Leaf | Shards]:
    """The leaves of `state` in main memory, whatever becomes of the devices' buffers.

    On the CPU nothing is copied: JAX does not reuse a donated buffer while NumPy has a view of it.
    With `copy`, all other arrays may change afterwards too.
    """
    leaves: list[_native.Leaf | Shards] = []
    turns: dict[tuple[Any, Shape], Iterator[int]] = {}
    for keys, value in _compat.leaves_with_path(state, is_leaf=is_empty):
        path = [_save.jax_key(key) for key in keys]
        if not is_shared(value):
            leaves += _save.leaves(value, path, copy=copy)
            continue
        generator = None
        if is_key(value.dtype):
            generator, value = _compat.generator_of(value.dtype).name, jax.random.key_data(value)
        sharding, shape = value.sharding, value.shape
        layout = layout_of(sharding, shape)
        # The holders of replicas take turns among arrays of one size, so all write equally much.
        turn = next(turns.setdefault((sharding, shape), itertools.count(len(turns))))
        dtype, owned = _arrays.name_of(value.dtype), start_transfers(value, layout, turn)
        leaves.append(
            Shards(path, dtype, generator, shape, layout.shard_shape, described(sharding), owned)
        )
    for leaf in leaves:
        if isinstance(leaf, Shards):
            leaf.owned[:] = [(start, bytes_of(shard)) for start, shard in leaf.owned]
    return leaves


def snapshot_for_msgpack(state: Any) -> list[_native.Leaf | Shards]:
    """Copies of the whole leaves. Flax expects a dict for an empty container of any type."""
    leaves: list[_native.Leaf | Shards] = []
    for keys, value in _compat.leaves_with_path(state, is_leaf=is_empty):
        node = {} if value is not None and is_empty(value) else value
        leaves += _save.leaves(node, [_save.jax_key(key) for key in keys], copy=True)
    return leaves


def is_empty(node: Any) -> bool:
    return node is None or (isinstance(node, Mapping | list | tuple) and not node)


def is_shared(value: Any) -> bool:
    """Whether it is one array of JAX to all processes, and not one that each has made for itself."""
    if not isinstance(value, jax.Array):
        return False
    return jax.process_count() == 1 or not value.is_fully_addressable


def start_transfers(array: jax.Array, layout: Layout, turn: int) -> list[tuple[Start, jax.Array]]:
    """The shards that this process writes, which are on their way to main memory."""
    here, owned = jax.process_index(), {}
    for shard in array.addressable_shards if array.size else []:
        at = layout.shard_of[shard.device]
        holders = layout.holders[at]
        if at not in owned and holders[turn % len(holders)] == here:
            owned[at] = shard.data
            owned[at].copy_to_host_async()
    return [(layout.starts[at], data) for at, data in owned.items()]


def bytes_of(shard: jax.Array) -> Array:
    return _arrays.as_bytes(np.asarray(shard, order="C"))
