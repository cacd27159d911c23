"""Flax and Equinox load what we write in their formats."""

import json

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import splashdown as sd
from flax import serialization
from safetensors.numpy import save_file


def assert_same(found, wanted):
    assert jax.tree.structure(found) == jax.tree.structure(wanted)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(wanted), strict=True):
        if eqx.is_array(theirs):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            assert ours.tobytes() == theirs.tobytes()
        else:
            assert (type(ours), ours) == (type(theirs), theirs)


def test_flax_restores_our_msgpack(splashdown, tmp_path):
    grid = np.arange(6).reshape(2, 3)
    arrays = [grid.astype(name) for name in ("float32", "bfloat16", "float8_e4m3fn", "complex64")]
    numbers = {"step": -3, "rate": 0.5, "done": True, "loss": np.float32(2)}
    tree = {"layers": arrays, "none": None, "empty": {}, "void": np.zeros((0, 2)), "run": "é"}
    tree |= numbers
    (tmp_path / "in").write_bytes(serialization.to_bytes(tree))
    splashdown("convert", tmp_path / "in", tmp_path / "out.msgpack")
    assert_same(serialization.from_bytes(tree, (tmp_path / "out.msgpack").read_bytes()), tree)


def test_flax_restores_an_array_that_needs_chunks(splashdown, tmp_path):
    large = np.lib.format.open_memmap(tmp_path / "in.npy", "w+", np.uint16, (2, 2**28 + 3))
    large[0, :2], large[1, -9:] = [1, 2], range(9)
    large.flush()
    splashdown("convert", tmp_path / "in.npy", tmp_path / "out.msgpack")
    restored = serialization.msgpack_restore((tmp_path / "out.msgpack").read_bytes())
    (tmp_path / "out.msgpack").unlink()
    assert np.array_equal(restored, large)


def test_equinox_takes_a_model_back_with_its_hyperparameters(splashdown, tmp_path):
    def make(seed):
        network = eqx.nn.MLP(3, 2, 4, 6, dtype=jnp.bfloat16, key=jax.random.key(seed))
        return network, eqx.nn.Dropout(0.25 * seed), seed

    with open(tmp_path / "in.eqx", "wb") as file:
        file.write(b'{"depth": 6}\n')
        eqx.tree_serialise_leaves(file, make(1))
    splashdown("convert", tmp_path / "in.eqx", tmp_path / "same", "--to", "equinox")
    with open(tmp_path / "same", "rb") as file:
        assert json.loads(file.readline()) == {"depth": 6}
        assert_same(eqx.tree_deserialise_leaves(file, make(0)), make(1))
    splashdown("convert", tmp_path / "in.eqx", tmp_path / "between.safetensors")
    splashdown("convert", tmp_path / "between.safetensors", tmp_path / "back.eqx")
    assert_same(eqx.tree_deserialise_leaves(tmp_path / "back.eqx", make(0)), make(1))


def attention(seed):
    return eqx.nn.MultiheadAttention(2, 4, key=jax.random.key(seed))


def test_equinox_takes_named_leaves_in_the_order_of_the_fields(splashdown, tmp_path):
    weights = [eqx.filter(attention(seed), eqx.is_array) for seed in (0, 1)]
    ocp.PyTreeCheckpointer().save(tmp_path / "saved", weights[1])
    splashdown("convert", tmp_path / "saved", tmp_path / "out.eqx")
    assert_same(eqx.tree_deserialise_leaves(tmp_path / "out.eqx", weights[0]), weights[1])

    for copy in ("flat.safetensors", "ours"):
        splashdown("convert", tmp_path / "saved", tmp_path / copy)
        out = tmp_path / f"{copy}.eqx"
        assert "comes first" in splashdown("convert", tmp_path / copy, out, status=2).stderr
        splashdown("convert", tmp_path / copy, out, "--like", tmp_path / "saved")
        assert_same(eqx.tree_deserialise_leaves(out, weights[0]), weights[1])


def test_equinox_takes_a_tree_that_python_saves(tmp_path):
    def make(seed):
        return {"late": np.full(2, seed), "early": np.full(2, -seed), "net": attention(seed)}

    trees = [eqx.filter(make(seed), eqx.is_array) for seed in (0, 1)]
    sd.save(tmp_path / "out.eqx", trees[1])
    assert_same(eqx.tree_deserialise_leaves(tmp_path / "out.eqx", trees[0]), trees[1])


def test_equinox_takes_leaves_that_cannot_be_mixed_up_in_the_order_of_a_dict(splashdown, tmp_path):
    tree = {f"layer_{n}": np.full(n, n, np.float32) for n in (2, 10, 1)}
    save_file(tree, tmp_path / "in.safetensors")
    done = splashdown("convert", tmp_path / "in.safetensors", tmp_path / "out.eqx")
    assert "no names" in done.stderr
    like = jax.tree.map(np.zeros_like, tree)
    assert_same(eqx.tree_deserialise_leaves(tmp_path / "out.eqx", like), tree)


def test_a_cast_leaves_python_floats_alone(splashdown, tmp_path):
    eqx.tree_serialise_leaves(tmp_path / "in.eqx", (jnp.ones(3), jnp.ones(()), 1e-8))
    splashdown("convert", tmp_path / "in.eqx", tmp_path / "out.eqx", "--dtype", "float16")
    like = jnp.zeros(3, jnp.float16), jnp.zeros((), jnp.float16), 0.0
    assert eqx.tree_deserialise_leaves(tmp_path / "out.eqx", like)[2] == 1e-8

    np.savez(tmp_path / "in.npz", weight=np.ones(3), epsilon=1e-8)
    splashdown("convert", tmp_path / "in.npz", tmp_path / "out.npz", "--dtype", "float16")
    cast = np.load(tmp_path / "out.npz")
    assert cast["weight"].dtype == np.float16 and cast["epsilon"] == 1e-8
