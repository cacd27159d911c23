"""`load`, `load_file`, `verify` and `diff`, against what was saved."""

import dataclasses
import hashlib
import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import splashdown as sd

ROOT = Path(__file__).resolve().parents[2]
ORBAX = ROOT / "fixtures/orbax"
CORPUS = ROOT.parent / "shared/corpus"


def describe(tree, path=()):
    """Each leaf of a loaded tree, in the words of the expectations."""
    if isinstance(tree, dict | list) and tree:
        for key, branch in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from describe(branch, (*path, str(key)))
        return
    if tree is None:
        fields = {"kind": "none"}
    elif isinstance(tree, dict | list | tuple):
        fields = {"kind": "empty", "container": type(tree).__name__}
    elif isinstance(tree, str):
        fields = {"kind": "string", "value": tree}
    else:
        array = np.asarray(tree)
        fields = {"kind": "array" if isinstance(tree, np.ndarray) else "scalar"}
        if array.dtype.metadata:
            fields = {"kind": "prng_key", "impl": array.dtype.metadata["prng_impl"]}
        digest = hashlib.sha256(array.tobytes()).hexdigest()
        fields |= {"dtype": array.dtype.name, "shape": list(array.shape), "sha256": digest}
    yield {"path": list(path), "name": ".".join(path), **fields}


def assert_matches(tree, expected):
    key = "path" if "path" in expected[0] else "name"
    found = sorted(describe(tree), key=lambda leaf: leaf[key])
    for ours, theirs in zip(found, sorted(expected, key=lambda leaf: leaf[key]), strict=True):
        fields = theirs.keys() - ({"value"} if theirs["kind"] == "scalar" else set())
        assert {field: ours[field] for field in fields} == {f: theirs[f] for f in fields}


@pytest.mark.parametrize("name", sorted(file.stem for file in ORBAX.glob("*.json")))
def test_a_fixture_gives_what_was_saved(name):
    expected = json.loads((ORBAX / f"{name}.json").read_text())
    assert_matches(sd.load(ORBAX / name), expected["leaves"])


@pytest.mark.filterwarnings("ignore:opened step")
@pytest.mark.parametrize(
    "file",
    [*CORPUS.glob("orbax/*/expected.json"), *CORPUS.glob("public/*/expected.json")],
    ids=lambda file: file.parent.name,
)
def test_the_corpus_gives_what_orbax_does(file):
    expected = json.loads(file.read_text())
    for view in expected.get("views") or [expected]:
        tree = sd.load(file.parent / expected["open"], step=view.get("step"), item=view.get("item"))
        assert_matches(tree, view["leaves"])


def test_the_tree_has_lists_and_python_scalars():
    tree = sd.load(ORBAX / "tiny")
    assert [type(tree["params"]["layers"]), type(tree["step"])] == [list, int]
    assert tree["params"]["embed"].flags.writeable
    some = sd.load(ORBAX / "tiny", include="params.layers", exclude=["*.0", "*.kernel"])
    assert {at: list(layer) for at, layer in some["params"]["layers"].items()} == {1: ["bias"]}


