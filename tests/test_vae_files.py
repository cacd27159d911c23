"""The VAEs load from the files that people have, and compute what diffusers does with them."""

import re

import diffusers
import numpy as np
import pytest
import safetensors.torch
import torch
from diffusers.loaders import single_file_utils
from make_model_fixtures import autoencoder, original_wan_name, wan


def original_image_vae(model):
    """The state under the names of FLUX's and Stable Diffusion's own code."""
    state = {}
    for name, tensor in model.state_dict().items():
        name = re.sub(r"up_blocks\.(\d)", lambda found: f"up.{3 - int(found[1])}", name)
        for theirs, original in {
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
        }.items():
            name = name.replace(theirs, original)
        state[name] = tensor[..., None, None] if tensor.ndim == 2 else tensor
    again = single_file_utils.convert_ldm_vae_checkpoint(state, model.config)
    torch.testing.assert_close(again, dict(model.state_dict()))
    return state


def original_video_vae(model):
    state = {original_wan_name(name, 4): tensor for name, tensor in model.state_dict().items()}
    again = single_file_utils.convert_wan_vae_to_diffusers(dict(state))
    torch.testing.assert_close(again, dict(model.state_dict()))
    return state


def old_attention_names(state):
    renames = {"to_q": "query", "to_k": "key", "to_v": "value", "to_out.0": "proj_attn"}
    pattern = "|".join(map(re.escape, renames))
    return {re.sub(pattern, lambda found: renames[found[0]], name): state[name] for name in state}


@pytest.mark.parametrize(
    "kind, dtype",
    [("flux", "float32"), ("flux", "bfloat16"), ("sd", "float16"), ("wan", "bfloat16")],
)
@torch.no_grad()
def test_every_naming_gives_diffusers_numbers(splashdown, tmp_path, monkeypatch, kind, dtype):
    monkeypatch.chdir(tmp_path)
    model = wan([1, 2, 4, 4]) if kind == "wan" else autoencoder(16 if kind == "flux" else 4)
    frames = (5,) if kind == "wan" else ()
    pixels = torch.rand(1, 3, *frames, 16, 8, generator=torch.manual_seed(0)).double()
    expected = model.decode(model.encode(pixels).latent_dist.mean).sample.numpy()
    np.save("pixels.npy", pixels.numpy())

    # The weights lie on a grid that every one of these types holds exactly.
    torch.nn.Module.to(model, getattr(torch, dtype))
    original = original_video_vae(model) if kind == "wan" else original_image_vae(model)
    model.save_pretrained("pipeline/vae")
    model.save_pretrained("sharded", max_shard_size="20KB")
    diffusers.DDIMScheduler().save_pretrained("pipeline/scheduler")
    (tmp_path / "pipeline/model_index.json").write_text('{"vae": ["diffusers", "AutoencoderKL"]}')
    safetensors.torch.save_file(original, "ae.safetensors")
    torch.save(original, "original.pth")
    larger = {f"first_stage_model.{name}": tensor for name, tensor in original.items()}
    larger["model.diffusion_model.out.weight"] = torch.ones(4, 4)
    torch.save({"state_dict": larger, "global_step": 7}, "larger.ckpt")
    torch.save(old_attention_names(model.state_dict()), "old.bin")

    for path in ("pipeline", "pipeline/vae", "sharded", *sorted(tmp_path.glob("*.[sbpc]*"))):
        flags = [] if kind == "wan" or isinstance(path, str) else ["--groups", 2]
        if kind == "wan" and path == tmp_path / "old.bin":
            continue
        splashdown("roundtrip", path, "pixels.npy", "-o", "out.npy", *flags)
        np.testing.assert_allclose(np.load("out.npy"), expected, atol=3e-4, err_msg=str(path))
