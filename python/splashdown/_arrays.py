"""Leaves as NumPy arrays and Python values."""

import functools
import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt

from . import _native

Array: TypeAlias = npt.NDArray[Any]

# The key in `dtype.metadata` under which the data of a PRNG key carries its generator's name.
PRNG_IMPL = "prng_impl"
# Scalars of these types come back as Python's own. The others keep their width as NumPy's.
PYTHON_SCALARS = ("bool", "int64", "float64", "complex128")


def dtype_of(leaf: _native.Leaf) -> np.dtype[Any]:
    name = leaf.dtype
    if name is None:
        leaf.check()
        raise TypeError(f"leaf `{leaf.name}` is of the kind `{leaf.kind}` and holds no array")
    if leaf.kind == "prng_key":
        return np.dtype(name, metadata={PRNG_IMPL: leaf.detail})
    try:
        return np.dtype(getattr(ml_dtypes, name, name))
    except TypeError:
        cause = f"ml_dtypes {ml_dtypes.__version__} has no {name}"
        raise TypeError(f"leaf `{leaf.name}`: {cause}; upgrade it, or cast the leaf") from None


@functools.cache
def name_of(dtype: np.dtype[Any]) -> str:
    """NumPy works the name out anew each time, which shows with thousands of leaves."""
    return dtype.name


def as_bytes(array: Array) -> npt.NDArray[np.uint8]:
    """The memory of a contiguous array, whose dtype the buffer protocol need not know."""
    return array.reshape(-1).view(np.uint8)


def to_numpy(value: Any) -> Array:
    """An array of NumPy, PyTorch or JAX as NumPy's. One in main memory is not copied."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor):
        return np.asarray(value)
    name = str(value.dtype).removeprefix("torch.")
    if value.is_floating_point() and hasattr(ml_dtypes, name):
        bits = value.detach().view(getattr(torch, f"int{8 * value.element_size()}"))
        return np.asarray(bits.numpy(force=True).view(getattr(ml_dtypes, name)))
    return np.asarray(value.numpy(force=True))


def read(leaves: Sequence[_native.Leaf]) -> list[Array]:
    """Decodes all leaves at once, each straight into its own array."""
    arrays = [np.empty(leaf.shape or (), dtype_of(leaf)) for leaf in leaves]
    _native.fill(leaves, [as_bytes(array) for array in arrays])
    return arrays


def values(leaves: Sequence[_native.Leaf]) -> list[Any]:
    """What each leaf, of any kind, was when it was saved."""
    for leaf in leaves:
        leaf.check()
    arrays = iter(read([leaf for leaf in leaves if leaf.dtype]))

    def value(leaf: _native.Leaf) -> Any:
        match leaf.kind:
            case "none":
                return None
            case "placeholder":
                return ...
            case "string":
                return leaf.detail
            case "empty":
                return {"dict": dict, "list": list, "tuple": tuple}[leaf.detail]()
            case "scalar":
                return next(arrays).item() if leaf.dtype in PYTHON_SCALARS else next(arrays)[()]
            case _:
                return next(arrays)

    return [value(leaf) for leaf in leaves]
