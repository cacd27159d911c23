"""diffusers' `UNet2DModel` with its usual options, and the schedulers that it is saved with."""

import diffusers
import numpy as np
import pytest
import torch
from diffusers import DPMSolverMultistepScheduler as DpmSolver
from diffusers import FlowMatchEulerDiscreteScheduler as FlowMatch

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


@torch.no_grad()
def saved(scheduler, **options):
    torch.manual_seed(0)
    model = diffusers.UNet2DModel(
        8,
        block_out_channels=[32, 64],
        layers_per_block=1,
        down_block_types=["DownBlock2D", "AttnDownBlock2D"],
        up_block_types=["AttnUpBlock2D", "UpBlock2D"],
        **options,
    )
    for weight in model.parameters():
        weight += 0.03 * torch.randn_like(weight)
    diffusers.DDPMPipeline(model, scheduler).save_pretrained("model")
    x = torch.randn(2, 3, 8, 8)
    np.save("x.npy", x.numpy())
    return model.requires_grad_(False).eval(), x


def assert_holds(file, wanted):
    np.testing.assert_allclose(np.load(file), wanted, rtol=0, atol=1e-4 * float(wanted.abs().max()))


@pytest.mark.parametrize("device", ["cpu", "gpu"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_class_embeds": 5, "attention_head_dim": 32, "resnet_time_scale_shift": "scale_shift"},
        {"resnet_time_scale_shift": "scale_shift", "attn_norm_num_groups": 4},
    ],
)
def test_a_pass_matches_diffusers(splashdown, options, device):
    if device == "gpu" and not splashdown.json("devices")["devices"]:
        pytest.skip("there is no GPU adapter, such as mesa-vulkan-drivers")
    model, x = saved(diffusers.DDPMScheduler(), **options)
    labels = torch.tensor([4, 1]) if "num_class_embeds" in options else None
    np.save("labels.npy", [4, 1])
    flags = [] if labels is None else ["--labels", "labels.npy"]
    splashdown("predict", "model", "--x=x.npy", "--t=321", "-oy.npy", "--device", device, *flags)
    assert_holds("y.npy", model(x, 321, labels).sample)


def test_a_model_with_more_inputs_than_outputs_predicts_and_does_not_sample(splashdown):
    model, _ = saved(diffusers.DDPMScheduler(), in_channels=7)
    x = torch.randn(2, 7, 8, 8)
    np.save("x.npy", x.numpy())
    splashdown("predict", "model", "--x=x.npy", "--t=321", "-oy.npy")
    assert_holds("y.npy", model(x, 321).sample)
    refusal = splashdown("sample", "model", "-odrawn.npy", status=2).stderr
    assert "takes 7 channels and gives 3" in refusal


def test_no_class_is_taken_for_the_null_class_unless_it_is_named(splashdown):
    saved(diffusers.DDPMScheduler(), num_class_embeds=3)
    words = ["sample", "model", "--count", 1, "--steps", 1, "--guidance", 2]
    assert "null class" in splashdown(*words, status=2).stderr
    splashdown(*words, "--null-class", 2, "--class-names", '["cat", "dog"]', "--class", "dog")


@pytest.mark.parametrize(
    "scheduler",
    [
        diffusers.DDIMScheduler(),
        DpmSolver(),
        DpmSolver(timestep_spacing="trailing"),
        DpmSolver.from_config(
            diffusers.DDIMScheduler(steps_offset=1, timestep_spacing="leading").config
        ),
        FlowMatch(),
        FlowMatch(shift=3.0),
    ],
)
def test_sampling_follows_the_saved_scheduler(splashdown, scheduler):
    model, x = saved(scheduler)
    scheduler.set_timesteps(3)
    for time in scheduler.timesteps:
        x = scheduler.step(model(x, time).sample, time, x).prev_sample
    said = splashdown("sample", "model", "--noise=x.npy", "--steps=3", "-oy.npy").stderr
    assert "warning" not in said
    np.testing.assert_allclose(np.load("y.npy"), x, rtol=0, atol=1e-3 * float(x.abs().max()))


def test_a_scheduler_that_would_step_otherwise_is_refused_by_name(splashdown):
    saved(DpmSolver(use_karras_sigmas=True))
    assert "`use_karras_sigmas`" in splashdown("sample", "model", status=2).stderr
