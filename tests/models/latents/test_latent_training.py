"""`train` on a data set of latents, and `sample --vae`."""

import json
import shutil
from pathlib import Path

import numpy as np
import orbax.checkpoint as ocp
import pytest
from PIL import Image

QUICK = ["--batch", 4, "--preview-every", 0]
DRAW = ["--count", 2, "--steps", 2]


@pytest.fixture
def dataset(splashdown, model, data):
    def dataset(output, *flags):
        splashdown("dataset", model("sd-vae"), data, "-o", output, "--size", "32x32", *flags)

    return dataset


def test_samples_and_previews_are_decoded(splashdown, model, dataset):
    dataset("set")
    splashdown("train", "set", "-o", "run", "--steps", 2, "--batch", 4)
    assert Image.open("run/previews/step-0000002.png").size == (10 * 34 - 2, 3 * 34 - 2)
    words = ["sample", "run", "--class", "bee", *DRAW, "--size", "64x32"]
    assert "give --vae" in splashdown(*words, status=2).stderr
    splashdown(*words, "-o", "raw.npy")
    splashdown("decode", model("sd-vae"), "raw.npy", "-o", "decoded.npy")
    said = splashdown(*words, "--vae", model("sd-vae"), "-o", "pictures.npy").stderr
    assert "warning" not in said and np.load("pictures.npy").shape == (2, 3, 32, 64)
    np.testing.assert_array_equal(np.load("pictures.npy"), np.load("decoded.npy"))
    assert "latents have 16" in splashdown(*words, "--vae", model("image-vae"), status=2).stderr
    # The model alone, in one file, still knows what it draws.
    splashdown("convert", "run", "alone.safetensors", "--item", "ema")
    splashdown("sample", "alone.safetensors", *words[2:], "-o", "again.npy")
    np.testing.assert_array_equal(np.load("again.npy"), np.load("raw.npy"))


def test_how_the_latents_are_stored_makes_no_difference(splashdown, dataset):
    drawn = []
    variants = [[], ["--format=tfrecord", "--channels-last"], ["--normalize=sd", "--dtype=float16"]]
    for index, flags in enumerate(variants):
        dataset(f"set{index}", "--samples-per-shard", 2 + index, *flags)
        splashdown(
            "train", f"set{index}", "-o", f"run{index}", "--steps=2", "--objective=v", *QUICK
        )
        splashdown("sample", f"run{index}", *DRAW, "-o", "raw.npy", "--force")
        drawn.append(np.load("raw.npy"))
    np.testing.assert_allclose(drawn[1], drawn[0], atol=1e-4)
    np.testing.assert_allclose(drawn[2], drawn[0], atol=2e-2)


def test_a_resumed_run_has_the_bits_of_one_that_never_stopped(splashdown, dataset):
    dataset("set")
    dataset("flipped", "--flip")
    splashdown("train", "set", "-o", "whole", "--steps", 4, "--save-every", 2, *QUICK)
    shutil.copytree("whole", "resumed")
    shutil.rmtree("resumed/4")
    for other in ["flipped", "data"]:
        splashdown("train", other, "-o", "resumed", "--resume", status=2)
    splashdown("train", "set", "-o", "resumed", "--resume", "--threads", 1)
    splashdown("diff", "whole", "resumed")
    splashdown("train", "flipped", "-o", "tuned", "--init", "whole", "--steps", 1, *QUICK)
    before, after = (
        json.loads(Path(it, "splashdown.json").read_text()) for it in ["whole", "tuned"]
    )
    assert before["latents"] == after["latents"]


def test_what_cannot_be_trained_on_is_refused(splashdown, dataset):
    dataset("set")
    for words, cause in [
        (["set", "--flip", "true"], "dataset --flip"),
        (["set", "--size", "64x64"], "cannot be resized"),
        (["data", "--vae", "vae"], "--vae is for"),
    ]:
        assert cause in splashdown("train", *words, "-o", "run", status=2).stderr
    with open("set/latents-000000.tar", "r+b") as shard:
        shard.seek(700)
        shard.write(bytes(4))
        shard.flush()
        assert "its checksum" in splashdown("train", "set", "-o", "run", status=2).stderr
        shard.truncate(3000)
    assert "has 3000 bytes" in splashdown("train", "set", "-o", "run", status=2).stderr


def test_a_step_that_flax_adds_has_the_runs_settings(splashdown, dataset, tmp_path):
    dataset("set")
    splashdown("train", "set", "-o", "run", "--steps", 2, "--objective", "flow", *QUICK)
    splashdown("sample", "run", *DRAW, "-o", "before.npy")
    with ocp.CheckpointManager(tmp_path / "run") as manager:
        ema = manager.restore(2, args=ocp.args.Composite(ema=ocp.args.StandardRestore()))["ema"]
        manager.save(3, args=ocp.args.Composite(ema=ocp.args.StandardSave(ema)))
    # An older release kept the settings only in each step, and a manager may remove those steps.
    shutil.copytree("run", "older")
    Path("older/splashdown.json").unlink()
    shutil.rmtree("run/2")
    for location in ["run", "run/3", "run/3/ema", "older"]:
        splashdown("sample", location, *DRAW, "-o", "after.npy", "--force")
        np.testing.assert_array_equal(np.load("after.npy"), np.load("before.npy"), location)
