"""Write fixtures/formats: one small tree, saved in each of the ways that JAX users save theirs.

    python scripts/make_format_fixtures.py

Needs tests/requirements.txt, and dm-haiku, joblib, cloudpickle, keras and h5py. Every kernel is
0, 1, 2 and so on in the shape (2, 3), so the tests know its values. T5X, Pax, Levanter and EasyLM
are not installed: their layouts are written with the libraries that they use.
"""

import bz2
import gzip
import io
import json
import lzma
import os
import pickle
import shutil
import tarfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["KERAS_BACKEND"] = "jax"

import cloudpickle
import equinox as eqx
import h5py
import haiku as hk
import jax
import jax.numpy as jnp
import joblib
import keras
import ml_dtypes
import msgpack
import numpy as np
import optax
import tensorstore as ts
from flax import core, nnx, serialization
from jax.experimental.array_serialization import pytree_serialization

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures"
OUT = FIXTURES / "formats"
GRID = np.arange(6, dtype=np.float32).reshape(2, 3)
TREE = {"dense": {"kernel": GRID}}


class Trap:
    """Would make a file if its pickle were ever run."""

    def __reduce__(self) -> tuple[Any, ...]:
        return os.system, ("touch the-pickle-was-run",)


def save_pickles() -> None:
    layouts = {
        "fortran": np.asfortranarray(GRID),
        "big_endian": GRID.astype(">f8"),
        "half": GRID.astype(ml_dtypes.bfloat16),
        "permuted": np.arange(24, dtype=np.int8).reshape(2, 3, 4).transpose(1, 0, 2),
        "long": np.arange(600, dtype=np.float32),
        "empty": np.zeros((0, 3)),
        "loss": np.float32(0.5),
        "words": np.array(["tanh", "größe"]),
        ("flat", "key"): GRID,
    }
    for protocol in (2, 4, 5):
        (OUT / f"protocol{protocol}.pkl").write_bytes(pickle.dumps(TREE | layouts, protocol))
    params = jax.tree.map(jnp.asarray, TREE)
    layer = nnx.Linear(2, 3, rngs=nnx.Rngs(0))
    layer.kernel[...] = jnp.asarray(GRID)
    libraries = {
        "flax": core.freeze(params),
        "haiku": hk.data_structures.to_immutable_dict({"mlp/~/linear": {"w": GRID}}),
        "nnx": nnx.state(layer),
        "optax": optax.trace(0.9).init(params)._replace(trace=params),
        "rng": jax.random.key(7),
        "bytes": serialization.to_bytes(TREE),
    }
    (OUT / "libraries.pkl").write_bytes(pickle.dumps(libraries))
    (OUT / "trap.pkl").write_bytes(pickle.dumps(TREE | {"trap": Trap()}))
    (OUT / "twice.pkl").write_bytes(pickle.dumps(TREE) + pickle.dumps(GRID))
    # Compiled like this, the function records no path of this machine.
    double = eval(compile("lambda x: 2 * x", "train.py", "eval"), {"__name__": "train"})
    (OUT / "cloudpickle.pkl").write_bytes(cloudpickle.dumps(TREE | {"apply": double}))
    objects = {"objects": np.array([GRID, "text"], dtype=object), "turned": GRID.T}
    joblib.dump(TREE | objects, OUT / "plain.joblib")
    joblib.dump(TREE | objects, OUT / "zlib.joblib", compress=3)
    packers: dict[str, Callable[[bytes], bytes]] = {
        "gz": lambda data: gzip.compress(data, mtime=0),
        "bz2": bz2.compress,
        "xz": lzma.compress,
    }
    for ending, pack in packers.items():
        (OUT / f"tree.pkl.{ending}").write_bytes(pack(pickle.dumps(TREE)))


def save_numpy() -> None:
    np.save(OUT / "dict.npy", np.array(TREE))
    small = {name: GRID.astype(name) for name in ("bfloat16", "float8_e5m2", "float8_e4m3fn")}
    members: dict[str, Any] = {"params": TREE, "activation": "tanh", **small}
    np.savez(OUT / "mixed.npz", **members)
    np.savez_compressed(OUT / "mixed-deflated.npz", **members)
    leaves = (jnp.asarray(GRID), jnp.asarray(GRID, jnp.bfloat16), 7)
    eqx.tree_serialise_leaves(OUT / "plain.eqx", leaves)
    with open(OUT / "settings.eqx", "wb") as file:
        file.write(json.dumps({"width": 3}).encode() + b"\n")
        eqx.tree_serialise_leaves(file, leaves)


def save_msgpack() -> None:
    paths = [("dense", "kernel"), ("head", "kernel")]
    pairs = [msgpack.packb((path, serialization.to_bytes(GRID))) for path in paths]
    (OUT / "streaming_params").write_bytes(b"".join(pairs))
    (OUT / "metrics").mkdir()
    for step, tree in [("-1.5", {"older": GRID}), ("-0.25", TREE)]:
        (OUT / "metrics" / f"checkpoint_{step}").write_bytes(serialization.to_bytes(tree))


