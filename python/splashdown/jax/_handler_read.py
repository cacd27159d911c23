"""Restoring and describing arrays in the stead of Orbax's handlers."""

import functools
import json
import warnings
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from .. import _arrays, _native
from . import _compat, _orbax
from ._install import say_once
from ._layout import is_key
from ._orbax import NotUnderstood, require
from ._restore import Matching, restore_from

# Between these, splashdown rounds as TensorStore does.
CAST_TYPES = ("float32", "bfloat16", "float16")


async def restore(handler: Any, infos: Sequence[Any], args: Any) -> dict[int, Any]:
    """The arrays by their positions. Those that are left out are for Orbax to restore."""
    _orbax.check_handler(handler)
    await _orbax.await_folder(infos)
    store = _orbax.store_of(infos)
    is_jax = isinstance(handler, _orbax.ArrayHandler)
    if not args and not is_jax:
        args = [_orbax.types.RestoreArgs()] * len(infos)
    require(args and len(args) == len(infos), "its arguments differ in length")
    all_stored = any(info.raise_array_data_missing_error for info in infos)
    tree = _native.open_arrays(store, [info.name for info in infos], all_stored)
    leaves = tree.leaves()

    saved: dict[str, str] = {}
    generators: dict[str, str] = {}
    if is_jax and any(sharding_in(arg) is None for arg in args):
        saved = await saved_shardings(store[0], infos[0])
    if is_jax and any(leaf.dtype == "uint32" for leaf in leaves):
        generators = await saved_generators(handler, infos[0])
    rebuild = functools.cache(saved_sharding)

    like: dict[int, Any] = {}
    for at, (leaf, info, arg) in enumerate(zip(leaves, infos, args, strict=True)):
        try:
            if is_jax:
                sharding = sharding_in(arg) or rebuild(saved.get(_orbax.sharding_key(info.name)))
                like[at] = jax_target(leaf, arg, sharding, generators.get(info.name))
            else:
                like[at] = np.broadcast_to(np.zeros((), dtype_for(leaf, arg)), leaf.shape or ())
        except NotUnderstood as reason:
            say_once(f"Orbax restores some arrays by itself, because {reason}")
    if not like:
        return {}
    values: dict[int, Any] = restore_from(tree, like, Matching(partial=True), {})
    for at, value in values.items():
        if generator := generators.get(infos[at].name):
            values[at] = _compat.wrap_keys(value, generator)
    return values


def dtype_for(leaf: _native.Leaf, arg: Any) -> np.dtype[Any]:
    stored = _arrays.dtype_of(leaf)
    wanted: np.dtype[Any] = stored if arg.dtype is None else np.dtype(arg.dtype)
    if wanted == stored:
        return stored
    names = _arrays.name_of(stored), _arrays.name_of(wanted)
    require(all(name in CAST_TYPES for name in names), f"it casts {names[0]} to {names[1]}")
    return wanted


def jax_target(leaf: _native.Leaf, arg: Any, sharding: Any, generator: str | None) -> Any:
    """For PRNG keys, this is the target of their data. Orbax may ask for either."""
    require(isinstance(sharding, jax.sharding.Sharding), "they are to have a layout")
    mesh = getattr(sharding, "mesh", None)
    require(mesh is None or isinstance(mesh, jax.sharding.Mesh), "their mesh has no devices")
    shape = tuple(leaf.shape or ())
    wanted = getattr(arg, "global_shape", None)
    if arg.dtype is not None and is_key(arg.dtype):
        require(generator, "they were not saved as PRNG keys")
        dtype, stored = _arrays.dtype_of(leaf), shape[:-1]
    else:
        dtype, stored = dtype_for(leaf, arg), shape
    require(wanted is None or tuple(wanted) == stored, "they are to have another shape")
    return abstract_array(shape, dtype, sharding)


