"""`save`, read back by `load` and by real Orbax."""

import collections
import dataclasses

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
import splashdown as sd
from flax import nnx
from flax.training.train_state import TrainState


def listing(path):
    return {leaf.path: (leaf.kind, leaf.dtype, leaf.shape) for leaf in sd.open(path).values()}


@pytest.mark.parametrize("name", ["tiny", "kinds-zarr3"])
@pytest.mark.parametrize("read", [sd.load, sd.open])
def test_what_was_read_is_saved_without_loss(fixtures, tmp_path, name, read):
    source = fixtures / "orbax" / name
    sd.save(tmp_path / "copy", read(source))
    assert sd.diff(source, tmp_path / "copy").same
    assert listing(tmp_path / "copy") == listing(source)


def test_jax_trees_are_saved_as_orbax_saves_them(tmp_path):
    params = {"w": jnp.ones((2, 3), jnp.bfloat16), "layers": [jnp.arange(3.0), jnp.float32(2)]}
    tree = {
        "linen": TrainState.create(apply_fn=print, params=params, tx=optax.adam(0.1)),
        "nnx": nnx.state(nnx.Linear(2, 3, rngs=nnx.Rngs(0))),
        "keys": jax.random.split(jax.random.key(1, impl="rbg")),
    }
    ocp.PyTreeCheckpointer().save(tmp_path / "theirs", tree)
    sd.save(tmp_path / "ours", tree)
    assert listing(tmp_path / "ours") == listing(tmp_path / "theirs")
    assert sd.diff(tmp_path / "ours", tmp_path / "theirs").same
    restored = ocp.PyTreeCheckpointer().restore(tmp_path / "ours")
    assert (restored["keys"] == tree["keys"]).all()
    np.testing.assert_array_equal(restored["linen"]["params"]["w"], params["w"], strict=True)


def test_any_layout_in_memory_is_saved_by_its_values(tmp_path):
    grid = np.arange(12).reshape(3, 4)
    arrays = [grid.T, grid[::-1, ::2], grid.astype(">f4"), np.broadcast_to(1.5, (2, 2))]
    arrays += [grid.astype(ml_dtypes.bfloat16).T, np.array(7)]
    sd.save(tmp_path / "x", arrays, zarr=3, ocdbt=False, chunk_size=16)
    assert [array.tolist() for array in sd.load(tmp_path / "x")] == [a.tolist() for a in arrays]
    assert (tmp_path / "x/0/c/1/0").exists()


def test_named_tuples_and_dataclasses_become_dicts(tmp_path):
    point = collections.namedtuple("Point", "x y")(1, 2.5)
    box = dataclasses.make_dataclass("Box", ["inside"])({3: point})
    sd.save(tmp_path / "x.safetensors", box)
    assert sd.load(tmp_path / "x.safetensors") == {"inside": {"3": {"x": 1, "y": 2.5}}}


@pytest.mark.parametrize(
    "bad",
    [
        print,
        b"bytes",
        {1, 2},
        1 << 70,
        np.array(["text"]),
        np.ma.masked_equal([0], 0),
        np.zeros(1, "V3"),
    ],
)
def test_what_is_no_array_is_named_and_nothing_is_written(tmp_path, bad):
    with pytest.raises(TypeError, match="leaf `a.1`"):
        sd.save(tmp_path / "x", {"a": [1, bad]})
    assert not any(tmp_path.iterdir())


def test_a_checkpoint_is_replaced_only_by_force(tmp_path):
    sd.save(tmp_path / "x", {"step": 1})
    with pytest.raises(FileExistsError):
        sd.save(tmp_path / "x", {"step": 2})
    sd.save(tmp_path / "x", {"step": 3}, force=True)
    assert sd.load(tmp_path / "x") == {"step": 3}
