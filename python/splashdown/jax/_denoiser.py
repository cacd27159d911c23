"""The UNets as JAX functions."""

import functools
import json
from typing import Any, Unpack

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from .._model import Model
from .._options import Location, refuse_unknown
from .._restarts import restarting
from ._network import Architecture, ModelOptions, Network, Shardings, floats, load, rescaled
from ._operators import along_channels, widened
from ._program import evaluate


@restarting("location")
def load_denoiser(
    location: Location,
    *,
    dtype: DTypeLike = jnp.float32,
    param_dtype: DTypeLike | None = None,
    sharding: Shardings = None,
    precision: Any = "highest",
    **options: Unpack[ModelOptions],
) -> "Denoiser":
    """Loads either UNet as a pytree that can be called. The arguments are those of `load_vae`."""
    refuse_unknown(options, ModelOptions, "load_denoiser")
    model = Model(location, **options)
    if model.kind.endswith("vae"):
        raise ValueError(f"the model is the {model.kind}, not a denoiser: use `load_vae`")
    architecture = Architecture(model, dtype, precision)
    return load(Denoiser, architecture, param_dtype, sharding, options.get("progress"))


class Denoiser(Network):
    """What `load_denoiser` returns."""

    @property
    def channels(self) -> int:
        """Channels in a picture."""
        return int(self._architecture.about["channels"])

    @property
    def classes(self) -> int:
        """How many labels the model takes, the null class among them. 0 if it is unconditional."""
        return int(self._architecture.about["classes"])

    @property
    def null_class(self) -> int | None:
        """The label that stands for no class, if there is one."""
        label: int | None = self._architecture.about["null_class"]
        return label

    @property
    def settings(self) -> dict[str, Any]:
        """The settings that are known, such as the `objective`, as `splashdown.json` has them."""
        return dict(json.loads(self._architecture.files["splashdown.json"]))

    def __call__(
        self, x: ArrayLike, t: ArrayLike, labels: ArrayLike | None = None, *, remat: bool = False
    ) -> Array:
        """One pass over noisy pictures of `N,H,W,C`, as in `Model.predict`.

        `t` and `labels` have a value for each picture, or one for all. Without labels, a conditional
        model is given its null class. A label that the model does not have makes its picture NaN.
        With `remat`, a gradient computes each block again, and so needs far less memory.
        """
        if self.classes == 0 and labels is not None:
            raise ValueError("the model is unconditional, and takes no class")
        if self.classes > 0 and labels is None:
            if self.null_class is None:
                raise ValueError("the model has no null class, so it needs labels")
            labels = self.null_class
        given = None if labels is None else jnp.asarray(labels)
        predicted: Array = predict(self, floats(x, "pictures"), jnp.asarray(t), given, remat=remat)
        return predicted

    def normalize(self, latents: ArrayLike) -> Array:
        """Turns a VAE's raw latents into those that `splashdown train` taught this model."""
        return rescaled(latents, "normalize", self._latent_scales(), self.channels)

    def denormalize(self, latents: ArrayLike) -> Array:
        """Turns what the model draws into the raw latents that its VAE decodes."""
        return rescaled(latents, "denormalize", self._latent_scales()[::-1], self.channels)

    def _latent_scales(self) -> list[dict[str, Any]]:
        if scales := self._architecture.about["latent_scales"]:
            return list(scales)
        raise ValueError("the model records no latents' scale; if it draws latents, use the VAE's")


@functools.partial(jax.jit, static_argnames="remat")
def predict(unet: Denoiser, x: Array, t: Array, labels: Array | None, *, remat: bool) -> Array:
    about = unet._architecture.about
    program = json.loads(unet._architecture.exported.denoiser(x.shape[-3:]))
    time = widened(for_each_picture(t, x, "times"))
    conditions = []
    if labels is not None:
        if not jnp.issubdtype(labels.dtype, jnp.integer):
            raise TypeError(f"the labels must be integers, not {labels.dtype}")
        time, label = jnp.broadcast_arrays(time, for_each_picture(labels, x, "labels"))
        one_hot = label == along_channels(jnp.arange(unet.classes), label)
        conditions.append(jnp.where(one_hot.any(-1, keepdims=True), one_hot, jnp.nan))
    frequency = along_channels(jnp.asarray(about["frequencies"], time.dtype), time)
    waves = [evaluate(wave, time=time, frequency=frequency) for wave in about["waves"]]
    (predicted,) = unet._run(program, [x, jnp.concatenate(waves, -1), *conditions], remat=remat)
    return predicted


def for_each_picture(values: Array, x: Array, what: str) -> Array:
    """`values` in a shape that broadcasts over the pictures `x`."""
    batch = x.shape[:-3]
    if values.shape in (batch, (*batch, 1, 1, 1)):
        return values.reshape(*batch, 1, 1, 1)
    if values.size == 1:
        return values.reshape([1] * x.ndim)
    raise ValueError(f"the {what} have the shape {values.shape}, and the batch {batch}")
