"""Every long call reports to `progress` and stays within `max_memory`."""

import logging
from pathlib import Path

import numpy as np
import pytest
import splashdown as sd
from splashdown.numpy import load_file

TREE = {"w": np.ones((64, 64), np.float32), "b": np.zeros(64, np.float32)}
BYTES = 65 * 64 * 4
CALLS = {
    "convert": (lambda **it: sd.convert("run", "out", **it), "converting", BYTES),
    "average": (lambda **it: sd.average("run", "out", last=2, **it), "averaging", BYTES),
    "verify": (lambda **it: sd.verify("run", **it), "verifying", BYTES),
    "diff": (lambda **it: sd.diff("run/1", "run/2", **it), "comparing", 2 * BYTES),
    "history": (lambda **it: sd.history("run", **it), "measuring", 2),
    "load": (lambda **it: sd.load("run", **it), "reading", BYTES),
    "load_file": (lambda **it: load_file("run", **it), "reading", BYTES),
    "save": (lambda **it: sd.save("out", TREE, **it), "saving", BYTES),
}


@pytest.fixture(autouse=True)
def run(in_scratch_folder):
    sd.save("tree", TREE)
    for step in (1, 2):
        sd.convert("tree", "run", as_step=step)


@pytest.mark.parametrize("name", CALLS)
def test_progress_reaches_the_total(name):
    call, work, total = CALLS[name]
    heard = []
    call(progress=lambda *it: heard.append(it), max_memory="128MiB")
    assert heard[-1] == (work, total, total)
    assert heard == sorted(heard)


@pytest.mark.parametrize("name", CALLS)
def test_too_little_memory_is_refused_and_binds_no_later_call(name):
    call, *_ = CALLS[name]
    with pytest.raises(ValueError, match=r"needs at least \d+ MiB of memory, and 1 MiB"):
        call(max_memory="1MiB")
    assert not Path("out").exists()
    call()


def test_arrays_through_a_vae_report_each_picture(model):
    heard = []
    vae = sd.Model(model("sd-vae"))
    latents = vae.encode(np.zeros((2, 3, 16, 16)), progress=lambda *it: heard.append(it))
    vae.decode(latents, progress=lambda *it: heard.append(it))
    assert heard == [(work, done, 2) for work in ("encoding", "decoding") for done in range(3)]


def test_a_models_method_takes_a_limit_of_its_own(model):
    unet = sd.Model(model("unet"))
    options = {"steps": 1, "sampler": "ddim"}
    for sample in (unet.sample, lambda count, **it: sd.sample(model("unet"), count, **it)):
        with pytest.raises((ValueError, RuntimeError), match="memory"):
            sample(1, max_memory="1KiB", **options)
    assert np.array_equal(unet.sample(1, **options), unet.sample(1, max_memory="1GiB", **options))


def test_load_and_diff_choose_and_reshape_as_convert_does(caplog):
    rule = 'match = "w", rename = "v", note = "a guess"'
    with caplog.at_level(logging.INFO, "splashdown"):
        tree = sd.load("run", rule=rule, dtype="f16")
    assert {name: it.dtype for name, it in tree.items()} == {"b": np.float16, "v": np.float16}
    assert caplog.messages == ["w: a guess"]
    sd.save("other", {**TREE, "b": np.ones(64, np.float32)})
    assert not sd.diff("run", "other").same
    assert sd.diff("run", "other", step=1, include="w").same
    with pytest.raises(TypeError, match="`open`"):
        sd.diff(sd.open("run"), "other", include="w")