def write_zarr(kvstore: str, value: Any = GRID, driver: str = "zarr") -> None:
    spec = {"driver": driver, "kvstore": f"file://{OUT}/{kvstore}/"}
    layout = ts.ChunkLayout(chunk_shape=[1, 3])
    array = ts.open(spec, create=True, dtype=value.dtype, shape=value.shape, chunk_layout=layout)
    array.result().write(value).result()


def save_stores() -> None:
    def spec(name: str) -> dict[str, Any]:
        kvstore = {"driver": "file", "path": name}
        return {"driver": "zarr", "kvstore": kvstore, "metadata": {"shape": [2, 3]}}

    write_zarr("t5x/checkpoint_1/target.kernel")
    write_zarr("t5x/checkpoint_1/target.half", GRID.astype(ml_dtypes.bfloat16).view(np.uint16))
    target = {"kernel": spec("target.kernel"), "half": spec("target.half"), "scale": GRID}
    index = serialization.msgpack_serialize({"version": 3, "optimizer": {"target": target}})
    (OUT / "t5x/checkpoint_1/checkpoint").write_bytes(index)

    write_zarr("gda/checkpoint_1_gda/dense/kernel")
    pointer = {"dense": {"kernel": "//GDAPlaceholder:dense/kernel"}}
    (OUT / "gda/checkpoint_1").write_bytes(serialization.msgpack_serialize(pointer))

    write_zarr("pax/checkpoint_00000001/state/dense.kernel")
    (OUT / "pax/checkpoint_00000001/metadata").mkdir()
    (OUT / "pax/checkpoint_00000001/metadata/metadata").write_text('{"version": 1.1}')

    write_zarr("levanter/step-1/model/Dense_0/kernel")
    write_zarr("levanter/step-1/model/Dense_1/kernel")
    write_zarr("levanter/step-2/|ocdbt:dense/kernel", driver="zarr3")
    for step in (1, 2):
        (OUT / f"levanter/step-{step}/metadata.json").write_text(json.dumps({"step": step}))

    tree = {"dense": {"kernel": jnp.asarray(GRID)}, "list": [None, jnp.asarray(GRID.T)]}
    pytree_serialization.save(tree, OUT / "pytree")


def save_archives() -> None:
    source = FIXTURES / "orbax" / "folders"
    files = [file for file in sorted(source.rglob("*")) if file.is_file()]
    members = {f"run/{file.relative_to(source)}": file.read_bytes() for file in files}
    with zipfile.ZipFile(OUT / "orbax.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    with tarfile.open(OUT / "orbax.tar.gz", "w:gz") as tar:
        for name, data in members.items():
            info = tarfile.TarInfo(f"./{name}")
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    with tarfile.open(OUT / "two.tar", "w") as tar:
        for name in ("tree.pkl.gz", "plain.eqx"):
            info = tarfile.TarInfo(f"run/{name}")
            info.size = (OUT / name).stat().st_size
            tar.addfile(info, io.BytesIO((OUT / name).read_bytes()))


def save_keras() -> None:
    layers = [keras.layers.Dense(3, use_bias=False), keras.layers.Dense(2, dtype="bfloat16")]
    model = keras.Sequential([keras.Input((2,)), *layers])
    model.set_weights([GRID, GRID.T, np.zeros(2)])
    model.save(OUT / "model.keras")
    model.save_weights(OUT / "model.weights.h5")
    with h5py.File(OUT / "chunks.h5", "w") as file:
        file.create_dataset("kernel", data=GRID.astype(">f2"), chunks=(1, 2), compression="gzip")
        file.create_dataset("unwritten", shape=(2,), dtype="i4", fillvalue=7)
        file["mask"] = GRID > 2
        file["note"] = "text of any length"


def save_hdf5_links() -> None:
    """Each kind of link, in old groups and in new ones. A large group keeps its links in a heap."""
    for libver in ("earliest", "latest"):
        with h5py.File(OUT / f"links-{libver}.h5", "w", libver=libver) as file:
            file["dense/kernel"] = GRID
            file["type"] = np.dtype("f4")
            file["tied"] = h5py.SoftLink("/dense/kernel")
            file["alias"] = h5py.SoftLink("dense")
            file["dangling"] = h5py.SoftLink("/nowhere")
            file["far/kernel"] = h5py.ExternalLink("other.h5", "/kernel")
            for number in range(60):
                file[f"many/{number}"] = file["dense/kernel"]


if __name__ == "__main__":
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir()
    save_pickles()
    save_numpy()
    save_msgpack()
    save_stores()
    save_archives()
    save_keras()
    save_hdf5_links()
