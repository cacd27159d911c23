"""The models, on arrays and on files."""

import copy
import json
import math
import operator
import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from typing import Any, Literal, NamedTuple, TypeAlias, TypedDict, Unpack

import numpy as np
import numpy.typing as npt

from . import _arrays, _native
from ._job import Progress, job
from ._mesa import quiet_mesa
from ._options import Globs, Location, Size, absolute, in_bytes, refuse_unknown, selection
from ._restarts import restarting

Floats: TypeAlias = npt.NDArray[np.float32]
Output: TypeAlias = tuple[list[int], bytearray]
Normalization: TypeAlias = Literal["auto", "flux", "sd3", "sd", "sdxl", "wan", "wan2.2", "none"]
Posterior: TypeAlias = Literal["mean", "moments", "sample"]
PictureSize: TypeAlias = int | str
"""The side of a square, or `"WIDTHxHEIGHT"`."""


class SampleOptions(TypedDict, total=False):
    """The keyword arguments of `sample`."""

    classes: int | str | Iterable[int | str] | None
    guidance: float | None
    sampler: Literal["ddpm", "ddim", "dpm++", "euler"] | None
    steps: int | None
    seed: int
    noise: npt.ArrayLike | None
    vae: "Model | Location | None"
    normalize: Normalization | None
    any_vae: bool
    channels_last: bool
    progress: Progress | None
    max_memory: Size | None


class Running(NamedTuple):
    """How a model runs, as plain values."""

    device: str
    precision: str
    threads: int | None
    max_memory: int | None
    settings: list[tuple[str, str]]
    single_frames: bool = False
    pictures: str | None = None


class Encoding(NamedTuple):
    normalize: Normalization | None
    posterior: Posterior
    seed: int


class Decoding(NamedTuple):
    normalize: Normalization | None
    clamp: bool
    size: tuple[int, int] | None = None
    frames: int | None = None
    fps: float | None = None
    leaf: str | None = None
    any_vae: bool = False


class Files(NamedTuple):
    source: str
    destination: str
    format: str | None
    force: bool
    channels_last: bool


class Tally(NamedTuple):
    """What became of the files of a job."""

    written: int
    already_done: int
    failed: int


class PicturePsnr(NamedTuple):
    """The PSNR of a picture or a clip, and its place among those of its file."""

    file: str
    position: int
    psnr: float


class Psnr(float):
    """The mean of the pictures' PSNRs in a round trip, in dB."""

    pictures: list[PicturePsnr]
    pooled: float
    """The PSNR of the mean squared error over all the pixels."""
    failed: int
    """How many files of a folder could not be read."""


