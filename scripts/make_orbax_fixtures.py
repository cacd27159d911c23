"""Write the checkpoints under fixtures/orbax with real Orbax, and the leaves that each must give.

    python scripts/make_orbax_fixtures.py

Needs orbax-checkpoint and flax. NAME.json lists what was saved, as `ls --json --digest` does.
"""

import hashlib
import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"

import flax.serialization
import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import tensorstore as ts

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures" / "orbax"
DTYPES = (
    "bool int2 int4 int8 int16 int32 int64 uint8 uint16 uint32 uint64 float4_e2m1fn float8_e3m4 "
    "float8_e4m3fn float8_e4m3fnuz float8_e4m3b11fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu "
    "bfloat16 float16 float32 float64 complex64 complex128"
)
rng = np.random.default_rng(0)


def weights(*shape: int, dtype: Any = np.float32, cut: tuple[str | None, ...] = ()) -> Any:
    mesh = jax.sharding.Mesh(np.array(jax.devices()).reshape(2, 2), ("data", "model"))
    sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(*cut))
    return jax.device_put((rng.standard_normal(shape) * 0.1).astype(dtype), sharding)


def train_state(step: int) -> dict[str, Any]:
    layers = [
        {"kernel": weights(32, 48, dtype=jnp.bfloat16, cut=(None, "model")), "bias": weights(48)}
        for _ in range(2)
    ]
    params = {
        "embed": weights(64, 32, cut=("data", "model")),
        "layers": layers,
        "head": {"kernel": weights(48, 10, cut=("data",)), "bias": np.arange(10, dtype=np.float32)},
    }
    return {"params": params, "step": step, "rng": jax.random.key(step), "run": "tiny", "ema": None}


def every_kind() -> dict[str, Any]:
    values = np.array([[1, 0.5, 2], [1, 1.5, 0]])
    arrays = {name: values.astype(jnp.dtype(name)) for name in DTYPES.split()}
    arrays["negative_int4"] = np.array([-8, -1, 7]).astype(jnp.int4)
    empties: dict[str, Any] = {"dict": {}, "list": [], "tuple": ()}
    odd = {"a.b": np.float32(1.5), "c/d": "text", "\x1b[31m": np.zeros((), np.int8)}
    return {
        "dtypes": arrays,
        "empty": empties,
        "odd": odd,
        "sharded": weights(6, 10, cut=("data",)),
    }


def describe(value: Any) -> dict[str, Any]:
    if value is None:
        return {"kind": "none"}
    if isinstance(value, (dict, list, tuple)):
        return {"kind": "empty", "container": type(value).__name__}
    if isinstance(value, str):
        return {"kind": "string", "value": value}
    kind = {"kind": "scalar" if isinstance(value, (int, float, np.generic)) else "array"}
    if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        kind = {"kind": "prng_key", "impl": str(jax.random.key_impl(value))}
        value = jax.random.key_data(value)
    array = np.asarray(value)
    digest = hashlib.sha256(array.tobytes()).hexdigest()
    return {**kind, "dtype": array.dtype.name, "shape": array.shape, "sha256": digest}


def record(name: str, tree: Any) -> None:
    def is_leaf(value: Any) -> bool:
        return value is None or (isinstance(value, (dict, list, tuple)) and not value)

    leaves = [
        json.dumps({"name": jax.tree_util.keystr(path, simple=True, separator="."), **describe(v)})
        for path, v in jax.tree.leaves_with_path(tree, is_leaf=is_leaf)
    ]
    (FIXTURES / f"{name}.json").write_text('{"leaves": [\n' + ",\n".join(leaves) + "\n]}\n")


def save(name: str, tree: Any, **options: bool) -> None:
    shutil.rmtree(FIXTURES / name, ignore_errors=True)
    ocp.Checkpointer(ocp.PyTreeCheckpointHandler(**options)).save(FIXTURES / name, tree)
    record(name, tree)


def save_manager() -> None:
    shutil.rmtree(FIXTURES / "manager", ignore_errors=True)
    with ocp.CheckpointManager(FIXTURES / "manager") as manager:
        for step in (9, 10):
            trees = {item: {"step": step, "w": weights(4)} for item in ("ema", "state")}
            items = {item: ocp.args.PyTreeSave(tree) for item, tree in trees.items()}
            manager.save(step, args=ocp.args.Composite(config=ocp.args.JsonSave({}), **items))
    record("manager", trees)


def save_flax() -> None:
    tree = {"large": np.asarray(weights(5, 30)), "step": 7, "lr": np.float32(0.5), "run": "flax"}
    flax.serialization.MAX_CHUNK_SIZE = 256
    (FIXTURES / "flax.msgpack").write_bytes(flax.serialization.to_bytes(tree))
    record("flax.msgpack", tree)


def save_deep() -> None:
    """A B-tree of several levels whose Zarr metadata is not inline, as with older Orbax's limits."""
    tree = {f"layer_{index}": np.full(3, index, np.int16) for index in range(100)}
    folder = FIXTURES / "deep"
    shutil.rmtree(folder, ignore_errors=True)
    config = {"max_inline_value_bytes": 100, "max_decoded_node_bytes": 400}
    store = ts.KvStore.open({"driver": "ocdbt", "base": f"file://{folder}", "config": config})
    with tempfile.TemporaryDirectory() as scratch:
        ocp.PyTreeCheckpointer().save(Path(scratch, "tree"), tree)
        saved = ts.KvStore.open({"driver": "ocdbt", "base": f"file://{scratch}/tree"}).result()
        with ts.Transaction(atomic=True) as together:
            for key in saved.list().result():
                store.result().with_transaction(together)[key] = saved[key]
        shutil.copy(Path(scratch, "tree/_METADATA"), folder)
    record("deep", tree)


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    FIXTURES.mkdir(parents=True, exist_ok=True)
    save("tiny", train_state(1000))
    save("kinds-zarr3", every_kind(), use_zarr3=True)
    folders = {"kernel": weights(8, 6, cut=("data", "model")), "step": 3, "run": "folders"}
    save("folders", folders, use_ocdbt=False)
    save_manager()
    save_flax()
    save_deep()
    # Orbax writes the absolute path into this marker. Only its presence matters.
    for marker in FIXTURES.rglob("commit_success.txt"):
        marker.write_text("Checkpoint commit was successful\n")


if __name__ == "__main__":
    main()
