"""Judge the samples of a model of Fashion-MNIST: are they of the class asked for, and are they new?

    python scripts/judge_fashion_samples.py MODEL [-- FLAGS OF splashdown sample]

A small torch classifier, which shares nothing with splashdown, learns from the real training
pictures. It must score 88% on the real test pictures, and give the requested class to 85% of the
samples. Distances are Euclidean, between pictures in [0, 1]. Needs torch.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from make_fashion_mnist import CLASSES, DEBIAN_FOLDER, load
from torch import Tensor, nn

EPOCHS, BATCH = 2, 128


def real(folder: Path, part: str) -> tuple[Tensor, Tensor]:
    images, labels = load(folder, part)
    return torch.tensor(images)[:, None] / 255, torch.tensor(labels).long()


def sampled(args: argparse.Namespace) -> tuple[Tensor, Tensor]:
    """The pictures take the classes in turn, and are rounded to bytes as real ones are."""
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "samples.npy")
        words = ["sample", args.model, "--count", str(args.count), "--class", ",".join(CLASSES)]
        subprocess.run([args.bin, *words, "-o", file, *args.flags], check=True)
        levels = (torch.tensor(np.load(file)).clamp(-1, 1) * 127.5 + 127.5).round()
    return levels / 255, torch.arange(args.count) % len(CLASSES)


def classifier(images: Tensor, labels: Tensor, cache: Path | None) -> nn.Module:
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1), nn.MaxPool2d(2), nn.BatchNorm2d(16), nn.ReLU(),
        nn.Conv2d(16, 32, 3, padding=1), nn.MaxPool2d(2), nn.BatchNorm2d(32), nn.ReLU(),
        nn.Flatten(), nn.Linear(32 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, len(CLASSES)),
    ).to(memory_format=torch.channels_last)  # fmt: skip
    if cache and cache.exists():
        model.load_state_dict(torch.load(cache))
    else:
        batches = [
            part for _ in range(EPOCHS) for part in torch.split(torch.randperm(len(images)), BATCH)
        ]
        optimiser = torch.optim.AdamW(model.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, total_steps=len(batches))
        for batch in batches:
            optimiser.zero_grad()
            torch.autograd.backward(
                nn.functional.cross_entropy(model(images[batch]), labels[batch])
            )
            optimiser.step()
            schedule.step()
        if cache:
            torch.save(model.state_dict(), cache)
    return nn.Module.eval(model)


@torch.no_grad()
def agrees(model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    return (
        torch.cat([model(part).argmax(1) for part in torch.split(images, 500)]) == labels
    ).float()


def nearest(images: Tensor, among: Tensor) -> str:
    """Of the distances from each picture to its nearest in `among`, other than itself."""
    rank = 2 if images is among else 1
    parts = torch.split(images.flatten(1), 250)
    found = torch.cat([torch.cdist(part, among.flatten(1)).kthvalue(rank).values for part in parts])
    return f"least {found.min():.2f}, 5% {found.quantile(0.05):.2f}, median {found.median():.2f}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("flags", nargs="*")
    parser.add_argument("--bin", default="target/release/splashdown")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--data", type=Path, default=DEBIAN_FOLDER, help="the four .gz files")
    parser.add_argument("--classifier", type=Path, help="a file to keep its weights in")
    args = parser.parse_intermixed_args()
    (train, train_labels), (test, test_labels) = real(args.data, "train"), real(args.data, "t10k")
    model = classifier(train, train_labels, args.classifier)
    accuracy = float(agrees(model, test, test_labels).mean())
    print(f"classifier on {len(test)} real test pictures: {accuracy:.1%}", flush=True)

    samples, asked = sampled(args)
    hits = agrees(model, samples, asked)
    print(f"requested class in {len(samples)} samples: {hits.mean():.1%}")
    print(", ".join(f"{name} {hits[asked == at].mean():.0%}" for at, name in enumerate(CLASSES)))
    for name, images in {"samples": samples, "test pictures": test[: len(samples)]}.items():
        print(f"{name} to the nearest training picture: {nearest(images, train)}")
        print(f"{name} to the nearest of each other: {nearest(images, images)}")
    return 0 if accuracy >= 0.88 and hits.mean() >= 0.85 else 1


if __name__ == "__main__":
    sys.exit(main())
