"""Taking the shards that this process owns off the devices, and writing them."""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax

# JAX has no public name for its runtime's key-value store. Orbax reaches it in the same way.
from jax._src.distributed import global_state

from .. import _arrays, _native, _save
from .._options import Compress, Location, Size, absolute, in_bytes
from . import _compat
from ._background import Background
from ._layout import Shape, described, is_key, layout_of
from ._transfers import Owned, Transfers, without_cache

TIMEOUT = 600.0

# A save is known to all processes by its destination, and by how often that was saved to before.
# So one that only some of them make does not confuse the others.
attempts = defaultdict[str, Iterator[int]](itertools.count)


def save(
    location: Location,
    state: Any,
    *,
    force: bool = False,
    compress: Compress = True,
    timeout: float = TIMEOUT,
    max_memory: Size | None = None,
) -> None:
    """Writes a pytree as an Orbax checkpoint, which appears whole or not at all.

    Every process calls it, and writes the shards that it owns.

    Args:
        location: A new folder that all processes see, or an `s3://` or `gs://` location.
        state: A pytree of arrays, PRNG keys, numbers and strings.
        force: Whether to replace a checkpoint that is there.
        compress: `"planes"`, which True stands for, `"zstd"`, or `"none"`, which False stands for.
            The chunks have checksums in any case.
        timeout: How many seconds process 0 waits for another once it has written its own part.
            The others wait twice as long for it.
        max_memory: The most that this process copies into main memory at once, as a number of
            bytes or as in `"8GiB"`. By default half of what is free.
    """
    destination = absolute(location)
    job = new_job(force, compress, timeout, destination)
    transfers, leaves = Transfers(in_bytes(max_memory)), []
    try:
        leaves += snapshot(state, transfers, copy=False)
        Background(job, lambda: job.tree(destination, leaves)).finish()
    finally:
        # An error may be kept for long, and its traceback would keep the copies.
        leaves.clear()
        transfers.close()


def new_job(force: bool, compress: Compress, timeout: float, destination: str = "") -> _native.Save:
    """Call it before anything that could fail in one process alone, so that all keep count."""
    compression = compress if isinstance(compress, str) else None if compress else "none"
    if not timeout > 0:
        raise ValueError(f"`timeout` is a positive number of seconds, not {timeout}")
    if jax.process_count() == 1:
        return _native.Save(force, compression, None)
    name = hashlib.sha256(destination.encode(errors="surrogateescape")).hexdigest()[:32]
    rendezvous = Rendezvous(f"splashdown/{name}/{next(attempts[name])}")
    if global_state.client is None:
        raise RuntimeError("several processes can only save after `jax.distributed.initialize`")
    processes = jax.process_index(), jax.process_count(), rendezvous, timeout
    return _native.Save(force, compression, processes)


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
    """An array, with the shards that this process writes."""

    path: list[_save.Key]
    dtype: str
    generator: str | None
    shape: Shape
    shard_shape: Shape
    sharding: _native.Sharding | None
    owned: Owned


class ShardPicker:
    """Chooses the shards that this process writes, so that each has exactly one writer."""

    def __init__(self, *, take_turns: bool = True) -> None:
        """Without `take_turns`, a shard is written by the process that has its first replica."""
        self.take_turns = take_turns
        self.turns: dict[tuple[Any, Shape], Iterator[int]] = {}

    def shards_of(self, array: jax.Array, path: list[_save.Key]) -> Shards:
        """The array with those shards, which are still on their devices."""
        generator = None
        if is_key(array.dtype):
            generator, array = _compat.generator_of(array.dtype).name, jax.random.key_data(array)
        sharding, shape = array.sharding, array.shape
        layout = layout_of(sharding, shape)
        # The holders of replicas take turns among arrays of one size, so all write equally much.
        turn = next(self.turns.setdefault((sharding, shape), itertools.count(len(self.turns))))
        here, owned = jax.process_index(), {}
        for shard in array.addressable_shards if array.size else []:
            at = layout.shard_of[shard.device]
            holders = layout.holders[at]
            if holders[turn % len(holders)] == here if self.take_turns else shard.replica_id == 0:
                owned.setdefault(at, (layout.starts[at], shard.data))
        dtype, cut = _arrays.name_of(array.dtype), layout.shard_shape
        return Shards(path, dtype, generator, shape, cut, described(sharding), [*owned.values()])


def snapshot(
    state: Any, transfers: Transfers | None = None, *, copy: bool
) -> list[_native.Leaf | Shards]:
    """The leaves of `state`, which no longer need the devices' buffers after `transfers.wait`.

    With `copy`, all other arrays may change by then too.
    """
    leaves: list[_native.Leaf | Shards] = []
    picker = ShardPicker()
    transfers = transfers or Transfers(1 << 62)
    for keys, value in _compat.leaves_with_path(state, is_leaf=is_empty):
        path = [_save.jax_key(key) for key in keys]
        if is_shared(value):
            leaves.append(picker.shards_of(value, path))
        else:
            leaves += whole_leaves(value, path, transfers, copy=copy)
    transfers.take(leaf.owned for leaf in leaves if isinstance(leaf, Shards))
    return leaves


def snapshot_for_msgpack(
    state: Any, transfers: Transfers | None = None
) -> list[_native.Leaf | Shards]:
    """Copies of the whole leaves. Flax expects a dict for an empty container of any type."""
    transfers = transfers or Transfers(1 << 62)
    leaves: list[_native.Leaf | Shards] = []
    for keys, value in _compat.leaves_with_path(state, is_leaf=is_empty):
        node = {} if value is not None and is_empty(value) else value
        leaves += whole_leaves(node, [_save.jax_key(key) for key in keys], transfers, copy=True)
    return leaves


def whole_leaves(
    value: Any, path: list[_save.Key], transfers: Transfers, *, copy: bool
) -> Iterator[_native.Leaf]:
    if isinstance(value, jax.Array) and not is_key(value.dtype):
        transfers.reserve(value.nbytes)
        return _save.leaves(without_cache(value), path)
    if copy and not transfers.reserve(getattr(value, "nbytes", 0)):
        transfers.borrows = True
        copy = False
    return _save.leaves(value, path, copy=copy)


def is_empty(node: Any) -> bool:
    return node is None or (isinstance(node, Mapping | list | tuple) and not node)


def is_shared(value: Any) -> bool:
    """Whether it is one array of JAX to all processes, and not one that each has made for itself."""
    if not isinstance(value, jax.Array):
        return False
    return jax.process_count() == 1 or not value.is_fully_addressable