@functools.lru_cache(maxsize=1024)
def abstract_array(shape: tuple[int, ...], dtype: np.dtype[Any], sharding: Any) -> Any:
    return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding)


def sharding_in(arg: Any) -> Any:
    mesh, axes = getattr(arg, "mesh", None), getattr(arg, "mesh_axes", None)
    if mesh is not None and axes is not None:
        return jax.sharding.NamedSharding(mesh, axes)
    sharding = getattr(arg, "sharding", None)
    if isinstance(sharding, _orbax.sharding_metadata.ShardingMetadata):
        return sharding.to_jax_sharding()
    return sharding


def saved_sharding(text: str | None) -> Any:
    require(text, "they have no sharding, given or saved")
    # Orbax warns too, in words that programs filter by their start.
    warnings.warn(
        "Sharding info not provided when restoring. The saved shardings are used, which fit only "
        "the devices that the checkpoint was saved from.",
        stacklevel=2,
    )
    return _orbax.sharding_metadata.from_serialized_string(text).to_jax_sharding()


async def saved_shardings(folder: str, info: Any) -> dict[str, str]:
    files = await _orbax.open_folder(folder, info)
    return dict(json.loads((await files.read(_orbax.SHARDING_FILE)).value or "{}"))


async def saved_generators(handler: Any, info: Any) -> dict[str, str]:
    """The generator of each array that holds PRNG keys, by its name."""
    if (store := handler._array_metadata_store) is None:
        return {}
    # Every process has recorded the same, and a large job has thousands.
    records = await store.read(info.parent_dir, 0)
    if records is None:
        records = next(iter((await store.read(info.parent_dir) or {0: []}).values()))
    notes = {it.param_name: it.ext_metadata for it in records if isinstance(it.ext_metadata, dict)}
    return {name: it["random_key_impl"] for name, it in notes.items() if it.get("random_key_impl")}


async def describe(handler: Any, infos: Sequence[Any]) -> list[Any]:
    require(handler._metadata_key is None, "its handler has a `metadata_key`")
    await _orbax.await_folder(infos)
    store = _orbax.store_of(infos)
    texts = _native.zarr_metadata(store, [info.name for info in infos])
    is_jax = isinstance(handler, _orbax.ArrayHandler)
    saved = await saved_shardings(store[0], infos[0]) if is_jax else {}
    parse_array = functools.cache(parse_zarr)
    parse_sharding = functools.cache(_orbax.sharding_metadata.from_serialized_string)

    def described(info: Any, text: bytes) -> Any:
        shape, dtype, storage = parse_array(text)
        sharding = saved.get(_orbax.sharding_key(info.name))
        return _orbax.value_metadata.ArrayMetadata(
            name=info.name,
            directory=info.parent_dir,
            shape=shape,
            dtype=dtype,
            sharding=parse_sharding(sharding) if sharding else None,
            storage=_orbax.value_metadata.StorageMetadata(write_shape=info.write_shape, **storage),
        )

    return list(map(described, infos, texts))


def parse_zarr(text: bytes) -> tuple[tuple[int, ...], np.dtype[Any], dict[str, Any]]:
    """The array's shape and dtype, and what Orbax's `StorageMetadata` says of it."""
    zarr = json.loads(text)
    if zarr["zarr_format"] == 2:
        dtype, chunks = zarr["dtype"], zarr["chunks"]
    else:
        dtype, chunks = zarr["data_type"], zarr["chunk_grid"]["configuration"]["chunk_shape"]
        if zarr["codecs"][0]["name"] == "sharding_indexed":
            chunks = zarr["codecs"][0]["configuration"]["chunk_shape"]
    storage: dict[str, Any] = {"chunk_shape": tuple(chunks)}
    if hasattr(_orbax.value_metadata, "ZarrMetadata"):
        storage["zarr_metadata"] = _orbax.value_metadata.ZarrMetadata.from_json(zarr)
    return tuple(zarr["shape"]), np.dtype(np.dtype(dtype).name), storage