class Model:
    """A VAE or a UNet, loaded once for many calls.

    Arrays have a batch axis: `N,C,H,W`, or `N,C,T,H,W` for video. With `channels_last` they are
    `N,H,W,C` or `N,T,H,W,C`, in and out. Pixels lie in [-1, 1]. The model can be pickled, and it
    loads the same step again in another process.

    Args:
        path: The checkpoint. One at `hf://` is downloaded once, into a cache.
        device: What does the arithmetic.
        precision: What convolutions multiply in. "f16" needs a GPU. "bf16" is for a CPU with AMX or
            AVX-512 BF16; any other warns, and computes in float32.
        threads: By default one for each core.
        max_memory: The bytes to stay within, as a number or as in `"2GiB"`; by default those that
            are free. A method that is given another limit loads the model anew for that call.
        settings: Values in place of those in `splashdown.json`, such as `{"size": "32x32"}`. The
            class-conditional UNet finds from its weights those that neither gives.
        pictures: A folder or a `.npy` file with a few of the pictures that it was trained on, which
            help with that.
        single_frames: Whether the video VAE takes each picture and frame of a file by itself, as
            Qwen-Image's does anyway.
        step, item, include, exclude, void_dtype: As for `load`.
        progress: As for `load`. It hears of the download.
    """

    @restarting("path")
    def __init__(
        self,
        path: Location,
        *,
        device: Literal["cpu", "gpu"] = "cpu",
        precision: Literal["f32", "f16", "bf16"] = "f32",
        threads: int | None = None,
        max_memory: Size | None = None,
        settings: Mapping[str, Any] | None = None,
        pictures: Location | None = None,
        single_frames: bool = False,
        step: int | None = None,
        item: str | None = None,
        include: Globs = None,
        exclude: Globs = None,
        void_dtype: object = None,
        progress: Progress | None = None,
    ) -> None:
        running = Running(
            device, precision, threads, in_bytes(max_memory), as_json(settings), single_frames
        )
        if pictures is not None:
            running = running._replace(pictures=absolute(pictures))
        location = absolute(path)
        chosen = selection(step, item, include, exclude, void_dtype)
        self._source = location, chosen, running
        self._loaded: dict[int, _native.Model] = {}
        with job(progress):
            # A worker must run the same weights, even if a later step has been saved since.
            self._source = location, chosen._replace(step=self._model.step), running
        self.kind: str = self._model.kind
        """`image-vae`, `video-vae`, `unet` or `ddpm`."""
        self.settings: dict[str, Any] = json.loads(self._model.settings or "{}")
        """A UNet's settings, given or found, as a `splashdown.json` holds them."""
        if self.kind == "unet":
            # A worker need not search for the settings again.
            known = {**self.settings}
            del known["format_version"]
            known.pop("latents", None)
            running = running._replace(settings=as_json(known), pictures=None)
            self._source = location, self._source[1], running

    @property
    def _model(self) -> _native.Model:
        # A fork brings the model, but not its threads.
        if os.getpid() not in self._loaded:
            *_, running = self._source
            with quiet_mesa() if running.device == "gpu" else nullcontext():
                self._loaded[os.getpid()] = _native.Model(*self._source)
        return self._loaded[os.getpid()]

    def _within(self, max_memory: Size | None) -> "Model":
        """This model, or a copy with another limit, since a model keeps the one it was loaded with."""
        location, chosen, running = self._source
        if in_bytes(max_memory) in (None, running.max_memory):
            return self
        other = copy.copy(self)
        other._source = location, chosen, running._replace(max_memory=in_bytes(max_memory))
        return other

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_loaded": {}}

    def __repr__(self) -> str:
        return f"<splashdown.Model {self.kind}>"

    def encode(
        self,
        pixels: npt.ArrayLike,
        *,
        normalize: Normalization | None = None,
        posterior: Posterior = "mean",
        seed: int = 0,
        channels_last: bool = False,
        progress: Progress | None = None,
    ) -> Floats:
        """Latents: raw, or shifted and scaled as the pipeline `normalize` does.

        "auto" takes the model's own numbers. Sides and frames are padded, with a warning, to what
        the model needs. The `posterior`'s "moments" are its mean and then its standard deviation,
        along the channels. A "sample" depends on the `seed` and on its own pixels alone.
        """
        encoding = Encoding(normalize, posterior, as_seed(seed))
        with job(progress):
            return self._through(self._model.encode, pixels, encoding, channels_last)

    def decode(
        self,
        latents: npt.ArrayLike,
        *,
        normalize: Normalization | None = None,
        clamp: bool = True,
        channels_last: bool = False,
        progress: Progress | None = None,
    ) -> Floats:
        """The pixels for raw latents, or for those of the pipeline `normalize`.

        As in diffusers, only the video VAE holds them to [-1, 1]. `clamp=False` stops that.
        """
        decoding = Decoding(normalize, clamp)
        with job(progress):
            return self._through(self._model.decode, latents, decoding, channels_last)

    def encode_files(
        self,
        source: Location,
        destination: Location,
        *,
        normalize: Normalization | None = None,
        posterior: Posterior = "mean",
        seed: int = 0,
        format: Literal["npy", "safetensors", "latent"] | None = None,
        force: bool = False,
        channels_last: bool = False,
        progress: Progress | None = None,
        max_memory: Size | None = None,
    ) -> Tally:
        """As the command `encode`: a picture, a video or a folder of them, to a file or a folder."""
        files = Files(os.fspath(source), os.fspath(destination), format, force, channels_last)
        encoding = Encoding(normalize, posterior, as_seed(seed))
        with job(progress):
            return Tally(*self._within(max_memory)._model.encode_files(files, encoding))

    def decode_files(
        self,
        source: Location,
        destination: Location,
        *,
        normalize: Normalization | None = None,
        clamp: bool = True,
        size: PictureSize | None = None,
        frames: int | None = None,
        fps: float | None = None,
        leaf: str | None = None,
        any_vae: bool = False,
        format: Literal["png", "jpg", "gif", "mp4", "webm", "npy", "frames"] | None = None,
        force: bool = False,
        channels_last: bool = False,
        progress: Progress | None = None,
        max_memory: Size | None = None,
    ) -> Tally:
        """As the command `decode`: a file of latents or a folder of them, to pictures or videos."""
        if fps is not None and not 0 < fps < math.inf:
            raise ValueError(f"`fps` must be a number above 0, not {fps}")
        files = Files(os.fspath(source), os.fspath(destination), format, force, channels_last)
        sides = None if size is None else height_and_width(size)
        decoding = Decoding(normalize, clamp, sides, frames, fps, leaf, any_vae)
        with job(progress):
            return Tally(*self._within(max_memory)._model.decode_files(files, decoding))

    def roundtrip(
        self,
        source: Location,
        destination: Location | None = None,
        *,
        force: bool = False,
        channels_last: bool = False,
        progress: Progress | None = None,
        max_memory: Size | None = None,
    ) -> Psnr:
        """As the command: writes each picture beside its reconstruction, and measures the error."""
        with job(progress):
            model = self._within(max_memory)._model
            mean, pooled, pictures, failed = model.roundtrip(
                source, destination, force, channels_last
            )
        psnr = Psnr(mean)
        psnr.pictures = [PicturePsnr(*picture) for picture in pictures]
        psnr.pooled = pooled
        psnr.failed = failed
        return psnr

    def predict(
        self,
        x: npt.ArrayLike,
        t: npt.ArrayLike,
        labels: npt.ArrayLike | None = None,
        *,
        channels_last: bool = False,
    ) -> Floats:
        """One pass of a UNet. `t` and `labels` have a value for each picture, or one for all."""
        classes = [] if labels is None else np.ravel(labels).tolist()
        noisy = to_native(floats(x, 4, channels_last))
        predicted = self._model.predict(noisy, np.ravel(t).tolist(), classes)
        return laid_out(from_native(predicted), channels_last)

    def sample(self, count: int = 16, **options: Unpack[SampleOptions]) -> Floats:
        """Draws pictures with a UNet. The defaults are the command's.

        Args:
            classes: The classes that the pictures take in turn; by default all. An integer is a label,
                as in `predict`, and a string is a name.
            guidance: The scale of classifier-free guidance; 1 is none.
            sampler: How to step from noise to a picture.
            steps: How many steps to take.
            seed: The same seed gives the same pictures.
            noise: The array to start from, which also sets the count and the size.
            vae: The VAE that decodes the samples of a UNet that draws latents. Without it they are
                raw latents.
            normalize: The shift and scale to undo before that, for a UNet that `train` did not make.
                By default they are the VAE's own.
            any_vae: Whether to decode although the UNet learnt the latents of another encoder.
            progress: It is called with a word for the work, how much is done, and the total.
            max_memory: As for `Model`.
        """
        refuse_unknown(options, SampleOptions, "sample")
        limit = options.get("max_memory")
        unet = self._within(limit)
        noise = options.get("noise")
        vae = options.get("vae")
        channels_last = options.get("channels_last", False)
        if vae is None and options.get("normalize"):
            raise ValueError("`normalize` is undone before decoding, so it needs a `vae`")
        if vae is not None and not isinstance(vae, Model):
            running: dict[str, Any] = unet._source[2]._asdict() | {
                "settings": None,
                "pictures": None,
            }
            vae = Model(vae, **running)
        args = {
            "count": count,
            "classes": labels_and_names(options.get("classes")),
            "guidance": options.get("guidance"),
            "sampler": options.get("sampler"),
            "steps": options.get("steps"),
            "seed": as_seed(options.get("seed", 0)),
            "noise": None if noise is None else to_native(floats(noise, 4, channels_last)),
            "normalize": options.get("normalize"),
            "any_vae": options.get("any_vae", False),
        }
        with job(options.get("progress")):
            drawn = unet._model.sample(args, vae._within(limit)._model if vae else None)
        return laid_out(from_native(drawn), channels_last)

    def _through(
        self,
        half: Callable[..., Output],
        values: npt.ArrayLike,
        options: Encoding | Decoding,
        channels_last: bool,
    ) -> Floats:
        """Runs a half of a VAE, which takes the frames of all the clips along one axis."""
        if self.kind != "video-vae":
            pictures = floats(values, 4, channels_last)
            pictures = from_native(half(to_native(pictures), len(pictures), options))
            return laid_out(pictures, channels_last)
        clips = floats(values, 5, channels_last).swapaxes(1, 2)
        frames = clips.reshape(-1, *clips.shape[2:])
        frames = from_native(half(to_native(frames), len(clips), options))
        clips = frames.reshape(len(clips), -1, *frames.shape[1:])
        return laid_out(clips.swapaxes(1, 2), channels_last)


