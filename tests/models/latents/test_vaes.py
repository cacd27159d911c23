"""Each VAE and each of its namings against diffusers, and what `encode` and `decode` can be asked for."""

import re
from pathlib import Path

import diffusers
import numpy as np
import pytest
import safetensors.torch
import torch
from diffusers import Flux2Pipeline
from diffusers.models.autoencoders.autoencoder_kl_wan import unpatchify
from flax import serialization, traverse_util
from original_names import original_image_name, original_wan_name
from safetensors.numpy import load_file, save_file

pytestmark = pytest.mark.usefixtures("in_scratch_folder", "no_gradients")

IMAGE = {
    "down_block_types": ["DownEncoderBlock2D"] * 3,
    "up_block_types": ["UpDecoderBlock2D"] * 3,
    "block_out_channels": [32, 32, 64],
    "layers_per_block": 1,
}
WAN = {"base_dim": 8, "num_res_blocks": 1}
WAN22 = WAN | {
    "z_dim": 48,
    "decoder_base_dim": 16,
    "is_residual": True,
    "in_channels": 12,
    "out_channels": 12,
    "patch_size": 2,
    "latents_mean": np.linspace(-1, 1, 48).tolist(),
    "latents_std": np.linspace(0.5, 2, 48).tolist(),
}
FLUX2 = diffusers.AutoencoderKLFlux2
MODELS = {
    "sd": (lambda: diffusers.AutoencoderKL(**IMAGE), (16, 24)),
    "flux2": (lambda: FLUX2(**IMAGE), (16, 24)),
    "flux2-distilled": (lambda: FLUX2(**IMAGE, decoder_block_out_channels=[32] * 3), (16, 24)),
    "qwen-image": (lambda: diffusers.AutoencoderKLQwenImage(**WAN), (1, 16, 24)),
    "wan2.1": (lambda: diffusers.AutoencoderKLWan(**WAN), (5, 16, 24)),
    "wan2.2": (lambda: diffusers.AutoencoderKLWan(**WAN22), (9, 32, 48)),
}


@pytest.fixture
def no_gradients():
    with torch.no_grad():
        yield


def saved(name):
    """Saves the model as `vae` and pixels as `x.npy`. Returns it, and its posterior for those."""
    torch.manual_seed(0)
    make, size = MODELS[name]
    model = make().eval()
    # Norms start at 1 and statistics at 0 or 1, which would hide a wrong mapping.
    for weight in model.parameters():
        weight += 0.03 * torch.randn_like(weight)
    for statistic in filter(torch.is_floating_point, model.buffers()):
        statistic += torch.rand_like(statistic)
    model.save_pretrained("vae")
    pixels = torch.rand(2, 3, *size) * 2 - 1
    np.save("x.npy", pixels.numpy())
    return model, model.encode(pixels).latent_dist


def assert_holds(file, wanted):
    wanted = np.asarray(wanted)
    np.testing.assert_allclose(np.load(file), wanted, rtol=0, atol=1e-4 * np.abs(wanted).max())


def assert_same_weights(model, folder):
    back = type(model).from_pretrained(folder)
    torch.testing.assert_close(back.state_dict(), model.state_dict(), rtol=0, atol=0)
    return back


@pytest.mark.parametrize("device", ["cpu", "gpu"])
@pytest.mark.parametrize("name", MODELS)
def test_both_halves_match_diffusers(splashdown, name, device):
    if device == "gpu" and not splashdown.json("devices")["devices"]:
        pytest.skip("there is no GPU adapter, such as mesa-vulkan-drivers")
    model, posterior = saved(name)
    splashdown("encode", "vae", "x.npy", "-o", "z.npy", "--posterior=moments", "--device", device)
    assert_holds("z.npy", torch.cat([posterior.mean, posterior.std], 1))
    splashdown("decode", "vae", "z.npy", "-o", "y.npy", "--device", device)
    assert_holds("y.npy", model.decode(posterior.mean).sample)


@pytest.mark.parametrize("name", MODELS)
def test_the_presets_lose_nothing(splashdown, name):
    model, posterior = saved(name)
    splashdown("convert", "vae", "flax", "--preset", "flax-vae")
    splashdown("encode", "flax", "x.npy", "-o", "z.npy")
    assert_holds("z.npy", posterior.mean)
    splashdown("convert", "flax", "back", "--preset", "diffusers")
    assert_same_weights(model, "back")


def in_flax_layout(parameter, weight):
    array = weight.numpy()
    if parameter != "weight":
        return parameter, array.ravel()
    if array.ndim == 1:
        return "scale", array
    return "kernel", np.ascontiguousarray(np.moveaxis(array, (0, 1), (-1, -2)))


def as_linen(model):
    attention = {"to_q": "query", "to_k": "key", "to_v": "value", "to_out_0": "proj_attn"}
    leaves = {}
    for name, weight in model.state_dict().items():
        *keys, parameter = re.sub(r"\.(?=\d)", "_", name).split(".")
        parameter, array = in_flax_layout(parameter, weight)
        leaves[(*(attention.get(key, key) for key in keys), parameter)] = array
    Path("vae/diffusion_pytorch_model.safetensors").unlink()
    packed = serialization.msgpack_serialize(traverse_util.unflatten_dict(leaves))
    Path("vae/diffusion_flax_model.msgpack").write_bytes(packed)
    return "vae"


