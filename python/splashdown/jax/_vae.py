"""The VAEs as JAX functions."""

import functools
import json
from typing import Any, TypeAlias, Unpack

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from .. import _native
from .._model import Model, Normalization
from .._options import Location, refuse_unknown
from .._restarts import restarting
from ._backend import Runner
from ._network import Architecture, ModelOptions, Network, Scales, Shardings, floats, load, rescaled
from ._operators import from_patches, to_patches
from ._posterior import Posterior

History: TypeAlias = tuple[Array, ...]
"""The latest frames that each causal convolution has seen."""


@restarting("location")
def load_vae(
    location: Location,
    *,
    dtype: DTypeLike = jnp.float32,
    param_dtype: DTypeLike | None = None,
    sharding: Shardings = None,
    precision: Any = "highest",
    normalize: Normalization = "auto",
    single_frames: bool = False,
    **options: Unpack[ModelOptions],
) -> "Vae":
    """Loads any VAE that `splashdown.Model` loads, as a pytree with JAX functions.

    Args:
        location: The checkpoint. One at `hf://` is downloaded once, into a cache.
        dtype: What the model computes in. Norms and the softmax are always in float32 or wider.
        param_dtype: What the weights are kept in; by default `dtype`. Train them in float32.
        sharding: The sharding of every weight, or a function from a weight's name and shape to its
            own. By default they go to the default device.
        precision: The precision of products in float32, as in `jax.lax`. With None it is JAX's
            default, which on an accelerator is faster and rounds the factors.
        normalize: The pipeline whose shift and scale `Vae.normalize` applies. "auto" takes the
            model's own.
        single_frames: Whether the video VAE takes `N,H,W,C` as pictures, as Qwen-Image's does anyway.
        options: `settings`, `step`, `item`, `include`, `exclude` and `progress`, as for `Model`.
    """
    refuse_unknown(options, ModelOptions, "load_vae")
    model = Model(location, single_frames=single_frames, **options)
    if not model.kind.endswith("vae"):
        raise ValueError(f"the model is a {model.kind}, not a VAE: use `load_denoiser`")
    architecture = Architecture(model, dtype, precision, normalize)
    if normalize != "auto":
        # A name that does not suit the model is refused at once.
        scales_of(architecture)
    return load(Vae, architecture, param_dtype, sharding, options.get("progress"))


class Vae(Network):
    """What `load_vae` returns.

    Pictures are `N,H,W,C` and clips are `N,T,H,W,C`. Pixels lie in [-1, 1]. With `remat`, a gradient
    computes each block again, and so needs far less memory.
    """

    @property
    def scale(self) -> int:
        """Pixels along a side for each position of a latent."""
        return int(self._architecture.about["scale"])

    @property
    def time_scale(self) -> int:
        """Frames for each latent frame after the first."""
        return int(self._architecture.about["time_scale"])

    @property
    def latent_channels(self) -> int:
        """Channels in a latent."""
        return int(self._architecture.about["latent_channels"])

    def encode(self, pixels: ArrayLike, *, remat: bool = False) -> Posterior:
        """The posterior of the raw latents.

        The sides must be multiples of `scale`, and a clip has `k * time_scale + 1` frames.
        """
        return Posterior._of(whole(self, floats(pixels, "pixels"), encodes=True, remat=remat))

    def decode(self, latents: ArrayLike, *, remat: bool = False) -> Array:
        """The pixels for raw latents. They are not held to [-1, 1], which would stop gradients."""
        pixels: Array = whole(self, floats(latents, "latents"), encodes=False, remat=remat)
        return pixels

    def encode_chunk(
        self, pixels: ArrayLike, state: History | None = None, *, remat: bool = False
    ) -> tuple[Posterior, History]:
        """Encodes the next frames of clips, and gives the `state` for those that follow.

        The first chunk has no `state`, and `k * time_scale + 1` frames. Each other has a multiple of
        `time_scale`.
        """
        encoded, history = chunk(self, floats(pixels, "pixels"), state, encodes=True, remat=remat)
        return Posterior._of(encoded), history

    def decode_chunk(
        self, latents: ArrayLike, state: History | None = None, *, remat: bool = False
    ) -> tuple[Array, History]:
        """As `encode_chunk`, for any number of latent frames."""
        pixels, history = chunk(self, floats(latents, "latents"), state, encodes=False, remat=remat)
        return pixels, history

    def normalize(self, latents: ArrayLike) -> Array:
        """Turns raw latents into those that a diffusion model works on."""
        return rescaled(latents, "normalize", scales_of(self._architecture), self.latent_channels)

    def denormalize(self, latents: ArrayLike) -> Array:
        """Turns normalised latents into raw ones."""
        return rescaled(latents, "denormalize", scales_of(self._architecture), self.latent_channels)

    def _as_encoder(self, pixels: int, batch_size: int | None) -> _native.Model:
        """This model for `splashdown.dataset`, whose pictures have so many `pixels`."""
        runner = Runner(self, pixels, batch_size)
        exported = self._architecture.exported
        return exported.on_backend(runner, self._leaves(), runner.batch_size, runner.precision)


