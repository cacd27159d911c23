"""Checking one checkpoint, and comparing two. The results' fields are those of `--json`."""

import json
import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, NoReturn, Unpack

from . import _native, _options
from ._checkpoint import Checkpoint, open_native, with_warnings
from ._job import Progress, job
from ._load import reshaped
from ._options import Globs, LoadOptions, Location, Selection, Size, absolute, selection
from ._restarts import restarting


@dataclass(frozen=True, kw_only=True)
class Damage:
    """One thing that is wrong."""

    name: str | None
    """The leaf that is hit; None for damage to the checkpoint as a whole."""
    file: str | None
    """The file or folder at fault."""
    cause: str


@dataclass(frozen=True, kw_only=True)
class NotFinite:
    """A sound leaf that holds NaN or Inf, and how many of each."""

    name: str
    nan: int
    inf: int


@dataclass(frozen=True, kw_only=True)
class Report:
    """What `verify` found. It is true if all is sound."""

    bad: list[Damage] = field(default_factory=list)
    """The damage to single leaves."""
    problems: list[Damage] = field(default_factory=list)
    """The damage to the checkpoint as a whole."""
    unsupported: list[Damage] = field(default_factory=list)
    """What may be sound, but uses something that splashdown cannot read."""
    not_finite: list[NotFinite] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list, repr=False)
    """The leaves in which, for want of a checksum, a flipped bit may not show."""
    omitted_chunks: list[str] = field(default_factory=list, repr=False)
    """The leaves with chunks that are not stored, which look the same as lost ones."""
    unchecked_files: list[str] = field(default_factory=list, repr=False)
    """The items and files beside the leaves in which a change may not show."""
    absent_files: list[str] = field(default_factory=list, repr=False)
    """The recorded items and files for which this copy's format has no place."""
    may_lack_leaves: bool = field(default=False, repr=False)
    """Whether the format does not say how many leaves it has, so that a lost one would not show."""
    digests: dict[str, str] = field(default_factory=dict, repr=False)
    """If they were asked for, the SHA-256 of each sound leaf's bytes."""

    @property
    def ok(self) -> bool:
        """Whether everything was read, and no damage was found."""
        return not (self.bad or self.problems or self.unsupported)

    def __bool__(self) -> bool:
        return self.ok


class Verifying(NamedTuple):
    """How to verify, as the native module takes it."""

    quick: bool = False
    digests: bool = False
    record: Location | None = None
    force: bool = False
    against: Location | None = None


@restarting("path")
def verify(
    path: Location,
    *,
    quick: bool = False,
    digests: bool = False,
    record: Location | None = None,
    force: bool = False,
    against: Location | None = None,
    step: int | None = None,
    item: str | None = None,
    include: Globs = None,
    exclude: Globs = None,
    void_dtype: object = None,
    progress: Progress | None = None,
    max_memory: Size | None = None,
) -> Report:
    """Reads everything, and reports damage instead of raising it.

    `quick` checks only the structure and the files' sizes. `digests` also hashes each leaf.
    `record` writes the digests to a file if all is sound, and replaces one only with `force`.
    `against` also compares the checkpoint with such a file. The other arguments are those of `load`.
    """
    chosen = selection(step, item, include, exclude, void_dtype)
    how = Verifying(quick=quick, digests=digests, record=record, force=force, against=against)
    with job(progress, max_memory):
        verification = _native.Verification(absolute(path), chosen, how)
        with_warnings(verification.checkpoint())
        return report_of(verification.run())


def report_of(findings: str) -> Report:
    """The report whose fields the native module gave as JSON."""
    fields = json.loads(findings)
    for name in ("bad", "problems", "unsupported"):
        fields[name] = [Damage(**found) for found in fields[name]]
    fields["not_finite"] = [NotFinite(**found) for found in fields["not_finite"]]
    return Report(**fields)


@dataclass(frozen=True, kw_only=True)
class Change:
    """Two leaves of one name that are not identical.

    The numbers are None if the leaves are not arrays of one shape.
    """

    name: str
    tolerated: bool
    """Whether they differ by no more than the tolerance."""
    different: int | None
    """How many elements differ at all."""
    beyond_tolerance: int | None
    """How many differ by more than the tolerance."""
    max_abs: float | None
    """The largest `|a - b|`."""
    max_rel: float | None
    """The largest `|a - b| / max(|a|, |b|)`."""
    rel_l2: float | None = None
    """`‖b - a‖ / ‖a‖`."""
    cosine: float | None = None
    """Of the angle between the two, taken as vectors."""


@dataclass(frozen=True, kw_only=True)
class Diff:
    """How two checkpoints differ. It is neither true nor false: ask for `same`."""

    same: bool
    """Whether nothing differs by more than the tolerance."""
    identical: int
    """How many leaves have the same bits on both sides."""
    only_in_a: list[str]
    only_in_b: list[str]
    changed: list[Change]
    """The worst first."""

    def __bool__(self) -> NoReturn:
        # Or else `assert diff(a, b)` would always pass.
        raise TypeError("a Diff is neither true nor false; ask for its `same`")


@restarting("a", "b")
def diff(
    a: Location | Checkpoint,
    b: Location | Checkpoint,
    *,
    atol: float = 0.0,
    rtol: float = 0.0,
    sort: Literal["max_abs", "rel_l2", "cosine"] = "max_abs",
    progress: Progress | None = None,
    max_memory: Size | None = None,
    **options: Unpack[LoadOptions],
) -> Diff:
    """Compares two checkpoints of any formats, as streams. Leaves are paired by name.

    Numbers may differ by `atol + rtol * |b|`; with neither, they must have the same bits. `sort`
    says what puts a change first. `step`, `item`, `include` and `exclude` apply to each location
    that has what they name; to choose for one side alone, pass what `open` returns. The rules apply
    to `a`. The other arguments are those of `load`.
    """
    _options.refuse_unknown(options, LoadOptions, "diff")
    if not all(math.isfinite(tolerance) and tolerance >= 0 for tolerance in (atol, rtol)):
        raise ValueError("a tolerance is a number of zero or more")
    with job(progress, max_memory):
        first, second = both_sides(a, b, _options.selection_in(options))
        with reshaped(first, options) as result:
            found = _native.diff(result, second, atol, rtol, sort)
    changed = [Change(**change) for change in found.pop("changed")]
    return Diff(changed=changed, **found)


def both_sides(
    a: Location | Checkpoint, b: Location | Checkpoint, chosen: Selection
) -> list[_native.Checkpoint]:
    if not (isinstance(a, Checkpoint) or isinstance(b, Checkpoint)):
        return [
            with_warnings(it) for it in _native.Checkpoint.pair(absolute(a), absolute(b), chosen)
        ]
    if chosen != Selection():
        raise TypeError(
            "a checkpoint that is open has its leaves chosen; give those options to `open`"
        )
    return [it._tree if isinstance(it, Checkpoint) else open_native(it, chosen) for it in (a, b)]
