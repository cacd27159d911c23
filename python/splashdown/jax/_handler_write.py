"""Saving arrays in the stead of Orbax's handlers.

A handler owes Orbax a database in the tree's folder, which Orbax merges with those of the other
processes. For JAX's arrays it also owes an entry in `_sharding` and in `array_metadatas` for each.
It must let go of the arrays before it returns, and write nothing until Orbax has made the folder.
"""

import asyncio
import functools
import json
import os
import tempfile
import threading
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from .. import _arrays, _native
from . import _orbax
from ._install import FrozenGlobs, Settings, say_once
from ._orbax import NotUnderstood, require
from ._save import ShardPicker, Shards
from ._transfers import Transfers

# Chunks are of this size at most, so any larger `chunk_byte_size` is kept to.
CHUNK_BYTES = 4 << 20
# How many seconds a save that does not fit into memory waits for its folder, before it spills.
FOLDER_PATIENCE = 1.0


def begin(
    handler: Any, values: Sequence[Any], infos: Sequence[Any], args: Any, settings: Settings
) -> Any:
    """Takes the arrays, and returns Orbax's kind of future for the rest of the work."""
    folder, ocdbt, zarr3 = _orbax.store_of(infos)
    require(ocdbt, "OCDBT is turned off")
    check_request(handler, values, infos, args)
    _orbax.check_access(folder)
    compression = compression_for(infos, settings)
    transfers = Transfers(memory_limit(infos[0], settings))
    try:
        save = PartSave(handler, values, infos, transfers, zarr3, compression, settings.frozen)
    except BaseException:
        transfers.close()
        raise
    future = _orbax.future.CommitFutureAwaitingContractedSignals(save.run(), name="splashdown")
    try:
        # Orbax's v1 API makes the folder only after this has returned.
        if transfers.deferred and not save.has_begun.wait(FOLDER_PATIENCE):
            spill(transfers, folder)
        transfers.wait()
    except OSError as error:
        # If this raised, Orbax would never make the folder, and the future would wait for it.
        save.failure = error
        save.let_go()
    except BaseException:
        save.job.stop()
        raise
    return future


def check_request(handler: Any, values: Sequence[Any], infos: Sequence[Any], args: Any) -> None:
    """Nothing here may differ between processes, since all must save in the same way."""
    _orbax.check_handler(handler)
    require(len(values) == len(infos) == len(args or infos), "its arguments differ in length")
    for value, arg in zip(values, args or (), strict=False):
        require(arg.dtype is None or arg.dtype == value.dtype, "`SaveArgs` casts an array")
        require(not arg.shard_axes, "`SaveArgs` has `shard_axes`")
        require((arg.chunk_byte_size or CHUNK_BYTES) >= CHUNK_BYTES, "it asks for small chunks")
    # Orbax refuses empty arrays and host-local ones, in its own words.
    require(all(value.size for value in values), "an array is empty")
    if not isinstance(handler, _orbax.ArrayHandler):
        is_plain = (type(it) in (np.ndarray, np.memmap) and it.dtype.isnative for it in values)
        require(all(is_plain), "an array is not a plain one of NumPy")
        return
    require(all(isinstance(value, jax.Array) for value in values), "an array is not one of JAX")
    if jax.process_count() > 1:
        require(not any(value.is_fully_addressable for value in values), "an array is host-local")
        require(handler._array_metadata_store, "its handler has no `array_metadata_store`")
    require(handler._primary_host == 0, "its `primary_host` is not 0")
    require(handler._replica_id == 0, "its `replica_id` is not 0")
    callback = getattr(handler, "_callback", None)
    is_watched = callback and type(callback) is not _orbax.types.DefaultSerializationStatusCallback
    require(not is_watched, "its handler has a `callback`")
    for option in "is_prioritized_key_fn", "copy_device_arrays_for_async_transfer":
        require(not getattr(infos[0], option, None), f"`{option}` is set")


def compression_for(infos: Sequence[Any], settings: Settings) -> str | None:
    for spec in {getattr(info, "compression_spec", None) for info in infos} - {None}:
        is_usual = spec in (_orbax.types.ZstdCompression(), _orbax.types.NoCompression())
        require(is_usual, f"it is to use {spec}")
    wishes = {getattr(info, "use_compression", None) is not False for info in infos}
    require(len(wishes) == 1, "only some arrays are to be compressed")
    return settings.compression if wishes.pop() else "none"


def memory_limit(info: Any, settings: Settings) -> int | None:
    """Orbax's own `save_device_host_concurrent_gb` counts too."""
    theirs = getattr(getattr(info, "device_host_byte_limiter", None), "max_bytes", None)
    return min((it for it in (theirs, settings.max_memory) if it is not None), default=None)


def spill(transfers: Transfers, folder: str) -> None:
    """Onto the checkpoint's disk if there is one, because the temporary folder may be memory."""
    above = Path(folder).parents if os.path.isabs(folder) else ()
    disk = next((str(it) for it in above if it.exists()), tempfile.gettempdir())
    try:
        transfers.spill(disk)
    except OSError as error:
        if not transfers.overdraw():
            error.add_note(f"The state does not fit into `max_memory`, nor the rest into {disk}.")
            raise
        say_once(
            f"a save takes more than half of the free memory, as it cannot use {disk}: {error}"
        )


