"""The models, on arrays."""

import json
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from typing import Any, Literal, NamedTuple, TypeAlias, TypedDict, Unpack

import numpy as np
import numpy.typing as npt

from . import _arrays, _native
from ._errors import warn
from ._mesa import quiet_mesa
from ._options import Globs, Location, Size, absolute, in_bytes, refuse_unknown, selection

Floats: TypeAlias = npt.NDArray[np.float32]
Output: TypeAlias = tuple[list[int], bytearray, list[str]]
Normalization: TypeAlias = Literal["auto", "flux", "sd3", "sd", "sdxl", "wan"]


class SampleOptions(TypedDict, total=False):
    """The keyword arguments of `sample`."""

    classes: int | str | Iterable[int | str] | None
    guidance: float | None
    sampler: Literal["ddpm", "ddim", "dpm++", "euler"] | None
    steps: int | None
    seed: int
    noise: npt.ArrayLike | None


class Running(NamedTuple):
    """How a model runs, as plain values."""

    device: str
    precision: str
    threads: int | None
    max_memory: int | None
    settings: list[tuple[str, str]]


class Model:
    """A VAE or a UNet, loaded once for many calls.

    Arrays are channels-first with a batch axis: `N,C,H,W`, or `N,C,T,H,W` for video. Pixels lie in
    [-1, 1]. It can be pickled, and it loads the same step again in another process.

    Args:
        path: The checkpoint. One at `hf://` is downloaded once, into a cache.
        device: What does the arithmetic.
        precision: What convolutions multiply in. "f16" needs a GPU. "bf16" is for a CPU with AMX or
            AVX-512 BF16; any other warns, and computes in float32.
        threads: By default one for each core.
        max_memory: The bytes to stay within, as a number or as in `"2GiB"`; by default those that
            are free.
        settings: Values in place of those in `splashdown.json`, such as `{"size": "32x32"}`.
        step, item, include, exclude: As for `load`.
    """

    def __init__(
        self,
        path: Location,
        *,
        device: Literal["cpu", "gpu"] = "cpu",
        precision: Literal["f32", "f16", "bf16"] = "f32",
        threads: int | None = None,
        max_memory: Size | None = None,
        settings: Mapping[str, Any] | None = None,
        step: int | None = None,
        item: str | None = None,
        include: Globs = None,
        exclude: Globs = None,
    ) -> None:
        texts = [(name, json.dumps(value)) for name, value in (settings or {}).items()]
        running = Running(device, precision, threads, in_bytes(max_memory), texts)
        location, chosen = absolute(path), selection(step, item, include, exclude)
        self._source = location, chosen, running
        self._loaded: dict[int, _native.Model] = {}
        # A worker must run the same weights, even if a later step has been saved since.
        self._source = location, chosen._replace(step=self._model.step), running
        for warning in self._model.warnings:
            warn(warning)
        self.kind: str = self._model.kind
        """`image-vae`, `video-vae`, `unet` or `ddpm`."""

    @property
    def _model(self) -> _native.Model:
        # A fork brings the model, but not its threads.
        if os.getpid() not in self._loaded:
            *_, running = self._source
            with quiet_mesa() if running.device == "gpu" else nullcontext():
                self._loaded[os.getpid()] = _native.Model(*self._source)
        return self._loaded[os.getpid()]

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_loaded": {}}

    def __repr__(self) -> str:
        return f"<splashdown.Model {self.kind}>"

    def encode(self, pixels: npt.ArrayLike, *, normalize: Normalization | None = None) -> Floats:
        """The posterior's mean: raw, or shifted and scaled as the pipeline `normalize` does.

        "auto" takes the numbers in the model's `config.json`. Sides and frames are padded, with a
        warning, to what the model needs.
        """
        return self._through(self._model.encode, pixels, normalize)

    def decode(self, latents: npt.ArrayLike, *, normalize: Normalization | None = None) -> Floats:
        """The pixels for raw latents, or for those of the pipeline `normalize`. Not clamped."""
        return self._through(self._model.decode, latents, normalize)

    def predict(
        self, x: npt.ArrayLike, t: npt.ArrayLike, labels: npt.ArrayLike | None = None
    ) -> Floats:
        """One pass of a UNet. `t` and `labels` have a value for each picture, or one for all."""
        classes = [] if labels is None else np.ravel(labels).tolist()
        return from_native(
            self._model.predict(to_native(floats(x, 4)), np.ravel(t).tolist(), classes)
        )

    def sample(self, count: int = 16, **options: Unpack[SampleOptions]) -> Floats:
        """Draws pictures with a UNet. The defaults are the command's.

        Args:
            classes: Classes by name or number, which the pictures take in turn; by default all.
            guidance: The scale of classifier-free guidance; 1 is none.
            sampler: How to step from noise to a picture.
            steps: How many steps to take.
            seed: The same seed gives the same pictures.
            noise: The array to start from, which also sets the count and the size.
        """
        refuse_unknown(options, SampleOptions, "sample")
        noise = options.get("noise")
        args = {
            "count": count,
            "classes": class_names(options.get("classes")),
            "guidance": options.get("guidance"),
            "sampler": options.get("sampler"),
            "steps": options.get("steps"),
            "seed": options.get("seed", 0),
            "noise": None if noise is None else to_native(floats(noise, 4)),
        }
        return from_native(self._model.sample(args))

    def _through(
        self, half: Callable[..., Output], values: npt.ArrayLike, normalize: Normalization | None
    ) -> Floats:
        """Runs a half of a VAE, which takes the frames of all the clips along one axis."""
        if self.kind != "video-vae":
            pictures = floats(values, 4)
            return from_native(half(to_native(pictures), len(pictures), normalize))
        clips = floats(values, 5).swapaxes(1, 2)
        frames = clips.reshape(-1, *clips.shape[2:])
        frames = from_native(half(to_native(frames), len(clips), normalize))
        clips = frames.reshape(len(clips), -1, *frames.shape[1:])
        return np.ascontiguousarray(clips.swapaxes(1, 2))


