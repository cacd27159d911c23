"""Writes `fixtures/jpeg/`: one small photo in each of the ways that Pillow can store a JPEG."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image

FOLDER = Path(__file__).parents[1] / "fixtures/jpeg"


def main() -> None:
    random = np.random.default_rng(0)
    coarse = Image.fromarray(random.integers(30, 210, (3, 4, 3), np.uint8))
    smooth = np.asarray(coarse.resize((101, 70), Image.Resampling.BILINEAR))
    photo = Image.fromarray(smooth + random.integers(0, 20, (70, 101, 1), np.uint8))
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    ways: dict[str, dict[str, Any]] = {
        "plain": {},
        "full-colour": {"subsampling": "4:4:4", "quality": 95},
        "restarts": {"subsampling": "4:2:2", "restart_marker_blocks": 3, "optimize": True},
        "progressive": {"progressive": True},
        "turned": {"exif": turned},
    }
    FOLDER.mkdir(exist_ok=True)
    for name, options in ways.items():
        photo.save(FOLDER / f"{name}.jpg", **options)
    photo.convert("L").save(FOLDER / "grey.jpg", progressive=True)
    photo.save(FOLDER / "rgb.jpg", keep_rgb=True, quality=20)


if __name__ == "__main__":
    main()
