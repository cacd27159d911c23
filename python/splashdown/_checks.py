"""Checking one checkpoint, and comparing two."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from . import _native
from ._checkpoint import Checkpoint
from ._errors import DamagedError
from ._options import Globs, Location, open_native, selection


@dataclass(frozen=True)
class Damage:
    """One thing that is wrong."""

    name: str | None
    """The leaf that is hit; None for damage to the checkpoint as a whole."""
    file: str | None
    cause: str


@dataclass(frozen=True)
class Report:
    """What `verify` found. It is true if that was no damage."""

    bad: list[Damage]
    not_finite: dict[str, tuple[int, int]] = field(default_factory=dict)
    """The counts of NaN and of Inf in each sound leaf that has any."""
    unchecked: list[str] = field(default_factory=list, repr=False)
    """The leaves in which, for want of a checksum, a change could have gone unnoticed."""
    digests: dict[str, str] = field(default_factory=dict, repr=False)
    """If they were asked for, the SHA-256 of each sound leaf's bytes."""

    @property
    def ok(self) -> bool:
        return not self.bad

    def __bool__(self) -> bool:
        return self.ok


def verify(
    path: Location,
    *,
    quick: bool = False,
    digests: bool = False,
    step: int | None = None,
    item: str | None = None,
    include: Globs = (),
    exclude: Globs = (),
) -> Report:
    """Reads everything, and reports damage instead of raising it.

    `quick` checks only the structure and the files' sizes. `digests` also hashes each leaf. The
    other arguments are those of `load`.
    """
    if quick and digests:
        raise ValueError("a quick check reads no data, so it cannot give digests")
    try:
        tree = open_native(path, selection(step, item, include, exclude), salvage=True)
    except DamagedError as error:
        return Report([Damage(error.leaf, error.file, error.cause)])
    return report([_native.verify(tree, quick, digests)])


Found: TypeAlias = "tuple[list[_native._Damage], list[_native._Sound]]"


def report(parts: Sequence[Found]) -> Report:
    """The report on a checkpoint whose parts were checked one by one. They may share a leaf."""
    bad = list(dict.fromkeys(Damage(*found) for damage, _ in parts for found in damage))
    hit = {damage.name for damage in bad}
    sound = [leaf for _, leaves in parts for leaf in leaves if leaf[0] not in hit]
    not_finite: dict[str, tuple[int, int]] = {}
    for name, _, nan, inf, _ in sound:
        if nan or inf:
            before = not_finite.get(name, (0, 0))
            not_finite[name] = before[0] + nan, before[1] + inf
    return Report(
        bad=bad,
        not_finite=not_finite,
        unchecked=list(dict.fromkeys(name for name, in_doubt, *_ in sound if in_doubt)),
        digests={name: digest for name, *_, digest in sound if digest},
    )


@dataclass(frozen=True)
class Change:
    """Two leaves of one name that are not identical. The numbers are None if the shapes differ."""

    name: str
    tolerated: bool
    different: int | None
    """How many elements differ at all."""
    max_abs: float | None
    """The largest `|a - b|`."""
    max_rel: float | None
    """The largest `|a - b| / max(|a|, |b|)`."""


@dataclass(frozen=True)
class Diff:
    """How two checkpoints differ."""

    only_in_a: list[str]
    only_in_b: list[str]
    changed: list[Change]
    """The worst first."""
    identical: int

    @property
    def same(self) -> bool:
        """Whether nothing differs by more than the tolerance."""
        return not (self.only_in_a or self.only_in_b) and all(c.tolerated for c in self.changed)


def diff(
    a: Location | Checkpoint, b: Location | Checkpoint, *, atol: float = 0.0, rtol: float = 0.0
) -> Diff:
    """Compares two checkpoints of any formats, as streams. Leaves are paired by name.

    Numbers may differ by `atol + rtol * |b|`; with neither, they must have the same bits. To
    compare a step, an item or some leaves, pass what `open` returns.
    """
    if not all(math.isfinite(tolerance) and tolerance >= 0 for tolerance in (atol, rtol)):
        raise ValueError("a tolerance is a number of zero or more")
    whole = selection(None, None, (), ())
    first, second = (
        it._tree if isinstance(it, Checkpoint) else open_native(it, whole) for it in (a, b)
    )
    only_in_a, only_in_b, changed, identical = _native.diff(first, second, atol, rtol)
    return Diff(only_in_a, only_in_b, [Change(*change) for change in changed], identical)
