"""The default stored form, Blosc buffers of byte planes, as other readers see it."""

import json

import jax
import ml_dtypes
import numpy as np
import orbax.checkpoint as ocp
import pytest
import splashdown as sd
import splashdown.jax as sdj
import tensorstore as ts
import zarr

NUMPY_DTYPES = [np.uint8, np.float16, np.int32, np.float32, np.float64, np.complex128]


def weights(*shape, dtype=np.float32):
    return (0.02 * np.random.default_rng(0).standard_normal(shape)).astype(dtype)


@pytest.fixture(scope="module")
def tree():
    rng = np.random.default_rng(0)
    # Each has a short last block, and the noise makes streams that are longer than their content.
    noise = {
        np.dtype(it).name: np.frombuffer(rng.bytes(140_001 * np.dtype(it).itemsize), it)
        for it in NUMPY_DTYPES
    }
    return noise | {
        "kernel": weights(1031, 1100),
        "one_more": weights(131_073),
        "smallest": weights(1024),
        "tiny": weights(5),
        "zeros": np.zeros((300, 1000), np.float32),
        "broadcast": np.tile(weights(1000), (300, 1)),
        "mask": np.tri(300, dtype=bool),
    }


def stored_bytes(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


@pytest.mark.parametrize("version", [2, 3])
def test_orbax_restores_it_and_verify_finds_checksums(splashdown, tmp_path, tree, version):
    tree = tree | {"bfloat16": weights(600, 500, dtype=ml_dtypes.bfloat16)}
    sd.save(tmp_path / "out", tree, zarr=version)
    assert "Blosc" in splashdown("info", tmp_path / "out").stdout
    assert "no checksum" not in splashdown("verify", tmp_path / "out").stdout
    as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), tree)
    restored = ocp.PyTreeCheckpointer().restore(tmp_path / "out", restore_args=as_numpy)
    for name, array in tree.items():
        assert restored[name].tobytes() == array.tobytes(), name


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_python_reads_it(tmp_path, tree, version):
    sd.save(tmp_path / "out", tree, zarr=version, ocdbt=False)
    for name, array in tree.items():
        found = zarr.open_array(tmp_path / "out" / name, mode="r")[...]
        assert found.tobytes() == array.tobytes(), name


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("values", [weights(3, 100_000, dtype=np.float16), np.tri(99)])
def test_tensorstore_catches_flips_in_the_header_and_offsets(tmp_path, version, values):
    sd.save(tmp_path / "out", {"w": values}, zarr=version, ocdbt=False)
    file = tmp_path / "out/w" / ("0.0" if version == 2 else "c/0/0")
    spec = {"driver": "zarr" if version == 2 else "zarr3", "kvstore": f"file://{tmp_path}/out/w/"}
    array, sound, missed = ts.open(spec).result(), file.read_bytes(), []
    for bit in range(8 * 64):
        flipped = bytearray(sound)
        flipped[bit // 8] ^= 1 << bit % 8
        file.write_bytes(flipped)
        with pytest.raises(sd.DamagedError):
            sd.load(tmp_path / "out")
        try:
            found = array.read().result()
        except ValueError:
            continue
        if found.tobytes() != values.tobytes():
            missed.append(bit // 8)
    # Zarr v2 has no codec that could guard the flag that says how a buffer is shuffled.
    assert missed == ([2] if version == 2 else [])


def test_each_choice_is_declared_and_has_its_size(tmp_path):
    tree, sizes = {"w": weights(500, 1000, dtype=ml_dtypes.bfloat16)}, {}
    declared = {True: "blosc", "planes": "blosc", "zstd": "zstd", "none": "zstd", False: "zstd"}
    for compress, codec in declared.items():
        out = tmp_path / str(compress)
        sd.save(out, tree, ocdbt=False, compress=compress)
        assert json.loads((out / "w/.zarray").read_text())["compressor"]["id"] == codec
        sizes[compress] = stored_bytes(out / "w")
    assert sizes[True] == sizes["planes"] < 0.88 * sizes["zstd"]
    assert sizes[False] == sizes["none"] > tree["w"].nbytes > 1.2 * sizes["zstd"]
    sd.convert(tmp_path / "planes", tmp_path / "converted", ocdbt=False, compress="zstd")
    assert stored_bytes(tmp_path / "converted/w") == sizes["zstd"]
    with pytest.raises(ValueError, match="`lz4` is not planes, zstd or none"):
        sd.save(tmp_path / "other", tree, compress="lz4")
    with pytest.raises(ValueError, match="options of Orbax"):
        sd.save(tmp_path / "other.npz", tree, compress="zstd")


def test_a_chunk_too_large_to_hold_streams_as_plain_zstd(splashdown, tmp_path):
    sd.save(tmp_path / "out", {"w": np.zeros(9 << 20, np.uint8)}, chunk_size="1GiB")
    assert "Zarr v2, zstd" in splashdown("info", tmp_path / "out").stdout


@pytest.mark.parametrize(("compress", "codec"), [(True, "Blosc"), ("zstd", "zstd")])
def test_a_training_loop_has_the_same_choice(splashdown, tmp_path, compress, codec):
    state = {"w": jax.numpy.asarray(weights(64, 64))}
    sdj.save(tmp_path / "alone", state, compress=compress)
    with sdj.Manager(tmp_path / "run", compress=compress) as run:
        run.save(1, state)
    for name in ("alone", "run"):
        assert f"Zarr v2, {codec}\n" in splashdown("info", tmp_path / name).stdout
