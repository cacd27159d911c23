"""`dataset`, beside the loop that DiT's ports use: a DataLoader, Pillow and diffusers."""

import io
import re
import subprocess
import sys
import tarfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness import Bench, Timing, Work, apart, job, remove
from peers import THREADS

from models import checkpoint_of

# The usual size of a picture in ImageNet.
PICTURE = (500, 375)
PEER_BATCH = 8


def write_pictures(folder: Path, count: int) -> None:
    import numpy as np
    from PIL import Image

    rng = np.random.default_rng(0)
    (folder / "class").mkdir(parents=True)
    for index in range(count):
        coarse = Image.fromarray(rng.integers(256, size=(60, 80, 3), dtype=np.uint8))
        coarse.resize(PICTURE).save(folder / f"class/{index:04}.jpg", quality=90)


def write_diffusers(path: Path, bench: Bench, checkpoint: Path) -> None:
    bench.call("convert", checkpoint, path, "--preset", "diffusers", "--normalize", "flux")


class Crops:
    def __init__(self, folder: Path, side: int) -> None:
        self.paths, self.side = sorted(folder.rglob("*.jpg")), side

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Any:
        import numpy as np
        from PIL import Image

        picture, side = Image.open(self.paths[index]).convert("RGB"), self.side
        while min(picture.size) >= 2 * side:
            halves = picture.width // 2, picture.height // 2
            picture = picture.resize(halves, Image.Resampling.BOX)
        width, height = (round(length * side / min(picture.size)) for length in picture.size)
        array = np.array(picture.resize((width, height), Image.Resampling.BICUBIC), np.float32)
        top, left = (height - side) // 2, (width - side) // 2
        return array[top : top + side, left : left + side] / 127.5 - 1


def diffusers_encodes(vae: Path, folder: Path, side: int, output: Path) -> Work:
    import diffusers
    import numpy as np
    import torch

    # Channels last is torch's faster layout on a CPU.
    model: Any = diffusers.AutoencoderKL.from_pretrained(vae)
    model = model.to(memory_format=torch.channels_last)
    crops: Any = Crops(folder, side)

    def run() -> None:
        batches = []
        loader = torch.utils.data.DataLoader(
            crops, PEER_BATCH, num_workers=THREADS, multiprocessing_context="fork"
        )
        with torch.inference_mode():
            for pixels in loader:
                posterior = model.encode(pixels.permute(0, 3, 1, 2)).latent_dist
                batches.append(torch.cat([posterior.mean, posterior.std], 1).numpy())
        np.save(output, np.concatenate(batches))

    return run


def distance(shard: Path, theirs: Path) -> float:
    """The relative L2 distance between the two sides' moments."""
    import numpy as np

    with tarfile.open(shard) as archive:
        files = [file.read() for file in map(archive.extractfile, archive) if file]
    # Each sample is its moments, its class, and JSON in which the source's name decides the order.
    samples = sorted(zip(files[2::3], files[::3], strict=True))
    ours, wanted = np.stack([np.load(io.BytesIO(npy)) for _, npy in samples]), np.load(theirs)
    return float(np.linalg.norm(ours - wanted) / np.linalg.norm(wanted))


@job("dataset-256", 256, 32)
@job("dataset-64", 64, 384)
def dataset(bench: Bench, side: int, count: int) -> list[Timing]:
    if bench.tiny:
        side, count = side // 8, 4
    pictures = bench.made(f"jpegs-{count}", write_pictures, count)
    vae = bench.made("image-diffusers", write_diffusers, bench, checkpoint_of(bench, "image"))
    output, theirs = bench.scratch("latents"), bench.scratch("theirs.npy")
    words = ["dataset", vae, pictures, "-o", output, "--size", side, "--precision", bench.precision]
    ours = bench.ours(*words, output=output)

    remove(output)
    start, command = time.perf_counter(), [bench.binary, *words, "--profile"]
    profile = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)
    [milliseconds] = re.findall(r"^total +\d+ +\d+ +([\d.]+)", profile.stderr, re.MULTILINE)
    excess = (time.perf_counter() - start) / (float(milliseconds) / 1000) - 1
    note = f"{count / ours.seconds:.1f} pictures/s, {excess:.1%} over the VAE's own time"

    peer = bench.cold("diffusers", diffusers_encodes, vae, pictures, side, theirs)
    # Two JPEG decoders differ by a level or so in each pixel.
    if not (found := apart(distance, output / "latents-000000.tar", theirs)) < 0.1:
        sys.exit(f"dataset: splashdown's moments are {found:.1e} from diffusers'")
    return [replace(ours, note=note), peer]
