"""The presets, against real diffusers, transformers, Flax and PyTorch."""

import re

import numpy as np
import orbax.checkpoint as ocp
import pytest
import torch
from diffusers import AutoencoderKL, AutoencoderKLWan
from flax import nnx
from original_names import original_state
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, LlamaConfig


def image_vae(latents):
    return AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 3,
        up_block_types=["UpDecoderBlock2D"] * 3,
        block_out_channels=[32, 32, 64],
        latent_channels=latents,
        use_quant_conv=latents == 4,
        use_post_quant_conv=latents == 4,
    )


VAES = {
    "flux": lambda: image_vae(16),
    "sd": lambda: image_vae(4),
    "wan": lambda: AutoencoderKLWan(base_dim=4),
}


@pytest.fixture(scope="module", params=VAES)
def vae(request, tmp_path_factory):
    """A random model, its diffusers folder, and a latent with what it decodes to."""
    torch.manual_seed(0)
    model, folder = VAES[request.param]().eval(), tmp_path_factory.mktemp("vae")
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter) * (parameter.squeeze().ndim == 1)
        shape = {"flux": (1, 16, 3, 2), "sd": (1, 4, 3, 2), "wan": (1, 16, 2, 2, 2)}[request.param]
        latent = torch.randn(shape)
        np.save(folder / "latent.npy", latent.numpy())
        np.save(folder / "decoded.npy", model.decode(latent).sample.numpy())
    model.save_pretrained(folder / "model")
    return model, folder


def assert_decodes(splashdown, location, folder, tmp_path):
    splashdown("decode", location, folder / "latent.npy", "-o", tmp_path / "decoded.npy")
    found, wanted = (np.load(place / "decoded.npy") for place in (tmp_path, folder))
    np.testing.assert_allclose(found, wanted, atol=1e-4 * np.abs(wanted).max())


# The flags for a VAE that has lost its `config.json`.
WITHOUT_CONFIG = ["--preset", "diffusers", "--normalize", "none"]


def assert_loads(model, folder):
    loaded, report = type(model).from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
    return loaded


def test_a_vae_goes_to_flax_and_back_to_diffusers(splashdown, vae, tmp_path):
    (model, folder), flax = vae, tmp_path / "flax"
    splashdown("convert", folder / "model", flax, "--preset", "flax-vae")
    assert_decodes(splashdown, flax, folder, tmp_path)
    # Without it, the configuration has to come from the leaves.
    (flax / "config.json").unlink()
    splashdown("convert", flax, tmp_path / "back", *WITHOUT_CONFIG)
    loaded = assert_loads(model, tmp_path / "back")
    with torch.no_grad():
        decoded = loaded.decode(torch.tensor(np.load(folder / "latent.npy"))).sample
    np.testing.assert_allclose(decoded, np.load(folder / "decoded.npy"), atol=1e-6)

    flags = ["--preset", "diffusers", "--max-shard-size", "50KB"]
    splashdown("convert", folder / "model", tmp_path / "shards", *flags)
    assert_loads(model, tmp_path / "shards")


@pytest.mark.parametrize("name", ["image-vae", "video-vae"])
def test_a_flax_vae_loads_in_diffusers_and_comes_back(splashdown, fixtures, tmp_path, name):
    flax = fixtures / "models" / name / "checkpoint"
    scale = ["--normalize", "flux"] if name == "image-vae" else []
    splashdown("convert", flax, tmp_path / "out", "--preset", "diffusers", *scale)
    kind = AutoencoderKL if name == "image-vae" else AutoencoderKLWan
    model, report = kind.from_pretrained(tmp_path / "out", output_loading_info=True)
    assert not any(report.values()), report
    expected = load_file(flax.parent / "expected.safetensors")
    with torch.no_grad():
        decoded = model.decode(expected["latent"]).sample
    np.testing.assert_allclose(decoded, expected["decoded"], atol=1e-4)
    done = splashdown("convert", tmp_path / "out", tmp_path / "back", "--preset", "flax-vae")
    assert ("rngs.default: added" in done.stderr) == (name == "video-vae")
    splashdown("diff", flax, tmp_path / "back", "--exclude", "*.rngs")


def test_an_original_file_runs_and_converts_also_under_a_prefix(splashdown, vae, tmp_path):
    model, folder = vae
    state = {f"first_stage_model.{name}": tensor for name, tensor in original_state(model).items()}
    torch.save(state | {"text.encoder.conv1.weight": torch.ones(2, 3)}, tmp_path / "all.pth")
    assert_decodes(splashdown, tmp_path / "all.pth", folder, tmp_path)
    done = splashdown("convert", tmp_path / "all.pth", tmp_path / "out", *WITHOUT_CONFIG)
    assert "not a part of the VAE: text.encoder.conv1.weight" in done.stderr
    assert_loads(model, tmp_path / "out")


