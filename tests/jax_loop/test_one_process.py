"""`splashdown.jax` on eight simulated devices, held against Orbax."""

import dataclasses
import os
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
import splashdown
import splashdown.jax as ours
from flax import nnx
from jax import P
from splashdown.jax import _restore

jax.config.update("jax_num_cpu_devices", 8)

ROOT = Path(__file__).resolve().parents[2]
SPECS = [P(), P("a"), P(None, "b"), P(("a", "b")), P("b", "a")]


def on(spec, order=1):
    devices = np.array(jax.devices()[::order]).reshape(2, 4)
    return jax.NamedSharding(jax.sharding.Mesh(devices, ("a", "b")), spec)


def arrays(specs, seed=0):
    rng, dtypes = np.random.default_rng(seed), [np.float32, jnp.bfloat16, np.int8, bool, "c8"]
    return {
        f"w{at}": jax.device_put((9 * rng.standard_normal((8, 12, 3))).astype(dtype), on(spec))
        for at, (spec, dtype) in enumerate(zip(specs, dtypes, strict=True))
    }


def abstract(tree):
    return jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=a.sharding), tree)


def assert_same(got, want):
    def same(a, b):
        assert type(a) is type(b)
        if isinstance(b, jax.Array):
            assert a.dtype == b.dtype and a.sharding.is_equivalent_to(b.sharding, b.ndim)
            if jnp.issubdtype(b.dtype, jax.dtypes.prng_key):
                a, b = jax.random.key_data(a), jax.random.key_data(b)
        np.testing.assert_array_equal(a, b, strict=True)

    jax.tree.map(same, got, want)


@pytest.fixture(scope="module")
def orbax():
    with ocp.Checkpointer(ocp.StandardCheckpointHandler()) as checkpointer:
        yield checkpointer


@pytest.mark.parametrize("compress", [True, False])
def test_either_library_restores_the_others_save_onto_any_sharding(tmp_path, orbax, compress):
    saved = arrays(SPECS) | {"backwards": jax.device_put(np.arange(8), on(P("b"), order=-1))}
    ours.save(tmp_path / "ours", saved, compress=compress)
    assert_same(orbax.restore(tmp_path / "ours"), saved)
    assert not splashdown.verify(tmp_path / "ours").unchecked
    orbax.save(tmp_path / "theirs", saved)
    for shift in range(len(SPECS)):
        want = saved | arrays(SPECS[shift:] + SPECS[:shift])
        for name in "ours", "theirs":
            assert_same(ours.restore(tmp_path / name, abstract(want)), want)
    assert_same(orbax.restore(tmp_path / "ours", abstract(want)), want)


def test_a_training_state_keeps_its_structure(tmp_path, orbax):
    def state(seed):
        rngs = nnx.Rngs(seed)
        model = nnx.Sequential(nnx.Linear(2, 2, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))
        keys = jax.random.split(jax.random.key(seed, impl="rbg"), 8)
        return {
            "model": nnx.state(model),
            "optimizer": optax.adamw(1e-3).init(nnx.state(model, nnx.Param)),
            "keys": jax.device_put(keys, on(P("b"))),
            "by_number": {10: seed, 2: seed / 2},
            "host": (np.full(3, seed), seed > 1, None, []),
        }

    want = state(2)
    ours.save(tmp_path / "ours", want)
    orbax.save(tmp_path / "theirs", want)
    assert_same(orbax.restore(tmp_path / "ours", state(1)), want)
    for name in "ours", "theirs":
        assert_same(ours.restore(tmp_path / name, state(1)), want)


def test_odd_leaves_come_back(tmp_path):
    odd = {"text": "hi", "empty": jnp.zeros((0, 3)), "half": np.float16(2), "bits": jnp.int4(-2)}
    ours.save(tmp_path / "odd", odd)
    assert_same(ours.restore(tmp_path / "odd", odd | {"text": ""}), odd)
    ours.save(tmp_path / "odd", jnp.arange(3), force=True)
    bare = ours.restore(tmp_path / "odd", jnp.zeros(3, int))
    assert bare.tolist() == [0, 1, 2] and not bare.committed
    with pytest.raises(FileExistsError):
        ours.save(tmp_path / "odd", odd)


def test_shapes_from_eval_shape_land_on_the_current_mesh(tmp_path):
    with jax.set_mesh(jax.make_mesh((8,), ("x",), (jax.sharding.AxisType.Explicit,))):
        want = jax.reshard(jnp.arange(16.0), P("x"))
        ours.save(tmp_path / "c", [want])
        assert_same(ours.restore(tmp_path / "c", jax.eval_shape(lambda: [want + 1])), [want])


