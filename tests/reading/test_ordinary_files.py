"""Sound files as people have them: old, packed in one another, padded, or in a folder of parts."""

import bz2
import collections
import gzip
import io
import json
import lzma
import pickle
import re
import struct
import tarfile
import zipfile

import equinox as eqx
import numpy as np
import pytest
import safetensors.numpy
import splashdown as sd
import torch
from PIL import Image
from splashdown.torch import load_file

WEIGHT = np.arange(24, dtype=np.float32).reshape(4, 6)


def tensors():
    grid = torch.arange(300.0).reshape(15, 20)
    views = {"turned": grid.T, "part": grid[2:9:2, 3:], "one": grid[1, 1], "none": grid[:0]}
    types = ["bfloat16", "float16", "float64", "int64", "uint8", "bool", "complex64"]
    return (
        {"layer.weight": torch.nn.Parameter(grid)}
        | views
        | {name: grid.to(getattr(torch, name)) for name in types}
    )


def assert_loads(file, wanted):
    found = load_file(file)
    assert found.keys() == wanted.keys()
    for name, tensor in wanted.items():
        assert found[name].dtype == tensor.dtype and torch.equal(found[name], tensor), name


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_pytorchs_old_format_opens_alone_and_inside_a_pickle(tmp_path, protocol):
    wanted, file = tensors(), tmp_path / "x"
    torch.save(wanted, file, pickle_protocol=protocol, _use_new_zipfile_serialization=False)
    assert_loads(file, wanted)
    file.write_bytes(pickle.dumps(wanted, protocol))
    assert_loads(file, wanted)


def test_a_whole_module_opens_in_the_old_format(tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3))
    torch.save(model, tmp_path / "x", _use_new_zipfile_serialization=False)
    assert_loads(tmp_path / "x", model.state_dict())


def test_a_cut_file_of_the_old_format_keeps_its_first_storages(tmp_path):
    file = tmp_path / "x"
    torch.save({"a": torch.ones(9), "b": torch.ones(9)}, file, _use_new_zipfile_serialization=False)
    file.write_bytes(file.read_bytes()[:-1])
    assert ["cut off" in it.cause for it in sd.verify(file).bad] == [True]


class AsInPython2:
    """Pickles as an `OrderedDict` did there."""

    def __init__(self, entries):
        self.entries = entries

    def __reduce__(self):
        return collections.OrderedDict, ([list(entry) for entry in self.entries.items()],)


def test_a_state_dict_from_python_2_keeps_its_names(tmp_path):
    torch.save(AsInPython2(tensors()), tmp_path / "x", _use_new_zipfile_serialization=False)
    assert_loads(tmp_path / "x", tensors())


@pytest.mark.filterwarnings("ignore")
def test_pytorchs_tar_format_reads_as_it_does_in_pytorch(tmp_path):
    def dumps(*values):
        return b"".join(pickle.dumps(value, 2) for value in values)

    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            return str(value) if isinstance(value, int) else None

    Pickler(tree := io.BytesIO(), 2).dump(AsInPython2({"fc.weight": 20, "fc.bias": 21}))
    storage = dumps(1, (10, "cpu", torch.FloatStorage)) + struct.pack("<q", 24) + WEIGHT.tobytes()
    members = {
        "storages": storage + dumps([(11, 10, 4, 8)]),
        "tensors": dumps(2, (20, 10, None))
        + struct.pack("<6q", 2, 6, 4, 1, 6, 0)
        + dumps((21, 11, None))
        + struct.pack("<4q", 1, 3, 2, 1),
        "pickle": tree.getvalue(),
    }
    with tarfile.open(tmp_path / "x.pth", "w") as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    assert_loads(tmp_path / "x.pth", torch.load(tmp_path / "x.pth", weights_only=False))


INNER_FILES = {
    "equinox": lambda out: eqx.tree_serialise_leaves(out, [WEIGHT, WEIGHT.T]),
    "npy": lambda out: np.save(out, WEIGHT),
    "npz": lambda out: np.savez_compressed(out, w=WEIGHT),
    "safetensors": lambda out: out.write(safetensors.numpy.save({"w": WEIGHT})),
    "torch": lambda out: torch.save({"w": torch.from_numpy(WEIGHT)}, out),
    "gzip": lambda out: out.write(gzip.compress(pickle.dumps({"w": WEIGHT}))),
}


