"""Bringing the shards of a save into main memory, within a limit.

The shards that fit are copied at once. The others are deferred: the writer fetches them first, a
batch at a time, and whoever began the save waits until it has fetched the last.
"""

import itertools
import math
import sys
import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any, TypeAlias

import jax
import numpy as np

from .. import _arrays, _native
from .._arrays import Array
from ._layout import Shape, Start

Shard: TypeAlias = jax.Array | Array
Owned: TypeAlias = list[tuple[Start, Any]]
"""An array's shards that this process writes, each after the index of its first element."""

LARGEST_BATCH_BYTES = 256 << 20
# This much may be on its way before the free memory is looked at again.
UNDER_WAY_BYTES = 1 << 30

# The saves of this process, which share one limit. Orbax makes one for each item of a step.
running = weakref.WeakSet["Transfers"]()
running_lock = threading.Lock()


def free_memory() -> int:
    free = _native.free_memory()
    return sys.maxsize if free is None else free


class Transfers:
    """The main memory of one save. Without `max_memory`, it leaves half of what is free."""

    def __init__(self, max_memory: int | None) -> None:
        self.least_free = free_memory() // 2 if max_memory is None else 0
        limit = self.least_free if max_memory is None else max_memory
        self.batch_bytes = min(limit // 8, LARGEST_BATCH_BYTES)
        with running_lock:
            others = sum(save.held for save in running) if max_memory is not None else 0
            # Two batches of this save may be in memory, and the last two of an earlier one.
            self.room = limit - others - 4 * self.batch_bytes
            self.held: int = 0
            running.add(self)
        self.deferred: list[Deferred] = []
        self.borrows = False
        """Whether the writer reads memory that is the caller's own, until the save is over."""
        self.closed = threading.Event()
        self.spill_file: IO[bytes] | None = None
        self.file_lock = threading.Lock()

    def reserve(self, size: int) -> bool:
        """Whether `size` more bytes may be held until the save is over."""
        # Other processes of this host may be saving too.
        if self.held // LARGEST_BATCH_BYTES != (self.held + size) // LARGEST_BATCH_BYTES:
            self.room = min(self.room, self.held + free_memory() - self.least_free)
        if self.held + size > self.room:
            return False
        self.held += size
        return True

    def take(self, arrays: Iterable[Owned]) -> None:
        """Puts its bytes or a `Deferred` in the place of each shard."""
        under_way = deque[tuple[Owned, int, Start, Shard]]()
        bytes_under_way = 0

        def await_oldest() -> int:
            owned, at, start, shard = under_way.popleft()
            arrived = bytes_of(shard)
            owned[at] = start, arrived
            return arrived.nbytes

        for owned in arrays:
            # The shards of one array are all of one size.
            size = owned[0][1].nbytes if owned else 0
            for at, (start, shard) in enumerate(owned):
                if not self.reserve(size):
                    self.deferred.append(Deferred(shard, self.batch_bytes))
                    owned[at] = start, self.deferred[-1]
                    continue
                under_way.append((owned, at, start, begin_copy(shard)))
                bytes_under_way += size
                while bytes_under_way > UNDER_WAY_BYTES:
                    bytes_under_way -= await_oldest()
        while under_way:
            await_oldest()

    def wait(self) -> None:
        """Waits until the state may be changed or donated."""
        for shard in self.deferred:
            shard.released.wait()
        if self.borrows:
            self.closed.wait()

    def spill(self, folder: str) -> None:
        """Copies the deferred shards to a file with no name, for a writer that cannot begin yet."""

        def copy_all(file: IO[bytes]) -> None:
            for shard in self.deferred:
                shard.spill(file, self.file_lock)

        file = self.spill_file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115  `close` ends it.
        # The caller may have set a mesh for its thread, on which one shard could not be sliced.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(copy_all, file).result()

    def overdraw(self) -> bool:
        """Copies the deferred shards after all, if the limit is not the user's and they fit."""
        waiting = [shard for shard in self.deferred if not shard.released.is_set()]
        needed = sum(shard.unfetched for shard in waiting) + UNDER_WAY_BYTES
        if not self.least_free or needed > free_memory():
            return False
        for shard in waiting:
            shard.keep_in_memory()
        return True

    def close(self) -> None:
        """Says that the save is over, however it went."""
        self.held = 0
        for shard in self.deferred:
            shard.release()
            shard.read_copy = None
        if self.spill_file:
            with self.file_lock:
                self.spill_file.close()
        self.closed.set()


class Deferred:
    """A shard that the writer fetches in pieces, from its own thread."""

    def __init__(self, shard: Shard, batch_bytes: int) -> None:
        self.shard: Shard | None = shard
        self.shape: Shape = shard.shape
        self.item_size: int = shard.dtype.itemsize
        self.unfetched: int = shard.nbytes
        self.batch_bytes = batch_bytes if can_be_sliced(shard) else max(batch_bytes, shard.nbytes)
        self.released = threading.Event()
        """Set once the caller's array is no longer needed."""
        self.read_copy: Callable[[int, int], Array] | None = None

    def fetch(self, start: list[int], shape: list[int]) -> Callable[[], Array]:
        """Starts to copy a contiguous piece. Returns a function that waits for its bytes."""
        shard, size = self.shard, math.prod(shape) * self.item_size
        if read := self.read_copy:
            first = int(np.ravel_multi_index(start, self.shape)) if start else 0
            return lambda: read(first * self.item_size, size)
        assert shard is not None, "it is released only when it is fetched, spilled or not wanted"
        piece = begin_copy(sliced(shard, tuple(start), tuple(shape)))

        def arrive() -> Array:
            arrived = bytes_of(piece)
            self.unfetched -= size
            if not self.unfetched:
                self.release()
            return arrived

        return arrive

    def spill(self, file: IO[bytes], lock: threading.Lock) -> None:
        if (shard := self.shard) is None:
            return
        end = offset = file_size(file, lock)
        for start, shape in slabs(self.shape, max(self.batch_bytes // self.item_size, 1 << 20)):
            piece = bytes_of(begin_copy(sliced(shard, start, shape)))
            with lock:
                file.seek(end)
                while piece.size:
                    piece = piece[file.write(piece.data) :]
                end = file.tell()

        def read(first: int, size: int) -> Array:
            with lock:
                file.seek(offset + first)
                return np.fromfile(file, np.uint8, size)

        self.read_copy = read
        self.release()

    def keep_in_memory(self) -> None:
        if (shard := self.shard) is not None:
            copy = bytes_of(begin_copy(shard))
            self.read_copy = lambda first, size: copy[first : first + size]
            self.release()

    def release(self) -> None:
        self.shard = None
        self.released.set()


def file_size(file: IO[bytes], lock: threading.Lock) -> int:
    with lock:
        return file.seek(0, 2)


def slabs(shape: Shape, most: int) -> Iterator[tuple[Start, Shape]]:
    """The start and the shape of each contiguous run of `most` elements at most, in order."""
    cell: list[int] = []
    for dim in reversed(shape):
        cell.insert(0, min(dim, max(most // math.prod(shape[len(shape) - len(cell) :]), 1)))
    for start in itertools.product(*map(range, itertools.repeat(0), shape, cell)):
        yield (
            start,
            tuple(min(it, dim - at) for it, dim, at in zip(cell, shape, start, strict=True)),
        )


def device_of(shard: jax.Array) -> Any:
    (device,) = shard.sharding.device_set
    return device


def can_be_sliced(shard: Shard) -> bool:
    """A device cannot compute on an array that has been offloaded to the host."""
    if isinstance(shard, np.ndarray):
        return True
    return bool(shard.sharding.memory_kind in (None, device_of(shard).default_memory().kind))


def sliced(shard: Shard, start: Start, shape: Shape) -> Shard:
    if shape == shard.shape:
        return shard
    if isinstance(shard, np.ndarray):
        return shard[tuple(slice(at, at + dim) for at, dim in zip(start, shape, strict=True))]
    return jax.lax.dynamic_slice(shard, start, shape)


def begin_copy(shard: Shard) -> Shard:
    """Something whose bytes stay as the shard's are now, once `bytes_of` has returned them.

    On the CPU nothing is copied: JAX does not reuse a donated buffer while NumPy has a view of it.
    """
    if isinstance(shard, np.ndarray):
        return shard.copy(order="C")
    shard = without_cache(shard)
    shard.copy_to_host_async()
    return shard


def without_cache(array: jax.Array) -> jax.Array:
    """Another array on the same buffers. JAX keeps an array's copy in main memory for as long as
    the array lives, which for frozen weights is the whole run."""
    if next(iter(array.sharding.device_set)).platform == "cpu" and not is_packed(array.dtype):  # type: ignore[attr-defined]
        return array
    if len(array.sharding.device_set) == 1:
        return jax.make_array_from_single_device_arrays(array.shape, array.sharding, [array])
    shards = [without_cache(shard.data) for shard in array.addressable_shards]
    return jax.make_array_from_single_device_arrays(array.shape, array.sharding, shards)


def is_packed(dtype: np.dtype[Any]) -> bool:
    """Whether a device holds several elements in a byte, so that even the CPU's are copied."""
    return _arrays.name_of(dtype).startswith(("int2", "int4", "uint2", "uint4", "float4", "float6"))


def bytes_of(shard: Shard) -> Array:
    return _arrays.as_bytes(np.asarray(shard, order="C"))
