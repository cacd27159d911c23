"""NumPy's indexing on a leaf that has not been read.

An index is split in two: the positions that it uses on each axis, which are read into a compact
array, and what is left for NumPy to do on that.
"""

import math
import operator
from typing import Any, TypeAlias

import numpy as np

from . import _native
from ._arrays import Array, dtype_of

Positions: TypeAlias = range | Array
"""An ascending range, or an array with one axis."""

# Reading a point by itself takes about as long as reading this many combinations of positions.
POINT_COST = 64


def take(indexer: _native.Indexer, leaf: _native.Leaf, index: Any) -> Any:
    """`array[index]`, for the array that the leaf holds."""
    # This fails for a leaf that holds no array.
    dtype_of(leaf)
    leaf, parts = with_points_merged(leaf, spelled_out(index, leaf.shape or []))
    shape = leaf.shape or []
    # A lone list among slices leaves its axis where it is, so it can be read in its own order.
    advanced = [it for it in parts if not (it is None or it is ... or isinstance(it, slice))]
    is_lone = len(advanced) == 1 and np.ndim(advanced[0]) == 1
    # If the arrays together pick nothing, NumPy does not look at their positions.
    picks_nothing = any(it is False or np.size(it) == 0 for it in advanced)
    axes: list[Positions] = []
    rest: list[Any] = []
    for part in parts:
        if not takes_an_axis(part):
            rest.append(part)
        elif picks_nothing and isinstance(part, np.ndarray):
            axes.append(range(0))
            rest.append(part)
        else:
            positions, left = split(part, len(axes), shape[len(axes)], is_lone=is_lone)
            axes.append(positions)
            rest.append(left)
    return indexer.gather(leaf, axes)[tuple(rest)]


def with_points_merged(leaf: _native.Leaf, parts: list[Any]) -> tuple[_native.Leaf, list[Any]]:
    """Makes one axis of those on which neighbouring arrays pick a few points, as in `a[i, j]`.

    Otherwise every combination of their positions would be read.
    """
    # A `bool` is an `int` too, and counts as one of the arrays.
    places = [at for at, part in enumerate(parts) if isinstance(part, np.ndarray | int)]
    if len(places) < 2:
        return leaf, parts
    first, end = places[0], places[-1] + 1
    picking = parts[first:end]
    if len(picking) > len(places) or not all(map(takes_an_axis, picking)):
        return leaf, parts
    try:
        count = np.broadcast(*picking).size
    except ValueError:
        # NumPy explains this later.
        return leaf, parts
    shape = leaf.shape or []
    axis = sum(map(takes_an_axis, parts[:first]))
    sides = shape[axis : axis + len(picking)]
    combinations = math.prod(map(min, map(np.size, picking), sides))
    new_shape = [*shape[:axis], math.prod(sides), *shape[axis + len(sides) :]]
    if not 0 < POINT_COST * count < combinations or not (flat := leaf.reshaped_in_place(new_shape)):
        return leaf, parts
    positions = [from_start(it, axis + at, sides[at]) for at, it in enumerate(picking)]
    return flat, [*parts[:first], np.ravel_multi_index(positions, sides), *parts[end:]]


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
        sides = zip(part.shape, shape[axis:], strict=False) if is_mask(part) else ()
        # NumPy lets a mask's axis of no length stand for any.
        if any(own not in (0, side) for own, side in sides):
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


def split(part: Any, axis: int, side: int, *, is_lone: bool) -> tuple[Positions, Any]:
    """The positions that one part of an index uses, and the same part as an index into those."""
    if isinstance(part, slice):
        steps = range(side)[part]
        if len(steps) <= 1:
            # The step does not matter, and may be too large for a machine's word.
            return range(steps[0], steps[0] + 1) if steps else range(0), slice(None)
        order = slice(None, None, 1 if steps.step > 0 else -1)
        return steps[order], order
    positions = from_start(part, axis, side)
    if isinstance(positions, int):
        return range(positions, positions + 1), 0
    if is_lone:
        return np.ascontiguousarray(positions), slice(None)
    used, places = np.unique(positions, return_inverse=True)
    return used, places.reshape(part.shape)


def from_start(part: int | Array, axis: int, side: int) -> int | Array:
    """The positions, which must be within bounds, with none that counts from the end."""
    least, most = (
        (part, part) if isinstance(part, int) else (part.min(initial=0), part.max(initial=-1))
    )
    if least < -side or most >= side:
        raise IndexError(f"an index is out of bounds for axis {axis} with size {side}")
    return part % side if least < 0 else part
