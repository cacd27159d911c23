"""Turn Fashion-MNIST into a .npz file that `splashdown train` takes.

    python scripts/make_fashion_mnist.py fashion.npz

The pictures and their labels are Zalando Research's, under the MIT licence. Debian's package
dataset-fashion-mnist installs them. Prints the classes' names, as --class-names takes them.
"""

import argparse
import gzip
import json
from pathlib import Path

import numpy as np

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
CLASSES = [
    "t-shirt", "trouser", "pullover", "dress", "coat",
    "sandal", "shirt", "sneaker", "bag", "ankle-boot",
]  # fmt: skip


def read_idx(file: Path) -> np.ndarray:
    data = gzip.decompress(file.read_bytes())
    shape = np.frombuffer(data, ">u4", count=data[3], offset=4)
    return np.frombuffer(data, np.uint8, offset=4 + shape.nbytes).reshape(shape)


def load(folder: Path, part: str) -> tuple[np.ndarray, np.ndarray]:
    """The pictures, as N, 28, 28, and the labels of the part `train` or `t10k`."""
    return (
        read_idx(folder / f"{part}-images-idx3-ubyte.gz"),
        read_idx(folder / f"{part}-labels-idx1-ubyte.gz"),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--data", type=Path, default=DEBIAN_FOLDER, help="the four .gz files")
    args = parser.parse_args()
    images, labels = load(args.data, "train")
    np.savez(args.output, images=images[..., None], labels=labels)
    print(json.dumps(CLASSES))


if __name__ == "__main__":
    main()
