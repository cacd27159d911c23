"""The four models in plain torch, as peers in the benchmarks. They read splashdown's own files.

Each is a function of a `Net`, which finds weights by their Flax names. A `Net` that is given none
makes up random ones as they are asked for, which is how the benchmark gets its checkpoints.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

LAYOUTS = {4: torch.channels_last, 5: torch.channels_last_3d}


def channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=LAYOUTS.get(x.ndim, torch.contiguous_format))


@dataclass
class Net:
    """`stored` is in Flax's layout. `width` scales every layer: 32 gives the published sizes."""

    stored: dict[str, Tensor]
    width: int
    device: str = "cpu"
    dtype: torch.dtype = torch.float32

    def __post_init__(self) -> None:
        self.ready: dict[str, Tensor] = {}

    def weight(self, name: str, *shape: int, transposed: bool = False) -> Tensor:
        if name not in self.stored:
            spread = 1 / math.sqrt(math.prod(shape[:-1])) if name.endswith("kernel") else 0.1
            self.stored[name] = spread * torch.randn(shape) + name.endswith(("scale", "gamma"))
        if name not in self.ready:
            weight = self.stored[name].to(self.device, self.dtype)
            if transposed:
                weight = weight.flip(0, 1).permute(2, 3, 0, 1)
            elif name.endswith("kernel"):
                weight = weight.permute(-1, -2, *range(weight.ndim - 2))
            self.ready[name] = channels_last(weight)
        return self.ready[name]

    def layer(self, at: str, *shape: int, transposed: bool = False) -> tuple[Tensor, Tensor]:
        kernel = self.weight(f"{at}.kernel", *shape, transposed=transposed)
        return kernel, self.weight(f"{at}.bias", shape[-1])

    def dense(self, at: str, x: Tensor, out: int) -> Tensor:
        return F.linear(x, *self.layer(at, x.shape[-1], out))

    def conv(self, at: str, x: Tensor, out: int, side: int = 3) -> Tensor:
        return F.conv2d(x, *self.layer(at, side, side, x.shape[1], out), padding=side // 2)

    def down(self, at: str, x: Tensor, out: int) -> Tensor:
        return F.conv2d(F.pad(x, (0, 1, 0, 1)), *self.layer(at, 3, 3, x.shape[1], out), stride=2)

    def up(self, at: str, x: Tensor, out: int) -> Tensor:
        return self.conv(at, F.interpolate(x, scale_factor=2.0), out)

    def transposed(self, at: str, x: Tensor, out: int) -> Tensor:
        layer = self.layer(at, 3, 3, x.shape[1], out, transposed=True)
        return F.conv_transpose2d(x, *layer, stride=2)[..., :-1, :-1]

    def shortcut(self, at: str, x: Tensor, out: int) -> Tensor:
        return x if x.shape[1] == out else self.conv(at, x, out, side=1)

    def norm(self, at: str, x: Tensor, groups: int = 32) -> Tensor:
        scale, bias = (self.weight(f"{at}.{part}", x.shape[1]) for part in ("scale", "bias"))
        return F.group_norm(x, groups, scale, bias, eps=1e-6)

    def causal(self, at: str, x: Tensor, out: int, taps: int = 3, side: int = 3) -> Tensor:
        x = F.pad(x, (0, 0, 0, 0, taps - 1, 0))
        layer = self.layer(at, taps, side, side, x.shape[1], out)
        return F.conv3d(x, *layer, padding=(0, side // 2, side // 2))

    def rms(self, at: str, x: Tensor) -> Tensor:
        gamma = self.weight(f"{at}.gamma", x.shape[1], *[1] * (x.ndim - 2))
        return F.normalize(x, dim=1) * (math.sqrt(x.shape[1]) * gamma)


def attend(*operands: Tensor) -> Tensor:
    q, k, v = (x.flatten(2).mT[:, None].contiguous() for x in operands)
    return F.scaled_dot_product_attention(q, k, v)[:, 0].mT.reshape(operands[0].shape)


def time_features(net: Net, time: Tensor, width: int) -> Tensor:
    steps = torch.arange(width // 2, device=time.device)
    angles = time[:, None] * 10000 ** (-steps / (width // 2 - 1))
    return torch.cat([angles.sin(), angles.cos()], 1).to(net.dtype)


def resnet(net: Net, at: str, x: Tensor, out: int, time: Tensor | None = None) -> Tensor:
    h = net.conv(f"{at}.conv1", F.silu(net.norm(f"{at}.norm1", x)), out)
    if time is not None:
        h = h + net.dense(f"{at}.time_emb_proj", time, out)[..., None, None]
    h = net.conv(f"{at}.conv2", F.silu(net.norm(f"{at}.norm2", h)), out)
    return h + net.shortcut(f"{at}.conv_shortcut", x, out)


def attention(net: Net, at: str, x: Tensor) -> Tensor:
    h, width = net.norm(f"{at}.group_norm", x), x.shape[1]
    h = attend(*(net.conv(f"{at}.to_{part}", h, width, side=1) for part in "qkv"))
    return net.conv(f"{at}.to_out.0", h, width, side=1) + x


def middle(net: Net, at: str, x: Tensor, time: Tensor | None = None) -> Tensor:
    x = resnet(net, f"{at}.resnets.0", x, x.shape[1], time)
    return resnet(net, f"{at}.resnets.1", attention(net, f"{at}.attentions.0", x), x.shape[1], time)


def widths(net: Net, *multiples: int) -> list[int]:
    """Rounded up to the 32 groups of a norm."""
    return [math.ceil(multiple * net.width / 32) * 32 for multiple in multiples]


def image_encode(net: Net, x: Tensor) -> Tensor:
    x = net.conv("encoder.conv_in", x, widths(net, 4)[0])
    for level, width in enumerate(widths(net, 4, 8, 16, 16)):
        at = f"encoder.down_blocks.{level}"
        for index in range(2):
            x = resnet(net, f"{at}.resnets.{index}", x, width)
        if level < 3:
            x = net.down(f"{at}.downsamplers.0", x, width)
    x = F.silu(net.norm("encoder.conv_norm_out", middle(net, "encoder.mid_block", x)))
    return net.conv("encoder.conv_out", x, 32)[:, :16]


def image_decode(net: Net, x: Tensor) -> Tensor:
    x = middle(net, "decoder.mid_block", net.conv("decoder.conv_in", x, widths(net, 16)[0]))
    for level, width in enumerate(widths(net, 16, 16, 8, 4)):
        at = f"decoder.up_blocks.{level}"
        for index in range(3):
            x = resnet(net, f"{at}.resnets.{index}", x, width)
        if level < 3:
            x = net.up(f"{at}.upsamplers.0", x, width)
    return net.conv("decoder.conv_out", F.silu(net.norm("decoder.conv_norm_out", x)), 3)


def frames(clip: Tensor) -> Tensor:
    return clip[0].transpose(0, 1)


def clip(frames: Tensor) -> Tensor:
    return frames.transpose(0, 1)[None]


def video_stage(net: Net, at: str, norm: int, conv: int, x: Tensor, out: int) -> Tensor:
    return net.causal(f"{at}.{conv}", F.silu(net.rms(f"{at}.{norm}", x)), out)


def video_residual(net: Net, at: str, x: Tensor, out: int) -> Tensor:
    h = video_stage(net, f"{at}.residual", 0, 2, x, out)
    h = video_stage(net, f"{at}.residual", 3, 6, h, out)
    return h + (x if x.shape[1] == out else net.causal(f"{at}.shortcut", x, out, 1, 1))


def video_middle(net: Net, at: str, x: Tensor) -> Tensor:
    width = x.shape[1]
    x = video_residual(net, f"{at}.0", x, width)
    h = net.conv(f"{at}.1.to_qkv", net.rms(f"{at}.1.norm", frames(x)), 3 * width, side=1)
    x = x + clip(net.conv(f"{at}.1.proj", attend(*h.chunk(3, 1)), width, side=1))
    return video_residual(net, f"{at}.2", x, width)


def video_encode(net: Net, x: Tensor) -> Tensor:
    """One whole clip at once, which suits a large card better than diffusers' chunks do."""
    x = net.causal("encoder.conv1", x, 3 * net.width)
    for level, width in enumerate(net.width * multiple for multiple in (3, 6, 12, 12)):
        for index in range(2):
            x = video_residual(net, f"encoder.downsamples.{3 * level + index}", x, width)
        at = f"encoder.downsamples.{3 * level + 2}"
        if level < 3:
            x = clip(net.down(f"{at}.conv", frames(x), width))
        if level in (1, 2):
            layer = net.layer(f"{at}.time_conv", 3, 1, 1, width, width)
            x = torch.cat([x[:, :, :1], F.conv3d(x, *layer, stride=(2, 1, 1))], 2)
    x = video_stage(net, "encoder.head", 0, 2, video_middle(net, "encoder.middle", x), 32)
    return net.causal("conv1", x, 32, 1, 1)[:, :16]


def video_decode(net: Net, x: Tensor) -> Tensor:
    x = net.causal("decoder.conv1", net.causal("conv2", x, 16, 1, 1), 12 * net.width)
    x = video_middle(net, "decoder.middle", x)
    for level, width in enumerate(net.width * multiple for multiple in (12, 12, 6, 3)):
        for index in range(3):
            x = video_residual(net, f"decoder.upsamples.{4 * level + index}", x, width)
        at = f"decoder.upsamples.{4 * level + 3}"
        if level < 2:
            pairs = net.causal(f"{at}.time_conv", x[:, :, 1:], 2 * width, 3, 1).chunk(2, 1)
            x = torch.cat([x[:, :, :1], torch.stack(pairs, 3).flatten(2, 3)], 2)
        if level < 3:
            x = clip(net.up(f"{at}.conv", frames(x), width // 2))
    return video_stage(net, "decoder.head", 0, 2, x, 3).clamp(-1, 1)


def unet(net: Net, x: Tensor, time: Tensor) -> Tensor:
    """For class 0."""
    label = net.weight("class_emb.embedding", 201, 64)[:1].expand(len(x), -1)
    cond = torch.cat([time_features(net, time, 64), label], 1)
    cond = F.silu(net.dense("cond_proj2", F.silu(net.dense("cond_proj1", cond, 128)), 128))

    def block(at: str, x: Tensor, out: int) -> Tensor:
        h = net.conv(f"{at}.conv1", F.silu(net.norm(f"{at}.gn1", x, min(8, x.shape[1]))), out)
        h = h + net.dense(f"{at}.cond_proj", cond, out)[..., None, None]
        h = net.conv(f"{at}.conv2", F.silu(net.norm(f"{at}.gn2", h, 8)), out)
        return h + net.shortcut(f"{at}.skip_conv", x, out)

    fine, coarse, deep = (max(8, net.width) * multiple for multiple in (1, 2, 4))
    a = block("down1_block2", block("down1_block1", x, fine), fine)
    b = block("down2_block1", net.down("down2_stride", a, coarse), coarse)
    h = block("down3_block1", net.down("down3_stride", b, deep), deep)
    h = block("up1_block1", torch.cat([net.transposed("up1_transpose", h, coarse), b], 1), coarse)
    h = block("up2_block1", torch.cat([net.transposed("up2_transpose", h, fine), a], 1), fine)
    return net.conv("out_conv", F.silu(net.norm("out_gn", h, 8)), 3)


def ddpm_config(net: Net) -> dict[str, object]:
    """What `ddpm` computes, in the words of diffusers: google/ddpm-cifar10-32."""
    return {
        "_class_name": "UNet2DModel",
        "block_out_channels": widths(net, 4, 8, 8, 8),
        "down_block_types": ["DownBlock2D", "AttnDownBlock2D", "DownBlock2D", "DownBlock2D"],
        "up_block_types": ["UpBlock2D", "UpBlock2D", "AttnUpBlock2D", "UpBlock2D"],
        "attention_head_dim": None,
        "downsample_padding": 0,
        "flip_sin_to_cos": False,
        "freq_shift": 1,
        "norm_eps": 1e-6,
    }


def ddpm(net: Net, x: Tensor, time: Tensor) -> Tensor:
    levels = widths(net, 4, 8, 8, 8)
    time = time_features(net, time, levels[0])
    for layer in ("linear_1", "linear_2"):
        time = F.silu(net.dense(f"time_embedding.{layer}", time, 4 * levels[0]))

    def block(at: str, index: int, x: Tensor, level: int) -> Tensor:
        x = resnet(net, f"{at}.resnets.{index}", x, levels[level], time)
        return attention(net, f"{at}.attentions.{index}", x) if level == 1 else x

    skips = [net.conv("conv_in", x, levels[0])]
    for level, width in enumerate(levels):
        for index in range(2):
            skips.append(block(f"down_blocks.{level}", index, skips[-1], level))
        if level < 3:
            skips.append(net.down(f"down_blocks.{level}.downsamplers.0.conv", skips[-1], width))
    x = middle(net, "mid_block", skips[-1], time)
    for level in (3, 2, 1, 0):
        at = f"up_blocks.{3 - level}"
        for index in range(3):
            x = block(at, index, torch.cat([x, skips.pop()], 1), level)
        if level > 0:
            x = net.up(f"{at}.upsamplers.0.conv", x, levels[level])
    return net.conv("conv_out", F.silu(net.norm("conv_norm_out", x)), 3)
