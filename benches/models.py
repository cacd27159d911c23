"""Running and training the models on the CPU, beside every peer that can."""

import json
import os
import sys
from pathlib import Path
from typing import Any

import peers
from checkpoints import convert
from harness import Bench, Timing, apart, job

Shape = tuple[int, ...]
# The largest relative L2 distance between two sides' results, if both or not both are in float32.
AGREEMENT = {True: 1e-3, False: 1e-1}
# MNN alone is further off in float32: 1.4e-3 on the image decode, where the other peers agree with us.
MNN_AGREEMENT = 1e-2
TRAINING_STEPS = 50


def weights_of(bench: Bench, model: str) -> Path:
    return bench.made(model, peers.write_model, model, bench.tiny)


def input_of(bench: Bench, shape: Shape) -> Path:
    return bench.made(f"input-{'x'.join(map(str, shape))}.npy", peers.write_input, shape)


def checkpoint_of(bench: Bench, model: str) -> Path:
    """What splashdown loads: Orbax, which it has to decompress, but for the Hub's own model."""
    weights = weights_of(bench, model)
    return weights if model == "ddpm" else bench.made(f"{model}-orbax", convert, bench, weights)


def rivals(bench: Bench, name: str, x: Path, our_result: Path, repeats: int) -> list[Timing]:
    """Times each peer on `x`, and stops if its result is not splashdown's."""
    weights, precision = weights_of(bench, name.split("-")[0]), bench.peer_precision
    graph = bench.made(f"{name}.onnx", peers.write_onnx, name, weights, x, bench.tiny)
    setups: dict[str, tuple[Any, ...]] = {
        "torch": (peers.torch_runs, name, weights, x, bench.tiny, precision),
        "OpenVINO": (peers.openvino_runs, graph, x, precision),
    }
    # ONNX Runtime convolves only in float32, and ignores a limit on the instruction set.
    if precision == "f32" and "ONEDNN_MAX_CPU_ISA" not in os.environ:
        setups["ONNX Runtime"] = (peers.onnxruntime_runs, graph, x)
    # These two use Winograd's tiles, as we do. MNN gets the video VAE wrong, and ncnn has no batches.
    if precision == "f32" and not name.startswith("video"):
        setups["MNN"] = (peers.mnn_runs, bench.made(f"{name}.mnn", peers.write_mnn, graph), x)
    if precision == "f32" and name.startswith("image"):
        setups["ncnn"] = (peers.ncnn_runs, bench.made(f"{name}.ncnn", peers.write_ncnn, graph), x)
    timings, result = [], bench.scratch("theirs.npy")
    for who, (setup, *args) in setups.items():
        timings.append(bench.warm(who, setup, *args, repeats=repeats, result=result))
        distance = apart(peers.distance, our_result, result)
        allowed = AGREEMENT[precision == bench.precision == "f32"]
        if not distance < max(allowed, MNN_AGREEMENT if who == "MNN" else 0):
            sys.exit(f"{name}: splashdown's result is {distance:.1e} from {who}'s")
    return timings


@job("video-encode", "video", "encode", (1, 3, 9, 256, 256), title="Video VAE, encode")
@job("video-decode", "video", "decode", (1, 16, 3, 32, 32), title="Video VAE, decode")
@job("image-encode", "image", "encode", (1, 3, 512, 512), title="Image VAE, encode")
@job("image-decode", "image", "decode", (1, 16, 64, 64), title="Image VAE, decode")
def vae(bench: Bench, model: str, verb: str, shape: Shape) -> list[Timing]:
    if bench.tiny:
        shape = (*shape[:-2], shape[-2] // 16, shape[-1] // 16)
    x, output = input_of(bench, shape), bench.scratch("ours.npy")
    flags = ["-o", output, "--precision", bench.precision]
    ours = bench.ours(verb, checkpoint_of(bench, model), x, *flags, output=output)
    return [ours, *rivals(bench, f"{model}-{verb}", x, output, repeats=2)]


@job("ddpm-forward", "ddpm", (8, 3, 32, 32), 20, title="DDPM, a sampling step")
@job("unet-forward", "unet", (16, 3, 64, 64), 50, title="UNet, a sampling step")
def denoiser(bench: Bench, model: str, shape: Shape, steps: int) -> list[Timing]:
    """A step of splashdown's whole sampler, beside the peers' forward pass alone."""
    if bench.tiny:
        shape, steps = (2, 3, 16, 16), 2
    x, output = input_of(bench, shape), bench.scratch("ours.npy")
    checkpoint = checkpoint_of(bench, model)
    flags = ["-o", output, "--precision", bench.precision]
    sampling = ["--noise", x, "--sampler", "ddim", "--steps", steps]
    sampling += ["--class", 0, "--guidance", 1] * (model == "unet")
    ours = bench.ours("sample", checkpoint, *sampling, *flags, output=output, steps=steps)
    if not apart(peers.is_finite, output):
        sys.exit(f"{model}: the samples are not finite")
    output.unlink()
    flags += ["--labels", 0] * (model == "unet")
    bench.call("predict", checkpoint, "--x", x, "--t", peers.TIME, *flags)
    return [ours, *rivals(bench, f"{model}-forward", x, output, repeats=10)]


@job("unet-train-step", title="UNet, a training step")
def training(bench: Bench) -> list[Timing]:
    """splashdown's step also reads its batch, adds noise, clips and averages. The peers' do not."""
    batch, side, steps = (2, 16, 2) if bench.tiny else (16, 64, TRAINING_STEPS)
    pictures, run = bench.made("pictures.npz", peers.write_pictures, side), bench.scratch("run")
    flags = ["--batch", batch, "--steps", steps, "--preview-every", 0]
    flags += ["--precision", bench.precision]
    timings = [bench.ours("train", pictures, "-o", run, *flags, output=run, steps=steps)]
    if json.loads(bench.call("info", run, "--json"))["step"] != steps:
        sys.exit("the run did not reach its last step")

    x, loss = input_of(bench, (batch, 3, side, side)), bench.scratch("loss.npy")
    torch_args = weights_of(bench, "unet"), x, bench.tiny, bench.peer_precision
    timings.append(bench.warm("torch", peers.torch_trains, *torch_args, repeats=10, result=loss))
    if bench.peer_precision == "f32":
        timings.append(bench.warm("JAX", peers.jax_trains, x, bench.tiny, repeats=10, result=loss))
    return timings
