"""The two VAEs' decoders as one would write them by hand in Flax, for `models_in_jax.py`.

Each layer is named by its whole path, and takes its width from the weights.
"""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import traverse_util

Cache = dict[str, jax.Array]


def variables_of(params: dict[str, Any]) -> dict[str, Any]:
    layers: dict[str, Any] = {}
    for (*layer, name), weight in traverse_util.flatten_dict(params).items():
        weights = layers.setdefault(".".join(layer), {})
        weights.update({"scale": weight.ravel()} if name == "gamma" else {name: weight})
    return {"params": layers}


class Decoder(nn.Module):
    def has(self, name: str) -> bool:
        return any(layer.startswith(name) for layer in self.variables["params"])

    def conv(self, name: str, x: jax.Array, padding: str = "SAME") -> jax.Array:
        *taps, _, width = self.variables["params"][name]["kernel"].shape
        return nn.Conv(width, taps, padding=padding, name=name)(x)


def doubled(x: jax.Array) -> jax.Array:
    return x.repeat(2, -2).repeat(2, -3)


def attend(q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
    query, key, value = (it.reshape(*it.shape[:-3], -1, 1, it.shape[-1]) for it in (q, k, v))
    mixed: jax.Array = nn.dot_product_attention(query, key, value)
    return mixed.reshape(q.shape)


class ImageDecoder(Decoder):
    def stage(self, norm: str, conv: str, x: jax.Array) -> jax.Array:
        return self.conv(conv, nn.silu(nn.GroupNorm(32, name=norm)(x)))

    def resnet(self, at: str, x: jax.Array) -> jax.Array:
        h = self.stage(f"{at}.norm1", f"{at}.conv1", x)
        h = self.stage(f"{at}.norm2", f"{at}.conv2", h)
        return h + (self.conv(f"{at}.conv_shortcut", x) if h.shape != x.shape else x)

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = self.resnet("decoder.mid_block.resnets.0", self.conv("decoder.conv_in", x))
        at = "decoder.mid_block.attentions.0"
        h = nn.GroupNorm(32, name=f"{at}.group_norm")(x)
        x += self.conv(f"{at}.to_out.0", attend(*(self.conv(f"{at}.to_{it}", h) for it in "qkv")))
        x = self.resnet("decoder.mid_block.resnets.1", x)
        for level in range(4):
            at = f"decoder.up_blocks.{level}"
            for index in range(3):
                x = self.resnet(f"{at}.resnets.{index}", x)
            if level < 3:
                x = self.conv(f"{at}.upsamplers.0", doubled(x))
        return self.stage("decoder.conv_norm_out", "decoder.conv_out", x)


class WanFrame(Decoder):
    """Decodes one latent frame. The `cache` is empty for the first, and is updated in place."""

    def causal(self, name: str, x: jax.Array, cache: Cache) -> jax.Array:
        x = jnp.concatenate([cache.get(name, no_history(x)), x], 1)
        cache[name] = x[:, -2:]
        if not name.endswith("time_conv"):
            x = jnp.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1), (0, 0)])
        return self.conv(name, x, "VALID")

    def stage(self, norm: str, conv: str, x: jax.Array, cache: Cache) -> jax.Array:
        return self.causal(conv, nn.silu(nn.RMSNorm(1e-24, name=norm)(x)), cache)

    def residual(self, at: str, x: jax.Array, cache: Cache) -> jax.Array:
        h = self.stage(f"{at}.residual.0", f"{at}.residual.2", x, cache)
        h = self.stage(f"{at}.residual.3", f"{at}.residual.6", h, cache)
        return h + (self.conv(f"{at}.shortcut", x) if h.shape != x.shape else x)

    def upsample(self, at: str, x: jax.Array, cache: Cache, is_first: bool) -> jax.Array:
        name = f"{at}.time_conv"
        if self.has(name) and is_first:
            cache[name] = no_history(x)
        elif self.has(name):
            halves = jnp.split(self.causal(name, x, cache), 2, -1)
            x = jnp.stack(halves, 2).reshape(len(x), -1, *x.shape[2:])
        return self.conv(f"{at}.conv", doubled(x))

    @nn.compact
    def __call__(self, x: jax.Array, cache: Cache) -> jax.Array:
        is_first = not cache
        x = self.causal("decoder.conv1", self.conv("conv2", x), cache)
        x = self.residual("decoder.middle.0", x, cache)
        h = self.conv("decoder.middle.1.to_qkv", nn.RMSNorm(1e-24, name="decoder.middle.1.norm")(x))
        x += self.conv("decoder.middle.1.proj", attend(*jnp.split(h, 3, -1)))
        x = self.residual("decoder.middle.2", x, cache)
        for index in range(15):
            at = f"decoder.upsamples.{index}"
            if index % 4 == 3:
                x = self.upsample(at, x, cache, is_first)
            else:
                x = self.residual(at, x, cache)
        return self.stage("decoder.head.0", "decoder.head.2", x, cache)


def no_history(x: jax.Array) -> jax.Array:
    return jnp.zeros((len(x), 2, *x.shape[2:]), x.dtype)


def decode_clip(variables: dict[str, Any], latents: jax.Array) -> jax.Array:
    def step(cache: Cache, frame: jax.Array) -> tuple[Cache, Any]:
        cache = dict(cache)
        return cache, WanFrame().apply(variables, frame[:, None], cache)

    cache, first = step({}, latents[:, 0])
    _, rest = jax.lax.scan(step, cache, latents[:, 1:].swapaxes(0, 1))
    return jnp.concatenate(
        [first, rest.swapaxes(0, 1).reshape(len(first), -1, *first.shape[2:])], 1
    )