@pytest.mark.parametrize("inner", INNER_FILES)
def test_a_file_inside_a_pickle_gives_its_arrays(tmp_path, inner):
    INNER_FILES[inner](stream := io.BytesIO())
    # The last bytes only start as a file does.
    tree = {"stream": stream, "bytes": bytes(stream.getbuffer()), "other": b"\x80\x04" + bytes(99)}
    (tmp_path / "x").write_bytes(pickle.dumps(tree))
    leaves = sd.open(tmp_path / "x")
    found = [name for name, it in leaves.items() if np.array_equal(it.read(), WEIGHT)]
    assert [name.split(".")[0] for name in found] == ["bytes", "stream"]
    assert leaves["other"].shape == (101,)


def zstd_frame(content, window_log):
    block = (len(content) << 3 | 1).to_bytes(3, "little") + content
    return b"\x28\xb5\x2f\xfd\x00" + bytes([window_log - 10 << 3]) + block


TREE = pickle.dumps({"w": WEIGHT})
STREAMS = {
    "padded gzip": gzip.compress(TREE) + bytes(700),
    "gzip in parts": gzip.compress(TREE[:9]) + bytes(3) + gzip.compress(TREE[9:]),
    "padded bzip2": bz2.compress(TREE[:9]) + bz2.compress(TREE[9:]) + bytes(700),
    "padded xz": lzma.compress(TREE) + bytes(700),
    "long zstd": zstd_frame(TREE, 31),
    "pzstd": b"\x50\x2a\x4d\x18\x04\0\0\0\0\0\0\0" + zstd_frame(TREE, 20),
}


@pytest.mark.parametrize("stream", STREAMS)
def test_a_compressed_file_that_its_own_tool_reads_is_sound(tmp_path, stream):
    (tmp_path / "x").write_bytes(STREAMS[stream])
    np.testing.assert_equal(sd.load(tmp_path / "x"), {"w": WEIGHT})
    (tmp_path / "x").write_bytes(STREAMS[stream].rstrip(b"\0")[:-6])
    assert not sd.verify(tmp_path / "x")


def test_a_stream_that_needs_what_we_lack_is_not_damaged(splashdown, tmp_path):
    with_dictionary = b"\x28\xb5\x2f\xfd\x01\x50\x07" + zstd_frame(TREE, 20)[6:]
    for content in (with_dictionary, zstd_frame(TREE, 32)):
        (tmp_path / "x").write_bytes(content)
        assert "cannot be unpacked here" in splashdown("verify", tmp_path / "x", status=2).stderr


@pytest.mark.parametrize("place", ["metadata", "metadata/metadata"])
@pytest.mark.parametrize("is_marked", [True, False])
def test_paxs_metadata_lists_its_arrays_without_them(splashdown, tmp_path, place, is_marked):
    array = {"_array_metadata_tag": True, "dtype": "bfloat16", "unpadded_shape": [3, 8]}
    tree = {"mdl_vars": {"w": array}, "opt_states": [array | {"is_optax_masked_node": True}]}
    (tmp_path / place).parent.mkdir(exist_ok=True)
    (tmp_path / place).write_text(json.dumps({"version": 1.1, "train_state_metadata": tree}))
    if is_marked:
        (tmp_path / "_CHECKPOINT_METADATA").write_text('{"commit_timestamp_nsecs": 2}')
        assert f"pass {tmp_path}" in splashdown("ls", tmp_path / place, status=2).stderr
    else:
        assert list(splashdown.leaves(tmp_path / place)) == ["mdl_vars.w"]
    assert splashdown.leaves(tmp_path)["mdl_vars.w"]["shape"] == [3, 8]
    assert "absent" in splashdown("convert", tmp_path, tmp_path.parent / "no", status=2).stderr


