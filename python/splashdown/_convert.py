"""Converting a checkpoint, as the `convert` command does."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Unpack

from . import _native, _options
from ._checks import Damage
from ._errors import warn, warn_of_overflows
from ._job import Progress, job
from ._options import Format, LoadOptions, Location, Reshaping, Selection, Size, Writing, absolute
from ._restarts import restarting


class ConvertOptions(LoadOptions, total=False):
    """The keyword arguments of `convert`. Each is the command's flag of that name.

    `step`, `item`, `include` and `exclude` choose leaves as in `load`. Then `rules`, `rule`,
    `preset`, `rename` and `dtype` apply in that order.
    """

    like: Location | None
    """A checkpoint whose names and shapes the result must have."""
    to: Format | None
    """The format; by default the one that the name's ending or the preset says, or else Orbax."""
    max_shard_size: Size | None
    """The most data in one file of a safetensors folder."""
    zarr: Literal[2, 3] | None
    ocdbt: bool
    chunk_size: Size | None
    compress: _options.Compress
    chunk_axis: str | Iterable[str] | None
    """Cuts such as `"0:8"` or `"*.kernel=-1:4"`, to suit the mesh that will restore the result."""
    as_step: int | None
    """Takes the destination for a manager's root, and writes this step of it."""
    force: bool


@dataclass(frozen=True, kw_only=True)
class Converted:
    """What became of each leaf of the source."""

    leaves: dict[str, list[str]] = field(repr=False)
    """Each leaf of the result, with the names of the source's leaves that went into it."""
    left_out: dict[str, str]
    """The leaves that went into nothing, each with the reason."""
    notes: list[str]
    """What the rules assumed, such as a kernel's layout."""
    overflows: dict[str, int]
    """How many values of a leaf were too large for its new type."""
    damage: list[Damage]
    """What `salvage` found."""


@restarting("source")
def convert(
    source: Location,
    destination: Location,
    *,
    salvage: bool = False,
    dry_run: bool = False,
    progress: Progress | None = None,
    max_memory: Size | None = None,
    **options: Unpack[ConvertOptions],
) -> Converted:
    """Writes `source` as Orbax, safetensors or `.npz`, streaming and in bounded memory.

    The destination appears whole or not at all. `salvage` leaves out damaged leaves instead of
    failing, and `dry_run` only plans. `progress` and `max_memory` are those of `load`. See
    `ConvertOptions` for the other arguments.
    """
    with job(progress, max_memory):
        conversion = _native.Conversion(request(source, destination, options, salvage=salvage))
        if not dry_run:
            conversion.run()
    return account(conversion)


class Request(NamedTuple):
    """A conversion as plain values, which mean the same in another process."""

    source: str
    destination: str
    selection: Selection
    salvage: bool
    reshaping: Reshaping
    like: str | None
    as_step: int | None
    writing: Writing


def request(
    source: Location, destination: Location, options: ConvertOptions, *, salvage: bool = False
) -> Request:
    _options.refuse_unknown(options, ConvertOptions, "convert")
    like = options.get("like")
    return Request(
        source=absolute(source),
        destination=absolute(destination),
        selection=_options.selection_in(options),
        salvage=salvage,
        reshaping=_options.reshaping_in(options),
        like=None if like is None else absolute(like),
        as_step=options.get("as_step"),
        writing=Writing(
            force=options.get("force", False),
            zarr=options.get("zarr"),
            ocdbt=options.get("ocdbt", True),
            chunk_size=_options.in_bytes(options.get("chunk_size")),
            compress=options.get("compress", True),
            chunk_axis=_options.texts(options.get("chunk_axis")),
            to=options.get("to"),
            max_shard_size=_options.in_bytes(options.get("max_shard_size")),
        ),
    )


def account(conversion: _native.Conversion) -> Converted:
    """The outcome. What the command would warn of becomes a warning."""
    for warning in conversion.warnings():
        warn(warning)
    damage = [Damage(**found) for found in conversion.damage()]
    for found in damage:
        lost = found.name is not None
        where = f"leaf `{found.name}` was left out" if lost else found.file or "the source"
        warn(f"{where}: {found.cause}")
    result = conversion.result()
    return Converted(
        leaves=dict(result.sources()),
        left_out=dict(result.left_out()),
        notes=result.notes(),
        overflows=warn_of_overflows(result),
        damage=damage,
    )


def families() -> dict[str, list[str]]:
    """Each built-in family of language models, with the names that `model` takes for it."""
    return dict(_native.families())


def family_file(name: str) -> str:
    """The TOML text of a built-in family, to read or to start one of your own from."""
    return _native.family_file(name)
