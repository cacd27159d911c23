"""NumPy's indexing on a leaf that has not been read.

An index is split in two: the positions that it uses on each axis, which are read into a compact
array, and what is left for NumPy to do on that.
"""

import itertools
import math
import operator
from bisect import bisect_left
from typing import Any, TypeAlias

import numpy as np

from . import _native
from ._arrays import Array, dtype_of, read

Positions: TypeAlias = range | Array
"""Ascending, and each at most once."""

# Reading this much that nobody wants is cheaper than starting anew.
GAP_BYTES = 1 << 20


def take(leaf: _native.Leaf, index: Any) -> Any:
    """`array[index]`, for the array that the leaf holds."""
    dtype, shape = dtype_of(leaf), leaf.shape or []
    axes: list[Positions] = []
    rest: list[Any] = []
    for part in spelled_out(index, shape):
        if not takes_an_axis(part):
            rest.append(part)
        else:
            positions, left = split(part, len(axes), shape[len(axes)])
            axes.append(positions)
            rest.append(left)
    sizes = [len(positions) for positions in axes]
    if 0 in sizes:
        compact = np.empty(sizes, dtype)
    elif all(positions[-1] - positions[0] < len(positions) for positions in axes):
        (compact,) = read([leaf.slice([positions[0] for positions in axes], sizes)])
    else:
        compact = gather(leaf, axes)
    return compact[tuple(rest)]


def takes_an_axis(part: Any) -> bool:
    return not (part is None or part is ... or isinstance(part, bool))


def spelled_out(index: Any, shape: list[int]) -> list[Any]:
    """The index with one part for each axis, besides those that take none."""
    parts = [parsed(part) for part in (index if isinstance(index, tuple) else (index,))]

    def is_mask(part: Any) -> bool:
        return isinstance(part, np.ndarray) and part.dtype == bool

    used = sum(p.ndim if is_mask(p) else takes_an_axis(p) for p in parts)
    ellipses = sum(part is ... for part in parts)
    if used > len(shape) or ellipses > 1:
        raise IndexError(f"too many indices for an array of shape {tuple(shape)}")
    others, axis = [slice(None)] * (len(shape) - used), 0
    spelled: list[Any] = []
    for part in parts:
        if is_mask(part) and list(part.shape) != shape[axis : axis + part.ndim]:
            raise IndexError(f"a mask of shape {part.shape} does not fit axis {axis} of {shape}")
        more = [*others, ...] if part is ... else part.nonzero() if is_mask(part) else [part]
        axis += sum(map(takes_an_axis, more))
        spelled.extend(more)
    return spelled if ellipses else spelled + others


def parsed(part: Any) -> Any:
    if part is None or part is ... or isinstance(part, slice):
        return part
    array = np.asarray(part)
    if array.dtype.kind in "iu" or (array.size == 0 and array.dtype != bool):
        return array.astype(np.intp) if array.ndim else operator.index(part)
    if array.dtype == bool:
        return array if array.ndim else bool(array)
    raise IndexError("an index is an integer, a slice, `...`, None, or an array of them or a mask")


def split(part: Any, axis: int, side: int) -> tuple[Positions, Any]:
    """The positions that one part of an index uses, and the same part as an index into those."""
    if isinstance(part, slice):
        positions = range(side)[part]
        order = slice(None, None, 1 if positions.step > 0 else -1)
        return positions[order], order
    if np.any((part < -side) | (part >= side)):
        raise IndexError(f"an index is out of bounds for axis {axis} with size {side}")
    if isinstance(part, int):
        return range(part % side, part % side + 1), 0
    used, places = np.unique(np.where(part < 0, part + side, part), return_inverse=True)
    return used, places.reshape(part.shape)


def runs(positions: Positions, gap: int) -> list[range]:
    """Stretches that cover the positions, cut wherever two lie more than `gap` apart."""
    if isinstance(positions, range) and positions.step <= gap:
        groups: list[Any] = [positions]
    else:
        groups = np.split(as_array(positions), np.flatnonzero(np.diff(positions) > gap) + 1)
    return [range(group[0], group[-1] + 1) for group in groups]


def as_array(positions: Positions) -> Array:
    if isinstance(positions, range):
        return np.arange(positions.start, positions.stop, positions.step)
    return positions


def gather(leaf: _native.Leaf, axes: list[Positions]) -> Array:
    """The elements at every combination of positions. Boxes around them stream past."""
    compact = np.empty([len(positions) for positions in axes], dtype_of(leaf))
    shape = leaf.shape or []
    strides = [compact.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    gaps = leaf.chunk_shape or [max(1, GAP_BYTES // stride) for stride in strides]
    boxes = list(itertools.product(*map(runs, axes, gaps)))

    def paste(box: int, start: list[int], sides: list[int], data: bytes) -> None:
        sources, targets = [], []
        for positions, run, offset, side in zip(axes, boxes[box], start, sides, strict=True):
            first = run.start + offset
            inside = slice(bisect_left(positions, first), bisect_left(positions, first + side))
            sources.append(as_array(positions[inside]) - first)
            targets.append(inside)
        block = np.frombuffer(data, np.uint8).view(compact.dtype).reshape(sides)
        compact[tuple(targets)] = block[np.ix_(*sources)]

    parts = [leaf.slice([run.start for run in box], [len(run) for run in box]) for box in boxes]
    _native.blocks(parts, paste)
    return compact
