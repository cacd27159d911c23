"""The models, at their published widths and on one thread.

Beside a command, the peer loads the model too. Beside a `Model`, both sides are warm.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import peers
import splashdown
from PIL import Image, ImageOps

from .inputs import one_thread_torch
from .row import Array, Case, Race, both_faces, near, row

ONE_THREAD = ("--threads", 1)


def weights_of(case: Case, model: str) -> Path:
    path = case.bench.folder / model
    if not path.exists():
        peers.write_model(path, model, tiny=False)
    return path


def peer(case: Case, job: str, is_command: bool) -> Callable[[Array], Array]:
    """What runs the job, such as `image-encode`, in torch."""
    torch = one_thread_torch()
    from torch_models import channels_last

    def load() -> Any:
        return peers.torch_module(job, weights_of(case, job.split("-")[0]), False, torch.float32)

    loaded = None if is_command else load()

    def run(x: Array) -> Array:
        module = loaded or load()
        with torch.inference_mode():
            return np.asarray(module(channels_last(torch.from_numpy(x))))

    return run


def sides(case: Case, small: int, large: int) -> list[int]:
    """A height and a width of about the given length, in multiples of 8."""
    return [case.by_size(small, large) + 8 * case.between(0, 1) for _ in range(2)]


def saved_input(case: Case, *shape: int) -> Path:
    file = case.bench.scratch("input.npy")
    np.save(file, np.tanh(50 * case.weights(*shape)))
    return file


def vae_input(case: Case, verb: str) -> Path:
    height, width = sides(case, 24, 72)
    shape = (16, height // 8, width // 8) if verb == "decode" else (3, height, width)
    return saved_input(case, 1, *shape)


@both_faces("decode", "diffusers", "decode", loads_model=True)
@both_faces("encode", "diffusers", "encode", loads_model=True)
def vae(case: Case, verb: str, is_command: bool) -> Race:
    weights = weights_of(case, "image")
    file = vae_input(case, verb)
    x = np.load(file)
    theirs = peer(case, f"image-{verb}", is_command)
    output = case.outputs / "ours.npy"

    def agree(ours: Array, wanted: Array) -> bool:
        # Only splashdown clamps the pixels that it decodes.
        return near((np.load(output) if is_command else ours).clip(-1, 1), wanted.clip(-1, 1))

    if is_command:
        words = verb, weights, file, "-o", output, *ONE_THREAD
        return Race(lambda: case.call(*words), lambda: theirs(x), agree)
    run = getattr(splashdown.Model(weights, threads=1), verb)
    return Race(lambda: run(x), lambda: theirs(x), agree)


@row("decode-files", "diffusers", "decode")
@row("encode-files", "diffusers", "encode")
def vae_on_files(case: Case, verb: str) -> Race:
    file = vae_input(case, verb)
    run = getattr(splashdown.Model(weights_of(case, "image"), threads=1), f"{verb}_files")
    by_torch = peer(case, f"image-{verb}", False)
    ours, theirs = (case.outputs / f"{side}.npy" for side in ("ours", "theirs"))
    return Race(
        lambda: run(file, ours),
        lambda: np.save(theirs, by_torch(np.load(file))),
        lambda *_: near(np.load(ours).clip(-1, 1), np.load(theirs).clip(-1, 1)),
    )


@both_faces("roundtrip", "diffusers", loads_model=True)
def roundtrip(case: Case, is_command: bool) -> Race:
    torch = one_thread_torch()
    from diffusers import AutoModel

    weights = weights_of(case, "image")
    file = saved_input(case, 1, 3, *sides(case, 16, 56))
    output = case.outputs / "ours.npy"
    loaded: Any = None if is_command else AutoModel.from_pretrained(str(weights))

    def theirs() -> Any:
        model = loaded or AutoModel.from_pretrained(str(weights))
        with torch.inference_mode():
            return model(torch.from_numpy(np.load(file))).sample.clamp(-1, 1)

    def agree(_: object, wanted: Array) -> bool:
        return near(np.load(output).clip(-1, 1), wanted)

    if is_command:
        words = "roundtrip", weights, file, "-o", output, *ONE_THREAD
        return Race(lambda: case.call(*words), theirs, agree)
    model = splashdown.Model(weights, threads=1)
    return Race(lambda: model.roundtrip(file, output), theirs, agree)


@both_faces("dataset", "Pillow and diffusers", does_less="writes no shards", loads_model=True)
def dataset(case: Case, is_command: bool) -> Race:
    weights = weights_of(case, "image")
    count = case.by_size(2, 8)

    def make(case: Case, path: Path) -> None:
        (path / "things").mkdir(parents=True)
        for index in range(count):
            coarse = Image.fromarray(case.random.integers(256, size=(6, 8, 3), dtype=np.uint8))
            size = case.between(400, 600), case.between(300, 400)
            coarse.resize(size).save(path / f"things/{index}.jpg")

    photos = case.shared("photos", make)
    output = case.outputs / "latents"
    encode = peer(case, "image-encode", is_command)

    def theirs() -> Array:
        fitted = [ImageOps.fit(Image.open(file), (32, 32)) for file in photos.glob("*/*.jpg")]
        return encode(np.array(fitted, np.float32).transpose(0, 3, 1, 2) / 127.5 - 1)

    def agree(_: object, latents: Array) -> bool:
        return len(latents) == count and any(output.glob("*.tar"))

    if is_command:
        words = "dataset", weights, photos, "-o", output, "--size", "32x32", *ONE_THREAD
        return Race(lambda: case.call(*words), theirs, agree)
    model = splashdown.Model(weights, threads=1)
    return Race(lambda: splashdown.dataset(model, photos, output, size=32), theirs, agree)


def noisy_input(case: Case) -> Path:
    return saved_input(case, case.by_size(1, 4), 3, *sides(case, 8, 48))


@both_faces("predict", "torch", loads_model=True)
def predict(case: Case, is_command: bool) -> Race:
    weights = weights_of(case, "unet")
    file = noisy_input(case)
    x = np.load(file)
    theirs = peer(case, "unet-forward", is_command)
    if not is_command:
        model = splashdown.Model(weights, threads=1)
        return Race(lambda: model.predict(x, peers.TIME, 0), lambda: theirs(x), near)
    output = case.outputs / "ours.npy"
    words = "predict", weights, "--x", file, "--t", peers.TIME, "--labels", 0, "-o", output
    return Race(
        lambda: case.call(*words, *ONE_THREAD),
        lambda: theirs(x),
        lambda _, wanted: near(np.load(output), wanted),
    )


@both_faces("sample", "torch", does_less="makes only the forward passes", loads_model=True)
def sample(case: Case, is_command: bool) -> Race:
    steps = 5
    weights = weights_of(case, "unet")
    file = noisy_input(case)
    x = np.load(file)
    forward = peer(case, "unet-forward", False)
    model = splashdown.Model(weights, threads=1)
    output = case.outputs / "ours.npy"

    def ours() -> Any:
        if not is_command:
            return model.sample(len(x), noise=x, sampler="ddim", steps=steps, classes=0, guidance=1)
        flags = "--sampler", "ddim", "--steps", steps, "--class", 0, "--guidance", 1
        case.call("sample", weights, "--noise", file, *flags, "-o", output, *ONE_THREAD)
        return np.load(output)

    return Race(
        ours,
        lambda: [forward(x) for _ in range(steps)],
        lambda pictures, _: pictures.shape == x.shape and np.isfinite(pictures).all(),
    )


@both_faces(
    "train",
    "torch",
    does_less="reads no data, keeps no average and saves nothing",
    loads_model=True,
)
def train(case: Case, is_command: bool) -> Race:
    steps = 5
    batch = case.by_size(1, 4)
    side = sides(case, 16, 40)[0]
    pictures = case.bench.scratch("pictures.npz")
    peers.write_pictures(pictures, side)
    x = saved_input(case, batch, 3, side, side)
    step = peers.torch_trains(weights_of(case, "unet"), x, False, "f32")
    one_thread_torch()
    run = case.outputs / "run"

    def ours() -> object:
        if not is_command:
            return splashdown.train(
                pictures, run, steps=steps, batch=batch, preview_every=0, threads=1
            )
        flags = "--steps", steps, "--batch", batch, "--preview-every", 0
        return case.call("train", pictures, "-o", run, *flags, *ONE_THREAD)

    return Race(
        ours,
        lambda: [step() for _ in range(steps)],
        lambda _, losses: splashdown.open(run).step == steps and np.isfinite(losses).all(),
    )
