"""What h5py writes, by any of its ordinary options, reads as h5py reads it."""

import itertools
import json

import h5py
import numpy as np
import pytest
import splashdown as sd

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

FILES = [
    {},
    {"libver": "latest"},
    {"libver": ("v110", "v110"), "track_order": True},
    {"userblock_size": 512},
    {"libver": "latest", "userblock_size": 2048},
    {"fs_strategy": "page", "fs_persist": True},
]
FILTERS = [
    {},
    {"compression": "gzip"},
    {"compression": "gzip", "shuffle": True, "fletcher32": True},
    {"compression": "lzf"},
    {"compression": "lzf", "shuffle": True, "fletcher32": True},
    {"fletcher32": True},
]
MAX_SHAPES = [None, (None, 45), (37, None), (None, None), (50, 60), (None, 60), (50, None)]


def assert_reads_as_h5py_does(path):
    with h5py.File(path) as file:
        wanted = {name: dataset[()] for name, dataset in file.items()}
    found = sd.load(path)
    assert found.keys() == wanted.keys()
    for name, values in wanted.items():
        assert found[name].dtype == values.dtype.newbyteorder("="), name
        np.testing.assert_array_equal(found[name], values, name)


@pytest.mark.parametrize("options", FILES, ids=str)
def test_each_filter_and_each_index_of_chunks(options):
    values = np.random.default_rng(0).integers(0, 9, (37, 45)).astype("f4")
    cases = itertools.product(FILTERS, MAX_SHAPES, [(8, 16), (37, 45), (1, 1)])
    with h5py.File("all.h5", "w", **options) as file:
        for number, (filters, maxshape, chunks) in enumerate(cases):
            if chunks != (1, 1) or filters in FILTERS[:2]:
                name = f"case{number}"
                file.create_dataset(name, data=values, chunks=chunks, maxshape=maxshape, **filters)
        file.create_dataset("integers", data=values.astype("i4") - 3, scaleoffset=0)
        file.create_dataset("decimals", data=values / 4, scaleoffset=2, compression="gzip")
        if "szip" in h5py.filters.encode:
            file.create_dataset("szip", data=values, compression="szip")
        shrunk = file.create_dataset("shrunk", data=values, chunks=(8, 8), maxshape=(None, None))
        shrunk.resize((9, 20))
    assert_reads_as_h5py_does("all.h5")
    assert sd.verify("all.h5").ok


@pytest.mark.parametrize("options", FILES[:2], ids=str)
def test_each_type(options):
    codes = ["?", "i1", "u2", ">i4", "u8", "f2", ">f4", "f8", "c8", "c16"]
    with h5py.File("all.h5", "w", **options) as file:
        for number, code in enumerate(codes):
            values = np.arange(6).reshape(2, 3).astype(code)
            file[f"plain{number}"] = values
            file.create_dataset(f"packed{number}", data=values, compression="gzip", shuffle=True)
            file[f"plain{number}"].attrs.update({f"note{it}": "text" for it in range(12)})
        file["nothing"] = np.zeros((0, 3), "f4")
    assert_reads_as_h5py_does("all.h5")


@pytest.mark.parametrize("options", FILES[:2], ids=str)
def test_elements_that_are_arrays_add_their_axes(options):
    with h5py.File("rows.h5", "w", **options) as file:
        for number, code in enumerate(["(3,)f4", "(2,3)>i2", "(1,)c8", "(5,)?"]):
            for case, filters in enumerate([{}, {"chunks": (2, 3)}, *FILTERS[1:]]):
                dataset = file.create_dataset(f"{number}-{case}", (5, 4), code, **filters)
                shape = (5, 4, *dataset.dtype.shape)
                dataset[...] = np.arange(np.prod(shape)).reshape(shape).astype(dataset.dtype.base)
    assert_reads_as_h5py_does("rows.h5")


@pytest.mark.parametrize("options", FILES[:2], ids=str)
def test_what_was_not_written_is_the_fill_value(options):
    with h5py.File("gaps.h5", "w", **options) as file:
        for number, maxshape in enumerate(MAX_SHAPES):
            shape = {"shape": (37, 45), "chunks": (4, 4), "maxshape": maxshape}
            file.create_dataset(f"case{number}", dtype=">f4", fillvalue=7, **shape)[9:14, 30:] = 1
        file.create_dataset("never", shape=(3,), dtype="i2", fillvalue=-2)
    with pytest.warns(UserWarning, match="fill value"):
        assert_reads_as_h5py_does("gaps.h5")


@pytest.mark.parametrize("options", FILES[:2], ids=str)
def test_texts_and_empty_datasets(options):
    with h5py.File("texts.h5", "w", **options) as file:
        file["one"] = "café"
        file["many"] = ["a", "", "ccc"]
        file.create_dataset("packed", data=["x" * 50] * 40, compression="lzf")
        file.create_dataset("fixed", data=np.array([b"ab", b"c"]), compression="gzip")
        file["empty"] = h5py.Empty("f4")
    texts = {"one": "café", "many": ["a", "", "ccc"], "packed": ["x" * 50] * 40}
    assert sd.load("texts.h5") == texts | {"fixed": ["ab", "c"], "empty": None}


def test_what_cannot_be_read_is_named_and_is_neither_sound_nor_damaged(splashdown):
    with h5py.File("odd.h5", "w") as file:
        file["weights"] = np.ones(3)
        file["records"] = np.zeros(2, "i4,f8")
        file["reference"] = file["weights"].ref
        file.create_dataset("ragged", (2,), h5py.vlen_dtype("i4"))
        layout = h5py.VirtualLayout((3,), "f8")
        layout[:] = h5py.VirtualSource(file["weights"])
        file.create_virtual_dataset("virtual", layout)
    found = json.loads(splashdown("verify", "odd.h5", "--json", status=2).stdout)
    odd = ["ragged", "records", "reference", "virtual"]
    assert sorted(it["name"] for it in found["unsupported"]) == odd
    assert "ragged" in splashdown("convert", "odd.h5", "out.npz", status=2).stderr
    assert list(sd.load("odd.h5", exclude=odd)) == ["weights"]


def test_a_flipped_bit_in_a_chunk_with_a_checksum_is_damage():
    with h5py.File("sum.h5", "w") as file:
        dataset = file.create_dataset("w", data=np.ones(64), fletcher32=True)
        start = dataset.id.get_chunk_info(0).byte_offset
    with open("sum.h5", "r+b") as file:
        file.seek(start)
        file.write(b"\x01")
    assert not sd.verify("sum.h5").ok


def test_a_keras_model_in_shards(splashdown, tmp_path):
    shards = [f"model_0000{number}.weights.h5" for number in range(2)]
    (tmp_path / "preset").mkdir()
    for number, shard in enumerate(shards):
        with h5py.File(f"preset/{shard}", "w") as file:
            file[f"layers/dense/vars/{number}"] = np.full(2, number)
            file.create_group("vars")
    index = {"metadata": {"total_size": 32.0}, "weight_map": {"/layers/dense/vars": shards}}
    (tmp_path / "preset/model.weights.json").write_text(json.dumps(index))
    for location in "preset", "preset/model.weights.json":
        found = sd.load(location)["layers"]["dense"]["vars"]
        assert {name: list(values) for name, values in found.items()} == {"0": [0, 0], "1": [1, 1]}
    (tmp_path / "preset" / shards[1]).unlink()
    assert shards[1] in splashdown("verify", "preset", status=1).stdout
