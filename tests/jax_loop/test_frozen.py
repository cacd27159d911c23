"""Leaves that do not change are stored once, and each step is still whole."""

import json
import shutil

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
import splashdown
import splashdown.jax as ours

jax.config.update("jax_num_cpu_devices", 8)


def state(step, base_seed=0):
    mesh = jax.sharding.Mesh(jax.devices(), ("a",))
    base = np.random.default_rng(base_seed).standard_normal((2, 256, 256), np.float32)
    lora = np.random.default_rng(step).standard_normal((256, 4), np.float32)
    sharded = jax.device_put(base[0], jax.NamedSharding(mesh, jax.P("a")))
    return {"base": {"sharded": sharded, "host": base[1], "tiny": np.ones(2)}, "lora": lora}


def bytes_on_disk(folder):
    files = [file.stat() for file in folder.rglob("*") if file.is_file()]
    return sum({file.st_ino: file.st_size for file in files}.values())


def check_whole(step_folder, want):
    assert splashdown.verify(step_folder).ok
    got = ocp.StandardCheckpointer().restore(step_folder / "default", want)
    jax.tree.map(np.testing.assert_array_equal, got, want)


def save_steps(root, steps, **options):
    with ours.Manager(root, frozen="base", **options) as run:
        for step in steps:
            run.save(step, state(step))


def test_later_steps_link_to_the_first_and_each_stands_alone(tmp_path):
    root = tmp_path / "run"
    save_steps(root, [1, 2])
    # A restarted job goes on linking.
    save_steps(root, [3, 4])
    assert bytes_on_disk(root) < 1.2 * bytes_on_disk(root / "1")

    shutil.copytree(root / "3", tmp_path / "copy")
    with ocp.CheckpointManager(root) as manager:
        manager.delete(1)
    for step in 2, 3, 4:
        check_whole(root / str(step), state(step))
    save_steps(root, [5], keep=1)
    with ours.Manager(root, frozen="base") as run:
        run.save(5, state(6), force=True)
    assert run.steps == [5]
    check_whole(root / "5", state(6))
    check_whole(tmp_path / "copy", state(3))


def test_a_frozen_leaf_that_changes_is_written_again(tmp_path):
    changed = state(2)
    changed["base"]["sharded"] = changed["base"]["sharded"].at[100, 7].add(1)
    changed["base"]["host"] = changed["base"]["host"].view(np.int32)
    wanted = {1: state(1), 2: changed, 3: state(3, base_seed=1), 4: state(4, base_seed=1)}
    for step, tree in wanted.items():
        # Another compression needs other bytes for the same values.
        with ours.Manager(tmp_path, frozen="base", compress=step != 4) as run:
            run.save(step, tree)
    for step, tree in wanted.items():
        check_whole(tmp_path / str(step), tree)


@pytest.mark.parametrize("harm", ["remove", "cut", "symlink", "table", "path"])
def test_what_cannot_be_linked_is_written(tmp_path, harm):
    save_steps(tmp_path, [1])
    (table,) = tmp_path.glob("1/default/*/frozen.json")
    for path in json.loads(table.read_text())["files"]:
        file = table.parent / path
        if harm == "remove":
            file.unlink()
        elif harm == "cut":
            file.write_bytes(file.read_bytes()[:-1])
        elif harm == "symlink":
            file.rename(table.parent / f"{file.name}.moved")
            file.symlink_to(f"../{file.name}.moved")
    if harm == "table":
        table.write_text("{")
    elif harm == "path":
        table.write_text(table.read_text().replace('"d/', '"d/../d/'))
    save_steps(tmp_path, [2])
    assert all(it.stat().st_nlink == 1 for it in (tmp_path / "2").rglob("*") if it.is_file())
    check_whole(tmp_path / "2", state(2))


def test_the_globs_name_leaves_as_the_state_does(tmp_path):
    with ours.Manager(tmp_path / "run", item=["base", "rest"], frozen="base.*") as run:
        for step in 1, 2:
            run.save(step, {"base": state(step)["base"], "rest": [step]})
    assert bytes_on_disk(tmp_path / "run") < 1.2 * bytes_on_disk(tmp_path / "run/1")
    with (
        pytest.raises(KeyError, match="`bass`"),
        ours.Manager(tmp_path / "b", frozen="bass") as run,
    ):
        run.save(1, state(1))


def test_a_bucket_gets_every_step_in_full(s3, monkeypatch):
    for name, value in s3.env.items():
        monkeypatch.setenv(name, value)
    save_steps(s3.url("run"), [1, 2], keep=1)
    jax.tree.map(np.testing.assert_array_equal, ours.restore(s3.url("run"), state(0)), state(2))


@pytest.mark.parametrize("interface", ["older", "newer"])
def test_orbaxs_own_managers_link_once_splashdown_is_installed(tmp_path, interface):
    ours.install(frozen="base")
    try:
        for step in 1, 2, 3:
            if interface == "older":
                with ocp.CheckpointManager(tmp_path) as manager:
                    manager.save(step, args=ocp.args.StandardSave(state(step)))
            else:
                with ocp.v1.training.Checkpointer(tmp_path) as checkpointer:
                    checkpointer.save_checkpointables(step, {"default": state(step)})
    finally:
        ours.uninstall()
    assert bytes_on_disk(tmp_path) < 1.2 * bytes_on_disk(tmp_path / "1")
    shutil.rmtree(tmp_path / "1")
    check_whole(tmp_path / "3", state(3))


def test_a_glob_that_matches_no_item_of_orbaxs_manager_is_named(tmp_path, caplog):
    ours.install(frozen=["base", "bass", "count"])
    try:
        with ocp.CheckpointManager(tmp_path) as manager:
            for step in 1, 2:
                items = {"state": state(step), "rest": {"count": np.arange(step)}}
                saves = {name: ocp.args.StandardSave(tree) for name, tree in items.items()}
                manager.save(step, args=ocp.args.Composite(**saves))
    finally:
        ours.uninstall()
    assert [it for it in caplog.messages if "`frozen`" in it] == [
        "no leaf that was saved so far matches `bass` of `frozen`"
    ]
