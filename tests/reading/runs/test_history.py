"""`history`, against NumPy."""

import numpy as np
import pytest
from numpy.linalg import norm


def by_name(step):
    return {leaf["name"]: leaf for leaf in step["leaves"]}


def test_the_measures_and_the_findings(splashdown, make_run):
    random, trees = np.random.default_rng(0), {}
    stack = random.standard_normal((30, 3, 50), np.float32)
    # There are more steps than are read at once, and the last saves lie further apart.
    for step in [*range(1, 18), 117]:
        stack = stack + np.float32(0.1 if step == 117 else 0.01) * random.standard_normal(
            stack.shape, np.float32
        )
        stack[:, 1] *= 3 if step == 12 else 1
        trees[step] = {"stack": stack, "frozen": [1e200, -2e200], "mask": [1], "z": [step * 1j + 9]}
        trees[step]["late"] = np.float16([step, np.inf if step >= 15 else 1])
    run = make_run(trees)
    report = splashdown.json("history", run, "--unstack", "stack=-2", status=1)

    assert [step["step"] for step in report["steps"]] == list(trees)
    for step in report["steps"]:
        leaves, before = by_name(step), trees.get(step["previous"])
        for layer in range(3):
            got, now = leaves[f"stack[{layer}]"], np.float64(trees[step["step"]]["stack"][:, layer])
            assert (got["norm"], got["max_abs"]) == pytest.approx(
                (norm(now), abs(now).max()), 1e-12
            )
            if before is None:
                assert got["change"] is None
            else:
                old = np.float64(before["stack"][:, layer])
                assert got["change"] == pytest.approx(norm(now - old) / norm(old), 1e-12)
        assert leaves["frozen"]["norm"] == pytest.approx(5**0.5 * 1e200)
        assert leaves["z"]["max_abs"] == pytest.approx(abs(step["step"] * 1j + 9))
    late = by_name(report["steps"][14])["late"]
    assert (late["norm"], late["max_abs"], late["not_finite"]) == ("inf", 15, 1)
    assert report["first_not_finite"] == {"step": 15, "leaves": ["late"]}
    assert report["frozen"] == ["frozen"]
    assert [(jump["step"], jump["name"]) for jump in report["jumps"]] == [(12, "stack[1]")]

    said = splashdown("history", run, status=1).stdout
    assert "first NaN or Inf at step 15: 1 leaf\n    late\n" in said
    assert (
        "all values that were read are finite"
        in splashdown("history", run, "--steps", "..14").stdout
    )


def test_damaged_and_unfinished_steps_are_reported_and_passed(splashdown, make_run):
    trees = {
        step: {"a": np.full(500, float(step)), "b": np.full(500, 7.0 * step)}
        for step in range(1, 7)
    }
    trees[6]["a"] = np.ones(3)
    run = make_run(trees)
    (run / "checkpoint_2").write_bytes(b"nothing")
    whole = (run / "checkpoint_4").read_bytes()
    (run / "checkpoint_4").write_bytes(whole.replace(np.float64(28).tobytes(), bytes(8), 1))
    (run / "checkpoint_7.orbax-checkpoint-tmp-1").mkdir()

    report = splashdown.json("history", run, status=1)
    assert (report["damaged"], report["unfinished"]) == ([2, 4], [7])
    assert [damage["name"] for damage in report["steps"][3]["damage"]] == ["b"]
    changes = [{it["name"]: it["change"] for it in step["leaves"]} for step in report["steps"]]
    assert changes == [
        {"a": None, "b": None},
        {},
        pytest.approx({"a": 2, "b": 2}),
        pytest.approx({"a": 1 / 3}),
        {"a": pytest.approx(1 / 4), "b": None},
        {"a": None, "b": pytest.approx(1 / 5)},
        {},
    ]
    assert "never finished: step 7" in splashdown("history", run, "--last", 2).stdout


def test_a_bad_request_names_its_cause(splashdown, fixtures, make_run):
    run = make_run({1: {"w": np.ones((2, 2000))}, 2: {"w": np.ones((2, 2000))}})
    for words, cause in [
        ([fixtures / "orbax/tiny"], "it is not a run"),
        ([run, "--include", "v"], "no leaf's name matches `v`"),
        ([run, "--unstack", "w=2"], "has an axis 2"),
        ([run, "--unstack", "w=1"], "the limit is 1024"),
        ([run, "--html", run / "checkpoint_2", "--force"], "it is the source"),
    ]:
        assert cause in splashdown("history", *words, status=2).stderr
