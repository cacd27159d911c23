"""Train small UNets with random settings, and count how often splashdown finds those settings.

    python scripts/judge_settings_search.py WORK [--models 12] [--first 0]

Each model is sampled twice from the same noise: with its settings, and with none. The search is
right if the pictures are within 15% of each other. The shipped model is judged too. Models that
WORK holds already are not trained again. Needs scikit-image, for its photographs, and the wheel.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import splashdown
from PIL import Image, ImageDraw, ImageFont
from splashdown.numpy import load_file

SHIPPED = Path(__file__).resolve().parent.parent / "models" / "fashion-mnist"
CLASSES = 5
PICTURES = 2000
TOLERANCE = 0.15

Painter: TypeAlias = Callable[[np.random.Generator, int, int], Image.Image]


def crops(names: list[str], mode: str) -> Painter:
    """Paints a random square of one of scikit-image's photographs, which is the class."""
    import skimage

    folder = Path(skimage.__file__).parent / "data"
    photographs = [Image.open(folder / name).convert(mode) for name in names]

    def paint(rng: np.random.Generator, label: int, size: int) -> Image.Image:
        photograph = photographs[label]
        side = int(rng.integers(2 * size, min(photograph.size) * 2 // 3))
        left, top = (int(rng.integers(length - side)) for length in photograph.size)
        return photograph.resize((size, size), box=(left, top, left + side, top + side))

    return paint


def digit(rng: np.random.Generator, label: int, size: int) -> Image.Image:
    """A tilted white digit on black."""
    picture = Image.new("L", (96, 96))
    font = ImageFont.load_default(int(rng.integers(60, 90)))
    middle = tuple(rng.uniform(40, 56, 2))
    weight = int(rng.integers(1, 5))
    ImageDraw.Draw(picture).text(middle, str(label + 2), 255, font, "mm", stroke_width=weight)
    return picture.rotate(rng.uniform(-20, 20)).resize((size, size))


def icon(rng: np.random.Generator, label: int, size: int) -> Image.Image:
    """A coloured polygon on white, with as many corners as its class says."""
    picture = Image.new("RGB", (96, 96), "white")
    circle = (*rng.uniform(38, 58, 2), rng.uniform(22, 38))
    colour = tuple(rng.integers(0, 230, 3).tolist())
    ImageDraw.Draw(picture).regular_polygon(circle, label + 3, rng.uniform(0, 360), colour, "black")
    return picture.resize((size, size))


def painter(index: int) -> tuple[str, Painter]:
    coloured = ["astronaut.png", "coffee.png", "chelsea.png", "rocket.jpg", "motorcycle_left.png"]
    grey = ["camera.png", "brick.png", "coins.png", "gravel.png", "moon.png"]
    return [
        ("photographs", crops(coloured, "RGB")),
        ("digits", digit),
        ("photographs", crops(coloured, "RGB")),
        ("icons", icon),
        ("grey photographs", crops(grey, "L")),
    ][index % 5]


def random_settings(rng: np.random.Generator, index: int, channels: int) -> dict[str, Any]:
    def one_of(*choices: Any) -> Any:
        return choices[rng.integers(len(choices))]

    stable_diffusion = {"beta_schedule": "scaled_linear", "beta_start": 0.00085, "beta_end": 0.012}
    return {
        "objective": ["noise", "v", "flow", "x0"][index % 4],
        **one_of({"beta_schedule": "linear"}, {"beta_schedule": "cosine"}, stable_diffusion),
        **one_of({}, {}, {"unit_time": True}, {"unit_time": True, "time_scale": 1000}),
        "groups": one_of(1, 2, 4, 8),
        "input_groups": one_of(1, channels),
        "epsilon": one_of(1e-6, 1e-5),
        "activation": one_of("silu", "gelu", "relu"),
        "frequency_shift": one_of(0, 1),
        "sin_first": one_of(True, False),
        "time_first": one_of(True, False),
        "activate_cond": one_of(True, False),
        "stride_padding": one_of("same", "symmetric"),
        "skip_first": one_of(True, False),
        "size": one_of(20, 24, 28),
    }


def first_weights(rng: np.random.Generator, channels: int) -> dict[str, npt.NDArray[np.float32]]:
    """Random weights for the shipped architecture at half its widths, which trains faster."""
    weights = {}
    for name, shipped in load_file(SHIPPED).items():
        shape = [channels if length == 1 else length // 2 for length in shipped.shape]
        if shipped.ndim == 4:
            shape[:2] = shipped.shape[:2]
        if "embedding" in name:
            weights[name] = rng.normal(0, shape[1] ** -0.5, (CLASSES + 1, shape[1]))
        elif "kernel" in name:
            weights[name] = rng.normal(0, np.prod(shape[:-1]) ** -0.5, shape)
        else:
            weights[name] = np.full(shape, float("scale" in name))
    return {name: values.astype(np.float32) for name, values in weights.items()}


def train(binary: str, index: int, steps: int, model: Path, scratch: Path) -> None:
    rng = np.random.default_rng(index)
    _, paint = painter(index)
    channels = len(paint(rng, 0, 8).getbands())
    settings = random_settings(rng, index, channels)
    labels = np.arange(PICTURES) % CLASSES
    pictures = [paint(rng, label, settings["size"]) for label in labels.tolist()]
    images = np.stack([np.atleast_3d(np.asarray(picture)) for picture in pictures])
    np.savez(scratch / "data.npz", images=images, labels=labels)
    splashdown.save(scratch / "first", first_weights(rng, channels))
    defaults = json.loads((SHIPPED / "splashdown.json").read_text())
    settings = defaults | {"class_names": [], "guidance": 2} | settings
    (scratch / "first/splashdown.json").write_text(json.dumps(settings))
    recipe = f"--steps {steps} --save-every {steps} --batch 16 --lr 0.003 --preview-every 0".split()
    commands = [
        ["train", "data.npz", "-o", "run", "--init", "first", "--threads", "1", *recipe],
        ["convert", "run", str(model), "--item", "ema"],
    ]
    for command in commands:
        subprocess.run([binary, *command], cwd=scratch, check=True, capture_output=True)


def judge(binary: str, model: Path, scratch: Path) -> tuple[str, str]:
    """`right`, `wrong` or `refused`, and the details."""
    shutil.copytree(model, scratch / "bare", ignore=shutil.ignore_patterns("splashdown.json"))
    size = json.loads((model / "splashdown.json").read_text())["size"]
    flags = f"--count 10 --class 0,1,2,3,4 --guidance 1 --steps 20 --size {size}".split()
    drawn = []
    for source in [model, scratch / "bare"]:
        command = [binary, "sample", str(source), *flags, "-o", "drawn.npy", "--force"]
        done = subprocess.run(command, cwd=scratch, capture_output=True, text=True, check=False)
        if done.returncode:
            return "refused", done.stderr.strip()
        drawn.append(np.load(scratch / "drawn.npy"))
    off = np.linalg.norm(drawn[1] - drawn[0]) / np.linalg.norm(drawn[0])
    return "right" if off <= TOLERANCE else "wrong", f"{off:.0%} off"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="the folder that keeps the trained models")
    parser.add_argument("--models", type=int, default=12, help="how many models to train")
    parser.add_argument("--first", type=int, default=0, help="the seed of the first")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--bin", default="splashdown")
    args = parser.parse_args()
    binary = str(Path(shutil.which(args.bin) or args.bin).absolute())
    args.work.mkdir(parents=True, exist_ok=True)
    models = {"the shipped model": SHIPPED}
    for index in range(args.first, args.first + args.models):
        model = args.work.absolute() / str(index)
        models[f"{index}, on {painter(index)[0]}"] = model
        if not model.exists():
            with tempfile.TemporaryDirectory() as scratch:
                train(binary, index, args.steps, model, Path(scratch))
    verdicts: Counter[str] = Counter()
    for name, model in models.items():
        with tempfile.TemporaryDirectory() as scratch:
            verdict, details = judge(binary, model, Path(scratch))
        verdicts[verdict] += 1
        print(f"{name}: {verdict}, {details}", flush=True)
    print(", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()))


if __name__ == "__main__":
    main()