def test_a_half_precision_file_runs_and_an_odd_leaf_is_listed(splashdown, vae, tmp_path):
    (model, folder), file = vae, tmp_path / "ae.safetensors"
    state = {name: tensor.half() for name, tensor in original_state(model).items()}
    save_file(state, file)
    splashdown("decode", file, folder / "latent.npy", "-o", tmp_path / "out.npy")
    found, wanted = np.load(tmp_path / "out.npy"), np.load(folder / "decoded.npy")
    np.testing.assert_allclose(found, wanted, atol=0.02 * np.abs(wanted).max())
    save_file(state | {"decoder.odd.weight": torch.ones(2, 3, 3)}, file)
    done = splashdown("decode", file, folder / "latent.npy", "-o", tmp_path / "no.npy", status=2)
    assert re.search(r"extra +decoder\.odd\.kernel", done.stderr)


class FlaxNet(nnx.Module):
    def __init__(self, rngs):
        self.embed = nnx.Embed(9, 3, rngs=rngs)
        self.conv = nnx.Conv(3, 4, (3, 2), padding="VALID", rngs=rngs)
        self.deconv = nnx.ConvTranspose(4, 5, (2, 3), padding="VALID", rngs=rngs)
        self.norm = nnx.LayerNorm(5, scale_init=nnx.initializers.normal(1), rngs=rngs)
        self.dense = nnx.Linear(5, 5, rngs=rngs)

    def __call__(self, ids):
        return self.dense(self.norm(self.deconv(self.conv(self.embed(ids)))))


class TorchNet(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(9, 3)
        self.conv = torch.nn.Conv2d(3, 4, (3, 2))
        self.deconv = torch.nn.ConvTranspose2d(4, 5, (2, 3))
        self.norm = torch.nn.LayerNorm(5, eps=1e-6)
        self.dense = torch.nn.Linear(5, 5)

    def forward(self, ids):
        return self.dense(
            self.norm(self.deconv(self.conv(self.embed(ids).movedim(3, 1))).movedim(1, 3))
        )


def test_the_torch_preset_gives_a_model_with_the_same_output(splashdown, tmp_path):
    flax, ids = FlaxNet(nnx.Rngs(0)), np.random.default_rng(0).integers(9, size=(1, 5, 4))
    ocp.PyTreeCheckpointer().save(tmp_path / "in", nnx.state(flax))
    done = splashdown("convert", tmp_path / "in", tmp_path / "out.safetensors", "--preset", "torch")
    assert len(re.findall(r"note: (conv|deconv|dense)\.kernel: ", done.stderr)) == 3
    net = TorchNet()
    net.load_state_dict(load_file(tmp_path / "out.safetensors"))
    np.testing.assert_allclose(net(torch.tensor(ids)).detach(), flax(ids), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "like"), [("gemma1", "gemma-7b"), ("gemma2", "gemma2-2b"), ("gemma3", "gemma3-1b")]
)
def test_gemma_gives_the_same_logits_in_transformers(splashdown, fixtures, tmp_path, name, like):
    flags = "--preset", "gemma", "--model", like
    splashdown("convert", fixtures / "gemma" / name, tmp_path / "out", *flags)
    model, report = AutoModelForCausalLM.from_pretrained(
        tmp_path / "out", dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not any(report.values()), report
    wanted = np.load(fixtures / "gemma" / f"{name}.npz")
    with torch.no_grad():
        logits = model(torch.tensor(wanted["tokens"]).long()).logits
    np.testing.assert_allclose(logits[:, ::40], wanted["logits"], atol=2e-4)


def round_trip(splashdown, fixtures, source, tmp_path):
    """The shapes in the Orbax checkpoint that the example's rules make."""
    there, back = (
        fixtures.parent / "examples/rules" / f"{name}.toml"
        for name in ("llama-to-flax", "flax-to-llama")
    )
    splashdown("convert", source, tmp_path / "flax", "--rules", there)
    splashdown("convert", tmp_path / "flax", tmp_path / "back.safetensors", "--rules", back)
    splashdown("diff", source, tmp_path / "back.safetensors")
    return {name: leaf["shape"] for name, leaf in splashdown.leaves(tmp_path / "flax").items()}


def test_the_example_rules_stack_a_llama_and_take_it_apart(splashdown, fixtures, tmp_path):
    sizes = {"hidden_size": 8, "intermediate_size": 12, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=20, num_hidden_layers=11, **sizes)
    model = AutoModelForCausalLM.from_config(config)
    model.save_pretrained(tmp_path / "llama")
    shapes = round_trip(splashdown, fixtures, tmp_path / "llama", tmp_path)
    assert shapes["model.layers.mlp.up_proj.kernel"] == [11, 8, 12]
    stacked = ocp.PyTreeCheckpointer().restore(tmp_path / "flax")["model"]["layers"]
    wanted = model.model.layers[10].mlp.up_proj.weight.detach().T
    np.testing.assert_array_equal(stacked["mlp"]["up_proj"]["kernel"][10], wanted)
