"""What differs between the versions of JAX from 0.4.35 on. No other module asks which one it is."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax._src import xla_bridge
from jax._src.distributed import global_state

from .._arrays import Array

# `jax.tree` has had these two only since 0.4.38.
flatten_with_path = jax.tree_util.tree_flatten_with_path
leaves_with_path = jax.tree_util.tree_leaves_with_path


def is_alone() -> bool:
    """Whether this is the job's only process.

    Asking JAX would start its back end, and a child that is forked after that can hang as it exits.
    """
    if global_state.client is None and not xla_bridge.backends_are_initialized():
        return True
    return bool(jax.process_count() == 1)


class Generator(NamedTuple):
    """The algorithm behind a dtype of PRNG keys."""

    name: str
    data_shape: tuple[int, ...]
    """The shape of one key's `uint32` data."""
    impl: Any
    """What `wrap_keys` takes for it. Unlike the name, it also serves for a user's own algorithm."""


@functools.cache
def generator_of(dtype: Any) -> Generator:
    impls: list[Any] = []

    def trace(key: jax.Array) -> jax.Array:
        impls.append(jax.random.key_impl(key))
        return jax.random.key_data(key)

    data = jax.eval_shape(trace, jax.ShapeDtypeStruct((), dtype))
    (impl,) = impls
    # JAX 0.4 gives an object that prints as an abbreviation, which `wrap_key_data` does not take.
    return Generator(impl if isinstance(impl, str) else impl._impl.name, data.shape, impl)


def wrap_keys(data: jax.Array, impl: Any) -> jax.Array:
    """PRNG keys from their data. `impl` is a generator's name, or its `Generator.impl`."""
    keys: jax.Array = jax.random.wrap_key_data(data, impl=impl)
    return keys


def array_from_shards(
    shape: tuple[int, ...],
    sharding: jax.sharding.Sharding,
    dtype: Any,
    shard_at: Callable[[Any], Array],
) -> jax.Array:
    # JAX 0.4 takes no dtype. Later versions need one only where no shard shows it.
    if sharding.addressable_devices:
        return jax.make_array_from_callback(shape, sharding, shard_at)
    return jax.make_array_from_callback(shape, sharding, shard_at, dtype)


def weakly_typed(array: Any) -> jax.Array:
    """The same buffers with the weak type that `jnp.asarray(2.0)` has.

    JAX has no public way to ask for that. Its private cast would compile a program, which all
    processes would have to run together.
    """
    shards = [shard.data for shard in array.addressable_shards]
    aval = array.aval.update(weak_type=True)
    weak: jax.Array = type(array)(aval, array.sharding, shards, committed=array.committed)
    return weak


def axis_types(mesh: jax.sharding.Mesh) -> list[str] | None:
    """The types of the mesh's axes as Orbax records them, if this JAX has one for each axis."""
    kinds = getattr(mesh, "axis_types", None)
    return [str(kind) for kind in kinds] if isinstance(kinds, tuple) else None


def mesh_of(devices: Array, names: list[str], kinds: list[str] | None) -> jax.sharding.Mesh:
    """A mesh whose axes are of the types that `axis_types` gave, if this JAX has such types."""
    if not kinds or not hasattr(jax.sharding, "AxisType"):
        return jax.sharding.Mesh(devices, tuple(names))
    known = {str(kind): kind for kind in jax.sharding.AxisType}
    return jax.sharding.Mesh(devices, tuple(names), axis_types=tuple(known[it] for it in kinds))


def current_mesh() -> jax.sharding.Mesh | None:
    """The mesh of `jax.set_mesh`, if this JAX can tell it."""
    return jax.sharding.get_mesh() if hasattr(jax.sharding, "get_mesh") else None


def gathered(array: jax.Array) -> jax.Array:
    """The whole array on each device, if its type says that it is sharded.

    On a mesh of explicit axes, JAX does not choose for itself how a product's factors are gathered.
    """
    if not hasattr(jax.sharding, "reshard") or not any(
        (sharding := jax.typeof(array).sharding).spec
    ):
        return array
    whole: jax.Array = jax.sharding.reshard(
        array, sharding.update(spec=jax.sharding.PartitionSpec())
    )
    return whole
