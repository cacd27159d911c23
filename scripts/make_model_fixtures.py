"""Write the small models under fixtures/models, and what real Flax and diffusers make with them.

    python scripts/make_model_fixtures.py

Needs orbax-checkpoint, flax, torch and diffusers. Weights are random. Each model's
expected.safetensors holds inputs, and outputs that were computed in float64.
"""

import dataclasses
import json
import shutil
from pathlib import Path
from typing import Any

import diffusers
import jax
import numpy as np
import orbax.checkpoint as ocp
import safetensors.numpy
import torch
from flax import nnx, traverse_util
from flax_unet import Settings, UNet
from original_names import original_wan_name

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures" / "models"
rng = np.random.default_rng(0)

# One other value for each setting of the forward pass.
ALTERNATIVES: dict[str, Any] = {
    "groups": 4,
    "input_groups": 1,
    "epsilon": 0.01,
    "activation": "gelu",
    "time_scale": 0.5,
    "max_period": 100,
    "frequency_shift": 0,
    "sin_first": False,
    "time_first": False,
    "activate_cond": False,
    "stride_padding": "symmetric",
    "skip_first": True,
}
SCHEDULERS: dict[str, Any] = {
    "ddpm": diffusers.DDPMScheduler,
    "ddim": diffusers.DDIMScheduler,
    "dpm++": diffusers.DPMSolverMultistepScheduler,
    "euler": diffusers.FlowMatchEulerDiscreteScheduler,
}
# A sampler, its steps, our settings and the scheduler's options that mean the same.
WALKS: list[tuple[str, int, Any, Any]] = [
    *[
        (sampler, steps, ours, theirs)
        for sampler in ("ddpm", "ddim", "dpm++")
        for steps, ours, theirs in [
            (1, {}, {}),
            (7, {}, {}),
            (16, {"objective": "v", "beta_schedule": "cosine"},
             {"prediction_type": "v_prediction", "beta_schedule": "squaredcos_cap_v2"}),
            (6, {"objective": "x0", "beta_schedule": "scaled_linear", "beta_end": 0.012,
                 "timesteps": 300},
             {"prediction_type": "sample", "beta_schedule": "scaled_linear", "beta_end": 0.012,
              "num_train_timesteps": 300}),
        ]
    ],
    ("ddpm", 10, {"timesteps": 10, "variance": "fixed_large", "clip_sample": False},
     {"num_train_timesteps": 10, "variance_type": "fixed_large", "clip_sample": False}),
    ("ddim", 5, {"clip_sample": False}, {"clip_sample": False}),
    ("euler", 1, {"objective": "flow"}, {}),
    ("euler", 9, {"objective": "flow"}, {}),
]  # fmt: skip


def noise(*shape: int) -> np.ndarray:
    return rng.standard_normal(shape, dtype=np.float32).astype(np.float64)


def random_weight(shape: tuple[int, ...], fan_in: int, is_scale: bool) -> np.ndarray:
    """On a coarse grid, so that it compresses well and that every 16-bit float holds it exactly."""
    values = noise(*shape) * (0.1 if fan_in == 1 else fan_in**-0.5) + is_scale
    return np.asarray(np.round(values * 64) / 64)


def randomised(model: Any) -> Any:
    for name, weight in model.named_parameters():
        is_scale = name.endswith("gamma") or (name.endswith("weight") and weight.ndim == 1)
        weight.data = torch.tensor(random_weight(tuple(weight.shape), weight[0].numel(), is_scale))
    return model.eval()


def save_expected(name: str, **arrays: Any) -> None:
    singles = {key: np.asarray(array).astype(np.float32, "C") for key, array in arrays.items()}
    safetensors.numpy.save_file(singles, FIXTURES / name / "expected.safetensors")


def save_orbax(name: str, tree: Any, **settings: Any) -> None:
    with ocp.StandardCheckpointer() as checkpointer:
        singles = jax.tree.map(lambda leaf: np.asarray(leaf, np.float32), tree)
        checkpointer.save(FIXTURES / name / "checkpoint", singles)
    # Orbax writes the absolute path into this marker. Only its presence matters.
    marker = FIXTURES / name / "checkpoint" / "commit_success.txt"
    marker.write_text("Checkpoint commit was successful\n")
    if settings:
        text = json.dumps({"format_version": 1, **settings})
        (FIXTURES / name / "checkpoint" / "splashdown.json").write_text(text + "\n")


def as_flax(state: dict[str, torch.Tensor]) -> Any:
    """Torch parameters as the tree that an NNX model of the same names saves."""
    flat = {}
    for name, tensor in state.items():
        array = tensor.numpy()
        if name.endswith("weight") and array.ndim > 1:
            array = array.reshape(*array.shape, 1, 1) if array.ndim == 2 else array
            array = array.transpose(*range(2, array.ndim), 1, 0)
        flat[name.replace("weight", "kernel" if array.ndim > 1 else "scale") + ".value"] = array
    return traverse_util.unflatten_dict(flat, sep=".")


def both_ways(name: str, vae: Any, pixels: tuple[int, ...]) -> None:
    source = torch.tensor(noise(*pixels) / 2).clamp(-1, 1)
    encoded = vae.encode(source).latent_dist.mean
    latent = torch.tensor(noise(*encoded.shape))
    decoded = vae.decode(latent).sample
    save_expected(name, pixels=source, encoded=encoded, latent=latent, decoded=decoded)


def autoencoder(latent_channels: int) -> Any:
    """FLUX's form with 16 channels, and Stable Diffusion's with 4."""
    vae = diffusers.AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        block_out_channels=(4, 8, 8, 12),
        norm_num_groups=2,
        latent_channels=latent_channels,
        use_quant_conv=latent_channels == 4,
        use_post_quant_conv=latent_channels == 4,
    )
    return randomised(vae)