def test_importing_is_light():
    script = f"""
import sys, splashdown
assert "numpy" not in sys.modules
splashdown.load({str(ORBAX / "tiny")!r})
assert not {{"jax", "torch", "orbax", "tensorstore"}} & set(sys.modules)
assert all(getattr(splashdown, name) for name in dir(splashdown))
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_package_carries_the_command():
    def run(*words):
        command = [sys.executable, "-m", "splashdown", *words]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    assert run("--version").stdout == f"splashdown {sd.__version__}\n"
    assert "11 leaves" in run("ls", ORBAX / "tiny").stdout
    assert run("ls", "nothing").returncode == 2


@pytest.fixture
def damaged(tmp_path):
    copy = shutil.copytree(ORBAX / "folders", tmp_path / "tree")
    (copy / "kernel/0.1").unlink()
    return copy


def test_errors_are_ordinary_exceptions(damaged):
    with pytest.raises(FileNotFoundError, match="nothing"):
        sd.load(ORBAX / "nothing")
    for absent in ({"step": 11}, {"item": "other"}, {"include": "nothing"}):
        with pytest.raises(KeyError):
            sd.load(ORBAX / "manager", **absent)
    with pytest.raises(ValueError, match="not a checkpoint"):
        sd.load(ROOT / "pyproject.toml")
    with pytest.raises(sd.DamagedError, match="^leaf `kernel`: .* missing$") as caught:
        sd.load(damaged)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.leaf, error.file) == ("kernel", str(damaged / "kernel/0.1"))
    assert sd.load(damaged, exclude="kernel") == {"run": "folders", "step": 3}


def test_arguments_that_would_choose_more_than_was_meant_are_refused(monkeypatch):
    monkeypatch.chdir(ORBAX / "manager")
    with pytest.raises(ValueError, match="the path is empty"):
        sd.load("")
    with pytest.raises(ValueError, match="`include` is empty"):
        sd.load(".", include=[])
    with pytest.raises(ValueError, match="no step -1"):
        sd.load(".", step=-1)


def test_a_warning_points_at_the_callers_line():
    for call in (sd.load, sd.open, sd.verify, sd.numpy.load_file):
        with pytest.warns(UserWarning, match="`absent` matches no leaf") as caught:
            call(ORBAX / "tiny", exclude="absent")
        assert [warning.filename for warning in caught] == [__file__]


def test_verify_reports_damage(damaged, tmp_path):
    report = sd.verify(damaged, digests=True)
    assert not report and [damage.name for damage in report.bad] == ["kernel"]
    assert report.digests == {"step": hashlib.sha256(np.int64(3).tobytes()).hexdigest()}
    np.savez(tmp_path / "x.npz", x=[np.nan, np.inf, -np.inf])
    assert sd.verify(tmp_path / "x.npz").not_finite == [sd.NotFinite(name="x", nan=1, inf=2)]
    (tmp_path / "x.npz").write_bytes(b"")
    report = sd.verify(tmp_path / "x.npz", quick=True)
    assert not report and "empty" in report.problems[0].cause


def test_results_have_the_fields_of_the_commands_json(splashdown, damaged):
    def assert_part_of(ours, theirs):
        if isinstance(ours, dict):
            for name, value in ours.items():
                assert_part_of(value, theirs[name])
        elif isinstance(ours, list):
            for pair in zip(ours, theirs, strict=True):
                assert_part_of(*pair)
        else:
            assert ours == theirs

    for path, status in {damaged: 1, ORBAX / "tiny": 0}.items():
        report = dataclasses.asdict(sd.verify(path))
        del report["digests"]
        assert_part_of(report, splashdown.json("verify", path, status=status))
    steps = ORBAX / "manager/9", ORBAX / "manager/10"
    assert_part_of(dataclasses.asdict(sd.diff(*steps)), splashdown.json("diff", *steps, status=1))


def test_diff_takes_paths_and_open_checkpoints():
    nine = sd.open(ORBAX / "manager", step=9, item="ema")
    assert sd.diff(nine, ORBAX / "manager/9/ema").same
    found = sd.diff(nine, ORBAX / "manager/10/ema")
    worst = found.changed[0]
    assert (found.same, worst.name, worst.max_abs, worst.max_rel) == (False, "step", 1.0, 0.1)
    with pytest.raises(TypeError, match="`same`"):
        bool(found)
    assert sd.diff(nine, ORBAX / "manager/10/ema", atol=1).same


def test_load_file_gives_what_safetensors_does(tmp_path):
    import safetensors.numpy

    arrays = {
        "a.b": np.arange(6, dtype=np.float16).reshape(2, 3),
        "a": np.array(3),
        "e": np.ones(0),
    }
    safetensors.numpy.save_file(arrays, tmp_path / "x.safetensors")
    np.testing.assert_equal(sd.numpy.load_file(tmp_path / "x.safetensors"), arrays)
    assert sd.numpy.load_file(ORBAX / "folders").keys() == {"kernel", "step"}


def test_load_file_takes_the_rules_of_convert_and_warns_of_overflow(tmp_path):
    np.savez(tmp_path / "x.npz", x=[1e6, 1.0])
    with pytest.warns(UserWarning, match="`x`: 1 of its values overflowed"):
        arrays = sd.numpy.load_file(tmp_path / "x.npz", rule="flip = [0]", dtype="float16")
    np.testing.assert_array_equal(arrays["x"], np.float16([1, np.inf]), strict=True)
    with pytest.raises(TypeError, match="force"):
        sd.numpy.load_file(tmp_path / "x.npz", force=True)


def test_verify_records_digests_and_compares_with_them(tmp_path):
    file, record = tmp_path / "w.safetensors", tmp_path / "digests.json"
    sd.save(file, {"w": np.ones(2)})
    assert sd.verify(file, record=record).unchecked == ["w"]
    with pytest.raises(FileExistsError):
        sd.verify(file, record=record)
    assert sd.verify(file, against=record).unchecked == []
    sd.save(file, {"w": np.zeros(2)}, force=True)
    assert [damage.name for damage in sd.verify(file, against=record).bad] == ["w"]
