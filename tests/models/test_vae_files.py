"""The VAEs load from the files that people have, and compute what diffusers does with them."""

import re

import diffusers
import numpy as np
import pytest
import safetensors.torch
import torch
from make_model_fixtures import autoencoder, wan
from original_names import original_state


def old_attention_names(state):
    renames = {"to_q": "query", "to_k": "key", "to_v": "value", "to_out.0": "proj_attn"}
    pattern = "|".join(map(re.escape, renames))
    return {re.sub(pattern, lambda found: renames[found[0]], name): state[name] for name in state}


@pytest.mark.parametrize(
    "kind, dtype",
    [("flux", "float32"), ("flux", "bfloat16"), ("sd", "float16"), ("wan", "bfloat16")],
)
@pytest.mark.usefixtures("in_scratch_folder")
@torch.no_grad()
def test_every_naming_gives_diffusers_numbers(splashdown, tmp_path, kind, dtype):
    model = wan([1, 2, 4, 4]) if kind == "wan" else autoencoder(16 if kind == "flux" else 4)
    frames = (5,) if kind == "wan" else ()
    pixels = torch.rand(1, 3, *frames, 16, 8, generator=torch.manual_seed(0)).double()
    expected = model.decode(model.encode(pixels).latent_dist.mean).sample.numpy()
    np.save("pixels.npy", pixels.numpy())

    # The weights lie on a grid that every one of these types holds exactly.
    torch.nn.Module.to(model, getattr(torch, dtype))
    original = original_state(model)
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
        splashdown("roundtrip", path, "pixels.npy", "-o", "out.npy", "--force", *flags)
        np.testing.assert_allclose(np.load("out.npy"), expected, atol=3e-4, err_msg=str(path))
