"""The lazy mapping, and its indexing against NumPy's."""

import itertools
import pickle
import shutil
import tracemalloc

import numpy as np
import pytest
import splashdown as sd


def test_it_maps_names_to_leaves(fixtures):
    checkpoint = sd.open(fixtures / "orbax/tiny")
    assert (len(checkpoint), list(checkpoint)[:2]) == (11, ["ema", "params.embed"])
    kernel = checkpoint["params.layers.1.kernel"]
    assert (kernel.shape, kernel.dtype.name, kernel.nbytes) == ((32, 48), "bfloat16", 3072)
    assert (kernel.path, len(kernel)) == (("params", "layers", 1, "kernel"), 32)
    assert [checkpoint[name].read() for name in ("ema", "run", "step")] == [None, "tiny", 1000]
    assert np.asarray(checkpoint["params.head.bias"], np.float64).tolist() == [*range(10)]
    assert "embed" not in checkpoint and checkpoint.get("embed") is None
    with pytest.raises(KeyError, match="the nearest: params.embed"):
        checkpoint["embed"]
    with pytest.raises(TypeError, match="holds no array"):
        checkpoint["run"][0]
    assert checkpoint in {checkpoint} and checkpoint != sd.open(fixtures / "orbax/tiny")


def test_two_leaves_of_one_name_are_refused_and_not_hidden(tmp_path):
    from flax.serialization import msgpack_serialize

    (tmp_path / "x").write_bytes(msgpack_serialize({"a": {"b": 1}, "a.b": 2}))
    for by_name in (sd.open, sd.numpy.load_file):
        with pytest.raises(ValueError, match="two leaves are called `a.b`"):
            by_name(tmp_path / "x")
    assert sd.load(tmp_path / "x") == {"a": {"b": 1}, "a.b": 2}


def test_it_prints_names_as_text(tmp_path):
    np.savez(tmp_path / "x.npz", **{"<script>\x1b": np.zeros((2, 3), np.int8)})
    checkpoint = sd.open(tmp_path / "x.npz")
    assert repr(checkpoint).endswith("6 bytes\n  <script>\\x1b  int8 [2, 3]")
    assert "&lt;script&gt;" in checkpoint._repr_html_()
    assert "<script>" not in checkpoint._repr_html_()


def test_a_pickle_keeps_its_step_and_its_folder(fixtures, tmp_path, monkeypatch):
    root = shutil.copytree(fixtures / "orbax/manager", tmp_path / "run")
    (root / "10").rename(tmp_path / "later")
    monkeypatch.chdir(tmp_path)
    pickled = pickle.dumps(sd.open("run", item="ema")["step"])
    (tmp_path / "later").rename(root / "10")
    monkeypatch.chdir(root)
    assert pickle.loads(pickled).read() == 9


def random_index(rng, shape):
    def part(side):
        def bound():
            return None if rng.random() < 0.4 else int(rng.integers(-side - 2, side + 2))

        return [
            lambda: int(rng.integers(-side, side + 1)),
            lambda: slice(bound(), bound()),
            lambda: slice(bound(), bound(), int(rng.choice([-40, -3, -1, 2, 7, 33]))),
            lambda: rng.integers(-side, side, rng.choice([0, 1, 3, 3, 3])).tolist(),
            lambda: rng.integers(side, size=(2, 1)),
            lambda: rng.random(side) < 0.2,
        ][rng.integers(6)]()

    parts = [part(side) for side in shape[: rng.integers(len(shape) + 1)]]
    if rng.random() < 0.05:
        parts = [rng.random(shape[:2]) < 0.1]
    for extra in (None, ...):
        if rng.random() < 0.3:
            parts.insert(rng.integers(len(parts) + 1), extra)
    return tuple(parts)


def test_indexing_matches_numpy(fixtures, tmp_path):
    rng = np.random.default_rng(0)
    np.save(tmp_path / "x.npy", np.arange(5 * 6 * 7, dtype=np.int16).reshape(5, 6, 7))
    tiny = sd.open(fixtures / "orbax/tiny")
    names = ["params.embed", "params.layers.0.kernel", "step"]
    for leaf in [sd.open(tmp_path / "x.npy")[""], *(tiny[name] for name in names)]:
        whole = np.asarray(leaf)
        for _ in range(500):
            index = random_index(rng, whole.shape)
            try:
                wanted = whole[index]
            except IndexError:
                with pytest.raises(IndexError):
                    leaf[index]
                continue
            got = leaf[index]
            assert (type(got), got.dtype, got.shape) == (type(wanted), wanted.dtype, wanted.shape)
            assert got.tobytes() == wanted.tobytes(), index


def test_an_index_that_picks_nothing_is_checked_no_more_than_by_numpy(tmp_path):
    whole = np.arange(12).reshape(3, 4)
    np.save(tmp_path / "x.npy", whole)
    leaf = sd.open(tmp_path / "x.npy")[""]
    masks = [np.zeros(shape, bool) for shape in (0, 3, (0, 4), (3, 0), (0, 5))]
    parts = [0, 9, slice(None), [], [[]], [0], [9], [0, 1], False, True, None, *masks]
    for index in itertools.product(parts, repeat=2):
        try:
            wanted = whole[index]
        except IndexError:
            with pytest.raises(IndexError):
                leaf[index]
        else:
            np.testing.assert_array_equal(leaf[index], wanted, strict=True)


def test_a_dtype_that_does_not_exist_is_named(fixtures, tmp_path):
    tiny = fixtures / "orbax/tiny"
    for call in (
        lambda: sd.load(tiny, dtype="float17"),
        lambda: sd.open(tiny, void_dtype="float17"),
        lambda: sd.convert(tiny, tmp_path / "out", dtype="float17"),
    ):
        with pytest.raises(ValueError, match="float17"):
            call()


def test_an_index_reads_only_the_chunks_that_it_needs(fixtures, tmp_path):
    copy = shutil.copytree(fixtures / "orbax/folders", tmp_path / "tree")
    whole = sd.load(copy)["kernel"]
    for chunk in ("0.1", "1.1"):
        (copy / "kernel" / chunk).unlink()
    kernel = sd.open(copy)["kernel"]
    for index in (np.s_[:, :3], np.s_[::-2, 1], np.s_[[7, 0], [2, 2]]):
        assert (kernel[index] == whole[index]).all()
    with pytest.raises(sd.DamagedError):
        kernel[0]


def test_a_sparse_index_takes_little_memory(tmp_path):
    whole = np.arange(1 << 23, dtype=np.int32)
    np.save(tmp_path / "x.npy", whole)
    leaf = sd.open(tmp_path / "x.npy")[""]
    tracemalloc.start()
    got = leaf[5::1000], leaf[[-1, 3]]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    np.testing.assert_equal(got, (whole[5::1000], whole[[-1, 3]]))
    assert peak < whole.nbytes / 4
