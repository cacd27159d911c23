"""`convert` against NumPy, ml_dtypes and the safetensors library."""

import json
import subprocess
import zipfile

import ml_dtypes
import numpy as np
import pytest
from safetensors import deserialize
from safetensors.numpy import load_file, save_file

TYPES = ["bfloat16", "float16", "float32", "float4_e2m1fn"] + [
    f"float8_{name}"
    for name in ("e3m4", "e4m3", "e4m3fn", "e4m3fnuz", "e4m3b11fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
]


@pytest.fixture
def source(tmp_path):
    tensors = {
        f"layer_{i}.w": np.arange(600, dtype=np.float32).reshape(20, 30) + i for i in range(3)
    }
    tensors |= {"größe": np.array(3), "none": np.zeros((0, 2), np.int8)}
    save_file(tensors, tmp_path / "in.safetensors")
    return tmp_path / "in.safetensors", tensors


@pytest.fixture(scope="module")
def awkward_floats(tmp_path_factory):
    """Every bfloat16 and float16, each tie between neighbours, and values a hair off the ties."""
    every = np.arange(1 << 16, dtype=np.uint16)
    singles = every[:, None].astype(np.uint32) << 16 | np.uint32([0, 1, 0x1000, 0x8000, 0xFFFF])
    singles = singles.view(np.float32).ravel()
    with np.errstate(all="ignore"):
        near = singles[singles.view(np.uint32) & 0xFFF == 0].astype(np.float64)
        doubles = np.concatenate([near * (1 + 1e-12), near * (1 - 1e-12), [1e300, -1e-300]])
    tensors = {"single": singles, "double": doubles, "half": every.view(np.float16)}
    path = tmp_path_factory.mktemp("floats") / "in.safetensors"
    save_file(tensors, path)
    return path, tensors


@pytest.mark.parametrize("name", TYPES)
def test_casts_round_as_ml_dtypes_does(splashdown, awkward_floats, tmp_path, name):
    (path, tensors), dtype = awkward_floats, np.dtype(getattr(ml_dtypes, name, name))
    said = splashdown("convert", path, tmp_path / "out.safetensors", "--dtype", name).stderr
    for leaf, tensor in deserialize((tmp_path / "out.safetensors").read_bytes()):
        given, found = tensors[leaf], np.frombuffer(tensor["data"], dtype)
        with np.errstate(all="ignore"):
            wanted = given.astype(dtype)
            both_nan = np.isnan(found) & np.isnan(wanted)
            overflows = np.sum(np.isfinite(given) & ~np.isfinite(wanted))
        bits = f"u{dtype.itemsize}"
        wrong = (found.view(bits) != wanted.view(bits)) & ~both_nan
        assert not wrong.any(), (leaf, given[wrong][:4], found[wrong][:4], wanted[wrong][:4])
        if name != "float4_e2m1fn":
            assert (f"`{leaf}`: {overflows} value" in said) == (overflows > 0), said
    assert "overflowed" in said


def test_numpy_loads_an_npz(splashdown, source, tmp_path):
    splashdown("convert", source[0], tmp_path / "out.npz")
    assert zipfile.ZipFile(tmp_path / "out.npz").testzip() is None
    np.testing.assert_equal(dict(np.load(tmp_path / "out.npz")), source[1])
    said = splashdown("convert", source[0], tmp_path / "half.npz", "--dtype", "bf16").stderr
    assert "NumPy has no type for the leaves of bfloat16" in said


def test_shards_have_the_hugging_face_index(splashdown, source, tmp_path):
    out = tmp_path / "out"
    config = json.dumps({"model_type": "mine", "hidden_size": source[1]["layer_0.w"].shape[-1]})
    (tmp_path / "config.json").write_text(config)
    splashdown("convert", source[0], out, "--to", "safetensors", "--max-shard-size", "5KB")
    index = json.loads((out / "model.safetensors.index.json").read_text())
    assert index["metadata"]["total_size"] == sum(array.nbytes for array in source[1].values())
    assert set(index["weight_map"].values()) == {
        f"model-0000{i}-of-00002.safetensors" for i in "12"
    }
    found = {name: load_file(out / file)[name] for name, file in index["weight_map"].items()}
    np.testing.assert_equal(found, source[1])
    assert (out / "config.json").read_text() == config


def test_a_dry_run_accounts_for_every_leaf_and_writes_nothing(splashdown, source, tmp_path):
    rule = r"match = 'layer_(?<part>\d)', stack = 0, rename = 'layers'"
    flags = ["--exclude", "layer_2", "--rule", rule, "--rename", "^none$=empty", "--dry-run"]
    lines = splashdown("convert", source[0], tmp_path / "out", *flags).stdout.splitlines()
    assert [" ".join(line.split()) for line in lines[1:-1]] == [
        "empty int8 [0, 2] none",
        "größe int64 [] itself",
        "layers.w float32 [2, 20, 30] layer_0.w + layer_1.w, stack 2 on axis 0",
        "left out, not selected",
        "layer_2.w",
    ]
    assert list(tmp_path.iterdir()) == [source[0]]


def test_like_lists_all_that_differs_before_writing(splashdown, source, tmp_path):
    flags = ["--like", source[0], "--rule", "match = '_1', transpose = [1, 0]"]
    flags += ["--rename", "_2=_3"]
    said = splashdown("convert", source[0], tmp_path / "out", *flags, status=2).stderr
    assert [" ".join(line.split()) for line in said.splitlines()[1:]] == [
        "missing layer_2.w [20, 30]",
        "extra layer_3.w [20, 30]",
        "misshapen layer_1.w [30, 20] should be [20, 30]",
    ]
    splashdown("convert", source[0], tmp_path / "out", "--like", source[0])


def test_diff_takes_rules(splashdown, source, tmp_path):
    rules = ["--rename", r"layer_(\d)=blocks.$1", "--dtype", "float16"]
    splashdown("convert", source[0], tmp_path / "out", *rules)
    splashdown("diff", source[0], tmp_path / "out", status=1)
    splashdown("diff", source[0], tmp_path / "out", *rules)


def test_salvage_writes_the_sound_leaves_and_names_the_rest(splashdown, source, tmp_path):
    splashdown("convert", source[0], tmp_path / "hurt", "--no-ocdbt")
    (tmp_path / "hurt/layer_1.w/0.0").unlink()
    out = tmp_path / "out.safetensors"
    splashdown("convert", tmp_path / "hurt", out, status=2)
    assert not out.exists()
    assert (
        "`layer_1.w`" in splashdown("convert", tmp_path / "hurt", out, "--salvage", status=1).stderr
    )
    np.testing.assert_equal(load_file(out), {k: v for k, v in source[1].items() if "_1" not in k})


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["out", "--max-shard-size", "1GB"], "--to safetensors"),
        (["out.npz", "--to", "orbax"], "its name says npz"),
        (["out.safetensors", "--zarr", 3], "options of Orbax"),
        (["out.npz", "--as-step", 3], "a step goes in a folder"),
        (["out", "--exclude", "*"], "nothing to write"),
        (["out", "--rename", "absent=x"], "matches no leaf"),
        (["out", "--preset", "diffusers"], "not those of the image or the video VAE"),
    ],
)
def test_flags_that_cannot_be_honoured_are_refused(splashdown, source, tmp_path, flags, cause):
    assert (
        cause in splashdown("convert", source[0], tmp_path / flags[0], *flags[1:], status=2).stderr
    )
    assert list(tmp_path.iterdir()) == [source[0]]


def test_man_replaces_pages_only_with_force(splashdown, tmp_path):
    page = tmp_path / "splashdown-ls.1"
    page.write_text("mine")
    done = subprocess.run([splashdown.binary, "man", tmp_path], check=False, capture_output=True)
    assert done.returncode == 2
    assert [path.read_text() for path in tmp_path.glob("*.1")] == ["mine"]
    splashdown("man", tmp_path, "--force")
    assert ".TH" in page.read_text()
