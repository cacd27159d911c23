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


@pytest.mark.parametrize(
    "path",
    [
        "default/notes.txt",
        "default/plots/a.png",
        "data/notes.txt",
        "metrics/notes.txt",
        "_notes",
        ".eval/scores",
        "model.safetensors",
    ],
)
def test_the_last_copy_of_a_file_inside_an_item_stays(tmp_path, path):
    with ours.Manager(tmp_path, keep=1) as run:
        for step in range(1, 6):
            run.save(step, tree(step), json_items={"data": step}, metrics={"loss": step})
            run.wait()
            if step in (2, 3):
                (tmp_path / str(step) / path).parent.mkdir(exist_ok=True)
                (tmp_path / str(step) / path).write_text("mine")
    assert run.steps == [3, 5]


def test_neither_a_folder_of_the_same_name_nor_a_link_is_a_copy(tmp_path):
    with ours.Manager(tmp_path, keep=1) as run:
        for step in range(1, 6):
            run.save(step, tree(step))
            run.wait()
            samples = tmp_path / f"{step}/samples"
            samples.mkdir()
            if step < 3:
                (samples / f"{step}.png").write_text("mine")
            else:
                (samples / "1.png").symlink_to("../../1/samples/1.png")
    assert run.steps == [1, 2, 4, 5]


@pytest.mark.parametrize("linked", ["assets/vocab.txt", "assets"])
def test_no_step_is_removed_through_which_a_later_link_leads(tmp_path, linked):
    with ours.Manager(tmp_path, keep=2) as run:
        for step in range(1, 8):
            run.save(step, tree(step))
            run.wait()
            link = tmp_path / f"{step}/{linked}"
            link.parent.mkdir(exist_ok=True)
            if step in (1, 6, 7):
                (tmp_path / f"{step}/assets").mkdir(exist_ok=True)
                (tmp_path / f"{step}/assets/vocab.txt").write_text("mine")
            else:
                link.symlink_to(os.path.relpath(tmp_path / f"{step - 1}/{linked}", link.parent))
            for kept in run.steps:
                assert (tmp_path / f"{kept}/assets/vocab.txt").read_text() == "mine"
    assert run.steps == [6, 7]


def test_a_step_that_stays_anyway_counts_as_a_copy_and_its_links_hold(tmp_path):
    with ours.Manager(tmp_path, keep=1, keep_every=4) as run:
        for step in range(1, 7):
            run.save(step, tree(step))
            run.wait()
            if 2 <= step <= 4:
                (tmp_path / f"{step}/notes.txt").write_text("mine")
            if step == 4:
                (tmp_path / "4/before").symlink_to("../3/default")
    assert run.steps == [3, 4, 6]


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


def test_the_step_that_was_just_restored_is_not_saved_again(tmp_path, caplog):
    named_run(tmp_path)
    with ours.Manager(tmp_path) as run:
        run.restore(tree(0))
        for step in 1, 2:
            run.save(step, tree(step + 10))
        assert "step 1 has just been restored" in caplog.text
        with pytest.raises(FileExistsError):
            run.save(2, tree(0))
        assert [run.restore(tree(0), step=step)["w"][0] for step in (1, 2)] == [1, 12]
        run.save(2, tree(22), force=True)
        assert run.restore(tree(0))["w"][0] == 22


def test_a_restore_reads_only_the_managers_trees(tmp_path):
    saved = ocp.args.StandardSave(tree(1))
    with ocp.CheckpointManager(tmp_path / "three") as manager:
        manager.save(1, args=ocp.args.Composite(params=saved, opt=saved, ema=saved))
    with ocp.CheckpointManager(tmp_path / "one") as manager:
        manager.save(1, args=ocp.args.Composite(params=saved, n=ocp.args.ArraySave(np.ones(3))))
    like = {"params": tree(0), "opt": tree(0)}
    assert ours.Manager(tmp_path / "three", item=list(like)).restore(like)["opt"]["w"][0] == 1
    assert ours.Manager(tmp_path / "one").restore(tree(0))["w"][0] == 1
    with pytest.warns(match="stay as in `like`: `opt.w`$"):
        got = ours.Manager(tmp_path / "one", item=list(like)).restore(like, partial=True)
    assert (got["params"]["w"][0], got["opt"]["w"][0]) == (1, 0)


def test_custom_metadata_is_orbaxs_for_a_step_and_for_the_run(tmp_path):
    with ours.Manager(tmp_path, custom_metadata={"model": "tiny"}) as run:
        run.save(1, tree(1))
        run.save(2, tree(2), custom_metadata={"tokens": np.int64(2**60), "loss": float("inf")})
    with ocp.CheckpointManager(tmp_path) as manager:
        assert manager.metadata().custom_metadata == {"model": "tiny"}
        assert manager.metadata(2).custom_metadata == {"tokens": 2**60, "loss": float("inf")}
        manager.save(3, args=ocp.args.StandardSave(tree(3)), custom_metadata={"by": "orbax"})
    assert (run.custom_metadata(), run.custom_metadata(1)) == ({"by": "orbax"}, None)
    assert run.custom_metadata(2)["loss"] == float("inf")
    with pytest.warns(match="keeps the `custom_metadata` that it has"):
        ours.Manager(tmp_path, custom_metadata={"model": "large"})
    assert sd.open(tmp_path).extras["root_metadata"] == {"model": "tiny"}

    msgpack_run(tmp_path / "flax")
    with pytest.raises(ValueError, match="no place for custom metadata"):
        ours.Manager(tmp_path / "flax").save(2, tree(2), custom_metadata={})


def test_a_save_in_a_long_run_reads_no_more_than_in_a_short_one(tmp_path):
    def reads_of(step):
        def count():
            with open("/proc/self/io") as counters:
                return next(int(line.split()[1]) for line in counters if line.startswith("syscr"))

        before = count()
        run.save(step, tree(step), metrics={"loss": 1 / step})
        run.wait()
        return count() - before

    run = ours.Manager(tmp_path, keep=1, keep_every=2, keep_best=1)
    reads = [reads_of(step) for step in range(1, 301)]
    assert run.steps == list(range(2, 301, 2))
    # A save that is slow also reads the machine's limits again, so the cheapest ones are compared.
    # Every other one removes a step. One read for each step that is kept would add 140.
    for first in 4, 5:
        assert min(reads[first::2][-10:]) < min(reads[first::2][:10]) + 60


def test_nothing_is_removed_for_what_the_manager_remembers_of_a_step(tmp_path):
    with ours.Manager(tmp_path, keep=1, keep_best=2) as run:
        for step, loss in (1, 1), (2, 2), (3, 3):
            run.save(step, tree(step), metrics={"loss": loss})
        assert run.steps == [1, 2, 3]
        with ours.Manager(tmp_path) as other:
            other.save(1, tree(1), metrics={"loss": 9}, force=True)
        run.save(4, tree(4), metrics={"loss": 4})
        assert run.steps == [2, 3, 4]
        (tmp_path / "3/notes.txt").write_text("mine")
        run.save(5, tree(5), metrics={"loss": 0})
        assert run.steps == [2, 3, 5]
