"""Adding steps to runs that Orbax and Flax wrote, whose own scripts must still resume."""

import dataclasses
import json
import os

import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
import splashdown as sd
import splashdown.jax as ours
from flax import serialization
from flax.training import checkpoints
from orbax.checkpoint import v1


def tree(step):
    return {"w": np.full(2, step, np.float32)}


def flax_run(root):
    checkpoints.save_checkpoint(root, tree(1), 1)
    return lambda: checkpoints.restore_checkpoint(root, tree(0))


def msgpack_run(root):
    root.mkdir()
    (root / "checkpoint_1").write_bytes(serialization.to_bytes(tree(1)))
    return lambda: serialization.from_bytes(tree(0), (root / "checkpoint_2").read_bytes())


def bare_run(root):
    checkpointer = ocp.Checkpointer(ocp.StandardCheckpointHandler())
    checkpointer.save(root / "step_001", tree(1))
    return lambda: checkpointer.restore(root / "step_002", tree(0))


def named_run(root):
    def save(manager, step):
        manager.save(step, args=ocp.args.Composite(state=ocp.args.StandardSave(tree(step))))

    def resume():
        # Without arguments, the manager takes the handler that the step names, and keeps to it.
        with ocp.CheckpointManager(root) as manager:
            restored = manager.restore(2)
            save(manager, 3)
        return restored["state"]

    with ocp.CheckpointManager(root) as manager:
        save(manager, 1)
    return resume


def v1_run(root):
    with v1.training.Checkpointer(root) as checkpointer:
        checkpointer.save_checkpointables(1, {"state": tree(1)})
    return lambda: v1.training.Checkpointer(root).load_checkpointables()["state"]


RUNS = [flax_run, msgpack_run, bare_run, named_run, v1_run]


@pytest.mark.parametrize("begin", RUNS)
def test_the_manager_keeps_a_runs_layout(tmp_path, begin):
    resume = begin(tmp_path / "run")
    with ours.Manager(tmp_path / "run", keep=1) as run:
        assert run.steps == [1] and run.restore(tree(0))["w"].tolist() == [1, 1]
        run.save(2, {"w": jnp.full(2, 2.0)})
    assert run.steps == [2] and len(os.listdir(tmp_path / "run")) == 1
    assert resume()["w"].tolist() == [2, 2]


@pytest.mark.parametrize("begin", RUNS)
def test_a_converted_step_keeps_a_runs_layout(tmp_path, begin):
    resume = begin(tmp_path / "run")
    sd.save(tmp_path / "new.npz", tree(2))
    sd.convert(tmp_path / "new.npz", tmp_path / "run", as_step=2)
    assert resume()["w"].tolist() == [2, 2]


def test_items_that_a_step_does_not_record_keep_their_names(tmp_path):
    named_run(tmp_path)
    (tmp_path / "1/_CHECKPOINT_METADATA").unlink()
    with ours.Manager(tmp_path) as run:
        run.save(2, tree(2))
    assert (tmp_path / "2/state/_METADATA").exists()


def test_flax_reads_an_optimizers_state_from_a_new_msgpack_step(tmp_path):
    state = {"params": tree(1), "optimizer": optax.adamw(1e-3).init(tree(1)), "step": 1}
    (tmp_path / "checkpoint_1").write_bytes(serialization.to_bytes(state))
    with ours.Manager(tmp_path) as run:
        with pytest.raises(ValueError, match="msgpack files, which have no place for: metrics"):
            run.save(2, state, metrics={"loss": 1})
        run.save(2, run.restore(state) | {"step": 2})
    restored = checkpoints.restore_checkpoint(tmp_path, state)
    assert restored["step"] == 2 and restored["optimizer"][1] == optax.EmptyState()


def test_bare_trees_hold_metrics_and_no_other_items(tmp_path):
    resume = flax_run(tmp_path)
    with ours.Manager(tmp_path, keep_best=1) as run:
        with pytest.raises(ValueError, match="bare trees, which have no place for: data"):
            run.save(2, tree(2), json_items={"data": 1})
        for step, loss in (2, 0.5), (3, 2), (4, 1):
            run.save(step, tree(step), metrics={"loss": loss})
        assert (run.steps, run.metrics(2)) == ([1, 2, 4], {"loss": 0.5})
    assert resume()["w"].tolist() == [4, 4]


def test_the_newer_interface_reads_json_and_metrics(tmp_path):
    v1_run(tmp_path)
    with ours.Manager(tmp_path) as run:
        run.save(2, tree(2), metrics={"loss": 1}, json_items={"data": {"at": 2}})
    with v1.training.Checkpointer(tmp_path) as checkpointer:
        assert checkpointer.load_checkpointables()["data"] == {"at": 2}
        assert checkpointer.latest.metrics == {"loss": 1}


