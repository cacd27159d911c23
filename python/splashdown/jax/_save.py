"""Taking the shards that this process owns off the devices, and writing them."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax

from .. import _arrays, _native, _save
from .._model_files import files_of, models_in, with_loaded_statistics
from .._options import Compress, Location, Size, absolute, in_bytes
from . import _compat
from ._background import Background
from ._install import compression_of
from ._layout import Shape, Start, described, is_key, layout_of
from ._rendezvous import Rendezvous
from ._transfers import Owned, Transfers, without_cache

TIMEOUT = 600.0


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
    models = models_in(state)
    job = new_job(destination, models, force, compress, timeout)
    transfers, leaves = Transfers(in_bytes(max_memory)), []
    try:
        leaves += snapshot(with_loaded_statistics(state, models), transfers, copy=False)
        Background(job, lambda: job.tree(destination, leaves)).finish()
    finally:
        # An error may be kept for long, and its traceback would keep the copies.
        leaves.clear()
        transfers.close()


def new_job(
    destination: str, models: list[Any], force: bool, compress: Compress, timeout: float
) -> _native.Save:
    """Call it before anything that could fail in one process alone, so that all keep count."""
    rendezvous = None if _compat.is_alone() else Rendezvous(destination)
    if not timeout > 0:
        raise ValueError(f"`timeout` is a positive number of seconds, not {timeout}")
    files = files_of(models)
    if rendezvous is None:
        return _native.Save(force, compression_of(compress), None, files)
    processes = jax.process_index(), jax.process_count(), rendezvous, timeout
    return _native.Save(force, compression_of(compress), processes, files)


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
        here = jax.process_index()
        owned: dict[int, tuple[Start, Any]] = {}
        for shard in array.addressable_shards if array.size else []:
            at = layout.shard_of[shard.device]
            holders = layout.holders[at]
            has_turn = holders[turn % len(holders)] == here
            if has_turn if self.take_turns else shard.replica_id == 0:
                owned.setdefault(at, (layout.starts[at], shard.data))
        dtype, cut = _arrays.name_of(array.dtype), layout.shard_shape
        return Shards(path, dtype, generator, shape, cut, described(sharding), [*owned.values()])


def snapshot(state: Any, transfers: Transfers, *, copy: bool) -> list[_native.Leaf | Shards]:
    """The leaves of `state`, which no longer need the devices' buffers after `transfers.wait`.

    With `copy`, all other arrays may change by then too.
    """
    leaves: list[_native.Leaf | Shards] = []
    picker = ShardPicker()
    for keys, value in _compat.leaves_with_path(state, is_leaf=is_empty):
        path = [_save.jax_key(key) for key in keys]
        if is_shared(value):
            leaves.append(picker.shards_of(value, path))
        else:
            leaves += whole_leaves(value, path, transfers, copy=copy)
    transfers.take(leaf.owned for leaf in leaves if isinstance(leaf, Shards))
    return leaves


def snapshot_for_msgpack(state: Any, transfers: Transfers) -> list[_native.Leaf | Shards]:
    """Copies of the whole leaves. Flax expects a dict for an empty container of any type."""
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
