"""Dealing a checkpoint's leaves out to tasks, by bytes."""

from collections.abc import Iterator
from typing import NamedTuple

from . import _native
from ._errors import DamagedError


class Box(NamedTuple):
    start: list[int]
    shape: list[int]


class Piece(NamedTuple):
    """A leaf by its position, and a box of it or None for all."""

    leaf: int
    box: Box | None


def deal(leaves: list[_native.Leaf], size: int, *, whole: bool) -> Iterator[list[Piece]]:
    """The leaves in parts of about `size` bytes. No part has two pieces of one leaf."""
    part: list[Piece] = []
    filled = 0
    for index, leaf in enumerate(leaves):
        if not whole and (cut := boxes(leaf, size)):
            yield from ([Piece(index, box)] for box in cut)
            continue
        if filled and filled + leaf.nbytes > size:
            yield part
            part, filled = [], 0
        part.append(Piece(index, None))
        filled += leaf.nbytes
    if part:
        yield part


def boxes(leaf: _native.Leaf, size: int) -> list[Box]:
    """A readable leaf over `size` as boxes of whole chunks, cut on one axis; else no box."""
    shape = leaf.shape
    if leaf.nbytes <= size or not shape:
        return []
    try:
        leaf.check()
    except (DamagedError, ValueError):
        return []
    chunk = leaf.chunk_shape or [1, *shape[1:]]
    axis = max(range(len(shape)), key=lambda axis: shape[axis] / chunk[axis])
    step = chunk[axis] * max(1, size * shape[axis] // (leaf.nbytes * chunk[axis]))

    def box(first: int) -> Box:
        start, sides = [0] * len(shape), list(shape)
        start[axis], sides[axis] = first, min(step, shape[axis] - first)
        return Box(start, sides)

    return [box(first) for first in range(0, shape[axis], step)]
