"""The models as their users run them, in torch, ONNX Runtime, OpenVINO, MNN, ncnn and JAX.

Everything here runs in a process of its own. The weights are random, at the published sizes.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness import Work

THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
LEARNING_RATE = 1e-4
# Of the time in a denoiser's input, which costs the same whatever it is.
TIME = 500.0
UNET_SETTINGS = Path(__file__).parent.parent / "fixtures/models/unet/checkpoint/splashdown.json"


def unet_width(tiny: bool) -> int:
    return 8 if tiny else 32


def write_model(path: Path, model: str, tiny: bool) -> None:
    import torch
    import torch_models
    from safetensors.torch import save_file

    torch.manual_seed(0)
    net = torch_models.Net({}, 4 if tiny else 32)
    if model == "unet":
        net.width = unet_width(tiny)
        torch_models.unet(net, torch.zeros(1, 3, 8, 8), torch.zeros(1))
        path.mkdir()
        save_file(net.stored, path / "model.safetensors")
        # Random weights cannot show their settings.
        shutil.copy(UNET_SETTINGS, path)
        return

    import diffusers

    made: Any
    if model == "video":
        made = diffusers.AutoencoderKLWan(base_dim=3 * net.width)
    elif model == "ddpm":
        made = diffusers.UNet2DModel.from_config(
            torch_models.ddpm_config(net) | {"sample_size": 32}
        )
        scheduler: Any = diffusers.DDPMScheduler()
        scheduler.save_pretrained(path)
    else:
        made = diffusers.AutoencoderKL(
            down_block_types=("DownEncoderBlock2D",) * 4,
            up_block_types=("UpDecoderBlock2D",) * 4,
            block_out_channels=tuple(torch_models.widths(net, 4, 8, 16, 16)),
            layers_per_block=2,
            latent_channels=16,
            use_quant_conv=False,
            use_post_quant_conv=False,
        )
    made.save_pretrained(path)


def torch_module(name: str, weights: Path, tiny: bool, dtype: Any) -> Any:
    """The job called `name` as a module of one input, with only the weights that it uses."""
    import torch
    import torch_models
    from safetensors.torch import load_file

    class Module(torch.nn.Module):
        def __init__(self, inner: Any, run: Callable[[Any, Any], Any]) -> None:
            super().__init__()
            self.inner, self.run = inner, run

        def forward(self, x: Any) -> Any:
            return self.run(self.inner, x)

    def times(x: Any) -> Any:
        # The times are made to depend on the input, or an exporter would fold their layers away.
        return TIME + 0 * x[:, 0, 0, 0].float()

    model, verb = name.split("-")[:2]
    if model == "unet":
        net = torch_models.Net(
            load_file(weights / "model.safetensors"), unet_width(tiny), "cpu", dtype
        )
        torch_models.unet(net, torch.zeros(1, 3, 8, 8, dtype=dtype), torch.zeros(1))
        net.ready = {key: torch.nn.Parameter(weight) for key, weight in net.ready.items()}
        parameters = torch.nn.ParameterList(net.ready.values())

        def run(parameters: Any, x: Any) -> Any:
            net.ready = dict(zip(net.ready, parameters, strict=True))
            return torch_models.unet(net, x, times(x))

        return Module(parameters, run)

    from diffusers import AutoModel

    inner = AutoModel.from_pretrained(str(weights), low_cpu_mem_usage=False).eval()
    if verb != "forward":
        setattr(inner, "encoder" if verb == "decode" else "decoder", None)
    for parameter in inner.parameters():
        parameter.data = torch_models.channels_last(parameter.data.to(dtype))
    runs = {
        "forward": lambda unet, x: unet(x, times(x)).sample,
        "encode": lambda vae, x: vae.encode(x).latent_dist.mean,
        "decode": lambda vae, x: vae.decode(x).sample,
    }
    return Module(inner, runs[verb])


def torch_input(file: Path, dtype: Any) -> Any:
    import numpy as np
    import torch
    from torch_models import channels_last

    torch.set_num_threads(THREADS)
    return channels_last(torch.from_numpy(np.load(file)).to(dtype))


def torch_runs(name: str, weights: Path, x_file: Path, tiny: bool, precision: str) -> Work:
    import torch

    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    module, x = torch_module(name, weights, tiny, dtype), torch_input(x_file, dtype)

    def run() -> Any:
        with torch.inference_mode():
            return module(x).float().numpy()

    return run


def write_onnx(path: Path, name: str, weights: Path, x_file: Path, tiny: bool) -> None:
    import numpy as np
    import torch

    module, x = torch_module(name, weights, tiny, torch.float32), torch.from_numpy(np.load(x_file))
    with torch.no_grad():
        torch.onnx.export(module.eval(), (x,), path, external_data=False, verbose=False)


def onnxruntime_runs(graph: Path, x_file: Path) -> Work:
    import numpy as np
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    feed = {session.get_inputs()[0].name: np.load(x_file)}
    return lambda: session.run(None, feed)[0]


def openvino_runs(graph: Path, x_file: Path, precision: str) -> Work:
    import numpy as np
    import openvino

    hints: dict[str, Any] = {"INFERENCE_PRECISION_HINT": precision, "PERFORMANCE_HINT": "LATENCY"}
    hints["INFERENCE_NUM_THREADS"] = THREADS
    request = openvino.Core().compile_model(graph, "CPU", hints).create_infer_request()
    x = np.load(x_file)
    return lambda: request.infer([x], share_inputs=True, share_outputs=True)[0]


def write_mnn(path: Path, graph: Path) -> None:
    # MNN's own command reports each conversion to its makers. The module behind it does not.
    import _tools

    _tools.mnnconvert(["", "-f", "ONNX", "--modelFile", str(graph), "--MNNModel", str(path)])


def mnn_runs(model: Path, x_file: Path) -> Work:
    import MNN
    import numpy as np

    on_cpu = {"backend": 0, "numThread": THREADS, "precision": "high"}
    manager = MNN.nn.create_runtime_manager((on_cpu,))
    module = MNN.nn.load_module_from_file(str(model), [], [], runtime_manager=manager)
    x = np.load(x_file)

    def run() -> Any:
        (y,) = module.forward([MNN.expr.const(x, list(x.shape), MNN.expr.NCHW)])
        return MNN.expr.convert(y, MNN.expr.NCHW).read().copy()

    return run


def write_ncnn(path: Path, graph: Path) -> None:
    """The converter writes several files beside its input, so that gets a folder of its own."""
    import pnnx

    path.mkdir()
    (path / "model.onnx").symlink_to(graph.resolve())
    converter = Path(pnnx.__file__).with_name("pnnx")
    subprocess.run([converter, "model.onnx", "fp16=0"], cwd=path, check=True, capture_output=True)


def ncnn_runs(folder: Path, x_file: Path) -> Work:
    import ncnn
    import numpy as np

    net = ncnn.Net()
    net.opt.num_threads = THREADS
    net.opt.use_vulkan_compute = False
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    net.opt.use_bf16_storage = False
    net.load_param(str(folder / "model.ncnn.param"))
    net.load_model(str(folder / "model.ncnn.bin"))
    (picture,) = np.load(x_file)

    def run() -> Any:
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(picture).clone())
            _, y = extractor.extract("out0")
            return np.array(y)

    return run


def torch_trains(weights: Path, x_file: Path, tiny: bool, precision: str) -> Work:
    import torch

    module = torch_module("unet-train", weights, tiny, torch.float32)
    x = torch_input(x_file, torch.float32)
    noise, adam = (
        torch.randn_like(x),
        torch.optim.Adam(module.parameters(), LEARNING_RATE, fused=True),
    )

    def step() -> float:
        adam.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
            loss = (module(x) - noise).square().mean()
        loss.backward()
        adam.step()
        return float(loss.detach())

    return step


def jax_trains(x_file: Path, tiny: bool) -> Work:
    sys.path.append(str(Path(__file__).resolve().parent.parent / "scripts"))
    import jax
    import numpy as np
    import optax
    from flax import nnx
    from flax_unet import Settings, UNet

    width = unet_width(tiny)
    graph, params = nnx.split(UNet(3, 201, Settings(), nnx.Rngs(0), (width, 2 * width, 4 * width)))
    x, adam = np.load(x_file), optax.adam(LEARNING_RATE)
    noise = np.random.default_rng(1).standard_normal(x.shape, np.float32)
    batch = jax.device_put(
        (noise, x, np.full(len(x), TIME, np.float32), np.zeros(len(x), np.int32))
    )

    def loss_of(params: Any, noise: Any, *inputs: Any) -> Any:
        return ((nnx.merge(graph, params)(*inputs) - noise) ** 2).mean()

    @jax.jit
    def update(params: Any, moments: Any, batch: Any) -> Any:
        loss, gradients = jax.value_and_grad(loss_of)(params, *batch)
        changes, moments = adam.update(gradients, moments)
        return loss, optax.apply_updates(params, changes), moments

    moments = adam.init(params)

    def step() -> float:
        nonlocal params, moments
        loss, params, moments = jax.block_until_ready(update(params, moments, batch))
        return float(loss)

    return step


def write_input(path: Path, shape: tuple[int, ...]) -> None:
    import numpy as np

    np.save(path, np.tanh(np.random.default_rng(0).standard_normal(shape, np.float32)))


def write_pictures(path: Path, side: int) -> None:
    import numpy as np

    images = np.random.default_rng(0).integers(256, size=(200, side, side, 3), dtype=np.uint8)
    np.savez(path, images=images, labels=np.arange(200))


def distance(ours: Path, theirs: Path) -> float:
    """The relative L2 distance between two results."""
    import numpy as np

    a, b = np.load(ours).astype(np.float64), np.load(theirs).astype(np.float64)
    return float(np.linalg.norm(a - b.reshape(a.shape)) / np.linalg.norm(b))


def is_finite(file: Path) -> bool:
    import numpy as np

    return bool(np.isfinite(np.load(file)).all())
