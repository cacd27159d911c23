"""`average`, and the distances of `diff`, against NumPy."""

import base64
import functools
import http.server

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file


def mean(arrays, weights=None):
    return np.average([array.astype(np.float64) for array in arrays], axis=0, weights=weights)


def test_steps_of_a_run_are_summed_in_float64_and_rounded_once(splashdown, orbax_run, tmp_path):
    random = np.random.default_rng(0)
    trees = {
        step: {
            "half": random.standard_normal((70, 50)).astype(np.float16),
            "brain": random.standard_normal(3000).astype(ml_dtypes.bfloat16),
            "step": np.array(step),
        }
        for step in (10, 20, 30, 40)
    }
    run, out = orbax_run(trees), tmp_path / "mean.safetensors"
    (run / "50.orbax-checkpoint-tmp-1").mkdir()
    for flags, steps, weights in [
        (["--last", 3], [20, 30, 40], None),
        (["--steps", "10, 30"], [10, 30], None),
        (["--steps", "15..30", "--weights", "3,-1"], [20, 30], [3, -1]),
        (["--steps", "20-", "--decay", 0.5], [20, 30, 40], [0.25, 0.5, 1]),
    ]:
        splashdown("average", run, *flags, "-o", out, "--force")
        got, want = load_file(out), mean([trees[step]["half"] for step in steps], weights)
        assert got["half"].tobytes() == want.astype(np.float16).tobytes()
        assert got["step"] == steps[-1] and got["brain"].dtype == ml_dtypes.bfloat16

    rules = ["--dtype", "float32", "--rule", "match = 'half', transpose = [1, 0]"]
    done = splashdown(
        "average", run, "--last", 3, "-o", out, "--force", *rules, "--exclude", "step"
    )
    assert "step 50 never finished" in done.stderr
    half, brain = (mean([trees[s][name] for s in (20, 30, 40)]) for name in ("half", "brain"))
    np.testing.assert_equal(
        load_file(out), {"half": np.float32(half.T), "brain": np.float32(brain)}
    )


def test_sources_may_differ_in_format_chunks_order_and_dtype(splashdown, tmp_path):
    a, b, c = np.random.default_rng(1).standard_normal((3, 1100, 1000), np.float32)
    save_file({"w": a}, tmp_path / "a.safetensors")
    splashdown("convert", tmp_path / "a.safetensors", tmp_path / "a", "--chunk-axis", "1:4")
    np.savez(tmp_path / "b.npz", w=np.asfortranarray(b.astype(np.float16)))
    save_file({"w": c}, tmp_path / "c.safetensors")
    sources = [tmp_path / name for name in ("a", "b.npz", "c.safetensors")]
    splashdown("average", *sources, "-o", tmp_path / "mean.npz")
    want = mean([a, b.astype(np.float16), c]).astype(np.float32)
    assert np.array_equal(np.load(tmp_path / "mean.npz")["w"], want)


def test_odd_values(splashdown, make_run, tmp_path):
    same = {"huge": [1.7e308], "zero": [-0.0], "empty": np.zeros((0, 2))}
    run = make_run(
        {1: same | {"z": [1j], "bad": [np.nan]}, 2: same | {"z": [3 + 0j], "bad": [1.0]}}
    )
    out = tmp_path / "mean.npz"
    assert "NaN or Inf in 1 leaf" in splashdown("average", run, "--last", 2, "-o", out).stderr
    np.testing.assert_equal(dict(np.load(out)), same | {"z": [1.5 + 0.5j], "bad": [np.nan]})
    assert np.signbit(np.load(out)["zero"])
    splashdown("average", run, "--last", 2, "--weights", "0,1", "-o", out, "--force")
    assert np.load(out)["bad"] == 1


def test_differences_are_listed_and_no_source_is_overwritten(splashdown, tmp_path):
    a, b, out = (tmp_path / f"{name}.npz" for name in ("a", "b", "out"))
    np.savez(a, same=[1.0], shape=[1.0], kind=[1], extra=[1.0])
    np.savez(b, same=[1.0], shape=[1.0, 2.0], kind=[1.0], missing=[1.0])
    said = splashdown("average", a, b, "-o", out, status=2).stderr
    for line in ("missing    missing", "extra      extra", "shape is float64 [1]", "kind is int"):
        assert line in said
    for source in (a, b):
        done = splashdown("average", a, b, "--include", "same", "-o", source, "--force", status=2)
        assert "it is the source" in done.stderr and len(np.load(source)) == 4
    assert not out.exists()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "a run with --last or --steps"),
        (["--last", 3], "3 steps are wanted"),
        (["--last", 0], "no steps"),
        (["--steps", "1,3"], "no step 3"),
        (["--steps", "2..1"], "not a step or a range"),
        (["--last", 2, "--weights", 1], "the weights number 1"),
        (["--last", 2, "--weights", "1,-1"], "more than zero"),
        (["--last", 2, "--weights", "1,nan"], "must be finite"),
        (["--last", 2, "--decay", 2], "at most 1"),
    ],
)
def test_a_bad_request_names_its_cause(splashdown, make_run, tmp_path, flags, cause):
    run = make_run({1: {"w": [1.0]}, 2: {"w": [2.0]}})
    assert cause in splashdown("average", run, *flags, "-o", tmp_path / "out", status=2).stderr


def test_diff_gives_distances_and_sorts_by_them(splashdown, tmp_path):
    base = np.random.default_rng(2).standard_normal(400_000)
    touched = base.copy()
    touched[-1] += 50
    a = {"touched": base, "scaled": base[:99], "turned": [1e-3, 0], "tiny": [3e-200, 0]}
    b = {"touched": touched, "scaled": 4 * base[:99], "turned": [0, 1e-3], "tiny": [3e-200, 4e-200]}
    np.savez(tmp_path / "a.npz", **a)
    np.savez(tmp_path / "b.npz", **b)

    def changes(*flags):
        found = splashdown.json("diff", tmp_path / "a.npz", tmp_path / "b.npz", *flags, status=1)
        return {it["name"]: (it["rel_l2"], it["cosine"]) for it in found["changed"]}

    norm = np.linalg.norm
    found = changes()
    assert list(found) == ["touched", "scaled", "turned", "tiny"]
    cosine = base @ touched / norm(base) / norm(touched)
    wanted = [(50 / norm(base), cosine), (3, 1), (2**0.5, 0), (4 / 3, 0.6)]
    np.testing.assert_allclose(list(found.values()), wanted, rtol=1e-12)
    assert list(changes("--sort", "rel-l2")) == ["scaled", "turned", "tiny", "touched"]
    assert list(changes("--sort", "cosine")) == ["turned", "tiny", "touched", "scaled"]


def test_chosen_leaves_are_averaged_from_a_server_that_needs_a_login(splashdown, serve, tmp_path):
    class Private(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            if self.headers["Authorization"] == f"Basic {base64.b64encode(b'me:secret').decode()}":
                return super().send_head()
            return self.send_error(401)

    for name, value in (("a", 1.0), ("b", 3.0)):
        np.savez(tmp_path / name, kept=np.full(2, value), other=np.zeros(2))
    url = serve(functools.partial(Private, directory=tmp_path)).replace("//", "//me:secret@")
    mean = tmp_path / "mean.npz"
    done = splashdown("average", f"{url}/a.npz", f"{url}/b.npz", "--include=kept", "-o", mean)
    assert "not selected: other" in done.stderr
    assert np.load(mean)["kept"].tolist() == [2, 2]
