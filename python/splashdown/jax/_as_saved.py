"""The `like` of a checkpoint itself, for a restore that is given none."""

import functools
import json
import logging
import math
from typing import Any

import jax
import numpy as np

from .. import _arrays, _native
from . import _compat


def like_of(tree: _native.Checkpoint) -> Any:
    """Nested dicts and lists, as from `splashdown.load`, with nothing read yet."""
    tree.check()
    entries = _native.Selected.shardings(tree)
    # Thousands of leaves share a few shardings.
    sharding_in = functools.cache(saved_sharding)

    def abstract(leaf: _native.Leaf) -> Any:
        if not leaf.dtype:
            return _arrays.values([leaf])[0]
        dtype, shape = _arrays.dtype_of(leaf), tuple(leaf.shape or ())
        if leaf.kind == "scalar":
            zero = np.zeros((), dtype)
            return zero.item() if leaf.dtype in _arrays.PYTHON_SCALARS else zero[()]
        if leaf.kind == "prng_key":
            keys = jax.eval_shape(
                functools.partial(_compat.wrap_keys, impl=leaf.detail),
                jax.ShapeDtypeStruct(shape, np.uint32),
            )
            dtype, shape = keys.dtype, keys.shape
        elif jax.dtypes.canonicalize_dtype(dtype) != dtype:
            # Without `jax_enable_x64`, only NumPy can hold these values.
            return np.broadcast_to(np.zeros((), dtype), shape)
        sharding = sharding_in(entries[leaf.name]) if leaf.name in entries else None
        return jax.ShapeDtypeStruct(shape, dtype, sharding=fitting(sharding, shape))

    return tree.nest([abstract(leaf) for leaf in tree.leaves()])


def saved_sharding(text: str) -> jax.NamedSharding | None:
    """The sharding in an entry of `_sharding`, if it is on a mesh and this job has its devices."""
    entry = json.loads(text)
    if "axis_names" not in entry or "partition_spec" not in entry:
        return None
    devices, shape = jax.devices(), entry["shape"]
    if listed := entry.get("device_mesh"):
        ids = jax.tree.leaves(listed["mesh"])
        here = {device.id: device for device in devices}
        if here.keys() >= set(ids):
            devices = [here[number] for number in ids]
    if shape != [-1] and math.prod(shape) != len(devices):
        logging.getLogger("splashdown").warning(
            "arrays that were saved on %d devices go to the default one of these %d; `like` shards them",
            math.prod(shape),
            len(devices),
        )
        return None
    mesh = _compat.mesh_of(np.reshape(devices, shape), entry["axis_names"], entry.get("axis_types"))
    spec = [tuple(axes) if isinstance(axes, list) else axes for axes in entry["partition_spec"]]
    return jax.NamedSharding(mesh, jax.sharding.PartitionSpec(*spec))


def fitting(sharding: jax.NamedSharding | None, shape: tuple[int, ...]) -> jax.NamedSharding | None:
    """`sharding`, unless a rule has given the leaf a shape that it does not divide."""
    if sharding is None:
        return None
    # That of PRNG keys has a further axis for their data.
    spec = tuple(sharding.spec)[: len(shape)]
    cuts = [math.prod(sharding.mesh.shape[it] for it in jax.tree.leaves(axes)) for axes in spec]
    if any(dim % cut for dim, cut in zip(shape, cuts, strict=False)):
        return None
    return jax.NamedSharding(sharding.mesh, jax.sharding.PartitionSpec(*spec))
