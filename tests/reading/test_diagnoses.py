"""What is sound is not called damaged, and what is unfinished or in doubt is not called sound."""

import json
import shutil

import ml_dtypes
import numpy as np
import orbax.checkpoint as ocp
import pytest
import tensorstore as ts
from orbax.checkpoint import v1

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def describe(tree, name, value_type="np.ndarray", **options):
    """Makes the folder of the Zarr array `name` a leaf of an Orbax tree."""
    value = {"value_type": value_type, "skip_deserialize": False}
    entry = {"key_metadata": [{"key": name, "key_type": 2}], "value_metadata": value}
    tree.mkdir(exist_ok=True)
    (tree / "_METADATA").write_text(json.dumps({"tree_metadata": {"": entry}, **options}))


def zarr(folder, driver="zarr", **options):
    spec = {
        "driver": driver,
        "kvstore": f"file://{folder}/",
        "metadata": options.pop("metadata", {}),
    }
    return ts.open(spec, create=True, **options).result()


@pytest.mark.parametrize("codec", ["blosclz", "lz4", "lz4hc", "snappy", "zlib", "zstd"])
def test_every_codec_of_blosc_is_read(splashdown, tmp_path, codec):
    rng = np.random.default_rng(0)
    # Long runs, near matches, and matches that lie further back than 13 bits reach.
    far = rng.integers(0, 1 << 15, 6000)
    values = np.concatenate([np.zeros(3000), np.arange(9000) % 7, far, far, far]).astype(np.int16)
    compressor = {"id": "blosc", "cname": codec, "shuffle": 0, "clevel": 9}
    options = {"dtype": values.dtype, "shape": values.shape, "metadata": {"compressor": compressor}}
    zarr(tmp_path / "tree/w", **options).write(values).result()
    assert (tmp_path / "tree/w/0").stat().st_size < values.nbytes * 0.8
    describe(tmp_path / "tree", "w")
    splashdown("show", "tree", "w", "-o", "w.npy")
    np.testing.assert_array_equal(np.load("w.npy"), values)


def test_a_fill_value_in_base64_is_read_with_a_warning(splashdown, tmp_path):
    dtype = np.dtype(ml_dtypes.float4_e2m1fn)
    zarr(tmp_path / "tree/w", dtype=dtype, shape=[2], fill_value=np.array(1.5, dtype))
    describe(tmp_path / "tree", "w")
    done = splashdown("show", "tree", "w")
    assert "[1.5 1.5]" in done.stdout
    assert "read as the fill value" in done.stderr


@pytest.mark.parametrize("written", [4, 8])
def test_a_chunk_that_a_shard_omits_gets_a_warning(splashdown, tmp_path, written):
    layout = ts.ChunkLayout(write_chunk_shape=[8], read_chunk_shape=[4])
    array = zarr(tmp_path / "tree/w", "zarr3", dtype=np.int8, shape=[8], chunk_layout=layout)
    array[:written].write(1).result()
    describe(tmp_path / "tree", "w", use_zarr3=True)
    assert ("fill value" in splashdown("convert", "tree", "out").stderr) == (written < 8)


def test_a_key_may_end_in_a_slash(splashdown, tmp_path):
    ocp.PyTreeCheckpointer().save(tmp_path / "tree", {"scope/": np.ones(2)})
    splashdown("verify", "tree")


def test_what_is_unsupported_has_status_two_and_is_named(splashdown, tmp_path):
    describe(tmp_path / "tree", "model", "my.Quantised", use_ocdbt=False)
    (tmp_path / "tree/model").mkdir()
    report = splashdown.json("verify", "tree", status=2)
    assert (report["ok"], report["bad"]) == (False, [])
    assert "my.Quantised" in report["unsupported"][0]["cause"]


@pytest.mark.parametrize("also_lost", [[], ["orbax.checkpoint"]])
def test_a_killed_save_of_the_newer_interface_is_unfinished(splashdown, tmp_path, also_lost):
    v1.save_checkpointables(tmp_path / "run/1", {"params": {"w": np.ones(2)}})
    shutil.copytree("run/1", "run/2")
    for name in ["_CHECKPOINT_METADATA", "commit_success.txt", *also_lost]:
        (tmp_path / "run/2" / name).unlink()
    info = splashdown.json("info", "run")
    assert (info["step"], info["unfinished"]) == (1, ["2"])
    splashdown("verify", "run", "--step", 2, status=1)


def test_the_index_of_a_variant_is_found(splashdown, fixtures, tmp_path):
    shutil.copytree(fixtures / "files/shards", "model")
    (index,) = (tmp_path / "model").glob("*.index.json")
    index.rename(str(index).replace(".index.json", ".index.fp16.json"))
    splashdown("diff", "model", fixtures / "files/shards")


def test_a_lost_shard_takes_no_leaf_with_it_unnamed(splashdown, fixtures, tmp_path):
    tiny = fixtures / "orbax/tiny"
    splashdown("convert", tiny, "model", "--to", "safetensors", "--max-shard-size", 3000)
    shards = sorted((tmp_path / "model").glob("*.safetensors"))
    shards[0].unlink()
    shards[-1].unlink()
    assert splashdown.leaves("model").keys() == splashdown.leaves(tiny).keys()
    lost = {leaf["name"] for leaf in splashdown.json("verify", "model", status=1)["bad"]}
    assert {"ema", "run"} <= lost


def test_bytes_after_an_array_are_pointed_out(splashdown, tmp_path):
    np.save("a.npy", np.ones(2))
    with open("a.npy", "ab") as file:
        file.write(b"more")
    assert "4 bytes follow" in splashdown("ls", "a.npy").stderr


def test_a_line_break_in_a_name_forges_no_line(splashdown):
    np.savez("a.npz", **{"a\n  wrote everything": np.ones(1), "b": np.ones(1)})
    np.savez("b.npz", b=np.ones(1))
    noted = splashdown("convert", "a.npz", "out", "--include", "b")
    refused = splashdown("convert", "a.npz", "other", "--like", "b.npz", status=2)
    for line in (noted.stderr + refused.stderr).splitlines():
        assert not line.strip().startswith("wrote everything")
