"""`splashdown.convert`."""

import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler

import numpy as np
import pytest
import splashdown as sd
from safetensors.numpy import save_file


@pytest.fixture
def source(tmp_path):
    tensors = {"a.kernel": np.float32([[1, 1e6]]), "b": np.arange(3), "c": np.ones(1)}
    save_file(tensors, tmp_path / "in.safetensors")
    return tmp_path / "in.safetensors"


def test_it_applies_rules_and_accounts_for_every_leaf(source, tmp_path):
    (tmp_path / "rules.toml").write_text("[[rule]]\nmatch = '^b$'\nflip = [0]")
    rules = {"rules": tmp_path / "rules.toml", "preset": "torch", "rename": {r"^(a)\.": r"x\1."}}
    with pytest.warns(UserWarning, match="overflowed"):
        done = sd.convert(source, tmp_path / "out", dtype=np.float16, exclude="c", zarr=3, **rules)
    assert done.leaves == {"b": ["b"], "xa.weight": ["a.kernel"]}
    assert (done.left_out, done.overflows) == ({"c": "not selected"}, {"xa.weight": 1})
    assert "dense" in done.notes[0]
    wanted = {"b": [2, 1, 0], "xa": {"weight": [[1], [np.inf]]}}
    np.testing.assert_equal(sd.load(tmp_path / "out"), wanted)


def test_it_fails_with_ordinary_exceptions(source, tmp_path):
    out = tmp_path / "out.npz"
    assert len(sd.convert(source, out, dry_run=True).leaves) == 3 and not out.exists()
    sd.convert(source, out)
    with pytest.raises(FileExistsError):
        sd.convert(source, out)
    with pytest.raises(TypeError, match="forse"):
        sd.convert(source, out, forse=True)
    with pytest.raises(ValueError, match="matches no leaf"):
        sd.convert(source, out, force=True, rename={"absent": ""})


def test_a_rules_file_may_be_remote(source, serve, tmp_path):
    (tmp_path / "rules.toml").write_text("[[rule]]\nmatch = '^b$'\nkeep = true")
    rules = f"{serve(partial(SimpleHTTPRequestHandler, directory=tmp_path))}/rules.toml"
    assert list(sd.convert(source, tmp_path / "out", rules=rules).leaves) == ["b"]


def test_it_salvages(source, tmp_path):
    source.write_bytes(source.read_bytes()[:-1])
    with pytest.raises(sd.DamagedError):
        sd.convert(source, tmp_path / "out")
    with pytest.warns(UserWarning, match="`a.kernel` was left out"):
        done = sd.convert(source, tmp_path / "out", salvage=True)
    assert done.left_out == {"a.kernel": "damaged"}
    assert list(sd.open(tmp_path / "out")) == ["b", "c"]


def test_salvage_warns_of_damage_to_the_whole(fixtures, tmp_path):
    hurt = shutil.copytree(fixtures / "orbax/tiny", tmp_path / "hurt")
    (hurt / "manifest.ocdbt").unlink()
    with pytest.warns(UserWarning, match="manifest.ocdbt: the file is missing"):
        done = sd.convert(hurt, tmp_path / "out", salvage=True)
    assert (len(done.leaves), [damage.name for damage in done.damage]) == (11, [None])