def test_a_converted_tree_is_split_into_the_runs_items_or_refused(tmp_path):
    items = {name: ocp.args.StandardSave(tree(1)) for name in ("ema", "state")}
    with ocp.CheckpointManager(tmp_path / "run") as manager:
        manager.save(1, args=ocp.args.Composite(**items))
    sd.save(tmp_path / "both", {"ema": tree(2), "state": tree(3)})
    with pytest.raises(ValueError, match="the item `ema` is a tree, and the new step would lack"):
        sd.convert(tmp_path / "both", tmp_path / "run", as_step=2, include="state")
    sd.convert(tmp_path / "both", tmp_path / "run", as_step=2)
    restored = ocp.CheckpointManager(tmp_path / "run").restore(2)
    assert [restored[name]["w"][0] for name in items] == [2, 3]
    flax_run(tmp_path / "bare")
    with pytest.raises(ValueError, match="no place for: ema, state"):
        sd.convert(tmp_path / "run", tmp_path / "bare", as_step=2)


class PositionHandler(ocp.CheckpointHandler):
    def save(self, directory, args):
        (directory / "process_0-of-1.json").write_text(json.dumps(args.position))

    def restore(self, directory, args):
        return json.loads((directory / "process_0-of-1.json").read_text())


@ocp.args.register_with_handler(PositionHandler, for_save=True, for_restore=True)
@dataclasses.dataclass
class Position(ocp.args.CheckpointArgs):
    position: int = 0


@pytest.mark.parametrize("json_items", [None, {"data": 5}])
def test_a_run_with_an_item_that_we_cannot_write_is_refused_at_the_call(tmp_path, json_items):
    with ocp.CheckpointManager(tmp_path) as manager:
        items = ocp.args.Composite(state=ocp.args.StandardSave(tree(1)), data=Position(5))
        manager.save(1, args=items)
    run = ours.Manager(tmp_path, keep=1)
    with pytest.raises(ValueError, match="`data` is saved by PositionHandler"):
        run.save(2, run.restore(tree(0)), json_items=json_items)
    assert run.steps == [1]


@pytest.mark.parametrize(
    "name", ["ckpt_5.msgpack", "checkpoint-5/m.npz", "checkpoint_0.5", "5.npz"]
)
def test_steps_of_other_names_are_not_taken_for_no_steps(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(serialization.to_bytes(tree(5)))
    with pytest.raises(ValueError, match=f"it holds {name.split('/')[0]}"):
        ours.Manager(tmp_path)


def test_steps_of_another_format_are_restored_and_not_continued(tmp_path):
    sd.save(tmp_path / "model_5/model.safetensors", tree(5))
    run = ours.Manager(tmp_path)
    assert run.steps == [5] and run.restore(tree(0))["w"][0] == 5
    with pytest.raises(ValueError, match="model_5: this step is neither Orbax"):
        run.save(6, tree(6))


def test_the_last_copy_of_an_item_or_a_file_stays(tmp_path):
    with ours.Manager(tmp_path, keep=1) as run:
        for step in 1, 2:
            run.save(step, tree(step), json_items={"data": step})
        run.save(3, tree(3))
        run.wait()
        (tmp_path / "3/notes.txt").write_text("mine")
        for step in 4, 5:
            run.save(step, tree(step))
        assert run.steps == [2, 3, 5]
        run.save(6, tree(6), json_items={"data": 6})
    assert run.steps == [3, 6]


def test_keep_best_keeps_what_orbax_keeps(tmp_path):
    losses = {1: None, 2: 3, 3: 1, 4: None, 5: 2, 6: 0.5}
    options = ocp.CheckpointManagerOptions(
        max_to_keep=2, best_fn=lambda it: it["loss"], best_mode="min"
    )
    theirs = ocp.CheckpointManager(tmp_path / "theirs", options=options)
    with theirs, ours.Manager(tmp_path / "ours", keep_best=2) as run:
        for step, loss in losses.items():
            metrics = loss and {"loss": loss}
            theirs.save(step, args=ocp.args.StandardSave(tree(step)), metrics=metrics)
            run.save(step, tree(step), metrics=metrics)
    assert run.steps == sorted(theirs.all_steps()) == [1, 3, 4, 6]


def test_a_step_that_is_there_or_is_behind_the_latest_is_refused_at_the_call(tmp_path):
    with ours.Manager(tmp_path, keep=3) as run:
        for step in 10, 20, 30:
            run.save(step, tree(step))
        with pytest.raises(FileExistsError, match="step 30 is saved already"):
            run.save(30, tree(0))
        run.save(10, tree(11), force=True)
        for force in False, True:
            with pytest.raises(ValueError, match="before the saved steps 20, 30"):
                run.save(15, tree(0), force=force)
        assert run.steps == [10, 20, 30] and run.restore(tree(0), step=10)["w"][0] == 11
        with pytest.raises(ValueError, match="goes on from step 10, but a restart would resume"):
            run.save(20, tree(0), force=True)
        run.save(40, tree(40))
    assert run.steps == [20, 30, 40]
