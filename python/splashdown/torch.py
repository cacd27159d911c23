"""A state dict from any checkpoint, as `safetensors.torch` gives."""

from collections.abc import Iterable, Iterator
from typing import Unpack

import torch

from . import _arrays, _load, _native
from ._job import Progress, job
from ._options import LoadOptions, Location, Size
from ._restarts import restarting

__all__ = ["load_file"]

# On the way to another device, about this much lies in main memory at a time.
_BATCH_BYTES = 1 << 30
# PyTorch has these names too, but means packed values by them.
_PACKED = ("int2", "int4", "uint2", "uint4")


@restarting("filename")
def load_file(
    filename: Location,
    device: str | int | torch.device = "cpu",
    *,
    progress: Progress | None = None,
    max_memory: Size | None = None,
    **options: Unpack[LoadOptions],
) -> dict[str, torch.Tensor]:
    """Reads each leaf that holds numbers, by name, straight into its tensor's memory.

    The options are those of `splashdown.numpy.load_file`. `preset="torch"` gives Flax's layers
    PyTorch's names and axes.
    """
    target = torch.device(device)
    with job(progress, max_memory):
        return _load.load_file(filename, options, lambda tree: _tensors(tree, target))


def _tensors(tree: _native.Checkpoint, device: torch.device) -> dict[str, torch.Tensor]:
    leaves = tree.by_name(True)
    dtypes = {name: _dtype_of(leaf) for name, leaf in leaves.items()}
    tensors = {}
    for batch in [list(leaves.values())] if device.type == "cpu" else _batches(leaves.values()):
        for leaf, array in zip(batch, _arrays.read(batch), strict=True):
            # PyTorch takes none of ml_dtypes' arrays, but it takes their bits.
            bits = array if array.dtype.kind == "c" else array.view(f"i{array.itemsize}")
            tensors[leaf.name] = torch.from_numpy(bits).view(dtypes[leaf.name]).to(device)
    return tensors


def _dtype_of(leaf: _native.Leaf) -> torch.dtype:
    dtype = getattr(torch, str(leaf.dtype), None)
    if not isinstance(dtype, torch.dtype) or leaf.dtype in _PACKED:
        raise TypeError(f"leaf `{leaf.name}`: PyTorch has no {leaf.dtype}; exclude or convert it")
    return dtype


def _batches(leaves: Iterable[_native.Leaf]) -> Iterator[list[_native.Leaf]]:
    batch, size = [], 0
    for leaf in leaves:
        batch.append(leaf)
        size += leaf.nbytes
        if size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch
