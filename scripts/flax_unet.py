"""The class-conditional UNet in Flax NNX: the oracle for splashdown's, and the way back to JAX.

`restore("run")` gives the model that `splashdown train` left in a run's latest step.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import orbax.checkpoint as ocp
from flax import nnx


@dataclass(frozen=True)
class Settings:
    """The fields of splashdown.json that shape the forward pass, with the same defaults."""

    groups: int = 8
    input_groups: int | None = None
    epsilon: float = 1e-6
    activation: str = "silu"
    time_scale: float = 1.0
    max_period: float = 10000.0
    frequency_shift: float = 1.0
    sin_first: bool = True
    time_first: bool = True
    activate_cond: bool = True
    stride_padding: str = "same"
    skip_first: bool = False

    @property
    def act(self) -> Callable[[jax.Array], jax.Array]:
        return {"silu": nnx.silu, "gelu": nnx.gelu, "relu": nnx.relu}[self.activation]


def side_by_side(first: jax.Array, second: jax.Array, swap: bool) -> jax.Array:
    return jnp.concatenate((second, first) if swap else (first, second), axis=-1)


class Block(nnx.Module):
    def __init__(
        self, sizes: tuple[int, int, int], first_groups: int, settings: Settings, rngs: nnx.Rngs
    ) -> None:
        before, after, cond = sizes
        self.settings = settings
        self.gn1 = nnx.GroupNorm(before, first_groups, epsilon=settings.epsilon, rngs=rngs)
        self.conv1 = nnx.Conv(before, after, (3, 3), rngs=rngs)
        self.cond_proj = nnx.Linear(cond, after, rngs=rngs)
        self.gn2 = nnx.GroupNorm(after, settings.groups, epsilon=settings.epsilon, rngs=rngs)
        self.conv2 = nnx.Conv(after, after, (3, 3), rngs=rngs)
        if before != after:
            self.skip_conv = nnx.Conv(before, after, (1, 1), rngs=rngs)

    def __call__(self, x: jax.Array, cond: jax.Array) -> jax.Array:
        shortcut = self.skip_conv(x) if hasattr(self, "skip_conv") else x
        x = self.conv1(self.settings.act(self.gn1(x)))
        x += jnp.expand_dims(self.cond_proj(cond), (1, 2))
        return shortcut + self.conv2(self.settings.act(self.gn2(x)))


class UNet(nnx.Module):
    """`labels` counts the null class. Half of the `cond` features are the time's."""

    def __init__(
        self,
        channels: int,
        labels: int,
        settings: Settings,
        rngs: nnx.Rngs,
        widths: tuple[int, int, int] = (32, 64, 128),
        cond: int = 128,
    ) -> None:
        top, middle, bottom = widths
        padding = "SAME" if settings.stride_padding.lower() == "same" else 1

        def block(before: int, after: int, first_groups: int = settings.groups) -> Block:
            return Block((before, after, cond), first_groups, settings, rngs)

        self.settings = settings
        self.class_emb = nnx.Embed(labels, cond // 2, rngs=rngs)
        self.cond_proj1 = nnx.Linear(cond, cond, rngs=rngs)
        self.cond_proj2 = nnx.Linear(cond, cond, rngs=rngs)
        self.down1_block1 = block(channels, top, settings.input_groups or channels)
        self.down1_block2 = block(top, top)
        self.down2_stride = nnx.Conv(top, middle, (3, 3), 2, padding=padding, rngs=rngs)
        self.down2_block1 = block(middle, middle)
        self.down3_stride = nnx.Conv(middle, bottom, (3, 3), 2, padding=padding, rngs=rngs)
        self.down3_block1 = block(bottom, bottom)
        self.up1_transpose = nnx.ConvTranspose(bottom, middle, (3, 3), (2, 2), rngs=rngs)
        self.up1_block1 = block(2 * middle, middle)
        self.up2_transpose = nnx.ConvTranspose(middle, top, (3, 3), (2, 2), rngs=rngs)
        self.up2_block1 = block(2 * top, top)
        self.out_gn = nnx.GroupNorm(top, settings.groups, epsilon=settings.epsilon, rngs=rngs)
        self.out_conv = nnx.Conv(top, channels, (3, 3), rngs=rngs)

    def conditioning(self, times: jax.Array, labels: jax.Array) -> jax.Array:
        settings, waves = self.settings, self.class_emb.features // 2
        falls = jnp.arange(waves, dtype=times.dtype) / (waves - settings.frequency_shift)
        angles = jnp.outer(times * settings.time_scale, settings.max_period**-falls)
        clock = side_by_side(jnp.sin(angles), jnp.cos(angles), not settings.sin_first)
        cond = side_by_side(clock, self.class_emb(labels), not settings.time_first)
        cond = self.cond_proj2(settings.act(self.cond_proj1(cond)))
        return settings.act(cond) if settings.activate_cond else cond

    def __call__(self, x: jax.Array, times: jax.Array, labels: jax.Array) -> jax.Array:
        """Takes and gives N, C, H, W, as splashdown's .npy files hold."""
        cond, swap = self.conditioning(times, labels), self.settings.skip_first
        top = self.down1_block2(self.down1_block1(jnp.moveaxis(x, 1, -1), cond), cond)
        middle = self.down2_block1(self.down2_stride(top), cond)
        x = self.down3_block1(self.down3_stride(middle), cond)
        x = self.up1_block1(side_by_side(self.up1_transpose(x), middle, swap), cond)
        x = self.up2_block1(side_by_side(self.up2_transpose(x), top, swap), cond)
        return jnp.moveaxis(self.out_conv(self.settings.act(self.out_gn(x))), -1, 1)


def restore(run: str | Path, item: str = "ema") -> UNet:
    """The model of a run's latest step, with the weights' average or, as `params`, the weights."""
    with ocp.CheckpointManager(Path(run).absolute()) as manager:
        step = manager.latest_step()
        saved = json.loads(Path(run, str(step), "splashdown.json").read_text())
        settings = Settings(**{field.name: saved[field.name] for field in fields(Settings)})
        shapes: Any = ocp.StandardCheckpointer().metadata(manager.directory / str(step) / item)

        def shape(layer: str, weight: str) -> Any:
            return shapes.item_metadata[layer][weight]["value"].shape

        top, middle = shape("down2_stride", "kernel")[2:]
        model = UNet(
            channels=shape("out_conv", "bias")[0],
            labels=shape("class_emb", "embedding")[0],
            settings=settings,
            rngs=nnx.Rngs(0),
            widths=(top, middle, shape("down3_stride", "bias")[0]),
            cond=shape("cond_proj2", "bias")[0],
        )
        wanted = ocp.args.Composite(**{item: ocp.args.StandardRestore(nnx.state(model))})
        nnx.update(model, manager.restore(step, args=wanted)[item])
        return model
