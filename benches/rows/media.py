"""Pictures and videos, into and out of a VAE so small that its own time hardly counts."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from .row import Array, Case, Race, command_row, near

VAE = Path(__file__).parents[2] / "fixtures/models/sd-vae/checkpoint"
FITTED = 32


def photograph(case: Case, width: int, height: int) -> Image.Image:
    """Smooth shapes with some grain, which compress about as well as a photograph."""
    coarse = case.random.integers(8, 248, (height // 24, width // 24, 3), np.uint8)
    smooth = np.array(Image.fromarray(coarse).resize((width, height), Image.Resampling.BILINEAR))
    return Image.fromarray(
        smooth + case.random.integers(8, size=(height, width, 1), dtype=np.uint8)
    )


def fitted(picture: Image.Image) -> Array:
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture)
    return np.array(ImageOps.fit(picture.convert("RGB"), (FITTED, FITTED)))


def dataset_of(case: Case, data: Path) -> str:
    output = case.outputs / "latents"
    case.call("dataset", VAE, data, "-o", output, "--size", f"{FITTED}x{FITTED}")
    return (output / "manifest.json").read_text()


@command_row("dataset-jpeg", "Pillow", "jpg", "RGB", sizes=["large"])
@command_row("dataset-grey-jpeg", "Pillow", "jpg", "L", sizes=["large"])
@command_row("dataset-webp", "Pillow", "webp", "RGB", sizes=["large"])
@command_row("dataset-transparent-png", "Pillow", "png", "RGBA", sizes=["large"])
def pictures(case: Case, extension: str, mode: str) -> Race:
    count = 24

    def make(case: Case, path: Path) -> None:
        path.mkdir()
        for index in range(count):
            picture = photograph(case, case.between(1000, 1600), case.between(700, 1100))
            if mode == "RGBA":
                picture.putalpha(Image.linear_gradient("L").resize(picture.size))
            picture.convert(mode).save(path / f"{index}.{extension}", compress_level=1, method=0)

    data = case.shared(f"pictures-{mode}-{extension}", make)
    return Race(
        lambda: dataset_of(case, data),
        lambda: [fitted(Image.open(file)) for file in data.iterdir()],
        lambda manifest, read: json.loads(manifest)["contents"]["samples"] == len(read) == count,
    )


def ffmpeg(*words: object) -> bytes:
    return subprocess.check_output(["ffmpeg", "-nostdin", "-v", "error", *map(str, words)])


def video(case: Case, container: str) -> Race:
    width, height = 2 * case.between(300, 420), 2 * case.between(180, 240)
    count = case.between(40, 60)
    data = case.bench.scratch("video")
    data.mkdir()
    file = data / f"clip.{container}"
    source = f"testsrc2=size={width}x{height}"
    ffmpeg("-f", "lavfi", "-i", source, "-frames:v", count, "-deadline", "realtime", file)

    def theirs() -> list[Array]:
        raw = ffmpeg("-i", file, "-pix_fmt", "rgb24", "-f", "rawvideo", "-")
        frames = np.frombuffer(raw, np.uint8).reshape(-1, height, width, 3)
        return [fitted(Image.fromarray(frame)) for frame in frames]

    def agree(manifest: str, frames: list[Array]) -> bool:
        return len(frames) == count and count in json.loads(manifest)["contents"]["shape"]

    return Race(lambda: dataset_of(case, data), theirs, agree)


if shutil.which("ffmpeg"):
    command_row("dataset-mp4", "ffmpeg and Pillow", "mp4", sizes=["large"])(video)
    command_row("dataset-webm", "ffmpeg and Pillow", "webm", sizes=["large"])(video)


@command_row("decode-to-jpeg", "the same to .npy, and Pillow", sizes=["large"])
def write_jpeg(case: Case) -> Race:
    latents = case.bench.scratch("latents.npy")
    np.save(latents, 50 * case.weights(1, 4, case.between(40, 60), case.between(50, 70)))
    ours, theirs, pixels = (case.outputs / name for name in ("ours.jpg", "theirs.jpg", "x.npy"))

    def by_pillow() -> None:
        case.call("decode", VAE, latents, "-o", pixels)
        levels = (np.load(pixels)[0] * 127.5 + 128).clip(0, 255).astype(np.uint8)
        Image.fromarray(levels.transpose(1, 2, 0)).save(theirs, quality=95, subsampling="4:4:4")

    return Race(
        lambda: case.call("decode", VAE, latents, "-o", ours),
        by_pillow,
        lambda *_: near(Image.open(ours), Image.open(theirs), 0.1),
    )