@pytest.mark.parametrize("mark", ["_CHECKPOINT_METADATA", "_METADATA", "checkpoint"])
def test_advice_never_names_a_folder_that_does_not_open(splashdown, tmp_path, mark):
    (tmp_path / mark).write_text("{}")
    (tmp_path / "notes").write_text("words")
    splashdown("ls", tmp_path, status=2)
    assert f"pass {tmp_path}" not in splashdown("ls", tmp_path / "notes", status=2).stderr


def test_the_top_of_a_bundle_opens_as_a_pipelines_does(splashdown, model, tmp_path):
    top = tmp_path / "bundle"
    for part in ("vae", "text", "net"):
        (top / part).mkdir(parents=True)
    sd.convert(model("image-vae"), top / "vae/state")
    config = {
        "latent_channels": 16,
        "scaling_factor": 0.5,
        "shift_factor": 0.1,
        "norm_num_groups": 1,
    }
    (top / "vae/config.json").write_text(json.dumps(config))
    for tree in ("text/state", "net/state", "net/ema"):
        sd.save(top / tree, {"w": WEIGHT})
    assert {"text.w", "net/state.w", "net/ema.w"} < set(sd.open(top))
    assert list(sd.open(top, item="text")) == ["w"]
    assert sd.verify(top)
    np.save(tmp_path / "x.npy", np.ones((1, 3, 16, 16), np.float32))
    for name, source in {"part": top / "vae", "top": top}.items():
        out = tmp_path / f"{name}.npy"
        splashdown("encode", source, tmp_path / "x.npy", "-o", out, "--normalize", "auto")
    np.testing.assert_equal(np.load(tmp_path / "top.npy"), np.load(tmp_path / "part.npy"))

    with zipfile.ZipFile(tmp_path / "bundle.zip", "w") as archive:
        for file in top.rglob("*"):
            archive.write(file, file.relative_to(tmp_path))
    assert sd.diff(top, tmp_path / "bundle.zip").same
    (top / "net/ema/manifest.ocdbt").write_bytes(b"lost")
    assert not sd.verify(top)


@pytest.mark.parametrize(
    ("trainer", "weight"),
    [
        ("pax-gda", "mdl_vars.params.lm.w"),
        ("pax-ocdbt", "mdl_vars.params.lm.w"),
        ("pax-flax", "flattened_state.2"),
        ("levanter", "model.w"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*fill value")
def test_what_pax_and_levanter_saved_is_sound(fixtures, trainer, weight):
    run = fixtures / "trainers" / trainer
    assert sd.verify(run)
    np.testing.assert_equal(sd.open(run, step=7)[weight].read(), WEIGHT.reshape(3, 8))


def test_a_long_window_counts_against_the_memory_limit(splashdown, tmp_path):
    tree = pickle.dumps({"w": np.zeros(10 << 20, np.uint8)})
    blocks = [tree[at : at + (1 << 16)] for at in range(0, len(tree), 1 << 16)]
    first = b"".join((len(it) << 3).to_bytes(3, "little") + it for it in blocks[:-1])
    last = zstd_frame(blocks[-1], 28)
    (tmp_path / "x").write_bytes(last[:6] + first + last[6:])
    refusal = splashdown("verify", tmp_path / "x", "--max-memory", "128MiB", status=2).stderr
    splashdown("verify", tmp_path / "x", "--max-memory", re.findall(r"\d+ MiB", refusal)[0])


@pytest.mark.parametrize("command", ["dataset", "encode"])
def test_a_large_picture_counts_against_the_memory_limit(splashdown, model, tmp_path, command):
    (tmp_path / "in").mkdir()
    Image.new("RGBA", (2048, 2048), "red").save(tmp_path / "in/large.png")
    source = [tmp_path / "in/large.png"] if command == "encode" else [tmp_path / "in"]
    words = [command, model("sd-vae"), *source, "-o", tmp_path / "out.npy"]
    words += ["--size", "16x16"] if command == "dataset" else []
    refusal = splashdown(*words, "--max-memory", "100MiB", status=2).stderr
    assert "large.png" in refusal and "skipped" not in refusal
    if command == "dataset":
        splashdown(*words, "--max-memory", re.findall(r"\d+ MiB", refusal)[0])
