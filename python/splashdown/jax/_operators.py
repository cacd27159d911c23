"""The operators of a model's graph, in `jax.lax`. crates/models/src/export/program.rs lists them.

Each takes pictures as `..., H, W, C`. The frames of a clip lie on the axis before those.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

# Attention keeps at most this many scores for a head of a picture, which is 64 MiB of them.
MAX_SCORES = 1 << 24


def widened(x: Array) -> Array:
    """`x` in float32, unless it is wider already."""
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def conv(
    x: Array,
    *,
    kernel: Array,
    precision: Any,
    bias: Array | None = None,
    taps: int = 3,
    stride: int = 1,
    padding: Sequence[int] = (1, 1),
    repeat: int = 1,
    spread: int = 1,
    time: Mapping[str, int] | None = None,
) -> Array:
    kernel = kernel.astype(x.dtype).reshape(-1, taps, taps, x.shape[-1], kernel.shape[-1])
    x = repeated(repeated(x, repeat, -2), repeat, -3)
    before, after = padding
    strides = [stride, stride]
    paddings = [(before, after), (before, after)]
    spreads = [spread, spread]
    if time:
        needed = (time["frames"] - 1) * time["stride"] + len(kernel)
        x = x[..., -needed:, :, :, :]
        zeros = needed - x.shape[-4]
        if time["frames"] == 1:
            # The taps that meet only the zeros before the clip add nothing.
            kernel = kernel[zeros:]
            zeros = 0
        if len(kernel) > 1:
            strides.insert(0, time["stride"])
            paddings.insert(0, (zeros, 0))
            spreads.insert(0, 1)
    if kernel.shape[:3] == (1, 1, 1):
        y = jnp.matmul(x, kernel[0, 0, 0], precision=precision)
    else:
        axes = "THW"[-len(strides) :]
        batch = x.shape[: -len(axes) - 1]
        y = lax.conv_general_dilated(
            x.reshape(math.prod(batch), *x.shape[len(batch) :]),
            kernel if "T" in axes else kernel[0],
            strides,
            paddings,
            lhs_dilation=spreads,
            dimension_numbers=(f"N{axes}C", f"{axes}IO", f"N{axes}C"),
            precision=precision,
        )
        y = y.reshape(*batch, *y.shape[1:])
    return y if bias is None else y + along_channels(bias.astype(y.dtype), y)


def along_channels(vector: Array, x: Array) -> Array:
    """`vector` with the rank of `x`, for programs that forbid broadcasting between ranks."""
    return vector.reshape(*[1] * (x.ndim - 1), vector.size)


def regrouped(x: Array, count: int, *sizes: int) -> Array:
    """`x` with axes of these `sizes` in the place of its last `count`.

    It takes two steps, since on a mesh of explicit axes one may only merge a run of axes or split one.
    """
    kept = x.shape[:-count]
    return x.reshape(*kept, math.prod(sizes)).reshape(*kept, *sizes)


def repeated(x: Array, times: int, axis: int) -> Array:
    """`x` with each element so many `times` in a row, along an `axis` that is negative."""
    if times == 1:
        return x
    shape = list(x.shape)
    shape[axis] *= times
    copies = list(x.shape)
    copies.insert(x.ndim + axis + 1, times)
    return jnp.broadcast_to(jnp.expand_dims(x, axis), copies).reshape(shape)


def group_norm(x: Array, *, scale: Array, bias: Array, groups: int, epsilon: float) -> Array:
    width = x.shape[-1] // groups
    grouped = widened(x).reshape(*x.shape[:-1], groups, width)
    # The mean is taken out first, since a mean of squares loses the variance beside a large one.
    mean = grouped.mean((-4, -3, -1), keepdims=True)
    variance = ((grouped - mean) ** 2).mean((-4, -3, -1), keepdims=True)
    centred = widened(x) - repeated(mean[..., 0], width, -1)
    factor = lax.rsqrt(repeated(variance[..., 0], width, -1) + epsilon)
    factor *= along_channels(widened(scale), x)
    return (centred * factor + along_channels(widened(bias), x)).astype(x.dtype)


def rms_norm(x: Array, *, gamma: Array) -> Array:
    wide = widened(x)
    # Bounding the square, and not its root, keeps the gradient finite where `x` is zero.
    factor = lax.rsqrt(jnp.maximum((wide**2).sum(-1, keepdims=True), 1e-24))
    gain = along_channels(widened(gamma) * math.sqrt(x.shape[-1]), x)
    return (wide * factor * gain).astype(x.dtype)


def activate(x: Array, *, function: str) -> Array:
    functions: dict[str, Callable[[Array], Array]] = {
        "silu": jax.nn.silu,
        "gelu": jax.nn.gelu,
        "relu": jax.nn.relu,
        "clamp": jax.nn.hard_tanh,
    }
    return functions[function](x)


def attention(q: Array, k: Array, v: Array, *, heads: int, precision: Any) -> Array:
    *batch, height, width, channels = q.shape
    depth = channels // heads

    def by_head(x: Array) -> Array:
        return regrouped(x, 3, x.shape[-3] * width, heads, depth)

    def attend(rows: Array) -> Array:
        scores = jnp.einsum(
            "...qhd,...khd->...hqk",
            by_head(rows),
            by_head(k),
            precision=precision,
            preferred_element_type=jnp.promote_types(q.dtype, jnp.float32),
        )
        shares = jax.nn.softmax(scores * depth**-0.5).astype(v.dtype)
        mixed = jnp.einsum("...hqk,...khd->...qhd", shares, by_head(v), precision=precision)
        return regrouped(mixed, 3, *rows.shape[-3:])

    fitting = max(1, min(height, MAX_SCORES // (height * width * width)))
    rows = max(count for count in range(1, fitting + 1) if height % count == 0)
    if rows == height:
        return attend(q)
    bands = jnp.moveaxis(q.reshape(*batch, height // rows, rows, width, channels), -4, 0)
    return jnp.moveaxis(lax.map(jax.checkpoint(attend), bands), 0, -4).reshape(q.shape)


def modulate(x: Array, vectors: Array) -> Array:
    scale, shift = jnp.split(vectors, 2, -1)
    return x * (1 + scale) + shift


def concat(*parts: Array) -> Array:
    return jnp.concatenate(parts, -1)


def channels(*parts: Array, ranges: Sequence[Sequence[int]]) -> Array:
    return concat(*(part[..., slice(*ends)] for part, ends in zip(parts, ranges, strict=True)))


def pictures(*clips: Array, picks: Sequence[Sequence[int]]) -> Array:
    """The frames that `picks` name, each by its clip and its index. Neighbours make one slice."""
    runs: list[tuple[Array, int, int]] = []
    for clip, frame in picks:
        start = frame
        if runs and runs[-1][0] is clips[clip] and runs[-1][2] == frame:
            _, start, _ = runs.pop()
        runs.append((clips[clip], start, frame + 1))
    return jnp.concatenate([clip[..., start:end, :, :, :] for clip, start, end in runs], -4)


def to_patches(x: Array, side: int, *, by_rows: bool = True) -> Array:
    """Each square of pixels as the channels of one position, with each old channel's together."""
    height, width, depth = x.shape[-3:]
    squares = regrouped(x, 3, height // side, side, width // side, side, depth)
    squares = jnp.moveaxis(squares, (-4, -2), (-2, -1) if by_rows else (-1, -2))
    return regrouped(squares, 3, depth * side * side)


def from_patches(x: Array, side: int, *, by_rows: bool = True) -> Array:
    height, width, depth = x.shape[-3:]
    squares = regrouped(x, 1, depth // side // side, side, side)
    squares = jnp.moveaxis(squares, (-2, -1) if by_rows else (-1, -2), (-4, -2))
    return regrouped(squares, 5, height * side, width * side, depth // side // side)


def average_box(x: Array, *, side: int, frames: int, frame: int, outputs: int) -> Array:
    """One `frame`'s part in the means of runs of a box's channels, frames, rows and columns."""
    inputs = x.shape[-1]
    own = regrouped(to_patches(x, side), 1, inputs, side * side)
    box = jnp.stack([own if at == frame else jnp.zeros_like(own) for at in range(frames)], -2)
    return regrouped(box, 3, outputs, inputs * frames * side * side // outputs).mean(-1)


def repeat_box(x: Array, *, side: int, frames: int, frame: int, outputs: int) -> Array:
    """One `frame` of the box whose channels, frames, rows and columns are runs of each channel."""
    box = repeated(x, outputs * frames * side * side // x.shape[-1], -1)
    own = regrouped(box, 1, outputs, frames, side * side)[..., frame, :]
    return from_patches(regrouped(own, 2, outputs * side * side), side)


OPERATORS: dict[str, Callable[..., Array]] = {
    "conv": conv,
    "group_norm": group_norm,
    "rms_norm": rms_norm,
    "activate": activate,
    "add": jnp.add,
    "concat": concat,
    "channels": channels,
    "pictures": pictures,
    "attention": attention,
    "modulate": modulate,
    "average_box": average_box,
    "repeat_box": repeat_box,
}
# The operators that multiply matrices, and so take a precision.
PRODUCTS = ("conv", "attention")