def as_json(settings: Mapping[str, Any] | None) -> list[tuple[str, str]]:
    return [(name, json.dumps(value)) for name, value in (settings or {}).items()]


def as_seed(seed: Any) -> int:
    try:
        number = operator.index(seed)
    except TypeError:
        raise TypeError(f"`seed` must be an integer, not {seed!r}") from None
    if not 0 <= number < 2**64:
        raise ValueError(f"`seed` must be from 0 to 2**64 - 1, not {number}")
    return number


def height_and_width(size: PictureSize) -> tuple[int, int]:
    sides = re.fullmatch(r"([1-9]\d*)(?:[xX]([1-9]\d*))?", str(size))
    if not sides:
        raise ValueError(f'a size is a number or "WIDTHxHEIGHT", not {size!r}')
    return int(sides[2] or sides[1]), int(sides[1])


def labels_and_names(classes: int | str | Iterable[int | str] | None) -> list[int | str]:
    if classes is None:
        return []
    is_one = isinstance(classes, str) or getattr(classes, "ndim", None) == 0
    each = classes if isinstance(classes, Iterable) and not is_one else [classes]
    return [label_or_name(one) for one in each]


def label_or_name(one: Any) -> int | str:
    if isinstance(one, str):
        return one
    if (label := operator.index(one)) < 0:
        raise ValueError(f"the model has no class `{label}`")
    return label


