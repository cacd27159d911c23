"""`splashdown.jax` in two processes that meet on loopback, one of which fails."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
import splashdown.jax as ours
from orbax.checkpoint import v1

PAIRS = Path(__file__).with_name("pairs.py")
values = runpy.run_path(str(PAIRS))["values"]


def run_pairs(trials, env, script=PAIRS):
    command = [sys.executable, script, json.dumps(trials)]
    done = subprocess.run(
        command, capture_output=True, text=True, env=env, timeout=900, check=False
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def check_last_step(root, allowed):
    """Both managers see the same steps, and restore the last. Returns its number."""
    like = jax.tree.map(jax.device_put, values(0))
    with ours.Manager(root) as run, ocp.CheckpointManager(root) as theirs:
        step = run.steps[-1]
        assert step in allowed and sorted(theirs.all_steps()) == run.steps
        for got in run.restore(like), theirs.restore(step, args=ocp.args.StandardRestore(like)):
            jax.tree.map(np.testing.assert_array_equal, got, values(step))
    return step


def check_survivor(outcomes, victim):
    """Returns the steps that may be the last."""
    survivor = outcomes[1 - victim]
    # When process 0 dies, JAX's runtime may end the other before our error reaches Python.
    is_ended = victim == 0 and survivor.startswith("exit")
    assert survivor == "saved" or survivor.startswith("OSError") or is_ended, outcomes
    # Only process 0 commits, so only it is sure to know whether the step is there.
    return [2] if "saved" in outcomes else [1] if victim == 1 else [1, 2]


def test_whatever_befalls_one_process_the_last_step_is_whole(tmp_path, splashdown):
    kills = [(rank, ["die at message", at]) for rank in (0, 1) for at in range(5)]
    kills += [(rank, ["die after", part]) for rank in (0, 1) for part in (0.2, 0.5, 0.8)]
    others = [(1, ["fill the disk"]), (0, ["fill the disk"]), (0, ["press Ctrl-C"]), (0, None)]
    trials = [(str(tmp_path / str(at)), *trial) for at, trial in enumerate(kills + others)]
    results = run_pairs(trials, splashdown.env)

    last_steps = set()
    for (root, victim, _), outcomes in zip(trials[: len(kills)], results, strict=False):
        last_steps.add(check_last_step(root, check_survivor(outcomes, victim)))
        # The next run carries on, and sweeps up.
        with ours.Manager(root, keep=1) as run:
            run.save(3, values(3))
        assert os.listdir(root) == ["3"]
    assert last_steps == {1, 2}

    *failed, (root, sound) = zip([it[0] for it in trials], results, strict=True)
    full, full_in_first, interrupted = failed[-3:]
    assert all("File too large" in outcome for outcome in full[1] + full_in_first[1])
    assert interrupted[1][0].startswith("KeyboardInterrupt") and "interrupted" in interrupted[1][1]
    for untouched, _ in failed[-3:]:
        assert check_last_step(untouched, [1]) and os.listdir(untouched) == ["1"]

    assert sound == ["saved", "saved"] and check_last_step(root, [2])
    # Replicas are written once, and the processes take turns with them.
    stores = Path(root).glob("2/default/ocdbt.process_*")
    sizes = [sum(file.stat().st_size for file in store.glob("d/*")) for store in stores]
    assert sum(sizes) < sum(array.nbytes for array in values(2).values())
    assert len(sizes) == 2 and abs(sizes[0] - sizes[1]) < 10_000


def test_a_save_by_one_process_alone_fails_at_once_and_spares_later_ones(tmp_path, splashdown):
    trials = [(str(tmp_path / str(rank)), rank, ["save alone"]) for rank in (0, 1)]
    for (root, rank, _), outcomes in zip(trials, run_pairs(trials, splashdown.env), strict=True):
        for first in outcomes[rank][0], outcomes[1 - rank][0]:
            assert first.startswith("ValueError") and "instead" in first, outcomes
        assert [it[-2:] for it in outcomes] == [[None, None]] * 2
        assert sorted(os.listdir(root)) == ["2", "3"]


def test_whenever_one_process_of_an_installed_save_is_killed_orbax_restores_the_last_step(
    tmp_path, splashdown
):
    moments = [["die", "after", "take"], ["die", "before", "run"], ["die", "before", "write"]]
    moments += [["die", "after", "fetch"], ["die", "after", "write"]]
    moments += [["die after", part] for part in (0.3, 0.6, 0.8, 1.0)]
    # The two managers take turns, so that each meets every moment in one of the processes.
    kills = [
        (("v0", "v1")[(at + rank) % 2], rank, moment)
        for at, moment in enumerate(moments)
        for rank in (0, 1)
    ]
    others = [("v0", 0, None), ("v1", 0, None), ("v0", 0, ["uninstall"])]
    trials = [(str(tmp_path / str(at)), *trial) for at, trial in enumerate(kills + others)]
    results = run_pairs(trials, splashdown.env, PAIRS.with_name("installed_pairs.py"))

    like = jax.tree.map(jax.device_put, values(0))
    for (root, api, victim, fault), outcomes in zip(trials, results, strict=True):
        if api == "v0":
            with ocp.CheckpointManager(root) as run:
                step = run.latest_step()
                got = run.restore(step, args=ocp.args.StandardRestore(like))
        else:
            with v1.training.Checkpointer(root) as run:
                step, got = run.latest.step, run.load(None, like)
        jax.tree.map(np.testing.assert_array_equal, got, values(step))
        splashdown("verify", f"{root}/{step}")
        match fault:
            case None:
                assert (step, outcomes) == (2, ["saved", "saved"])
                assert len(list(Path(root).glob("2/*/ocdbt.process_*p[01]"))) == 2
            case ["die", *_]:
                assert (step, outcomes[victim]) == (1, "killed"), (fault, outcomes)
            case ["die after", _]:
                assert step == 2 if "saved" in outcomes else outcomes[victim] == "killed"
            case ["uninstall"]:
                # Their chunks would be of two kinds.
                assert step == 1 and "Different ext_metadata" in outcomes[0], outcomes


def test_a_killed_save_in_a_bucket_is_no_step_and_is_replaced(
    s3, splashdown, monkeypatch, tmp_path
):
    faults = [(1, ["die at message", 2]), (0, ["die at message", 3]), (0, ["die after", 0.8])]
    trials = [(s3.url(f"run{at}"), *fault) for at, fault in enumerate(faults)]
    results = run_pairs(trials, splashdown.env | s3.env)
    for name, value in s3.env.items():
        monkeypatch.setenv(name, value)
    for (root, victim, _), outcomes in zip(trials, results, strict=True):
        with ours.Manager(root, keep=1) as run:
            last = run.steps[-1]
            assert last in check_survivor(outcomes, victim)
            jax.tree.map(np.testing.assert_array_equal, run.restore(values(0)), values(last))
            run.save(last + 1, values(last + 1))

        keys = [key for key in s3.stored() if s3.url(key).startswith(root)]
        assert {key.split("/")[1] for key in keys} == {str(last + 1)}
        for key in keys:
            (tmp_path / key).parent.mkdir(parents=True, exist_ok=True)
            s3.client.download_file(s3.bucket, key, str(tmp_path / key))
        check_last_step(tmp_path / keys[0].split("/")[0], [last + 1])
