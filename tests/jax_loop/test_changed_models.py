"""Restoring into a `like` that is not quite what was saved, or into none."""

import pickle
import shutil
from typing import NamedTuple

import equinox as eqx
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


def on(spec, order=1):
    devices = np.array(jax.devices()[::order]).reshape(2, 4)
    return jax.NamedSharding(jax.sharding.Mesh(devices, ("a", "b")), spec)


def assert_equal(got, want):
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), got, want)


def test_new_leaves_keep_their_values_as_in_orbax_and_are_named(tmp_path):
    saved = {"params": {"w": jnp.arange(3.0)}, "dropped": jnp.ones(1), "late": None}
    ocp.PyTreeCheckpointer().save(tmp_path / "c", saved)
    like = {"params": {"w": jnp.zeros(3)}, "ema": {"w": jnp.full(3, 7.0)}}
    theirs = ocp.PyTreeCheckpointer().restore(
        tmp_path / "c", args=ocp.args.PyTreeRestore(like, partial_restore=True)
    )
    with pytest.warns(match="stay as in `like`: `ema.w`; 1 of its own are unused, .* `dropped`"):
        assert_equal(ours.restore(tmp_path / "c", like, partial=True), theirs)

    like |= {"late": jax.ShapeDtypeStruct((2,), "int8"), "name": "new", "dropped": ...}
    with pytest.warns(match="`ema.w`, `late`, `name`; "):
        got = ours.restore(tmp_path / "c", like, partial=True)
    assert all(got[name] is like[name] for name in ("late", "name", "dropped"))

    like["ema"]["w"].delete()
    with pytest.raises(ValueError, match="`ema.w`: its value in `like` is needed"):
        ours.restore(tmp_path / "c", like, partial=True)


def test_a_wrong_prefix_does_not_pass_for_a_model_that_is_all_new(tmp_path):
    ours.save(tmp_path / "c", {"params": {"w": jnp.ones(2)}})
    with pytest.raises(ValueError, match="missing +w\n *extra +params.w"):
        ours.restore(tmp_path / "c", {"w": jnp.zeros(2)}, partial=True)


@pytest.mark.parametrize("is_gone", [True, False])
def test_a_lost_item_does_not_pass_for_new_leaves(tmp_path, is_gone):
    state = {"params": {"w": jnp.ones(2)}, "optimizer": {"mu": jnp.ones(2)}}
    with ours.Manager(tmp_path, item=list(state)) as run:
        run.save(1, state)
    if is_gone:
        shutil.rmtree(tmp_path / "1/optimizer")
    else:
        (tmp_path / "1/optimizer/_METADATA").write_text("{")
    with pytest.raises(splashdown.DamagedError, match="optimizer"):
        run.restore(state, partial=True)


@pytest.mark.parametrize("spec", [None, P(), P("b"), P("a", "b"), P(("a", "b"))])
def test_a_leaf_grows_along_any_axis(tmp_path, spec):
    saved = np.arange(1, 31, dtype="f4").reshape(5, 6)
    ours.save(tmp_path / "c", {"embed": saved, "mu": {"embed": saved}, "head": saved, "w": saved})
    sharding = spec if spec is None else on(spec)
    fresh = -np.arange(128, dtype="f4").reshape(16, 8).astype("bfloat16")
    like = {
        "embed": jax.device_put(fresh, sharding),
        "mu": {"embed": jax.ShapeDtypeStruct((16, 8), "float32", sharding=sharding)},
        "head": np.full((5, 7), -1, "f4"),
        "w": saved,
    }
    got = ours.restore(tmp_path / "c", like, grow=["*embed", "head"])
    want = jax.tree.map(np.array, like | {"mu": {"embed": np.zeros((16, 8), "f4")}})
    for leaf in jax.tree.leaves(want):
        leaf[:5, :6] = saved
    assert_equal(got, want)
    assert got["embed"].sharding == like["embed"].sharding
    assert_equal(like["embed"], fresh)


def test_only_the_named_leaves_grow_and_none_shrinks(tmp_path):
    ours.save(tmp_path / "c", {"a": np.ones(4), "b": np.ones(4)})
    with pytest.raises(ValueError, match=r"a has the shape \[4\], not \[3\]\n.* b has"):
        ours.restore(tmp_path / "c", {"a": np.ones(3), "b": np.ones(5)}, grow="a")
    with pytest.raises(KeyError, match="matches `c`"):
        ours.restore(tmp_path / "c", {"a": np.ones(4), "b": np.ones(4)}, grow="c")