def test_jax_takes_the_very_memory_that_was_decoded_into(tmp_path, monkeypatch):
    made, allocate = [], _restore.Buffers.allocate
    monkeypatch.setattr(
        _restore.Buffers, "allocate", lambda it: made.append(allocate(it)) or made[-1]
    )
    ours.save(tmp_path / "c", arrays(SPECS))
    got = ours.restore(tmp_path / "c", arrays(SPECS))
    for array, buffers in zip(got.values(), made, strict=True):
        held = {shard.data.unsafe_buffer_pointer() for shard in array.addressable_shards}
        assert held == {shard.ctypes.data for shard in buffers.shards(array.dtype)}
    # Replicas share their memory, which must not make a donated update count several times.
    added = jax.jit(lambda a: a + 1, donate_argnums=0)(got["w0"])
    for shard in added.addressable_shards:
        np.testing.assert_array_equal(shard.data, arrays(SPECS)["w0"] + 1)


def test_an_accelerators_leaves_go_in_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(_restore.Target, "is_on_accelerator", True)
    monkeypatch.setattr(_restore, "BATCH_BYTES", 800)
    want = arrays(SPECS)
    targets = {at: _restore.target_of(*leaf) for at, leaf in enumerate(want.items())}
    assert list(_restore.batches(targets, 900)) == [[0], [1, 2], [3], [4]]
    ours.save(tmp_path / "c", want)
    assert_same(ours.restore(tmp_path / "c", want), want)


def test_rules_and_casts_apply_on_the_way(tmp_path):
    weight, path = np.arange(32, dtype=np.float32).reshape(4, 8), tmp_path / "m.safetensors"
    splashdown.save(path, {"fc": {"weight": weight}, "step": 7, "huge": np.float32(1e9)})
    kernel = jax.device_put(weight.T.astype(jnp.bfloat16), on(P("b", "a")))
    want = {"fc": nnx.State({"kernel": nnx.Param(kernel)}), "step": jnp.int32(7)}
    rule = "match = 'weight$', transpose = [1, 0], rename = 'kernel'"
    assert_same(ours.restore(path, want, rule=rule, partial=True), want)
    with pytest.raises(ValueError, match="`huge`: 1 of its values"):
        ours.restore(path, {"huge": jnp.float16(0)}, include="huge")
    with pytest.raises(ValueError, match="`huge`.*does not fit int8"):
        ours.restore(path, {"huge": jnp.int8(0)}, partial=True)


def test_one_error_lists_every_mismatch(tmp_path):
    saved = {"a": jnp.ones(2), "b": 1, "key": jax.random.key(0), "text": "", "none": None}
    ours.save(tmp_path / "c", saved)
    like = {"a": jnp.ones(3), "new": 1, "key": jax.random.key(0, impl="rbg"), "text": 1}
    with pytest.raises(ValueError) as raised:
        ours.restore(tmp_path / "c", like)
    assert [line.strip() for line in str(raised.value).splitlines()[1:]] == [
        "missing    new",
        "extra      b",
        "misshapen  a has the shape [2], not [3]",
        "misshapen  key holds keys of threefry2x32, not of rbg",
        "misshapen  text is of the kind `string`",
    ]


def test_the_two_managers_take_turns(tmp_path):
    def theirs():
        options = ocp.CheckpointManagerOptions(
            step_prefix="step", step_format_fixed_length=4, best_fn=lambda it: -it["loss"]
        )
        return ocp.CheckpointManager(tmp_path, options=options)

    def items(step):
        state = ocp.args.StandardSave(arrays(SPECS, step))
        return ocp.args.Composite(state=state, data=ocp.args.JsonSave({"at": step}))

    like = abstract(arrays(SPECS))
    with theirs() as first:
        first.save(1, args=items(1), metrics={"loss": 0.5})
        first.save(2, args=items(2), metrics={"loss": 3})
    with ours.Manager(tmp_path, keep_best=2) as run:
        assert_same(run.restore(like, step=1), arrays(SPECS, 1))
        assert (run.metrics(), run.json_items(1)) == ({"loss": 3}, {"data": {"at": 1}})
        for step, loss in (3, 0.25), (4, 9):
            extras = {"metrics": {"loss": jnp.float32(loss)}, "json_items": {"data": {"at": step}}}
            run.save(step, arrays(SPECS, step), **extras)
    assert sorted(os.listdir(tmp_path)) == ["step_0001", "step_0003", "step_0004"]
    with theirs() as second:
        assert second.best_step() == 3
        wanted = ocp.args.Composite(
            state=ocp.args.StandardRestore(like), data=ocp.args.JsonRestore()
        )
        restored = second.restore(4, args=wanted)
        assert_same(restored.state, arrays(SPECS, 4))
        assert restored.data == {"at": 4}
        second.save(5, args=items(5), metrics={"loss": 1})
    assert_same(ours.Manager(tmp_path).restore(like), arrays(SPECS, 5))


