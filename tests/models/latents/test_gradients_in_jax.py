"""The models that no fixture has, as JAX functions, against diffusers' values and gradients."""

import io
import tarfile

import diffusers
import jax
import numpy as np
import optax
import pytest
import splashdown as package
import torch
from splashdown import numpy as as_numpy
from splashdown import torch as as_torch
from splashdown.jax import load_denoiser, load_vae

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

WAN = {
    "base_dim": 4,
    "num_res_blocks": 1,
    "dim_mult": [1, 2, 2],
    "temperal_downsample": [False, True],
}


@pytest.fixture(autouse=True)
def quick_compiling():
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@torch.no_grad()
def saved(kind, **options):
    torch.manual_seed(0)
    model = kind(**options).eval()
    # Norms start at 1 and statistics at 0 or 1, which would hide a wrong mapping.
    for weight in model.parameters():
        weight += 0.03 * torch.randn_like(weight)
    for statistic in filter(torch.is_floating_point, model.buffers()):
        statistic += torch.rand_like(statistic)
    model.save_pretrained("model")
    return model


def last(tensor):
    return np.moveaxis(tensor.detach().numpy(), 1, -1)


def assert_close(got, want, limit=1e-4):
    assert got.shape == want.shape
    np.testing.assert_allclose(got, want, rtol=0, atol=limit * np.abs(want).max())


def test_wan22_has_diffusers_values_and_each_weights_gradient():
    scale = {"z_dim": 4, "latents_mean": [0] * 4, "latents_std": [1] * 4}
    patches = {"in_channels": 12, "out_channels": 12, "patch_size": 2, "is_residual": True}
    model = saved(diffusers.AutoencoderKLWan, **WAN, **scale, **patches)
    # diffusers always encodes four frames at a time.
    pixels = torch.rand(2, 3, 5, 8, 16) * 2 - 1
    latents = model.encode(pixels).latent_dist.mean.detach()
    vae = load_vae("model")
    assert_close(vae.encode(last(pixels)).mean, last(latents))

    decoded = model.decode(latents).sample
    decoded.square().sum().backward()
    with torch.no_grad():
        want = {name: it.grad for name, it in model.named_parameters() if it.grad is not None}

    def loss(vae, latents):
        pixels = vae.decode(latents, remat=True).clip(-1, 1)
        return (pixels**2).sum(), pixels

    gradients, got = jax.jit(jax.grad(loss, has_aux=True))(vae, last(latents))
    assert_close(got, last(decoded))
    gradients.save("gradients")
    got = as_numpy.load_file("gradients", preset="diffusers")
    largest = max(it.abs().max().item() for it in want.values())
    for name, gradient in want.items():
        np.testing.assert_allclose(got[name], gradient, rtol=0, atol=1e-4 * largest, err_msg=name)


def test_qwen_image_takes_pictures_and_makes_a_data_set(data):
    model = saved(diffusers.AutoencoderKLQwenImage, **WAN)
    pixels = torch.rand(2, 3, 1, 8, 12) * 2 - 1
    vae = load_vae("model")
    want = model.encode(pixels).latent_dist.mean
    assert_close(vae.encode(last(pixels)[:, 0]).mean, last(want)[:, 0])
    moments = []
    for name, encoder in ("native", "model"), ("jax", vae):
        (shard,) = package.dataset(encoder, data, name, size=8).shards
        moments.append(moments_in(shard))
    assert_close(*moments)


def moments_in(shard):
    with tarfile.open(shard) as tar:
        files = [tar.extractfile(it).read() for it in tar if it.name.endswith(".npy")]
    return np.stack([np.load(io.BytesIO(it)) for it in files])


def test_flux2_normalises_by_squares_and_keeps_its_statistics_through_training():
    blocks = {"down_block_types": ["DownEncoderBlock2D"], "up_block_types": ["UpDecoderBlock2D"]}
    model = saved(
        diffusers.AutoencoderKLFlux2, **blocks, block_out_channels=[32], latent_channels=4
    )
    vae, latents = load_vae("model"), torch.randn(1, 4, 4, 6)
    squares = torch.nn.functional.pixel_unshuffle(latents, 2)
    want = torch.nn.functional.pixel_shuffle(model.bn(squares), 2)
    assert_close(vae.normalize(last(latents)), last(want))

    jax.tree.map(lambda weight: weight / 2, vae).save("decayed")
    package.convert("decayed", "back", preset="diffusers")
    back = diffusers.AutoencoderKLFlux2.from_pretrained("back")
    assert torch.equal(back.bn.running_var, model.bn.running_var)
    assert torch.equal(back.quant_conv.weight, model.quant_conv.weight / 2)

    decayed = jax.tree.map(lambda weight: weight / 2, vae)
    moments = {"adagrad": optax.adagrad(1).init(vae), "own": jax.tree.map(np.zeros_like, vae)}
    state = {"params": decayed, "opt_state": moments}
    package.save("plain", state)
    package.jax.save("sharded", state)
    with package.jax.Manager("run") as run:
        run.save(1, state)
    for name in "plain", "sharded", "run":
        saved_vae = load_vae(name, include="params")
        assert_close(saved_vae.normalize(last(latents)), last(want))
        restored = package.jax.restore(name, state)
        jax.tree.map(np.testing.assert_array_equal, restored["opt_state"], moments)
        jax.tree.map(
            np.testing.assert_array_equal, saved_vae.params["decoder"], decayed.params["decoder"]
        )


def test_a_unet2d_attends_with_all_its_heads_at_once_and_goes_back_to_torch():
    model = saved(
        diffusers.UNet2DModel,
        block_out_channels=[32],
        layers_per_block=1,
        down_block_types=["AttnDownBlock2D"],
        up_block_types=["UpBlock2D"],
        num_class_embeds=5,
        resnet_time_scale_shift="scale_shift",
    )
    diffusers.DDPMScheduler().save_pretrained("model")
    x, times, labels = torch.randn(2, 3, 4, 6), torch.tensor([17.0, 803]), torch.tensor([4, 1])
    unet, inputs = load_denoiser("model"), (last(x), times.numpy(), labels.numpy())
    assert_close(unet(*inputs), last(model(x, times, labels).sample))
    assert str(jax.make_jaxpr(unet)(*inputs)).count("reduce_max") == 2

    unet.save("saved")
    back = as_torch.load_file("saved", preset="torch")
    torch.testing.assert_close(back, dict(model.state_dict()), rtol=0, atol=0)