def class_names(classes: int | str | Iterable[int | str] | None) -> list[str]:
    if classes is None:
        return []
    if isinstance(classes, str) or not isinstance(classes, Iterable):
        return [str(classes)]
    return [str(name) for name in classes]


def floats(values: npt.ArrayLike, rank: int) -> Floats:
    array = _arrays.to_numpy(values)
    if array.dtype.kind in "biuc":
        raise TypeError(f"the model takes floats, not {array.dtype}; pixels lie in [-1, 1]")
    if array.ndim != rank or not array.size:
        axes = "N,C,H,W" if rank == 4 else "N,C,T,H,W"
        raise ValueError(f"the model takes arrays of {axes}, not of shape {array.shape}")
    return array.astype(np.float32, copy=False)


def to_native(array: Floats) -> tuple[tuple[int, ...], Any]:
    return array.shape, _arrays.as_bytes(np.ascontiguousarray(array))


def from_native(result: Output) -> Floats:
    shape, data, warnings = result
    for warning in warnings:
        warn(warning)
    return np.frombuffer(data, np.float32).reshape(shape)


def encode(
    model: Location, pixels: npt.ArrayLike, *, normalize: Normalization | None = None
) -> Floats:
    """Loads a VAE for one call of `Model.encode`."""
    return Model(model).encode(pixels, normalize=normalize)


def decode(
    model: Location, latents: npt.ArrayLike, *, normalize: Normalization | None = None
) -> Floats:
    """Loads a VAE for one call of `Model.decode`."""
    return Model(model).decode(latents, normalize=normalize)


def sample(model: Location, count: int = 16, **options: Unpack[SampleOptions]) -> Floats:
    """Loads a UNet for one call of `Model.sample`."""
    return Model(model).sample(count, **options)
