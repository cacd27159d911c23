"""Random arrays that TensorStore and PyTorch write, in every layout that they have."""

import hashlib
import json

import ml_dtypes
import numpy as np
import pytest
import tensorstore as ts
import torch

DTYPES = [np.uint8, np.int16, np.float32, np.float64, np.complex64, ml_dtypes.bfloat16]


def digests(splashdown, location):
    leaves = splashdown.leaves(location, "--digest")
    return {name: (tuple(leaf["shape"]), leaf["sha256"]) for name, leaf in leaves.items()}


def digest(array):
    return array.shape, hashlib.sha256(array.tobytes()).hexdigest()


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def zarr2_layout(rng, chunks):
    blosc = {
        "id": "blosc",
        "cname": pick(rng, "lz4", "lz4hc", "zlib", "zstd"),
        "clevel": pick(rng, 0, 1, 5),
        "shuffle": pick(rng, 0, 1, 2),
        "blocksize": pick(rng, 0, 256, 1000),
    }
    compressor = pick(
        rng, None, {"id": "zstd"}, {"id": "gzip"}, {"id": "zlib"}, blosc, blosc, blosc
    )
    return {"chunks": chunks, "compressor": compressor, "dimension_separator": pick(rng, ".", "/")}


def zarr3_layout(rng, chunks):
    order = {"name": "bytes", "configuration": {"endian": pick(rng, "little", "big")}}
    shuffle = pick(rng, "noshuffle", "shuffle", "bitshuffle")
    blosc = {"name": "blosc", "configuration": {"cname": "zstd", "shuffle": shuffle}}
    codecs = [order, *pick(rng, [], ["zstd"], ["gzip"], [blosc]), *pick(rng, [], ["crc32c"])]
    if rng.random() < 0.7:
        inner = {
            "chunk_shape": chunks,
            "codecs": codecs,
            "index_location": pick(rng, "start", "end"),
        }
        codecs = [{"name": "sharding_indexed", "configuration": inner}]
        chunks = [side * pick(rng, 1, 2, 3) for side in chunks]
    grid = {"name": "regular", "configuration": {"chunk_shape": chunks}}
    return {"chunk_grid": grid, "codecs": codecs}


@pytest.mark.parametrize("store", ["file", "ocdbt"])
@pytest.mark.parametrize(("driver", "layout"), [("zarr", zarr2_layout), ("zarr3", zarr3_layout)])
def test_any_grid_and_codec_of_tensorstores(splashdown, tmp_path, store, driver, layout):
    rng, wanted, described = np.random.default_rng(0), {}, {}
    base = f"file://{tmp_path}/"
    root = ts.KvStore.open(base if store == "file" else {"driver": store, "base": base}).result()
    with ts.Transaction(atomic=store == "ocdbt") as together:
        for name in map(str, range(60)):
            dtype = np.dtype(pick(rng, *DTYPES))
            shape = rng.integers(1, 50, rng.integers(3)).tolist()
            chunks = [int(rng.integers(side // 3 + 1, side + 3)) for side in shape]
            values = np.asarray(rng.integers(9, size=shape)).astype(dtype)
            # Chunks that hold only the fill value are left out.
            values[tuple(slice(side // 2, None) for side in shape)] = 7
            spec = {"driver": driver, "metadata": layout(rng, chunks)}
            schema = {"dtype": dtype, "shape": shape, "fill_value": np.array(7, dtype)}
            array = ts.open(spec, kvstore=root / f"{name}/", create=True, **schema)
            array.result().with_transaction(together)[...] = values
            wanted[name] = digest(values)
            described[name] = {
                "key_metadata": [{"key": name, "key_type": 2}],
                "value_metadata": {"value_type": "np.ndarray"},
            }
    description = {"tree_metadata": described, "use_zarr3": driver == "zarr3"}
    (tmp_path / "_METADATA").write_text(json.dumps(description))
    assert digests(splashdown, tmp_path) == wanted
    splashdown("verify", tmp_path, "--quick")


@pytest.mark.parametrize("protocol", [2, 4])
def test_any_view_of_pytorchs(splashdown, tmp_path, protocol):
    rng, tensors = np.random.default_rng(protocol), {}
    # Larger than a block, so that views cross from one to the next.
    storage = torch.arange(700_000, dtype=torch.int32)
    for name in map(str, range(100)):
        shape = rng.integers(0 if rng.random() < 0.1 else 1, 20, rng.integers(5)).tolist()
        steps = [int(pick(rng, 0, 1, side, rng.integers(8000))) for side in shape]
        tensors[name] = storage.as_strided(shape, steps, int(rng.integers(90_000)))
    tensors["turned"] = storage.reshape(70, 100, 100).permute(2, 0, 1)
    torch.save(tensors, tmp_path / "x.pth", pickle_protocol=protocol)
    wanted = {name: digest(tensor.numpy()) for name, tensor in tensors.items()}
    assert digests(splashdown, tmp_path / "x.pth") == wanted
