"""The jobs on files: `dataset`, `train`, and a VAE on folders."""

import signal
import threading
from pathlib import Path

import numpy as np
import pytest
import splashdown as sd
from PIL import Image

pytestmark = pytest.mark.usefixtures("pictures")


@pytest.fixture
def pictures(in_scratch_folder):
    rng = np.random.default_rng(0)
    for index in range(4):
        folder = Path("data", "cat" if index < 2 else "dog")
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(32, 40, 3), dtype=np.uint8)).save(
            folder / f"{index}.png"
        )


def test_a_data_set_is_the_commands(splashdown, model):
    Path("data/dog/broken.png").write_text("no picture")
    heard = []
    with pytest.warns(UserWarning, match="skipped dog/broken.png") as warnings:
        made = sd.dataset(
            model("sd-vae"),
            "data",
            "set",
            size="32x16",
            flip=True,
            progress=lambda *it: heard.append(it),
        )
    assert warnings[0].filename == __file__
    assert (made.samples, made.classes, [*made.skipped]) == (8, ["cat", "dog"], ["dog/broken.png"])
    assert heard[-1] == ("encoding", 10, 10)
    splashdown(
        "dataset", model("sd-vae"), "data", "-o", "other", "--size=32x16", "--flip", status=1
    )
    assert Path(made.shards[0]).read_bytes() == Path("other/latents-000000.tar").read_bytes()
    with pytest.raises(ValueError, match="`flip` true, not false"):
        sd.dataset(model("sd-vae"), "data", "set", size="32x16")
    with pytest.raises(ValueError, match="float16"):
        sd.dataset(model("sd-vae"), "data", "new", size=32, dtype="int8")


def test_training_calls_back_and_can_be_stopped_and_resumed(splashdown, model):
    sd.dataset(model("sd-vae"), "data", "set", size=32)
    seen = []

    def callback(metrics):
        assert threading.current_thread() is threading.main_thread()
        seen.append(metrics)
        return metrics.step == 2

    assert sd.train("set", "run", steps=4, batch=2, preview_every=0, callback=callback) == 2
    assert sd.train("set", "run", resume=True, callback=callback) == 4
    splashdown("train", "set", "-o", "other", "--steps=4", "--batch=2", "--preview-every=0")
    splashdown("diff", "run", "other")
    logged = np.loadtxt("other/metrics.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(seen, logged[:, :4], rtol=1e-6)

    heard = set()
    drawn = sd.sample(
        "run",
        2,
        classes="dog",
        steps=2,
        vae=model("sd-vae"),
        channels_last=True,
        progress=lambda work, *_: heard.add(work),
    )
    splashdown(
        "sample",
        "run",
        "--count=2",
        "--class=dog",
        "--steps=2",
        "--vae",
        model("sd-vae"),
        "-oout.npy",
    )
    np.testing.assert_array_equal(drawn, np.moveaxis(np.load("out.npy"), 1, -1))
    assert heard == {"sampling", "decoding"}


@pytest.mark.parametrize(
    "error, fail",
    [
        (ZeroDivisionError, lambda: 1 / 0),
        (KeyboardInterrupt, lambda: signal.raise_signal(signal.SIGINT)),
    ],
)
def test_an_exception_saves_the_step_before_it_is_raised(error, fail):
    with pytest.raises(error):
        sd.train(
            "data",
            "run",
            batch=2,
            settings={"size": "8x8"},
            callback=lambda it: it.step == 3 and fail(),
        )
    assert [path.name for path in Path("run").glob("[0-9]*")] == ["3"]


def test_a_mistaken_argument_of_train_is_refused():
    for error, options in [
        (TypeError, {"step": 3}),
        (TypeError, {"lr": 1}),
        (ValueError, {"steps": -1}),
    ]:
        with pytest.raises(error):
            sd.train("data", "run", **options)
    assert not Path("run").exists()


def test_folders_of_files(model):
    vae = sd.Model(model("sd-vae"))
    assert vae.encode_files("data", "latents/", posterior="sample", seed=3) == (4, 0, 0)
    assert vae.decode_files("latents", "pictures", size="24x16") == (4, 0, 0)
    assert Image.open("pictures/dog/3.png").size == (24, 16)
    psnr = vae.roundtrip("data/cat/0.png", "back.npy")
    error = np.moveaxis(np.load("back.npy")[0], 0, -1).clip(-1, 1) - (
        np.array(Image.open("data/cat/0.png")) / 127.5 - 1
    )
    assert psnr == pytest.approx(10 * np.log10(4 / np.mean(error**2)), abs=1e-3)


def test_the_posterior_the_layout_and_the_clamp(model, expected):
    vae, known = sd.Model(model("video-vae")), expected("video-vae")
    pixels = np.moveaxis(known["pixels"], 1, -1)
    moments = vae.encode(pixels, posterior="moments", channels_last=True)
    np.testing.assert_allclose(moments[..., :16], np.moveaxis(known["encoded"], 1, -1), atol=1e-4)
    sample = vae.encode(pixels, posterior="sample", seed=1, channels_last=True)
    assert np.std((sample - moments[..., :16]) / moments[..., 16:]) == pytest.approx(1, abs=0.15)
    free = vae.decode(known["latent"], clamp=False)
    assert np.abs(free).max() > 1
    np.testing.assert_allclose(free.clip(-1, 1), known["decoded"], atol=2e-4)
