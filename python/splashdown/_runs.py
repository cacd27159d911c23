"""Work on many steps of a run. The fields of a history are those of `history --json`."""

import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias, Unpack

from . import _native, _options
from ._checks import Damage
from ._convert import Converted, ConvertOptions, account, request
from ._errors import warn
from ._job import Progress, job
from ._options import Globs, Location, Size, absolute
from ._restarts import restarting

StepList: TypeAlias = str | Iterable[int] | None
"""Steps by their numbers, or as text such as `"1000..5000"`, which includes both ends."""


class Steps(NamedTuple):
    listed: str | None
    last: int | None


def chosen(steps: StepList, last: int | None) -> Steps:
    if last is not None and operator.index(last) < 1:
        raise ValueError("`last` is a count of one or more")
    if steps is not None and not isinstance(steps, str):
        steps = ",".join(str(operator.index(step)) for step in steps)
    if steps == "":
        raise ValueError("`steps` is empty, so it keeps no step")
    return Steps(steps, last)


class Averaging(NamedTuple):
    sources: list[str]
    steps: Steps
    weights: list[float] | None
    decay: float | None


@restarting("sources")
def average(
    sources: Location | Iterable[Location],
    destination: Location,
    *,
    steps: StepList = None,
    last: int | None = None,
    weights: Iterable[float] | None = None,
    decay: float | None = None,
    dry_run: bool = False,
    progress: Progress | None = None,
    max_memory: Size | None = None,
    **options: Unpack[ConvertOptions],
) -> Converted:
    """Writes the mean of several checkpoints, or of the `steps` or the `last` ones of one run.

    The sources count equally, or by `weights`, or each `decay` times as much as the next.
    Floating-point leaves are summed in float64 and rounded once, and all else comes from the last
    source. The other arguments are those of `convert`.
    """
    _options.refuse_unknown(options, ConvertOptions, "average")
    if weights is not None and decay is not None:
        raise ValueError("give `weights` or `decay`, not both")
    locations = [absolute(source) for source in _options.texts(sources)]
    if not locations:
        raise ValueError("there is no source to average")
    given = None if weights is None else [float(weight) for weight in weights]
    averaging = Averaging(locations, chosen(steps, last), given, decay)
    converting = request(locations[-1], destination, options)
    with job(progress, max_memory):
        conversion = _native.Conversion.of_average(averaging, converting)
        if not dry_run:
            conversion.run()
    for name in conversion.not_finite():
        warn(f"leaf `{name}`: its average has NaN or Inf")
    return account(conversion)


@dataclass(frozen=True, slots=True)
class LeafMeasures:
    """One leaf, or one layer of a stacked leaf, at one step."""

    name: str
    norm: float
    """The L2 norm, which is NaN or infinite if a value is."""
    max_abs: float
    """The largest magnitude among the finite values."""
    change: float | None
    """`‖now - before‖ / ‖before‖`; None if the previous step has nothing to compare with."""
    not_finite: int
    """How many values are NaN or infinite."""
    jump: bool


@dataclass(frozen=True, kw_only=True)
class StepMeasures:
    """What was measured at one step."""

    step: int
    finished: bool
    """Whether its save finished. If not, it is not read."""
    previous: int | None
    """The step that changes are measured from: the last one before it that could be opened."""
    damage: list[Damage]
    leaves: list[LeafMeasures] = field(repr=False)


@dataclass(frozen=True)
class NotFiniteStep:
    """A step, and the leaves that have NaN or Inf in it."""

    step: int
    leaves: list[str]


@dataclass(frozen=True)
class Jump:
    """A change that is more than five times the leaf's usual one."""

    step: int
    name: str
    change: float
    usual: float


@dataclass(frozen=True, kw_only=True)
class History:
    """Each leaf at each step of a run, and what stands out."""

    steps: list[StepMeasures] = field(repr=False)
    first_not_finite: NotFiniteStep | None
    jumps: list[Jump]
    """Each leaf's first jump, the earliest first."""
    frozen: list[str]
    """The floating-point leaves that never change."""
    unfinished: list[int]
    damaged: list[int]


def history(
    run: Location,
    *,
    steps: StepList = None,
    last: int | None = None,
    unstack: Mapping[str, int] | None = None,
    item: str | None = None,
    include: Globs = None,
    exclude: Globs = None,
    void_dtype: object = None,
    progress: Progress | None = None,
    max_memory: Size | None = None,
) -> History:
    """Measures each leaf at each step of a run. Damage is reported instead of raised.

    `unstack` gives, for a glob, the axis along which those leaves hold their layers, which are then
    measured one by one. The other arguments are those of `load`, and `progress` counts steps.
    """
    selection = _options.selection(None, item, include, exclude, void_dtype)
    stacked = [f"{glob}={axis}" for glob, axis in dict(unstack or {}).items()]
    with job(progress, max_memory):
        found = _native.history(absolute(run), selection, chosen(steps, last), stacked)
    for warning in found["warnings"]:
        warn(warning)
    names, first = found["names"], found["first_not_finite"]
    for step in found["steps"]:
        step["damage"] = [Damage(**damage) for damage in step["damage"]]
        step["leaves"] = [LeafMeasures(names[row], *rest) for row, *rest in step["leaves"]]
    return History(
        steps=[StepMeasures(**step) for step in found["steps"]],
        first_not_finite=NotFiniteStep(*first) if first else None,
        jumps=[Jump(*jump) for jump in found["jumps"]],
        frozen=found["frozen"],
        unfinished=found["unfinished"],
        damaged=found["damaged"],
    )
