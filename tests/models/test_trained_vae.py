"""The image VAE on trained weights, against diffusers. Needs the Hugging Face Hub."""

import copy
from pathlib import Path

import diffusers
import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from PIL import Image

VAE = "stabilityai/sd-vae-ft-mse"
PICTURE = Path(__file__).resolve().parents[2] / "docs/images/cifar.png"


@pytest.fixture(scope="module")
def folder():
    try:
        hf_hub_download(VAE, "config.json")
        return Path(hf_hub_download(VAE, "diffusion_pytorch_model.safetensors")).parent
    except OSError as why:
        pytest.skip(f"{VAE} cannot be had: {why}")


@pytest.fixture(scope="module")
@torch.no_grad()
def jobs(folder):
    """For each job: its input, diffusers' result, and diffusers' own error in bfloat16."""
    model = diffusers.AutoencoderKL.from_pretrained(folder)
    narrow = torch.nn.Module.to(copy.deepcopy(model), torch.bfloat16)
    picture = np.array(Image.open(PICTURE).convert("RGB").crop((0, 0, 72, 64)))
    pixels = torch.from_numpy(picture).permute(2, 0, 1)[None].contiguous() / 127.5 - 1
    latents = model.encode(pixels).latent_dist.mean
    decoded = model.decode(latents).sample
    return {
        "encode": (
            pixels,
            latents,
            error(narrow.encode(pixels.bfloat16()).latent_dist.mean, latents),
        ),
        "decode": (latents, decoded, error(narrow.decode(latents.bfloat16()).sample, decoded)),
    }


def error(found, wanted):
    """The relative L2 error."""
    return float((found.double() - wanted.double()).norm() / wanted.double().norm())


@pytest.mark.parametrize("precision", ["f32", "bf16"])
@pytest.mark.parametrize("job", ["encode", "decode"])
def test_it_is_as_accurate_as_diffusers(splashdown, folder, jobs, tmp_path, job, precision):
    given, wanted, error_in_bfloat16 = jobs[job]
    np.save(tmp_path / "in.npy", given.numpy())
    splashdown(
        job, folder, tmp_path / "in.npy", "-o", tmp_path / "out.npy", "--precision", precision
    )
    found = torch.from_numpy(np.load(tmp_path / "out.npy"))
    assert error(found, wanted) <= (2e-5 if precision == "f32" else error_in_bfloat16)
