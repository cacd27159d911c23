"""A VAE of diffusers as its authors' own file has it: FLUX's, Stable Diffusion's or Wan's."""

import re
from typing import Any

import torch
from diffusers import AutoencoderKLWan
from diffusers.loaders import single_file_utils


def replaced(name: str, replacements: dict[str, str]) -> str:
    for theirs, original in replacements.items():
        name = name.replace(theirs, original)
    return name


def original_image_name(name: str, levels: int) -> str:
    name = re.sub(r"up_blocks\.(\d)", lambda found: f"up.{levels - 1 - int(found[1])}", name)
    replacements = {
        "mid_block.resnets.0": "mid.block_1",
        "mid_block.resnets.1": "mid.block_2",
        "mid_block.attentions.0": "mid.attn_1",
        "down_blocks": "down",
        "resnets": "block",
        "samplers.0": "sample",
        "conv_shortcut": "nin_shortcut",
        "conv_norm_out": "norm_out",
        "group_norm": "norm",
        "to_out.0": "proj_out",
        ".to_": ".",
    }
    return replaced(name, replacements)


def original_wan_name(name: str) -> str:
    def flattened(found: re.Match[str]) -> str:
        # Each level has three blocks, and then its upsampler.
        index = int(found[3]) if found[2] == "resnets" else 3
        return f"upsamples.{4 * int(found[1]) + index}"

    inner = {"norm1": 0, "conv1": 2, "norm2": 3, "conv2": 6}
    name = re.sub(r"(?<=\d\.)(norm|conv)[12]", lambda found: f"residual.{inner[found[0]]}", name)
    name = re.sub(r"up_blocks\.(\d)\.(resnets|upsamplers)\.(\d)", flattened, name)
    replacements = {
        "post_quant_conv": "conv2",
        "quant_conv": "conv1",
        "conv_in": "conv1",
        "norm_out": "head.0",
        "conv_out": "head.2",
        "conv_shortcut": "shortcut",
        "down_blocks": "downsamples",
        "mid_block.resnets.0": "middle.0",
        "mid_block.attentions.0": "middle.1",
        "mid_block.resnets.1": "middle.2",
    }
    return replaced(name, replacements)


def original_state(model: Any) -> dict[str, torch.Tensor]:
    """The model's weights under their original names, which diffusers' converter must confirm."""
    theirs = dict(model.state_dict())
    if isinstance(model, AutoencoderKLWan):
        state = {original_wan_name(name): tensor for name, tensor in theirs.items()}
        back = single_file_utils.convert_wan_vae_to_diffusers(dict(state))
    else:
        levels = len(model.config.block_out_channels)
        # The original attention has 1x1 convolutions for dense layers.
        state = {
            original_image_name(name, levels): tensor[..., None, None]
            if tensor.ndim == 2
            else tensor
            for name, tensor in theirs.items()
        }
        back = single_file_utils.convert_ldm_vae_checkpoint(dict(state), model.config)
    torch.testing.assert_close(back, theirs, rtol=0, atol=0)
    return state
