"""Small reads and many small leaves take short cuts, which must give what the long way gives."""

import os
import pickle
import subprocess
import sys
import time

import ml_dtypes
import numpy as np
import pytest
import splashdown as sd

TABLE = np.arange(300 * 700, dtype=np.float32).reshape(300, 700)
FORMS = {
    "x.safetensors": {},
    "x.npz": {},
    "x.msgpack": {},
    "orbax": {"chunk_size": "100KiB"},
    "folders": {"ocdbt": False, "zarr": 3},
    "raw": {"compress": False},
}


def test_numpys_own_types_need_no_ml_dtypes(tmp_path):
    script = """
import sys, numpy as np, splashdown as sd
sd.save(sys.argv[1], {"a": np.ones((2, 3), np.float16), "b": np.float32(2), "c": np.eye(2).T})
assert sd.load(sys.argv[1])["b"] == 2 and sd.open(sys.argv[1])["a"][[1], 0] == 1
assert "ml_dtypes" not in sys.modules
assert sd.load(sys.argv[1], dtype="bf16")["a"].dtype.name == "bfloat16"
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "x.safetensors"], check=True)


@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_the_same_parts_again_and_again(tmp_path, name):
    sd.save(tmp_path / name, {"before": np.ones(3), "table": TABLE}, **FORMS[name])
    leaf = sd.open(tmp_path / name)["table"]
    indices = [5, np.int8(-1), np.s_[6:9], np.s_[:, 3], np.s_[::7, 1::2], [299, 0, 5, 0, -2]]
    indices += [np.s_[:, [9, 1, 9]], np.s_[None, [2, 1], ::-1], np.s_[3 :: 1 << 70], True]
    for index in indices * 2:
        got = leaf[index]
        np.testing.assert_array_equal(got, TABLE[index], strict=True)
        # What is kept for the next call must not share memory with a result.
        got[...] = -1


@pytest.mark.parametrize("change", ["replace", "rewrite", "cut", "delete", "pipe"])
@pytest.mark.parametrize("name", FORMS)
def test_a_source_that_changes_between_two_rows_is_an_error(tmp_path, name, change):
    sd.save(tmp_path / name, {"table": TABLE}, **FORMS[name])
    files = [file for file in tmp_path.rglob("*") if file.is_file()]
    for file in files:
        os.utime(file, (0, 0))
    leaf = sd.open(tmp_path / name)["table"]
    assert leaf[0][1] == 1
    for file in files:
        content = file.read_bytes()
        if change in ("replace", "delete", "pipe"):
            file.unlink()
        if change == "pipe":
            os.mkfifo(file)
        elif change != "delete":
            file.write_bytes(content[: len(content) // 2] if change == "cut" else content)
    for read in (lambda: leaf[1], lambda: leaf[[1, 0]], leaf.read):
        with pytest.raises((OSError, ValueError), match="changed|it is a pipe"):
            read()


@pytest.mark.parametrize("name", FORMS)
def test_thousands_of_small_leaves_come_back(tmp_path, name):
    rng = np.random.default_rng(0)
    types = [np.float32, np.int8, ml_dtypes.bfloat16, np.float64]
    count = 60 if name == "folders" else 2000
    sizes = [40_000 if at % 500 == 7 else rng.integers(1, 2000) for at in range(count)]
    tree = {f"n{at}": rng.integers(99, size=n).astype(types[at % 4]) for at, n in enumerate(sizes)}
    sd.save(tmp_path / name, tree, **FORMS[name])
    for chosen in ({}, {"include": "n*7"}):
        loaded = sd.load(tmp_path / name, **chosen)
        assert list(loaded) == [key for key in tree if not chosen or key.endswith("7")]
        for key, leaf in loaded.items():
            assert (leaf.dtype, leaf.tobytes()) == (tree[key].dtype, tree[key].tobytes())
            assert leaf.flags.owndata and leaf.flags.writeable


def test_a_pickles_lists_of_numbers_keep_their_types_and_their_names(tmp_path):
    tree = {
        "floats": [at / 7 for at in range(1000)],
        "ints": [-(1 << 63), *range(1000)],
        "lists": [[0.5] * 50, [1] * 50],
        "mixed": [1, 1.0, True, None, 2j] * 50,
    }
    (tmp_path / "x").write_bytes(pickle.dumps(tree))
    assert repr(sd.load(tmp_path / "x")) == repr(tree)
    assert repr(sd.load(tmp_path / "x", exclude="mixed")["ints"]) == repr(tree["ints"])
    assert sd.load(tmp_path / "x", include="floats.7") == {"floats": {7: 1.0}}
    assert sd.open(tmp_path / "x")["ints.3"].read() == 2
    sd.save(tmp_path / "y.safetensors", tree)
    assert repr(sd.load(tmp_path / "y.safetensors")) == repr(tree)


def test_leaves_that_are_read_in_turn_still_show_a_change(tmp_path):
    path = tmp_path / "x.safetensors"
    tree = {f"{at:03}": TABLE.ravel()[at : 2 * at + 3000 * (at % 50 == 0)] for at in range(400)}
    sd.save(path, tree)
    opened = sd.open(path)
    names = list(tree)
    for name in [*names, *names[::-1], *names[::7], *names[:100]]:
        np.testing.assert_array_equal(opened[name].read(), tree[name])
    os.truncate(path, path.stat().st_size - 1)
    with pytest.raises(OSError, match="changed"):
        opened[names[100]].read()


@pytest.mark.parametrize("name", ["x.safetensors", "x.npz", "orbax"])
def test_scattered_points_are_those_of_numpy(tmp_path, name):
    rng = np.random.default_rng(0)
    cube = rng.random((3, 200, 150, 2), np.float32)
    sd.save(tmp_path / name, {"cube": cube})
    leaf = sd.open(tmp_path / name)["cube"]
    i = rng.integers(-200, 200, size=120)
    j = rng.integers(-150, 150, size=120)
    mask = rng.random((200, 150)) < 0.004
    for index in [
        np.s_[:, i, j],
        np.s_[-1, i, j],
        np.s_[..., i.reshape(4, 30), j.reshape(4, 30), 1],
        np.s_[None, ::-1, i, j, ::-1],
        np.s_[:, i, None, j],
        np.s_[0, i, ..., j, :],
        np.s_[:, i, True, j],
        np.s_[1:, mask],
    ]:
        np.testing.assert_array_equal(leaf[index], cube[index], strict=True)
    for index in [np.s_[:, i, j + 150], np.s_[:, i, j[1:]]]:
        with pytest.raises(IndexError):
            leaf[index]


def test_a_large_array_owns_its_memory_as_any_other_does(tmp_path):
    values = np.arange(1_500_000, dtype=np.float32)
    np.save(tmp_path / "x.npy", values)
    loaded = sd.load(tmp_path / "x.npy")
    assert loaded.flags.owndata and loaded.flags.writeable
    for count in (2_000_000, 10):
        loaded.resize(count, refcheck=False)
        np.testing.assert_array_equal(loaded, np.pad(values, (0, 500_000))[:count])
    # The allocator that `load` chose is not left in place for other arrays.
    core = np.core if np.__version__.startswith("1.") else np._core
    assert core.multiarray.get_handler_name() == "default_allocator"


def test_a_tree_that_holds_itself_is_refused(tmp_path):
    tree = []
    tree.append({"again": tree})
    with pytest.raises(ValueError, match="nests deeper"):
        sd.save(tmp_path / "x", tree)


@pytest.mark.skipif(sys.platform != "linux", reason="it counts the entries of /proc")
def test_at_most_one_file_stays_open_and_none_once_the_checkpoints_are_gone(tmp_path):
    def open_files():
        links = [os.path.realpath(f"/proc/self/fd/{it}") for it in os.listdir("/proc/self/fd")]
        return [link for link in links if link.startswith(str(tmp_path.resolve()))]

    opened = []
    for number in range(20):
        sd.save(tmp_path / f"{number}.safetensors", {"w": np.full((2, 3), number)})
        opened.append(sd.open(tmp_path / f"{number}.safetensors"))
    for _ in range(2):
        assert [it["w"].read()[0, 0] for it in opened] == list(range(20))
        assert [it["w"][1][2] for it in opened] == list(range(20))
    assert len(open_files()) <= 1
    opened.clear()
    assert not open_files()


def test_a_source_whose_folder_is_moved_is_an_error(tmp_path):
    (tmp_path / "here").mkdir()
    sd.save(tmp_path / "here/x.safetensors", {"table": TABLE})
    leaf = sd.open(tmp_path / "here/x.safetensors")["table"]
    assert leaf[0][1] == 1
    (tmp_path / "here").rename(tmp_path / "there")
    # An open file is trusted for a fifth of a millisecond.
    time.sleep(0.002)
    with pytest.raises(OSError, match="changed"):
        leaf[1]


@pytest.mark.parametrize("name", ["x.safetensors", "x.npz", "x.msgpack", "orbax"])
def test_views_are_saved_in_c_order_also_into_a_large_file(tmp_path, name):
    rng = np.random.default_rng(0)
    large = rng.integers(1 << 15, size=(2051, 4099), dtype=np.int16)
    block = rng.random((3, 5, 1, 70, 33), np.float32)
    tree = {
        "large": large.T,
        "bytes": large[:300, :515].astype(np.uint8).T,
        "words": large[:259, :257].astype(np.int64).T,
        "big_endian": block.astype(">f4").T,
        "permuted": block.transpose(3, 0, 4, 2, 1),
        "sliced": block.T[::2],
        "flipped": block[::-1].T,
        "repeated": np.broadcast_to(block[0, 0].T, (33, 70, 4)),
        "columns": large[:, 1::2],
        "backwards": large[-2:5:-3, ::-1],
        "many_times": np.broadcast_to(large[7, ::-1], (300, 4099)),
        "field": np.rec.fromarrays([large.astype(np.uint8), large], names="a,b")["b"],
    }
    sd.save(tmp_path / name, tree)
    loaded = sd.load(tmp_path / name)
    for key, view in tree.items():
        assert loaded[key].flags.c_contiguous
        np.testing.assert_array_equal(loaded[key], view)


@pytest.mark.parametrize("max_memory", [None, "48MiB"])
def test_large_kernels_get_their_taps_last(tmp_path, max_memory):
    rng = np.random.default_rng(0)
    shapes = [(3, 3, 301, 257), (3, 3, 700, 650), (2, 1, 500, 333)]
    kernels = {f"conv{at}": rng.random(shape, np.float32) for at, shape in enumerate(shapes)}
    for source in ("in.safetensors", "in.npz", "orbax"):
        sd.save(tmp_path / source, kernels)
        rule = "transpose=[3,2,0,1]"
        out = tmp_path / "out.safetensors"
        sd.convert(tmp_path / source, out, rule=rule, force=True, max_memory=max_memory)
        for name, weight in sd.load(out).items():
            assert np.array_equal(weight, kernels[name].transpose(3, 2, 0, 1))


def test_diff_of_plain_files_agrees_with_that_of_chunks(tmp_path):
    rng = np.random.default_rng(0)
    shapes = {"long": (3_000_001,), "wide": (3, 200_000), "tiny": (5,), "one": (), "none": (0, 2)}
    a = {name: rng.integers(9, size=shape).astype(np.float32) for name, shape in shapes.items()}
    b = {name: np.array(np.maximum(it, 1), np.float16) for name, it in a.items()}
    found = []
    for ending in (".safetensors", ""):
        sd.save(tmp_path / f"a{ending}", a)
        sd.save(tmp_path / f"b{ending}", b)
        changed = sd.diff(tmp_path / f"a{ending}", tmp_path / f"b{ending}").changed
        found.append({it.name: (it.different, it.max_abs, it.rel_l2) for it in changed})
    assert found[0] == found[1]
    assert {name: it[0] for name, it in found[0].items()} == {
        name: (it == 0).sum() for name, it in a.items()
    }
