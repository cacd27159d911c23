"""Open, check, convert and run JAX (Orbax) checkpoints without JAX.

tree = splashdown.load("run/checkpoints")           # nested NumPy arrays
rows = splashdown.open("gs://bucket/run")["params.embed"][:8]
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ._errors import DamagedError

if TYPE_CHECKING:
    from ._checkpoint import Checkpoint, Leaf, open
    from ._checks import Change, Damage, Diff, NotFinite, Report, diff, verify
    from ._convert import Converted, ConvertOptions, convert, families, family_file
    from ._dataset import Dataset, DatasetOptions, dataset
    from ._job import StepMetrics
    from ._load import load
    from ._model import Model, Psnr, Tally, decode, encode, sample
    from ._runs import History, Jump, LeafMeasures, NotFiniteStep, StepMeasures, average, history
    from ._save import save
    from ._train import train

    __version__: str

__all__ = [
    "Change",
    "Checkpoint",
    "ConvertOptions",
    "Converted",
    "Damage",
    "DamagedError",
    "Dataset",
    "DatasetOptions",
    "Diff",
    "History",
    "Jump",
    "Leaf",
    "LeafMeasures",
    "Model",
    "NotFinite",
    "NotFiniteStep",
    "Psnr",
    "Report",
    "StepMeasures",
    "StepMetrics",
    "Tally",
    "average",
    "convert",
    "dataset",
    "decode",
    "diff",
    "encode",
    "families",
    "family_file",
    "history",
    "load",
    "open",
    "sample",
    "save",
    "train",
    "verify",
]

# Names are imported on first use, so that the command never waits for NumPy.
_HOMES = {
    "_checkpoint": ("Checkpoint", "Leaf", "open"),
    "_checks": ("Change", "Damage", "Diff", "NotFinite", "Report", "diff", "verify"),
    "_convert": ("ConvertOptions", "Converted", "convert", "families", "family_file"),
    "_dataset": ("Dataset", "DatasetOptions", "dataset"),
    "_job": ("StepMetrics",),
    "_load": ("load",),
    "_model": ("Model", "Psnr", "Tally", "decode", "encode", "sample"),
    "_native": ("__version__",),
    "_runs": (
        "History",
        "Jump",
        "LeafMeasures",
        "NotFiniteStep",
        "StepMeasures",
        "average",
        "history",
    ),
    "_save": ("save",),
    "_train": ("train",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("numpy", "ray", "torch"):
            return import_module(f".{name}", __name__)
        for home, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(import_module(f".{home}", __name__), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
