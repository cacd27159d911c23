"""Flax and Equinox load what we write in their formats."""

import json

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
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


def test_equinox_takes_named_leaves_in_the_order_of_a_dict(splashdown, tmp_path):
    tree = {f"layer_{n}": np.full(2, n, np.float32) for n in (2, 10, 1)}
    save_file(tree, tmp_path / "in.safetensors")
    done = splashdown("convert", tmp_path / "in.safetensors", tmp_path / "out.eqx")
    assert "no names" in done.stderr
    like = jax.tree.map(np.zeros_like, tree)
    assert_same(eqx.tree_deserialise_leaves(tmp_path / "out.eqx", like), tree)