def as_maxdiffusion(model):
    leaves = {}
    for name, weight in model.state_dict().items():
        layer, parameter = name.rsplit(".", 1)
        wrapped = ".conv" if isinstance(model.get_submodule(layer), torch.nn.Conv3d) else ""
        inner = "conv" if name.startswith("encoder") else "layers.1"
        parameter, array = in_flax_layout(parameter, weight)
        layer = layer.replace("resample.1", f"resample.{inner}")
        leaves[f"params.{layer}{wrapped}.{parameter}.value"] = array
    save_file(leaves, "named.safetensors")
    return "named.safetensors"


def as_wan22(model):
    def renamed(name):
        levels = re.match(r"(\w+)\.(up|down)_blocks\.(\d)\.(?:resnets\.(\d)|\w+)\.(.+)", name)
        if not levels:
            return original_wan_name(name)
        half, way, level, block, rest = levels.groups()
        index = block or WAN["num_res_blocks"] + (way == "up")
        return f"{half}.{way}samples.{level}.{way}samples." + original_wan_name(f"{index}.{rest}")

    torch.save({renamed(name): it for name, it in model.state_dict().items()}, "named.pth")
    return "named.pth"


def as_flux2(model):
    inside = {"quant_conv": "encoder.", "post_quant_conv": "decoder."}
    leaves = {
        inside.get(name.split(".")[0], "") + original_image_name(name, 3): weight
        for name, weight in model.state_dict().items()
    }
    safetensors.torch.save_file(leaves, "named.safetensors")
    return "named.safetensors"


@pytest.mark.parametrize(
    "name, naming",
    [
        ("sd", as_linen),
        ("wan2.1", as_maxdiffusion),
        ("wan2.2", as_maxdiffusion),
        ("wan2.2", as_wan22),
        ("flux2", as_flux2),
    ],
)
def test_other_namings(splashdown, name, naming):
    model, posterior = saved(name)
    source = naming(model)
    splashdown("roundtrip", source, "x.npy", "-o", "y.npy")
    assert_holds("y.npy", model.decode(posterior.mean).sample)
    scale = ["--normalize", "sdxl"] if name == "sdxl" else []
    splashdown("convert", source, "back", "--preset", "diffusers", *scale)
    back = assert_same_weights(model, "back")
    assert_holds("y.npy", back.decode(posterior.mean).sample)


def test_flux2_is_normalised_and_unpacked_as_its_pipeline_does(splashdown):
    model, posterior = saved("flux2")
    mean = model.bn.running_mean[:, None, None]
    deviation = (model.bn.running_var + model.config.batch_norm_eps).sqrt()[:, None, None]
    squares = (Flux2Pipeline._patchify_latents(posterior.mean) - mean) / deviation
    spread = Flux2Pipeline._patchify_latents(posterior.std) / deviation
    moments = torch.cat(list(map(Flux2Pipeline._unpatchify_latents, [squares, spread])), 1)
    splashdown(
        "encode",
        "vae",
        "x.npy",
        "-o",
        "z.npy",
        "--force",
        "--normalize=auto",
        "--posterior=moments",
    )
    assert_holds("z.npy", moments)
    np.save("squares.npy", squares.numpy())
    np.save("tokens.npy", Flux2Pipeline._pack_latents(squares).numpy())
    for words in [
        ["z.npy"],
        ["squares.npy", "--normalize=auto"],
        ["tokens.npy", "--normalize=auto"],
    ]:
        splashdown("decode", "vae", *words, "-o", "y.npy", "--force", "--size", "24x16")
        assert_holds("y.npy", model.decode(posterior.mean).sample)


@pytest.mark.parametrize("name", ["qwen-image", "wan2.2"])
def test_auto_takes_each_channels_numbers(splashdown, name):
    model, posterior = saved(name)
    numbers = [model.config.latents_mean, model.config.latents_std]
    mean, deviation = torch.tensor(numbers)[..., None, None, None]
    splashdown("encode", "vae", "x.npy", "-o", "z.npy", "--normalize", "auto")
    assert_holds("z.npy", (posterior.mean - mean) / deviation)


@pytest.mark.parametrize("name", ["flux2", "wan2.2"])
def test_a_sample_depends_on_the_seed_and_its_own_input(splashdown, name):
    _, posterior = saved(name)
    np.save("swapped.npy", np.load("x.npy")[::-1])

    def sample(source, *flags):
        splashdown(
            "encode", "vae", source, "-o", "z.npy", "--force", "--posterior", "sample", *flags
        )
        return np.load("z.npy")

    first = sample("x.npy")
    np.testing.assert_array_equal(sample("swapped.npy", "--threads", 1)[::-1], first)
    draws = np.concatenate([first, sample("x.npy", "--seed", 1)])
    noise = (draws.reshape(2, *first.shape) - posterior.mean.numpy()) / posterior.std.numpy()
    assert abs(noise.mean()) < 0.1 and abs(noise.std() - 1) < 0.1
    np.testing.assert_allclose(np.corrcoef(noise.reshape(4, -1)), np.eye(4), atol=0.15)


