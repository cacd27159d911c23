"""Reading whole checkpoints into Python."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import splashdown
from harness import Work, output_of

from .inputs import FORMATS, file_of, one_thread_torch, read_pickle, write_pickle
from .row import MAPS, NO_NAMES, THREE_SIZES, Case, Race, row


@row("load-orbax", "TensorStore", "orbax", sizes=THREE_SIZES)
@row("load-pickle", "pickle", "pickle", sizes=THREE_SIZES, only_copies=True)
@row("load-msgpack", "Flax", "msgpack", sizes=THREE_SIZES)
@row("load-npz", "NumPy", "npz", sizes=THREE_SIZES)
@row("load-safetensors", "safetensors", "safetensors", sizes=THREE_SIZES, only_copies=True)
def load(case: Case, kind: str) -> Race:
    file = file_of(case, kind)
    return Race(lambda: splashdown.load(file), lambda: FORMATS[kind].read(file))


@row("load-npy", "NumPy", only_copies=True)
def load_npy(case: Case) -> Race:
    shape = [case.between(*case.by_size((20, 40), (3500, 4500))) for _ in range(2)]
    file = case.shared("array.npy", lambda case, path: np.save(path, case.weights(*shape)))
    return Race(lambda: splashdown.load(file), lambda: np.load(file))


@row("load-numbers", "pickle", does_less=NO_NAMES)
def load_numbers(case: Case) -> Race:
    """The loss of every step of a run."""
    losses = case.random.random(case.between(*case.by_size((200, 400), (200_000, 400_000))))
    file = case.shared("losses.pkl", lambda _, path: write_pickle(path, {"loss": losses.tolist()}))
    return Race(lambda: splashdown.load(file), lambda: read_pickle(file), lambda a, b: a == b)


@row("load-first", "safetensors", sizes=["small"])
def first_load(case: Case) -> Race:
    """Here Python's start and the imports are timed too."""
    file = file_of(case, "safetensors")
    compiled = case.bench.folder / "compiled"

    def script(module: str) -> Work:
        code = f"import sys; sys.dont_write_bytecode = False; import {module} as library; "
        code += "print(sorted(library.load_file(sys.argv[1])))"
        words = sys.executable, "-X", f"pycache_prefix={compiled}", "-c", code, file
        return lambda: output_of(*words)

    return Race(script("splashdown.numpy"), script("safetensors.numpy"))


@row("numpy-load-file", "safetensors", sizes=THREE_SIZES, only_copies=True)
def numpy_load_file(case: Case) -> Race:
    from splashdown.numpy import load_file

    file = file_of(case, "safetensors")
    return Race(lambda: load_file(file), lambda: FORMATS["safetensors"].read(file))


@row("torch-load-file-pt", "torch", sizes=THREE_SIZES, only_copies=True)
def torch_load_pt(case: Case) -> Race:
    from splashdown.torch import load_file

    file = file_of(case, "pt")
    return Race(lambda: load_file(file), lambda: FORMATS["pt"].read(file))


@row("torch-load-file", "safetensors", sizes=THREE_SIZES, does_less=MAPS, only_copies=True)
def torch_load_file(case: Case) -> Race:
    """Each side sums its tensors, or else the peer would read nothing."""
    one_thread_torch()
    from safetensors.torch import load_file as their_load_file
    from splashdown.torch import load_file

    def sums(tensors: dict[str, Any]) -> dict[str, float]:
        return {name: float(tensor.sum()) for name, tensor in tensors.items()}

    file = file_of(case, "safetensors")
    return Race(lambda: sums(load_file(file)), lambda: sums(their_load_file(file)))


def safe_open(file: Path) -> Any:
    return safetensors.safe_open(file, "numpy")


@row("open", "safetensors", sizes=["small", "many"])
def names(case: Case) -> Race:
    file = file_of(case, "safetensors")
    return Race(
        lambda: list(splashdown.open(file)),
        lambda: safe_open(file).keys(),
        lambda a, b: sorted(a) == sorted(b),
    )


@row("read-each", "safetensors", sizes=THREE_SIZES, only_copies=True)
def read_each(case: Case) -> Race:
    file = file_of(case, "safetensors")

    def theirs() -> dict[str, Any]:
        with safe_open(file) as opened:
            listed = opened.keys()
            return {name: opened.get_tensor(name) for name in listed}

    return Race(lambda: {name: it.read() for name, it in splashdown.open(file).items()}, theirs)
