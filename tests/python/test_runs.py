"""`splashdown.average` and `splashdown.history`, and what `diff` shares with them."""

import dataclasses

import numpy as np
import pytest
import splashdown as sd


@pytest.fixture
def run(tmp_path):
    for step, value in enumerate([1, 2, 6, np.nan]):
        np.savez(tmp_path / "tree.npz", w=np.float32([[value], [8]]), step=step)
        sd.convert(tmp_path / "tree.npz", tmp_path / "run", as_step=step)
    return tmp_path / "run"


def test_average(run, tmp_path):
    out = tmp_path / "mean.npz"
    done = sd.average(run, out, steps=range(3), rename={"^w$": "v"})
    assert done.leaves == {"step": ["step"], "v": ["w"]}
    np.testing.assert_equal(sd.load(out), {"step": 2, "v": [[3], [8]]})
    sd.average([run / "0", run / "2"], out, weights=[4, 1], force=True)
    assert sd.load(out)["w"][0] == 2
    with pytest.warns(UserWarning, match="`w`: its average has NaN"):
        sd.average(run, out, last=2, decay=0.5, force=True)
    with pytest.raises(ValueError, match="never written to"):
        sd.average([run / "0", run / "1"], run / "0", force=True)


def test_history_has_the_fields_of_the_command(run, splashdown):
    found = sd.history(run, unstack={"w": 0})
    assert found.first_not_finite == sd.NotFiniteStep(3, ["w[0]"]) and found.frozen == ["w[1]"]
    printed = splashdown.json("history", run, "--steps", "1..2")
    assert dataclasses.asdict(sd.history(run, steps="1..2")) == printed


def test_diff_takes_rules_and_gives_distances(run, tmp_path):
    rules = {"rule": "match = 'w', transpose = [1, 0]", "dtype": "float16"}
    sd.convert(run / "1", tmp_path / "out.npz", **rules)
    assert not sd.diff(run / "1", tmp_path / "out.npz").same
    assert sd.diff(run / "1", tmp_path / "out.npz", **rules).same
    step, w = sd.diff(run / "1", run / "2", sort="rel_l2").changed
    assert (step.rel_l2, w.rel_l2, w.cosine) == pytest.approx((1, 4 / 68**0.5, 76 / 68**0.5 / 10))
