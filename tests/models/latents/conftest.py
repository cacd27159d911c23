"""Pictures to make data sets of."""

import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def draw():
    """Saves a picture of this width and height, which differs from every earlier one."""
    rng = np.random.default_rng(0)

    def draw(path, size=(40, 32)):
        path.parent.mkdir(parents=True, exist_ok=True)
        picture = Image.fromarray(rng.integers(256, size=(size[1], size[0], 3), dtype=np.uint8))
        picture.save(path)
        return picture

    return draw


@pytest.fixture
def data(draw, tmp_path, monkeypatch):
    """Six pictures of two classes, in the folder `data` of the working folder."""
    monkeypatch.chdir(tmp_path)
    for index in range(6):
        draw(tmp_path / f"data/{('ant', 'bee')[index % 2]}/{index}.png")
    return tmp_path / "data"
