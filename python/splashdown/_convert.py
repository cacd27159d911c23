"""Converting a checkpoint, as the `convert` command does."""

import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict, Unpack

from . import _native
from ._checks import Damage
from ._options import Globs, Location, Selection, absolute, selection


class ConvertOptions(TypedDict, total=False):
    """The keyword arguments of `convert`. Each is the command's flag of that name."""

    step: int | None
    item: str | None
    include: Globs
    exclude: Globs
    rules: Location | Iterable[Location]
    """TOML files of rules."""
    rule: str | Iterable[str]
    """Rules as their TOML fields, such as `'match = "kernel$", transpose = [1, 0]'`."""
    preset: Literal["torch", "diffusers", "flax-vae", "gemma"] | None
    rename: Mapping[str, str]
    """For each regular expression, the text that replaces its matches in the leaves' names."""
    dtype: Any
    """What to cast floating-point arrays to: a name, or a type of NumPy, JAX or PyTorch."""
    like: Location | None
    to: Literal["orbax", "safetensors", "npz"] | None
    max_shard_size: int | str | None
    zarr: Literal[2, 3] | None
    ocdbt: bool
    chunk_size: int | str | None
    chunk_axis: str | Iterable[str]
    as_step: int | None
    force: bool


@dataclass(frozen=True)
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


def convert(
    source: Location,
    destination: Location,
    *,
    salvage: bool = False,
    dry_run: bool = False,
    **options: Unpack[ConvertOptions],
) -> Converted:
    """Writes `source` as Orbax, safetensors or `.npz`, streaming and in bounded memory.

    The destination appears whole or not at all. `salvage` leaves out damaged leaves instead of
    failing, and `dry_run` only plans. See `ConvertOptions` for the other arguments.
    """
    conversion = _native.Conversion(request(source, destination, options), salvage)
    if not dry_run:
        conversion.run()
    return account(conversion)


class Request(NamedTuple):
    """A conversion as plain values, which mean the same in another process."""

    source: str
    destination: str
    selection: Selection
    rule_files: list[tuple[bytes, str]]
    rule: list[str]
    preset: str | None
    rename: list[tuple[str, str]]
    dtype: str | None
    like: str | None
    to: str | None
    max_shard_size: str | None
    zarr: int | None
    ocdbt: bool
    chunk_size: str | None
    chunk_axis: list[str]
    as_step: int | None
    force: bool


def request(source: Location, destination: Location, options: ConvertOptions) -> Request:
    if unknown := sorted(options.keys() - ConvertOptions.__annotations__.keys()):
        raise TypeError(f"convert() got an unexpected keyword argument {unknown[0]!r}")
    like = options.get("like")
    return Request(
        source=absolute(source),
        destination=absolute(destination),
        selection=selection(
            options.get("step"),
            options.get("item"),
            options.get("include", ()),
            options.get("exclude", ()),
        ),
        rule_files=[(Path(file).read_bytes(), file) for file in texts(options.get("rules"))],
        rule=texts(options.get("rule")),
        preset=options.get("preset"),
        rename=list(dict(options.get("rename") or {}).items()),
        dtype=dtype_name(options.get("dtype")),
        like=None if like is None else absolute(like),
        to=options.get("to"),
        max_shard_size=text(options.get("max_shard_size")),
        zarr=options.get("zarr"),
        ocdbt=options.get("ocdbt", True),
        chunk_size=text(options.get("chunk_size")),
        chunk_axis=texts(options.get("chunk_axis")),
        as_step=options.get("as_step"),
        force=options.get("force", False),
    )


def text(value: object) -> str | None:
    return None if value is None else str(value)


def texts(given: Location | Iterable[Location] | None) -> list[str]:
    several = [given] if isinstance(given, str | os.PathLike) else given or ()
    return [os.fspath(one) for one in several]


def dtype_name(dtype: object) -> str | None:
    name = text(getattr(dtype, "__name__", dtype))
    return name and name.removeprefix("torch.")


def account(conversion: _native.Conversion) -> Converted:
    """The outcome. What the command warns of, the caller's caller is warned of."""
    overflows: dict[str, int] = {}
    for name, count in conversion.overflows():
        overflows[name] = overflows.get(name, 0) + count
    damage = [Damage(*found) for found in conversion.damage()]
    said = conversion.warnings()
    said += [
        f"leaf `{name}`: {count} of its values overflowed" for name, count in overflows.items()
    ]
    said += [f"leaf `{it.name}` was left out: {it.cause}" for it in damage if it.name is not None]
    for warning in said:
        warnings.warn(warning, stacklevel=3)
    leaves, left_out = dict(conversion.leaves()), dict(conversion.left_out())
    return Converted(leaves, left_out, conversion.notes(), overflows, damage)
