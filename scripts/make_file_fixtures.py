"""Write the files under fixtures/files with real PyTorch, NumPy and safetensors.

    python scripts/make_file_fixtures.py

Every array is a view of 0, 1, 2 and so on, so the tests know its values.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures" / "files"


class Trap:
    """Would make a file if its pickle were ever run."""

    def __reduce__(self) -> tuple[Any, ...]:
        return open, ("the-pickle-was-run", "w")


def save_torch() -> None:
    grid = torch.arange(6.0).reshape(2, 3)
    model = {
        "layer.weight": torch.nn.Parameter(grid),
        "layer.turned": grid.T,
        "layer.column": grid[:, 1],
        "layer.repeated": grid[0].expand(2, 3),
        "half": grid.bfloat16(),
        "tiny": grid.to(torch.float8_e4m3fn),
    }
    extras = {"args": argparse.Namespace(lr=1), "trap": Trap(), "size": grid.shape}
    torch.save({"model": model, "epoch": 3, "name": "run", **extras}, FIXTURES / "state.pt")
    torch.save(grid.half(), FIXTURES / "tensor.pt")
    torch.save(torch.nn.Linear(1, 1), FIXTURES / "module.pt")
    latent = {"latent_tensor": grid, "latent_format_version_0": torch.tensor([])}
    save_file(latent, FIXTURES / "comfy.latent")


def save_shards() -> None:
    folder = FIXTURES / "shards"
    folder.mkdir(exist_ok=True)
    files = {name: f"model-0000{n}-of-00002.safetensors" for n, name in enumerate("ab", 1)}
    for name, file in files.items():
        save_file({name: torch.arange(6.0).reshape(2, 3)}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))


def save_numpy() -> None:
    grid = np.arange(6).reshape(2, 3)
    np.save(FIXTURES / "fortran.npy", np.asfortranarray(grid.astype(">f8")))
    np.savez(FIXTURES / "plain.npz", a=grid.astype(np.uint8), b=grid.astype(np.float32))
    np.savez_compressed(FIXTURES / "deflated.npz", a=grid, b=np.asfortranarray(grid))


if __name__ == "__main__":
    FIXTURES.mkdir(parents=True, exist_ok=True)
    save_torch()
    save_shards()
    save_numpy()