@functools.lru_cache(16)
def scales_of(architecture: Architecture) -> Scales:
    return list(json.loads(architecture.exported.scales(architecture.normalize)))


@functools.partial(jax.jit, static_argnames=("encodes", "remat"))
def whole(vae: Vae, x: Array, *, encodes: bool, remat: bool) -> Array:
    """A half of the model on pictures or on whole clips."""
    if vae.kind == "image-vae":
        return Half(vae, x, encodes, remat).pictures(x)
    if x.ndim < 5 and vae._architecture.about["single_frames"]:
        return Half(vae, x, encodes, remat).pictures(x[..., None, :, :, :])[..., 0, :, :, :]
    check_clips(x, ", or load it with `single_frames=True` for a batch of pictures")
    return Half(vae, x, encodes, remat).clips(x, None)[0]


@functools.partial(jax.jit, static_argnames=("encodes", "remat"))
def chunk(
    vae: Vae, x: Array, state: History | None, *, encodes: bool, remat: bool
) -> tuple[Array, History]:
    check_clips(x)
    half = Half(vae, x, encodes, remat)
    return (half.pictures(x), ()) if vae.kind == "image-vae" else half.clips(x, state)


def check_clips(x: Array, advice: str = "") -> None:
    if x.ndim != 5 or x.shape[1] == 0:
        raise ValueError(f"the model takes clips, not the shape {x.shape}: give N,T,H,W,C{advice}")


class Half:
    """The encoder or the decoder, recorded for frames of the size of those in `x`."""

    def __init__(self, vae: Vae, x: Array, encodes: bool, remat: bool) -> None:
        exported = vae._architecture.exported
        record = exported.encoder if encodes else exported.decoder
        self.programs = json.loads(record(x.shape[-3:]))
        self.vae = vae
        self.encodes = encodes
        self.remat = remat

    def run(self, program: str, x: Array, history: History) -> tuple[Array, History]:
        patch = self.vae._architecture.about["patch"]
        row_stride, column_stride = patch["strides"]
        by_rows = row_stride > column_stride
        if self.encodes and patch["side"] > 1:
            x = to_patches(x, patch["side"], by_rows=by_rows)
        *kept, y = self.vae._run(self.programs[program], [x, *history], remat=self.remat)
        if not self.encodes and patch["side"] > 1:
            y = from_patches(y, patch["side"], by_rows=by_rows)
        return y, tuple(kept)

    def pictures(self, x: Array) -> Array:
        return self.run("first", x, ())[0]

    def clips(self, x: Array, history: History | None) -> tuple[Array, History]:
        """A first frame by itself, and one `scan` over the rest, however long that is."""
        step = self.vae.time_scale if self.encodes else 1
        is_start = history is None
        if (x.shape[1] - is_start) % step:
            what, extra = (
                ("a clip or its first chunk", " + 1") if is_start else ("a later chunk", "")
            )
            raise ValueError(f"{what} must have {step}k{extra} frames, and this has {x.shape[1]}")
        parts = []
        if history is None:
            first, kept = self.run("first", x[:, :1], ())
            history = self.filled(kept, first)
            parts.append(first)
            x = x[:, 1:]
        self.check(history, x.shape[0])
        if x.shape[1]:
            rest, history = self.scan(x, tuple(history), step)
            parts.append(rest)
        return jnp.concatenate(parts, 1), history

    def scan(self, x: Array, history: History, step: int) -> tuple[Array, History]:
        def advance(history: History, frames: Array) -> tuple[History, Array]:
            y, kept = self.run("later", frames, history)
            return kept, y

        batch, frames, *sizes = x.shape
        chunks = x.reshape(batch, frames // step, step, *sizes).swapaxes(0, 1)
        history, ys = lax.scan(jax.checkpoint(advance) if self.remat else advance, history, chunks)
        count, _, length, *sizes = ys.shape
        return ys.swapaxes(0, 1).reshape(batch, count * length, *sizes), history

    def filled(self, kept: History, result: Array) -> History:
        """The history that the first frame has `kept`, with zeros for the frames before the clip."""
        # Zeros that grow out of the result are sharded as it is, which `scan` asks of its carry.
        nothing = result[:, :0, :0, :0, :0]
        begun = iter(kept)
        history = []
        for entry in self.programs["history"]:
            frames = next(begun) if entry["begun"] else nothing
            lacking = [a - b for a, b in zip(entry["shape"], frames.shape[1:], strict=True)]
            history.append(jnp.pad(frames, [(count, 0) for count in (0, *lacking)]))
        return tuple(history)

    def check(self, history: History, batch: int) -> None:
        wanted = [(batch, *entry["shape"]) for entry in self.programs["history"]]
        if [frames.shape for frames in history] != wanted:
            raise ValueError(
                "the state is of the other half, or of clips of another number or size"
            )