def floats(values: npt.ArrayLike, rank: int, channels_last: bool) -> Floats:
    """The array, with its channels first."""
    array = _arrays.to_numpy(values)
    if array.dtype.kind in "biuc":
        raise TypeError(f"the model takes floats, not {array.dtype}; pixels lie in [-1, 1]")
    if array.ndim != rank or not array.size:
        sides = "H,W" if rank == 4 else "T,H,W"
        axes = f"N,{sides},C" if channels_last else f"N,C,{sides}"
        raise ValueError(f"the model takes arrays of {axes}, not of shape {array.shape}")
    return np.moveaxis(array, -1 if channels_last else 1, 1).astype(np.float32, copy=False)


def laid_out(array: Floats, channels_last: bool) -> Floats:
    return np.ascontiguousarray(np.moveaxis(array, 1, -1 if channels_last else 1))


def to_native(array: Floats) -> tuple[tuple[int, ...], Any]:
    return array.shape, _arrays.as_bytes(np.ascontiguousarray(array))


def from_native(result: Output) -> Floats:
    shape, data = result
    return np.frombuffer(data, np.float32).reshape(shape)


@restarting("model")
def encode(
    model: Location,
    pixels: npt.ArrayLike,
    *,
    normalize: Normalization | None = None,
    posterior: Posterior = "mean",
    seed: int = 0,
    channels_last: bool = False,
    progress: Progress | None = None,
    max_memory: Size | None = None,
) -> Floats:
    """Loads a VAE for one call of `Model.encode`."""
    return Model(model, progress=progress, max_memory=max_memory).encode(
        pixels,
        normalize=normalize,
        posterior=posterior,
        seed=seed,
        channels_last=channels_last,
        progress=progress,
    )


@restarting("model")
def decode(
    model: Location,
    latents: npt.ArrayLike,
    *,
    normalize: Normalization | None = None,
    clamp: bool = True,
    channels_last: bool = False,
    progress: Progress | None = None,
    max_memory: Size | None = None,
) -> Floats:
    """Loads a VAE for one call of `Model.decode`."""
    return Model(model, progress=progress, max_memory=max_memory).decode(
        latents, normalize=normalize, clamp=clamp, channels_last=channels_last, progress=progress
    )


@restarting("model", "vae")
def sample(model: Location, count: int = 16, **options: Unpack[SampleOptions]) -> Floats:
    """Loads a UNet for one call of `Model.sample`."""
    unet = Model(model, progress=options.get("progress"), max_memory=options.get("max_memory"))
    return unet.sample(count, **options)
