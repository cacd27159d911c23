"""Real Orbax, Flax and optax pick up what `train` saves."""

import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
from flax import nnx
from flax_unet import Settings, UNet, restore

rng = np.random.default_rng(0)
pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def train(splashdown, *flags, status=0):
    words = ["train", "data.npz", "-o", "run", "--batch", 4, "--preview-every", 0]
    return splashdown(*words, *flags, status=status)


def pictures(*shape):
    return rng.integers(256, size=shape, dtype=np.uint8)


def test_flax_restores_a_run_and_gives_the_same_output(splashdown, tmp_path):
    np.savez_compressed("data.npz", images=pictures(9, 8, 12), labels=np.arange(9) % 3)
    settings = ["--groups", 4, "--activation", "gelu", "--skip-first", "true"]
    train(splashdown, "--steps", 5, "--save-every", 2, "--lr", 0.01, *settings)
    x, times = rng.standard_normal((2, 1, 8, 12), np.float32), np.float32([20, 600])
    for name, array in {"x": x, "t": times, "labels": np.array([1, 3])}.items():
        np.save(f"{name}.npy", array)
    inputs = ["--x", "x.npy", "--t", "t.npy", "--labels", "labels.npy", "-o", "out.npy", "--force"]
    for item, flags in {"ema": [], "params": ["--item", "params"]}.items():
        splashdown("predict", "run", *inputs, *flags)
        model = restore("run", item)
        output = nnx.jit(UNet.__call__)(model, x, times, np.array([1, 3]))
        np.testing.assert_allclose(np.load("out.npy"), output, atol=1e-4)

    adam = optax.scale_by_adam().init(nnx.state(model))
    with ocp.CheckpointManager(tmp_path / "run") as manager:
        assert manager.all_steps() == [2, 4, 5]
        wanted = ocp.args.Composite(opt_state=ocp.args.StandardRestore(adam))
        adam = manager.restore(5, args=wanted).opt_state
    assert isinstance(adam, optax.ScaleByAdamState) and adam.count == 5
    assert (adam.nu["out_conv"]["bias"][...] > 0).all()


def test_a_new_model_has_flaxs_leaves_and_initialisers(splashdown):
    np.savez("data.npz", images=pictures(200, 4, 4, 3), labels=np.arange(200))
    train(splashdown, "--steps", 1, "--lr", 0)
    ours = jax.tree.leaves(nnx.state(restore("run")))
    flax = jax.tree.leaves(nnx.state(UNet(3, 201, Settings(), nnx.Rngs(1))))
    assert (len(ours), sum(leaf.size for leaf in ours)) == (83, 824_937)
    for found, expected in zip(map(np.asarray, ours), map(np.asarray, flax), strict=True):
        if expected.ndim == 1:
            np.testing.assert_array_equal(found, expected)
        elif expected.size > 4000:
            assert found.std() == pytest.approx(expected.std(), rel=0.06)
            assert np.abs(found).max() == pytest.approx(np.abs(expected).max(), rel=0.25)


def test_fine_tuning_on_more_classes_keeps_the_other_weights(splashdown, model):
    np.savez("data.npz", images=pictures(6, 5, 5, 1), labels=np.arange(6)[:, None])
    init = model("unet")
    train(splashdown, "--steps", 1, "--lr", 0, "--init", init)
    # Even at a rate of 0, a step turns -0 into 0.
    splashdown("diff", init, "run/1/params", "--exclude", "class_emb", "--atol", 1e-30)
    (embedding,) = splashdown.leaves("run/1/params", "--include", "class_emb").values()
    assert embedding["shape"] == [7, 12]


@pytest.mark.parametrize(
    "arrays, cause",
    [
        ({"images": pictures(2, 4, 4, 3)}, "`labels`"),
        ({"images": pictures(2, 4, 4, 3) / 255, "labels": [0, 1]}, "uint8"),
        ({"images": pictures(2, 3, 8, 8), "labels": [0, 1]}, "N,H,W,C"),
        ({"images": pictures(0, 4, 4, 3), "labels": []}, "N,H,W,C"),
        ({"images": pictures(2, 4, 4, 3), "labels": np.eye(2)}, "each of the 2 pictures"),
        ({"images": pictures(2, 4, 4, 3), "labels": [0, -1]}, "holds -1"),
        ({"images": pictures(2, 4, 4, 3), "labels": [0, 10**12]}, "whole number"),
    ],
)
def test_a_bad_npz_is_refused(splashdown, tmp_path, arrays, cause):
    np.savez("data.npz", **arrays)
    assert cause in train(splashdown, status=2).stderr
    assert not (tmp_path / "run").exists()