def wan(multiples: list[int]) -> Any:
    return randomised(diffusers.AutoencoderKLWan(base_dim=4, dim_mult=multiples))


def vaes() -> None:
    flux, sd, video = autoencoder(16), autoencoder(4), wan([1, 2, 2, 2])
    state = flux.state_dict()
    state = {name.replace("samplers.0.conv", "samplers.0"): state[name] for name in state}
    save_orbax("image-vae", as_flax(state), groups=2)
    both_ways("image-vae", flux, (2, 3, 16, 24))

    (FIXTURES / "sd-vae").mkdir()
    both_ways("sd-vae", sd, (1, 3, 24, 16))
    sd.half().save_pretrained(FIXTURES / "sd-vae" / "checkpoint")

    state = video.state_dict()
    state = {original_wan_name(name).replace("resample.1", "conv"): state[name] for name in state}
    save_orbax("video-vae", as_flax(state))
    both_ways("video-vae", video, (1, 3, 13, 16, 24))


def walk(scheduler: Any, steps: int, x: np.ndarray, predict: Any, **options: Any) -> np.ndarray:
    scheduler.set_timesteps(steps)
    sample = torch.tensor(x)
    for time in scheduler.timesteps:
        prediction = torch.tensor(np.asarray(predict(sample.numpy(), float(time))))
        sample = scheduler.step(prediction, time, sample, **options).prev_sample.double()
    return sample.numpy()


def unet() -> None:
    def build(settings: Settings) -> Any:
        return nnx.split(UNet(3, 4, settings, nnx.Rngs(0), widths=(16, 16, 24), cond=24))

    def drawn(path: Any, leaf: jax.Array) -> np.ndarray:
        is_scale = "scale" in jax.tree_util.keystr(path)
        return random_weight(leaf.shape, leaf.size // leaf.shape[-1], is_scale)

    state = jax.tree.map_with_path(drawn, build(Settings())[1])
    # Random weights cannot show their settings.
    save_orbax(
        "unet",
        state,
        **dataclasses.asdict(Settings(input_groups=3)),
        null_class="last",
        objective="noise",
        beta_schedule="linear",
        beta_start=0.0001,
        beta_end=0.02,
        timesteps=1000,
        unit_time=False,
        size="64x64",
    )
    x, times, labels = noise(3, 3, 8, 12), np.array([3.0, 412.5, 999.0]), np.array([2, 0, 3])
    model = nnx.merge(build(Settings())[0], state)
    outputs = {"output": model(x, times, labels)}
    for name, value in ALTERNATIVES.items():
        graph, _ = build(dataclasses.replace(Settings(), **{name: value}))
        outputs[f"{name}={str(value).lower()}"] = nnx.merge(graph, state)(x, times, labels)

    def guided(x: np.ndarray, time: float) -> Any:
        asked, null = (model(x, np.full(3, time), each) for each in (np.arange(3), np.full(3, 3)))
        return null + 1.5 * (asked - null)

    for sampler in ("ddim", "dpm++", "euler"):
        options = {"use_clipped_model_output": True} if sampler == "ddim" else {}
        outputs[sampler] = walk(SCHEDULERS[sampler](), 4, x, guided, **options)
    save_expected("unet", x=x, t=times, labels=labels, **outputs)


def ddpm() -> None:
    """With diffusers' defaults where google/ddpm-cifar10-32 has others."""
    model = diffusers.UNet2DModel(
        sample_size=(8, 12),
        block_out_channels=(8, 12),
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
        layers_per_block=1,
        attention_head_dim=None,
        norm_num_groups=2,
    )
    model = randomised(model)
    scheduler: Any = diffusers.DDPMScheduler(beta_end=0.01)

    def predict(x: np.ndarray, time: Any) -> Any:
        return model(torch.tensor(x), torch.tensor(time)).sample

    x, times = noise(2, 3, 8, 12), np.array([5.0, 700.0])
    ddim = walk(diffusers.DDIMScheduler.from_config(scheduler.config), 4, x, predict)
    (FIXTURES / "ddpm").mkdir()
    save_expected("ddpm", x=x, t=times, output=predict(x, times), ddim=ddim)
    model.half().save_pretrained(FIXTURES / "ddpm" / "checkpoint")
    scheduler.save_pretrained(FIXTURES / "ddpm" / "checkpoint")


def sampler_case(sampler: str, steps: int, ours: Any, theirs: Any) -> dict[str, Any]:
    """A scheduler's walk of four numbers, with made-up predictions and the noise that it drew."""
    scheduler, start, predictions = SCHEDULERS[sampler](**theirs), noise(4), noise(steps, 4)
    torch.manual_seed(0)
    fresh = [torch.randn(4, dtype=torch.float64).tolist() for _ in range(steps)]
    torch.manual_seed(0)
    upcoming = iter(predictions)
    end = walk(scheduler, steps, start.reshape(1, 4), lambda *_: next(upcoming).reshape(1, 4))
    numbers = {"start": start, "predictions": predictions, "fresh": fresh, "end": end[0]}
    numbers["times"] = scheduler.timesteps.double().numpy()
    rounded = {name: np.round(values, 7).tolist() for name, values in numbers.items()}
    return {"sampler": sampler, "settings": ours, **rounded}


def main() -> None:
    shutil.rmtree(FIXTURES, ignore_errors=True)
    FIXTURES.mkdir()
    torch.set_grad_enabled(False)
    jax.config.update("jax_enable_x64", True)
    vaes()
    unet()
    ddpm()
    cases = ",\n".join(json.dumps(sampler_case(*case)) for case in WALKS)
    (FIXTURES / "samplers.json").write_text(f"[\n{cases}\n]\n")


if __name__ == "__main__":
    main()