@pytest.mark.parametrize("name", ["sd", "wan2.1"])
def test_channels_last_in_and_out(splashdown, name):
    model, posterior = saved(name)
    np.save("last.npy", np.moveaxis(np.load("x.npy"), 1, -1))
    splashdown("encode", "vae", "last.npy", "-o", "z.safetensors", "--channels-last")
    np.save("z.npy", load_file("z.safetensors")["latent"])
    assert_holds("z.npy", posterior.mean.movedim(1, -1))
    pixels = model.decode(posterior.mean).sample
    splashdown("decode", "vae", "z.npy", "-o", "y.npy", "--force", "--channels-last")
    assert_holds("y.npy", pixels.movedim(1, -1))
    # The file's note says how its own array is laid out, and nothing of the output.
    splashdown("decode", "vae", "z.safetensors", "-o", "y.npy", "--force")
    assert_holds("y.npy", pixels)
    refused = splashdown(
        "encode", "vae", "x.npy", "-o", "z.npy", "--force", "--channels-last", status=2
    )
    assert "with the channels last" in refused.stderr


def test_decoding_without_the_clamp(splashdown):
    model, posterior = saved("wan2.2")
    chunks = []
    model.decoder.register_forward_hook(lambda _module, _inputs, output: chunks.append(output))
    model.decode(posterior.mean)
    unclamped = unpatchify(torch.cat(chunks, 2), 2)
    assert unclamped.abs().max() > 1.1
    np.save("z.npy", posterior.mean.numpy())
    splashdown("decode", "vae", "z.npy", "-o", "y.npy", "--no-clamp")
    assert_holds("y.npy", unclamped)


@pytest.mark.parametrize("name, flags", [("qwen-image", []), ("wan2.1", ["--single-frames"])])
def test_a_folder_of_pictures_is_no_clip_to_a_vae_for_stills(splashdown, data, name, flags):
    saved(name)
    splashdown("encode", "vae", data, "-o", "each/", *flags)
    splashdown("encode", "vae", data / "ant", "-o", "all.npy", *flags)
    assert_holds("all.npy", np.concatenate([np.load(f"each/ant/{at}.npy") for at in (0, 2, 4)]))
    splashdown("decode", "vae", "each", "-o", "pictures", *flags)
    assert len(list(Path("pictures").glob("*/?.png"))) == 6


def test_a_folder_job_does_not_mix_posteriors(splashdown, model, data):
    words = ["encode", model("sd-vae"), data, "-o", "out/", "--posterior", "sample"]
    splashdown(*words)
    assert "6 already done" in splashdown(*words).stderr
    for other in [words[:-2], [*words, "--seed", 1], [*words, "--channels-last"]]:
        assert "another --posterior" in splashdown(*other, status=2).stderr


@pytest.mark.parametrize("name", ["flux2", "qwen-image", "wan2.2"])
def test_a_data_set_has_the_moments_that_encode_gives(splashdown, draw, tmp_path, name):
    import webdataset

    saved(name)
    for index in range(3):
        draw(tmp_path / f"data/{index}.png", (48, 32))
    splashdown("dataset", "vae", "data", "-o", "set", "--size", "48x32", "--normalize", "auto")
    samples = list(webdataset.WebDataset("set/latents-000000.tar", shardshuffle=False).decode())
    assert len(samples) == 3
    for sample in samples:
        flags = ["--posterior", "moments", "--normalize", "auto"]
        splashdown(
            "encode", "vae", f"data/{sample['json']['source']}", "-o", "z.npy", "--force", *flags
        )
        assert_holds("z.npy", sample["npy"][None])


def test_a_clip_with_its_channels_last_needs_its_batch_axis(splashdown, model):
    np.save("x.npy", np.zeros((5, 8, 8, 3), np.float32))
    words = ["encode", model("video-vae"), "x.npy", "-o", "z.npy", "--channels-last"]
    assert "one clip or 5 pictures" in splashdown(*words, status=2).stderr
    splashdown(*words, "--single-frames")
    assert np.load("z.npy").shape == (5, 1, 1, 1, 16)


@pytest.mark.parametrize("name, naming", [("wan2.1", as_maxdiffusion), ("wan2.2", as_wan22)])
def test_auto_without_a_config_takes_wans_numbers(splashdown, name, naming):
    source = naming(saved(name)[0])
    splashdown("convert", source, "back", "--preset", "diffusers")
    config = diffusers.AutoencoderKLWan.from_pretrained("back").config
    mean, deviation = np.array([config.latents_mean, config.latents_std])[..., None, None, None]
    splashdown("encode", source, "x.npy", "-o", "raw.npy")
    splashdown("encode", source, "x.npy", "-o", "z.npy", "--normalize", "auto")
    assert_holds("z.npy", (np.load("raw.npy") - mean) / deviation)