class PartSave:
    """This process's share of one call of `serialize`."""

    def __init__(
        self,
        handler: Any,
        values: Sequence[Any],
        infos: Sequence[Any],
        transfers: Transfers,
        zarr3: bool,
        compression: str | None,
        frozen: FrozenGlobs,
    ) -> None:
        # Orbax would commit one value for both, so this is refused and not handed over.
        names = Counter(info.name for info in infos)
        if shared := [name for name, count in names.items() if count > 1]:
            raise ValueError(f"two leaves have the name `{shared[0]}`; rename one of their keys")
        self.handler = handler
        self.infos = infos
        self.job = _native.Save(False, None, None)
        self.transfers = transfers
        self.process: int = _orbax.multihost.process_index()
        self.has_begun = threading.Event()
        self.failure: OSError | None = None
        self.is_jax = isinstance(handler, _orbax.ArrayHandler)
        leaves = self.jax_leaves(values) if self.is_jax else self.numpy_leaves(values)
        transfers.take(leaf.owned for leaf in leaves)
        try:
            self.part: _native.Part | None = _native.Part(
                leaves, 3 if zarr3 else 2, compression, frozen.globs
            )
        except (ValueError, NotImplementedError) as error:
            raise NotUnderstood(f"splashdown cannot: {error}") from None
        self.chunk_shapes = self.part.chunk_shapes
        frozen.note_save(tuple(names), self.part.matched_globs)
        self.leaves = [leaf._replace(owned=[]) for leaf in leaves]

    def jax_leaves(self, values: Sequence[jax.Array]) -> list[Shards]:
        # Without this option, the processes that hold other replicas may take no part in the save.
        picker = ShardPicker(take_turns=self.handler._use_replica_parallel)
        self.shardings = {}
        leaves = []
        for value, info in zip(values, self.infos, strict=True):
            leaves.append(picker.shards_of(value, path_of(info)))
            data = jax.random.key_data(value) if leaves[-1].generator else value
            self.shardings[info.name] = data.sharding
        return leaves

    def numpy_leaves(self, values: Sequence[Any]) -> list[Shards]:
        """Each is one shard, which process 0 writes."""
        leaves = []
        for value, info in zip(values, self.infos, strict=True):
            require(value.dtype.kind not in "OSUTMm", "an array does not hold numbers")
            require(not value.dtype.names, "an array holds records")
            owned = [((0,) * value.ndim, value)] if self.process == 0 else []
            dtype = _arrays.name_of(value.dtype)
            leaves.append(Shards(path_of(info), dtype, None, value.shape, value.shape, None, owned))
        return leaves

    async def run(self) -> None:
        """Orbax runs this on a thread of its own, once the folder is there or about to be."""
        try:
            await _orbax.await_folder(self.infos)
            self.has_begun.set()
            if self.failure:
                raise self.failure
            folder = self.infos[0].parent_dir.as_posix()
            tasks = [self.write(folder)] if self.is_jax or self.process == 0 else []
            tasks += [self.record_shardings(folder), self.record_arrays()] if self.is_jax else []
            # Even after a failure all are awaited, so that none writes once Orbax has heard of it.
            for outcome in await asyncio.gather(*tasks, return_exceptions=True):
                if isinstance(outcome, BaseException):
                    raise outcome
        finally:
            self.let_go()

    def let_go(self) -> None:
        self.part = None
        self.transfers.close()

    async def write(self, folder: str) -> None:
        assert self.part, "it is written once"
        work = asyncio.to_thread(self.part.write, self.job, folder, self.process)
        writing = asyncio.ensure_future(work)
        try:
            await asyncio.shield(writing)
        except asyncio.CancelledError:
            # Nothing may be written any more by the time that Orbax removes the folder.
            self.job.stop()
            await asyncio.gather(writing, return_exceptions=True)
            raise
        finally:
            self.let_go()

    async def record_shardings(self, folder: str) -> None:
        if self.process != 0 or not self.handler._enable_write_sharding_file:
            return
        texts = {name: _orbax.sharding_text(it) for name, it in self.shardings.items()}
        entries = {_orbax.sharding_key(name): text for name, text in texts.items() if text}
        files = await _orbax.open_folder(folder, self.infos[0])
        # Another handler may be adding its own arrays to the file.
        while entries:
            found = await files.read(_orbax.SHARDING_FILE)
            text = json.dumps(json.loads(found.value or "{}") | entries)
            stamp = await files.write(_orbax.SHARDING_FILE, text, if_equal=found.stamp.generation)
            if stamp.generation:
                return

    async def record_arrays(self) -> None:
        if (store := self.handler._array_metadata_store) is None:
            return
        # Before it commits, Orbax compares the types of the processes' notes, and its own is None.
        # So a save fails in which only some processes use splashdown, and whose chunks would differ.
        usual_note: dict[str, str] | None = {} if jax.process_count() > 1 else None
        record = _orbax.array_metadata.ArrayMetadata
        if hasattr(record, "compression_algorithm"):
            # Every stored form is made of zstd's frames.
            record = functools.partial(record, compression_algorithm="zstd")
        records = [
            record(
                param_name=info.name,
                shape=leaf.shape,
                dtype=leaf.dtype,
                write_shape=leaf.shard_shape,
                chunk_shape=tuple(self.chunk_shapes[info.name]),
                use_ocdbt=True,
                use_zarr3=bool(info.use_zarr3),
                ext_metadata={"random_key_impl": leaf.generator} if leaf.generator else usual_note,
            )
            for leaf, info in zip(self.leaves, self.infos, strict=True)
        ]
        await store.write(self.infos[0].parent_dir, records, self.process)


def path_of(info: Any) -> list[str | int]:
    """A tree that is one array has no name for it."""
    return [info.name] if info.name else []