def test_a_step_may_hold_several_trees(tmp_path):
    state = {"params": {"w": jnp.ones(2)}, "optimizer": [jnp.zeros(2)]}
    with ours.Manager(tmp_path, item=["params", "optimizer"]) as run:
        run.save(0, state)
    with ours.Manager(tmp_path) as run:
        assert_same(run.restore(state), state)
        assert_same(run.restore(state["params"], item="params"), state["params"])
        with pytest.raises(ValueError, match="holds the trees optimizer, params"):
            run.save(1, state["params"])
        with pytest.raises(KeyError, match="no step 5"):
            run.restore(state, step=5)


def test_the_state_may_be_donated_or_changed_once_save_returns(tmp_path):
    state = {
        "device": jax.device_put(np.ones((8, 1 << 18), "f4"), on(P("a"))) + 0,
        "host": np.ones(1 << 20),
    }
    with ours.Manager(tmp_path) as run:
        run.save(1, state)
        state["host"][:] = 0
        state["device"] = jax.jit(lambda a: a * 0, donate_argnums=0)(state["device"])
        assert all((np.asarray(leaf) == 1).all() for leaf in run.restore(state).values())


def test_arrays_in_any_wrapping_are_copied_before_save_returns(tmp_path):
    @dataclasses.dataclass
    class Replay:
        data: np.ndarray

    class Wrapper:
        def __array__(self, *_, **__):
            return memory

    memory, ballast = np.zeros(1000), np.random.default_rng(0).random(1 << 21)
    with ours.Manager(tmp_path) as run:
        run.save(1, {"a": ballast, "x": Replay(memory), "y": Wrapper(), "z": memoryview(memory)})
        memory += 1
    saved = splashdown.load(tmp_path, exclude="a")
    assert not (saved["x"]["data"].any() or saved["y"].any() or saved["z"].any())


# Only the writer finds that these two leaves would have one name.
CLASHING = {"a": {"b": 1}, "a.b": 2}


def test_a_background_error_is_raised_once_by_whatever_comes_next(tmp_path):
    run = ours.Manager(tmp_path)
    run.save(1, [1])
    for next_call in run.wait, run.close, lambda: run.steps, lambda: run.save(3, [2]):
        run.save(2, CLASHING)
        with pytest.raises(ValueError, match="save of step 2"):
            next_call()
    with pytest.raises(ValueError, match="a.b"), run:
        run.save(2, CLASHING)
    assert (run.steps, run.restore([0])) == ([1], [1])


def test_another_thread_does_not_take_the_error_from_the_one_that_saved(tmp_path):
    run = ours.Manager(tmp_path)
    run.save(1, CLASHING)
    with ThreadPoolExecutor(1) as other:
        assert other.submit(lambda: run.steps).result() == []
        assert isinstance(other.submit(run.wait).exception(), ValueError)
    with pytest.raises(ValueError, match="save of step 1"):
        run.wait()
    run.wait()


def test_jax_is_optional_and_an_error_that_nobody_asks_for_fails_the_program(tmp_path):
    program = f"""
import atexit, sys, splashdown
assert "jax" not in sys.modules
atexit.register(print, "cleaned up")
import splashdown.jax
splashdown.jax.Manager({str(tmp_path)!r}).save(1, {CLASHING})
"""
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=False
    )
    assert (done.returncode, done.stdout) == (1, "cleaned up\n")
    assert "save of step 1" in done.stderr


def test_an_error_that_nobody_asks_for_fails_a_forked_process(tmp_path):
    program = f"""
import multiprocessing, sys, splashdown.jax
def train():
    splashdown.jax.Manager({str(tmp_path)!r}).save(1, {CLASHING})
child = multiprocessing.get_context("fork").Process(target=train)
child.start()
child.join()
print(child.exitcode)
"""
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    assert done.stdout == "1\n" and "save of step 1" in done.stderr


def test_the_example_is_killed_and_resumes_on_more_devices(tmp_path):
    example = ROOT / "examples/jax/resume.py"
    command = [sys.executable, example, tmp_path / "run", "--devices", "2", "--die-at", "25"]
    assert subprocess.run(command, timeout=300, check=False).returncode == -9
    assert ours.Manager(tmp_path / "run").steps[-1] in (10, 20)
    train = runpy.run_path(str(example))["train"]
    assert train(tmp_path / "run") == pytest.approx(train(tmp_path / "unbroken"), rel=1e-3)
