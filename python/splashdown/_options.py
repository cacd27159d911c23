"""The keyword arguments that several functions share, and the plain values that they become.

Those mean the same in another process. crates/python/src/options.rs reads them.
"""

import operator
import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias, TypedDict

from . import _native

Location: TypeAlias = str | os.PathLike[str]
Globs: TypeAlias = str | Iterable[str] | None
Size: TypeAlias = int | str
"""Bytes, as a number or as in `"64MiB"`."""
Compress: TypeAlias = bool | Literal["planes", "zstd", "none"]
"""How Orbax's chunks are compressed. True stands for `"planes"`, and False for `"none"`."""
Format: TypeAlias = Literal["orbax", "safetensors", "npz", "msgpack", "equinox"]
Preset: TypeAlias = Literal[
    "transformers",
    "maxtext",
    "tunix",
    "gemma-jax",
    "peft",
    "gemma",
    "openpi",
    "lerobot",
    "openpi-jax",
    "diffusers",
    "flax-vae",
    "torch",
]


class RuleOptions(TypedDict, total=False):
    """What reshapes leaves. The rules apply in the order of these fields."""

    rules: Location | Iterable[Location] | None
    """TOML files of rules."""
    rule: str | Iterable[str] | None
    """Rules as their TOML fields, such as `'match = "kernel$", transpose = [1, 0]'`."""
    preset: Preset | None
    normalize: Literal["flux", "sd3", "sd", "sdxl", "wan", "wan2.2", "none"] | None
    """For the preset `diffusers`, the pipeline whose latent scale the VAE has."""
    rename: Mapping[str, str] | None
    """For each regular expression, the text that replaces its matches in the leaves' names."""
    dtype: Any
    """What to cast floating-point arrays to: a name, or a type of NumPy, JAX or PyTorch."""
    model: str | None
    """MaxText's name for a language model, such as `"qwen3-8b"`, or openpi's for a configuration."""
    config: Location | None
    """Its `config.json`, or a folder or `hf://` repository that has that and the tokenizer. For a
    policy, a JSON file that describes the robot."""
    family: Location | None
    """Its family, or a file of your own, if not the one that `model` or `config` has."""
    scan: bool
    """Whether the preset `maxtext` stacks the layers, as it does by default."""
    scan_axis: Literal[0, 1] | None
    """The `param_scan_axis` of MaxText's run, if the shapes fit both."""
    normalized_logits: bool | None
    """Its `normalize_embedding_logits`, if the embedding is tied."""
    lora: Location | None
    """A checkpoint of LoRA factors to merge into their weights."""
    lora_scale: float | None
    """What their product is multiplied by, if not what the adapter records."""


class LoadOptions(RuleOptions, total=False):
    """What chooses leaves and reshapes them."""

    step: int | None
    item: str | None
    include: Globs
    exclude: Globs
    void_dtype: Any


def refuse_unknown(options: Mapping[str, object], known: type, function: str) -> None:
    """Python does not hold `**options` to the fields of their `TypedDict`."""
    if options and (unknown := sorted(options.keys() - known.__annotations__.keys())):
        raise TypeError(f"{function}() got an unexpected keyword argument {unknown[0]!r}")


class Selection(NamedTuple):
    step: int | None = None
    item: str | None = None
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    void_dtype: str | None = None


EVERYTHING = Selection()


def selection(
    step: int | None, item: str | None, include: Globs, exclude: Globs, void_dtype: object = None
) -> Selection:
    if step is None and item is None and include is None and exclude is None and void_dtype is None:
        return EVERYTHING
    if step is not None and operator.index(step) < 0:
        raise ValueError(f"there is no step {step}; leave `step` out for the latest one")
    included = texts(include)
    # A list that was computed and came out empty must not stand for the whole checkpoint.
    if include is not None and not included:
        raise ValueError("`include` is empty, so it keeps no leaf; leave it out to keep all")
    return Selection(step, item, included, texts(exclude), dtype_name(void_dtype))


def selection_in(options: LoadOptions) -> Selection:
    globs = options.get("include"), options.get("exclude")
    return selection(options.get("step"), options.get("item"), *globs, options.get("void_dtype"))


class Reshaping(NamedTuple):
    files: list[tuple[str, bytes | None]]
    rule: tuple[str, ...]
    preset: str | None
    rename: list[tuple[str, str]]
    dtype: str | None
    model: str | None = None
    config: str | None = None
    family: str | None = None
    scan: bool = True
    lora: str | None = None
    lora_scale: float | None = None
    scan_axis: int | None = None
    normalized_logits: bool | None = None
    normalize: str | None = None


def reshaping_in(options: RuleOptions) -> Reshaping:
    config, family, lora = options.get("config"), options.get("family"), options.get("lora")
    if family is not None:
        family = absolute(family) if os.path.isfile(family) else os.fspath(family)
    return Reshaping(
        # A worker on another machine may not have a local file.
        files=[(file, local_content(file)) for file in texts(options.get("rules"))],
        rule=texts(options.get("rule")),
        preset=options.get("preset"),
        rename=list(dict(options.get("rename") or {}).items()),
        dtype=dtype_name(options.get("dtype")),
        model=options.get("model"),
        config=None if config is None else absolute(config),
        family=family,
        scan=options.get("scan", True),
        lora=None if lora is None else absolute(lora),
        lora_scale=options.get("lora_scale"),
        scan_axis=options.get("scan_axis"),
        normalized_logits=options.get("normalized_logits"),
        normalize=options.get("normalize"),
    )


def local_content(location: str) -> bytes | None:
    if is_url(location):
        return None
    with open(location, "rb") as file:
        return file.read()


class Writing(NamedTuple):
    force: bool
    zarr: int | None
    ocdbt: bool
    chunk_size: int | None
    compress: Compress
    chunk_axis: tuple[str, ...] = ()
    to: str | None = None
    max_shard_size: int | None = None


def is_url(location: str) -> bool:
    return "://" in location


def absolute(path: Location) -> str:
    """A location that means the same after a change of folder."""
    text = os.fspath(path)
    if not isinstance(text, str):
        text = os.fsdecode(text)
    if not text:
        raise ValueError("the path is empty")
    is_absolute = text[0] == os.sep == "/" or is_url(text) or os.path.isabs(text)
    return text if is_absolute else os.path.join(os.getcwd(), text)


def in_bytes(size: Size | None) -> int | None:
    return None if size is None else _native.parse_size(str(size))


def texts(given: Location | Iterable[Location] | None) -> tuple[str, ...]:
    """None, one or several."""
    if given is None:
        return ()
    several = [given] if isinstance(given, str | os.PathLike) else given
    return tuple(os.fspath(one) for one in several)


def dtype_name(dtype: object) -> str | None:
    if dtype is None:
        return None
    name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
    _native.check_dtype(name)
    return name
