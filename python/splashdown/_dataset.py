"""Data sets of latents."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol, TypedDict, Unpack, runtime_checkable

from . import _native
from ._job import Progress, job
from ._model import Model, Normalization, PictureSize, height_and_width
from ._options import Location, Size, refuse_unknown
from ._restarts import restarting


class DatasetOptions(TypedDict, total=False):
    """The keyword arguments of `dataset`."""

    class_depth: int | None
    """How many folders deep the class folders lie; 0 for none. By default it is worked out."""
    flip: bool
    """Whether each picture is also encoded mirrored."""
    frames: int | None
    """The frames to take from the start of each video; by default as many as the VAE can take."""
    samples_per_shard: int | None
    """By default 1000."""
    format: Literal["webdataset", "tfrecord"]
    dtype: Literal["float32", "float16"]
    channels_last: bool
    normalize: Normalization | None
    force: bool
    """Whether to remove the shards that are in the folder, and start afresh."""
    progress: Progress | None
    """It is called with a word for the work, how much is done, and the total."""
    max_memory: Size | None
    """As for `Model`."""
    batch_size: int | None
    """For a VAE of `splashdown.jax`, how many pictures all its devices encode at once."""


@runtime_checkable
class JaxVae(Protocol):
    """What `splashdown.jax.load_vae` returns, which cannot be imported without JAX."""

    def _as_encoder(self, pixels: int, batch_size: int | None) -> _native.Model: ...


@dataclass(frozen=True)
class Dataset:
    """A finished data set of latents."""

    samples: int
    shards: list[str]
    """The paths of the shards' files."""
    classes: list[str]
    """The names of the class folders, in the order of their labels."""
    skipped: dict[str, str]
    """What is wrong with each picture or video that is in no shard."""


@restarting("vae")
def dataset(
    vae: Model | JaxVae | Location,
    data: Location,
    output: Location,
    *,
    size: PictureSize,
    **options: Unpack[DatasetOptions],
) -> Dataset:
    """Crops and encodes pictures or videos into shards of the posterior's moments.

    A job that was stopped carries on where it was. A file that cannot be read gives a warning.

    Args:
        vae: The VAE or its checkpoint. Give a `Model` to choose the device or the threads. One
            from `splashdown.jax.load_vae` encodes in JAX, on the devices that hold its weights.
        data: Class folders, pictures with captions beside them, videos, or WebDataset tar files.
        output: The data set's folder.
        size: What each picture is scaled and cropped to: a side, or `"WIDTHxHEIGHT"`.
    """
    model = vae if isinstance(vae, JaxVae) else loaded(vae, options)
    planned = plan(model, data, output, size, options)
    with job(options.get("progress")):
        return summary(output, *planned.run())


def loaded(vae: Model | Location, options: DatasetOptions) -> Model:
    if isinstance(vae, Model):
        return vae._within(options.get("max_memory"))
    return Model(vae, progress=options.get("progress"), max_memory=options.get("max_memory"))


def plan(
    vae: Model | JaxVae,
    data: Location,
    output: Location,
    size: PictureSize,
    options: DatasetOptions,
) -> _native.DatasetJob:
    refuse_unknown(options, DatasetOptions, "dataset")
    request = {
        "data": os.fspath(data),
        "output": os.fspath(output),
        "size": height_and_width(size),
        "class_depth": None,
        "flip": False,
        "frames": None,
        "samples_per_shard": None,
        "format": "webdataset",
        "dtype": "float32",
        "channels_last": False,
        "normalize": None,
        "force": False,
        **options,
    }
    with job(options.get("progress")):
        return _native.DatasetJob(encoder_of(vae, size, options), request)


def encoder_of(vae: Model | JaxVae, size: PictureSize, options: DatasetOptions) -> _native.Model:
    if isinstance(vae, Model):
        if options.get("batch_size") is not None:
            raise ValueError("`batch_size` is for a VAE of `splashdown.jax`; give `max_memory`")
        return vae._model
    if options.get("max_memory") is not None:
        raise ValueError("`max_memory` cannot limit JAX; give `batch_size`")
    return vae._as_encoder(math.prod(height_and_width(size)), options.get("batch_size"))


def summary(
    output: Location,
    samples: int,
    shards: list[str],
    classes: list[str],
    skipped: list[tuple[str, str]],
) -> Dataset:
    return Dataset(samples, [str(Path(output, name)) for name in shards], classes, dict(skipped))
