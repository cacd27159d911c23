"""Grain's iterators in the steps of a run, which Orbax and splashdown continue by turns."""

import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import grain
import numpy as np
import orbax.checkpoint as ocp
import pytest
import splashdown.jax as ours
from orbax.checkpoint import v1

STATE = {"w": np.ones(2)}


def data_set():
    return iter(grain.MapDataset.range(100).shuffle(seed=1).to_iter_dataset())


def data_loader():
    sampler = grain.samplers.IndexSampler(100, shuffle=True, seed=1)
    source = grain.sources.RangeDataSource(0, 100, 1)
    return iter(grain.DataLoader(data_source=source, sampler=sampler))


def elastic(index, count, over):
    """Each process gets its share of batches of 4."""
    data = grain.MapDataset.range(64)
    if over == "files":
        files = [data[start::4].to_iter_dataset() for start in range(4)]
        data = grain.experimental.InterleaveIterDataset(files, cycle_length=4)
    return grain.experimental.ElasticIterator(data, 4, grain.sharding.ShardOptions(index, count))


def older_interface(root, iterator, step):
    """Resumes the run if it has begun, takes one element, and saves."""
    with ocp.CheckpointManager(root) as manager:
        if step > 1:
            wanted = grain.checkpoint.CheckpointRestore(iterator)
            manager.restore(step - 1, args=ocp.args.Composite(data=wanted))
        element = next(iterator)
        data = grain.checkpoint.CheckpointSave(iterator)
        manager.save(step, args=ocp.args.Composite(state=ocp.args.StandardSave(STATE), data=data))
    return element


def newer_interface(root, iterator, step):
    with v1.training.Checkpointer(root) as checkpointer:
        if step > 1:
            checkpointer.load_checkpointables(step - 1, {"data": iterator})
        element = next(iterator)
        checkpointer.save_checkpointables(step, {"state": STATE, "data": iterator})
    return element


def splashdown(root, iterator, step):
    with ours.Manager(root, item="state", keep=1) as run:
        if step > 1:
            run.restore(STATE, iterators={"data": iterator})
        element = next(iterator)
        run.save(step, STATE, iterators={"data": iterator})
        # The position is the one at the call.
        next(iterator)
    return element


@pytest.mark.parametrize("new_iterator", [data_set, data_loader])
@pytest.mark.parametrize("orbax", [older_interface, newer_interface])
@pytest.mark.parametrize("first", [0, 1])
def test_the_libraries_take_turns_and_no_element_repeats(tmp_path, new_iterator, orbax, first):
    turns = [orbax, splashdown, orbax, splashdown, orbax][first:]
    seen = [turn(tmp_path, new_iterator(), step) for step, turn in enumerate(turns, 1)]
    unbroken = new_iterator()
    assert seen == [next(unbroken) for _ in turns]


@pytest.mark.parametrize("orbax", [older_interface, newer_interface])
def test_a_run_goes_on_only_with_its_iterator_and_keeps_its_handler(tmp_path, orbax):
    orbax(tmp_path, data_set(), 1)
    run = ours.Manager(tmp_path)
    assert run.json_items() == {"data": {"next_index": 1}}
    for json_items in None, run.json_items():
        with pytest.raises(ValueError, match='give its Grain iterator, as in `iterators={"data"'):
            run.save(2, STATE, json_items=json_items)
    with pytest.raises(KeyError, match="no iterator called `other`; it has data"):
        run.restore(STATE, iterators={"other": data_set()})
    with pytest.raises(TypeError, match="`data`: a `list_iterator` has no state"):
        run.save(2, STATE, iterators={"data": iter([])})
    with pytest.raises(ValueError, match="unsafe or taken"), run:
        run.save(2, STATE, iterators={"data": data_set(), "../out": data_set()})
    splashdown(tmp_path, data_set(), 2)
    shutil.move(tmp_path / "2", tmp_path / "ours")
    orbax(tmp_path, data_set(), 1)
    marks = [(tmp_path / it / "_CHECKPOINT_METADATA").read_text() for it in ("1", "ours")]
    theirs, kept = (json.loads(it)["item_handlers"] for it in marks)
    assert kept == theirs


def test_the_last_copy_of_a_file_beside_an_iterators_own_stays(tmp_path):
    with ours.Manager(tmp_path, keep=1) as run:
        for step in range(1, 5):
            run.save(step, STATE, iterators={"data": data_set()})
            run.wait()
            # The second is Grain's, from a job of another size.
            if name := {1: "notes.json", 2: "process_1-of-2.json"}.get(step):
                (tmp_path / f"{step}/data/{name}").write_text("{}")
    assert run.steps == [1, 4]


def test_an_iterator_goes_to_a_bucket(s3, monkeypatch):
    for name, value in s3.env.items():
        monkeypatch.setenv(name, value)
    unbroken = data_set()
    for step in 1, 2, 3:
        assert splashdown(s3.url("run"), data_set(), step) == next(unbroken)
    assert {key.split("/")[1] for key in s3.stored()} == {"3"}


def take_turns_as(rank, root, address):
    import jax

    jax.distributed.initialize(
        address, 2, rank, cluster_detection_method="deactivate", coordinator_bind_address=address
    )
    unbroken = data_set()
    for step, turn in enumerate([splashdown, older_interface, splashdown, older_interface], 1):
        iterator = data_set()
        # The two processes are at different places in the data.
        for _ in range(10 * rank if step == 1 else 0):
            assert next(iterator) == next(unbroken)
        assert turn(root, iterator, step) == next(unbroken)
    assert ours.Manager(root).json_items() == {"data": {"next_index": 4 + 10 * rank}}

    iterators = {over: elastic(rank, 2, over) for over in ("files", "indices")}
    for iterator in iterators.values():
        next(iterator), next(iterator)
    with ours.Manager(root.with_name("elastic")) as run:
        run.save(1, STATE, iterators=iterators)


def test_each_of_two_processes_has_its_own_position(tmp_path):
    pairs = runpy.run_path(str(Path(__file__).with_name("pairs.py")))
    address = f"127.0.0.1:{pairs['reserve_port']()}"
    command = [sys.executable, __file__, tmp_path / "run", address]
    pair = [subprocess.Popen([*command, rank]) for rank in "01"]
    try:
        assert [process.wait(300) for process in pair] == [0, 0]
    finally:
        for process in pair:
            process.kill()

    iterators = {over: elastic(0, 1, over) for over in ("files", "indices")}
    ours.Manager(tmp_path / "elastic").restore(STATE, iterators=iterators)
    for iterator in iterators.values():
        assert sorted(np.concatenate(list(iterator))) == list(range(8, 64))

    run = ours.Manager(tmp_path / "run")
    with pytest.raises(ValueError, match="has process_0-of-2.json and no process_0-of-1.json"):
        run.restore(STATE, iterators={"data": data_set()})
    with pytest.warns(match="no process_0-of-1.json"):
        assert run.json_items() == {}


if __name__ == "__main__":
    take_turns_as(int(sys.argv[3]), Path(sys.argv[1]), sys.argv[2])
