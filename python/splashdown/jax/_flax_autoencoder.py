"""The part of diffusers' former `FlaxAutoencoderKL` that programs which train on latents call."""

import dataclasses
import json
import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from .._options import Location, is_url
from ._network import Architecture, Params
from ._posterior import Posterior
from ._vae import Vae, load_vae, scales_of


class EncoderOutput(NamedTuple):
    latent_dist: Posterior


class DecoderOutput(NamedTuple):
    sample: Array


class Config(dict[str, Any]):
    """Options that are attributes too, as in diffusers."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"the model's configuration has no `{name}`") from None


@dataclasses.dataclass(frozen=True)
class FlaxAutoencoderKL:
    """The image VAE behind the interface of a Linen module. It needs no Flax.

    As in diffusers, pixels are `N,C,H,W` and latents are `N,H,W,C`. `decode` also takes latents
    of `N,C,H,W`. The params have the names of `Vae.params`.
    """

    _architecture: Architecture
    _params: Params | None = dataclasses.field(default=None, repr=False)

    @classmethod
    def from_pretrained(
        cls,
        pretrained_model_name_or_path: Location,
        dtype: DTypeLike = jnp.float32,
        *,
        subfolder: str | None = None,
        revision: str | None = None,
        from_pt: bool = False,
    ) -> tuple[Self, Params]:
        """The module and its params, from a repository on the Hub or any location of a checkpoint.

        The params are float32, whatever `dtype` the module computes in. `from_pt` changes nothing,
        since every format is read.
        """
        location = os.fspath(pretrained_model_name_or_path)
        is_name = location.count("/") == 1 and not location.startswith(("/", ".", "~"))
        if is_name and not is_url(location) and not os.path.exists(location):
            location = f"hf://{location}" + (f"@{revision.replace('/', '%2F')}" if revision else "")
        if subfolder:
            location = f"{location.rstrip('/')}/{subfolder}"
        vae = load_vae(location, dtype=dtype, param_dtype=jnp.float32, precision=None)
        if vae.kind != "image-vae":
            raise ValueError(f"the model is the {vae.kind}, not an AutoencoderKL: use `load_vae`")
        return cls(vae._architecture), vae.params

    @property
    def dtype(self) -> Any:
        """What the module computes in."""
        return self._architecture.dtype

    @property
    def config(self) -> Config:
        """The model's `config.json`, and what the weights say where that says nothing."""
        architecture = self._architecture
        about = architecture.about
        levels = range(about["scale"].bit_length())
        biases = (f"encoder.down_blocks.{level}.resnets.0.conv1.bias" for level in levels)
        config = Config(
            in_channels=about["pixel_channels"],
            out_channels=about["pixel_channels"],
            latent_channels=about["latent_channels"],
            block_out_channels=[architecture.shapes[bias][0] for bias in biases],
        )
        config.update(json.loads(architecture.files.get("config.json", "{}")))
        if "scaling_factor" not in config and "config.json" in architecture.files:
            # Early files leave the factor to diffusers' default, which the model's scale then has.
            factors = {it for scale in scales_of(architecture) for it in scale["scale"][0][0]}
            if len(factors) == 1:
                config["scaling_factor"] = float(f"{factors.pop():.6g}")
        return config

    def apply(
        self,
        variables: Mapping[str, Any],
        *args: Any,
        method: Callable[..., Any] | str | None = None,
        rngs: Mapping[str, Array] | None = None,
        **kwargs: Any,
    ) -> Any:
        """Calls `method` of the module with the weights in `variables["params"]`.

        Without one, it decodes what it has encoded: the mean or, with `sample_posterior=True`, a
        draw with the key `rngs["gaussian"]`.
        """
        bound = dataclasses.replace(self, _params=dict(variables["params"]))
        if method is None:
            return bound._reconstruct((rngs or {}).get("gaussian"), *args, **kwargs)
        function = getattr(type(self), method) if isinstance(method, str) else method
        return getattr(function, "__func__", function)(bound, *args, **kwargs)

    def encode(
        self, sample: ArrayLike, deterministic: bool = True, return_dict: bool = True
    ) -> EncoderOutput:
        """The posterior, as `.latent_dist` or as the first item. The model has no dropout."""
        return EncoderOutput(self._vae().encode(jnp.moveaxis(jnp.asarray(sample), -3, -1)))

    def decode(
        self, latents: ArrayLike, deterministic: bool = True, return_dict: bool = True
    ) -> DecoderOutput:
        """The pixels, as `.sample` or as the first item."""
        vae = self._vae()
        latents = jnp.asarray(latents)
        if latents.shape[-1] != vae.latent_channels:
            latents = jnp.moveaxis(latents, -3, -1)
        return DecoderOutput(jnp.moveaxis(vae.decode(latents), -1, -3))

    def _reconstruct(
        self,
        key: Array | None,
        sample: ArrayLike,
        sample_posterior: bool = False,
        deterministic: bool = True,
        return_dict: bool = True,
    ) -> DecoderOutput:
        posterior = self.encode(sample).latent_dist
        if not sample_posterior:
            return self.decode(posterior.mean)
        if key is None:
            raise ValueError('`sample_posterior` needs a key: give `rngs={"gaussian": key}`')
        return self.decode(posterior.sample(key))

    def _vae(self) -> Vae:
        if self._params is None:
            raise ValueError('the module has no weights: call `apply({"params": params}, ...)`')
        return Vae(self._architecture, self._params)
