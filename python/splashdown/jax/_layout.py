"""How a sharding cuts an array, and which process writes each shard."""

import functools
import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import jax

from .. import _native
from . import _compat

Shape: TypeAlias = tuple[int, ...]
Start: TypeAlias = tuple[int, ...]


class Layout(NamedTuple):
    """The distinct shards of an array that this process holds."""

    shard_shape: Shape
    starts: list[Start]
    shard_of: dict[Any, int]
    """For each device of this process, its shard's position in `starts`."""
    holders: list[list[int]]
    """For each shard, all processes that hold it, in ascending order."""


def start_of(index: tuple[slice, ...]) -> Start:
    return tuple(part.start or 0 for part in index)


@functools.lru_cache(maxsize=1024)
def layout_of(sharding: jax.sharding.Sharding, shape: Shape) -> Layout:
    """This visits every device of the mesh, so the few layouts of a model are remembered."""
    holders, here = defaultdict[Start, set[int]](set), jax.process_index()
    positions, shard_of = dict[Start, int](), {}
    # JAX's own type for a device is one that mypy cannot see into.
    indices: Mapping[Any, Any] = sharding.devices_indices_map(shape)
    for device, index in indices.items():
        start = start_of(index)
        holders[start].add(device.process_index)
        if device.process_index == here:
            shard_of[device] = positions.setdefault(start, len(positions))
    held_by = [sorted(holders[start]) for start in positions]
    return Layout(sharding.shard_shape(shape), list(positions), shard_of, held_by)


@functools.lru_cache(maxsize=1024)
def described(sharding: jax.sharding.Sharding) -> _native.Sharding | None:
    """The sharding as Orbax records it, if Orbax can."""
    entry: dict[str, Any]
    if isinstance(sharding, jax.sharding.SingleDeviceSharding):
        (device,) = sharding.device_set
        entry = {"sharding_type": "SingleDeviceSharding", "device_str": str(device)}
    elif isinstance(sharding, jax.NamedSharding) and isinstance(sharding.mesh, jax.sharding.Mesh):
        mesh = sharding.mesh
        entry = {
            "sharding_type": "NamedSharding",
            "shape": mesh.devices.shape,
            "axis_names": mesh.axis_names,
            "partition_spec": tuple(sharding.spec),
        }
        if kinds := _compat.axis_types(mesh):
            entry["axis_types"] = kinds
        # Every leaf repeats this list, and without it Orbax takes all devices in their order.
        if list(mesh.devices.flat) != jax.devices():
            ids = jax.tree.map(lambda device: {"id": device.id}, mesh.devices.tolist())
            entry["device_mesh"] = {"mesh": ids}
    else:
        return None
    return _native.Sharding(json.dumps(entry))


def is_key(dtype: Any) -> bool:
    return jax.numpy.issubdtype(dtype, jax.dtypes.prng_key)
