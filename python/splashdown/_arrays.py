"""Leaves as NumPy arrays and Python values."""

import functools
import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from . import _native

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

# The table of NumPy's C functions, through which the native module makes arrays.
_CORE = "numpy.core" if np.__version__.startswith("1.") else "numpy._core"
NUMPY_FUNCTIONS = sys.modules[f"{_CORE}._multiarray_umath"]._ARRAY_API
# The key in `dtype.metadata` under which the data of a PRNG key carries its generator's name.
PRNG_IMPL = "prng_impl"
# Scalars of these types come back as Python's own. The others keep their width as NumPy's.
PYTHON_SCALARS = ("bool", "int64", "float64", "complex128")
# Importing ml_dtypes can take most of a second, so it is left until a type needs it.
NUMPY_TYPES = frozenset(
    ["bool", "float16", "float32", "float64", "complex64", "complex128"]
    + [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
)


def dtype_of(leaf: _native.Leaf) -> np.dtype[Any]:
    name = leaf.dtype
    if name is None:
        leaf.check()
        raise TypeError(f"leaf `{leaf.name}` is of the kind `{leaf.kind}` and holds no array")
    if leaf.kind == "prng_key":
        return np.dtype(name, metadata={PRNG_IMPL: leaf.detail})
    if name in NUMPY_TYPES:
        return np.dtype(name)
    import ml_dtypes

    try:
        return np.dtype(getattr(ml_dtypes, name, name))
    except TypeError:
        cause = f"ml_dtypes {ml_dtypes.__version__} has no {name}"
        raise TypeError(f"leaf `{leaf.name}`: {cause}; upgrade it, or cast the leaf") from None


@functools.cache
def name_of(dtype: np.dtype[Any]) -> str:
    """NumPy works the name out anew each time, which shows with thousands of leaves."""
    return dtype.name


def plain_name(dtype: np.dtype[Any]) -> str | None:
    """The name of a type whose arrays are saved as they lie in memory, with nothing to note."""
    return name_of(dtype) if dtype.isnative and not dtype.metadata and not dtype.names else None


def as_bytes(array: Array) -> np.ndarray[Any, np.dtype[np.uint8]]:
    """The memory of a contiguous array, whose dtype the buffer protocol need not know."""
    return array.reshape(-1).view(np.uint8)


def to_numpy(value: Any) -> Array:
    """An array of NumPy, PyTorch or JAX as NumPy's. One in main memory is not copied."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor):
        return np.asarray(value)
    name = str(value.dtype).removeprefix("torch.")
    if name not in NUMPY_TYPES and value.is_floating_point():
        import ml_dtypes

        if hasattr(ml_dtypes, name):
            bits = value.detach().view(getattr(torch, f"int{8 * value.element_size()}"))
            return np.asarray(bits.numpy(force=True).view(getattr(ml_dtypes, name)))
    return np.asarray(value.numpy(force=True))


def read(leaves: Sequence[_native.Leaf]) -> list[Array]:
    """Decodes all leaves at once, each straight into its own array."""
    return _native.arrays(leaves)


def values(leaves: Sequence[_native.Leaf]) -> list[Any]:
    """What each leaf, of any kind, was when it was saved."""
    return _native.values(leaves)