@pytest.mark.parametrize("save", [ours.save, ocp.PyTreeCheckpointer().save])
def test_without_like_a_tree_comes_back_as_it_was_saved(tmp_path, save):
    table = np.arange(64, dtype="f4").reshape(8, 8)
    explicit = jax.make_mesh((8,), ("x",), (jax.sharding.AxisType.Explicit,))
    shardings = [on(P("b", "a")), on(P(("a", "b")), -1), jax.NamedSharding(explicit, P("x"))]
    keys = jax.device_put(jax.random.split(jax.random.key(1, impl="rbg"), 4), on(P("b")))
    plain = {"wide": np.full(2, 2**40), "step": 3, "text": "hi", "none": None}
    save(
        tmp_path / "c", plain | {"keys": keys, "w": [jax.device_put(table, it) for it in shardings]}
    )
    got = ours.restore(tmp_path / "c")
    assert [it.sharding for it in got["w"]] == shardings
    assert_equal(got.pop("w"), [table] * 3)
    assert (
        got["keys"].sharding.is_equivalent_to(keys.sharding, 1) and (got.pop("keys") == keys).all()
    )
    assert_equal(got, plain)
    assert type(got["step"]) is int


def test_without_like_arrays_of_another_mesh_or_format_go_to_the_default_device(tmp_path, caplog):
    few = jax.NamedSharding(jax.sharding.Mesh(jax.devices()[:4], ("a",)), P("a"))
    ours.save(tmp_path / "c", {"w": jax.device_put(np.arange(8, dtype="f4"), few)})
    assert ours.restore(tmp_path / "c")["w"].sharding == few
    record = tmp_path / "c/_sharding"
    record.write_text(record.read_text().replace("[4]", "[16]"))
    splashdown.convert(tmp_path / "c", tmp_path / "m.safetensors")
    for name in "c", "m.safetensors":
        got = ours.restore(tmp_path / name, dtype="bfloat16")["w"]
        assert got.tolist() == list(range(8)) and got.dtype == "bfloat16" and not got.committed
    assert "saved on 16 devices" in caplog.text


class Moments(NamedTuple):
    nu: object
    mu: object


class MoreMoments(NamedTuple):
    nu: object
    new: object
    mu: object


def test_a_pickled_named_tuple_is_matched_by_position(tmp_path):
    def state(value):
        params = nnx.State({"w": nnx.Param(jnp.full(2, value))})
        adam = jax.tree.map(lambda it: it + int(value), optax.adamw(0.1).init(params))
        return {"adam": adam, "own": Moments(Moments(value, None), value + 1)}

    saved = state(3.0)
    (tmp_path / "c.pkl").write_bytes(pickle.dumps(saved | {"own": ((3.0, None), 4.0)}))
    assert_equal(ours.restore(tmp_path / "c.pkl", state(0.0)), saved)
    with pytest.raises(ValueError, match="missing +own.mu"):
        ours.restore(tmp_path / "c.pkl", saved | {"own": MoreMoments(Moments(0.0, None), 0.0, 0.0)})


def test_equinoxs_file_is_matched_as_equinox_does(tmp_path):
    def model(seed, depth=5):
        mlp = eqx.nn.MLP(3, 3, 3, depth, key=jax.random.key(seed))
        return eqx.nn.Sequential([mlp, eqx.nn.Dropout(seed / 4, inference=seed > 1)])

    eqx.tree_serialise_leaves(tmp_path / "m.eqx", model(2))
    theirs = eqx.tree_deserialise_leaves(tmp_path / "m.eqx", model(1))
    for like in model(1), eqx.filter_eval_shape(model, 1):
        assert eqx.tree_equal(ours.restore(tmp_path / "m.eqx", like), theirs)
    with pytest.raises(ValueError, match="14 leaves without names and `like` has 12"):
        ours.restore(tmp_path / "m.eqx", model(1, depth=4), partial=True)


def test_other_files_are_matched_by_position_when_asked(tmp_path):
    want = {f"layer_{at}": np.full(2, at) for at in range(12)}
    like = jax.tree.map(np.zeros_like, want)
    np.savez(tmp_path / "c.npz", *jax.tree.leaves(want))
    with pytest.raises(ValueError, match="missing +layer_0"):
        ours.restore(tmp_path / "c.npz", like)
    assert_equal(ours.restore(tmp_path / "c.npz", like, by_position=True), want)
    with pytest.raises(ValueError, match="arr_2, for layer_10, has the shape"):
        ours.restore(tmp_path / "c.npz", like | {"layer_10": np.zeros(3)}, by_position=True)
    np.savez(tmp_path / "named.npz", **want)
    with pytest.raises(ValueError, match="have names, such as `layer_0`"):
        ours.restore(tmp_path / "named.npz", like, by_position=True)


@pytest.mark.parametrize("is_on_accelerator", [False, True])
def test_progress_counts_through_all_batches(tmp_path, monkeypatch, is_on_accelerator):
    monkeypatch.setattr(_restore.Target, "is_on_accelerator", is_on_accelerator)
    monkeypatch.setattr(_restore, "BATCH_BYTES", 2048)
    want = [jax.device_put(np.full(512, at, "f4"), on(P("b"))) for at in range(3)]
    with ours.Manager(tmp_path) as run:
        run.save(1, want)
    for restore in run.restore, lambda like, **options: ours.restore(tmp_path, like, **options):
        heard = []
        assert_equal(restore(want, progress=lambda *it, heard=heard: heard.append(it)), want)
        assert heard == sorted(heard) and heard[-1] == ("reading", 6144, 6144)
        with pytest.raises((ValueError, MemoryError), match="memory"):
            restore(want, max_memory="1KiB")
