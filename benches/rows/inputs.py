"""Trees of each size, and the peers that write and read them in each format."""

import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from checkpoints import tensorstore_reads

from .row import Case, Tree


def new_tree(case: Case) -> Tree:
    """A few leaves of 4 KB, about 2,000 of them, or about 64 MiB in a few."""
    if case.size == "large":
        shapes = [(case.between(1200, 1600), case.between(1300, 1700)) for _ in range(8)]
    else:
        count = case.between(1800, 2200) if case.size == "many" else case.between(4, 9)
        shapes = [(case.between(10, 30), case.between(30, 70)) for _ in range(count)]
    return {f"leaf{index}": case.weights(*shape) for index, shape in enumerate(shapes)}


def tree_of(case: Case) -> Tree:
    """The tree that the rows of this size share."""
    return safetensors.numpy.load_file(file_of(case, "safetensors"))


def file_of(case: Case, kind: str) -> Path:
    """That tree, as the peer of a format writes it."""
    make = new_tree if kind == "safetensors" else tree_of
    return case.shared(f"tree.{kind}", lambda case, path: FORMATS[kind].write(path, make(case)))


def one_thread_torch() -> Any:
    """The processor time of more threads would count their spinning."""
    import torch

    torch.set_num_threads(1)
    return torch


def write_orbax(path: Path, tree: Any) -> None:
    from orbax.checkpoint import PyTreeCheckpointer

    PyTreeCheckpointer().save(path, tree)


def read_orbax(path: Path) -> Tree:
    """For a tree of `new_tree`, whose names TensorStore lists in the order of their text."""
    arrays = tensorstore_reads(path)()
    names = sorted((f"leaf{index}" for index in range(len(arrays))), key=lambda name: name + "/")
    return dict(zip(names, arrays, strict=True))


def write_msgpack(path: Path, tree: Tree) -> None:
    from flax.serialization import to_bytes

    path.write_bytes(to_bytes(tree))


def read_msgpack(path: Path) -> Any:
    from flax.serialization import msgpack_restore

    return msgpack_restore(path.read_bytes())


def write_pickle(path: Path, tree: Any) -> None:
    with path.open("wb") as file:
        pickle.dump(tree, file)


def read_pickle(path: Path) -> Any:
    with path.open("rb") as file:
        return pickle.load(file)


def write_npz(path: Path, tree: dict[str, Any]) -> None:
    np.savez(path, **tree)


def read_npz(path: Path) -> Tree:
    with np.load(path) as arrays:
        return dict(arrays)


def write_torch(path: Path, tree: Tree) -> None:
    torch = one_thread_torch()
    torch.save({name: torch.from_numpy(leaf) for name, leaf in tree.items()}, path)


class Format(NamedTuple):
    write: Callable[[Path, Tree], object]
    read: Callable[[Path], Any]


FORMATS = {
    "safetensors": Format(
        lambda path, tree: safetensors.numpy.save_file(tree, path), safetensors.numpy.load_file
    ),
    "npz": Format(write_npz, read_npz),
    "msgpack": Format(write_msgpack, read_msgpack),
    "pickle": Format(write_pickle, read_pickle),
    "pt": Format(write_torch, lambda path: one_thread_torch().load(path)),
    "orbax": Format(write_orbax, read_orbax),
}
