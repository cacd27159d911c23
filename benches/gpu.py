"""Time `splashdown --device gpu` beside torch on the same card, from a cold start and warm.

It needs only the binary and torch: the models are made up here, at their published sizes.

cold  A whole process, from its start to the finished file. Each side reads the same checkpoint.
warm  One more picture, clip or sampling step. torch is timed in place, after cuDNN has chosen its
      algorithms. splashdown is timed as the difference between a long run and a short one, so its
      figure includes reading and writing the files.

Each figure is the best of --repeats, and the outputs must agree. A ratio is the time beside it over
that of splashdown in float32.
"""

import argparse
import ast
import json
import math
import struct
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

import torch
import torch_models as models
from harness import output_of
from torch import Tensor
from torch_models import Net


@dataclass(frozen=True)
class Job:
    model: str
    forward: Callable[..., Tensor]
    shape: tuple[int, ...]
    tiny_shape: tuple[int, ...]
    steps: int = 0  # of DDIM, for a denoiser


JOBS = {
    "image-decode": Job("image", models.image_decode, (1, 16, 64, 64), (1, 16, 2, 2)),
    "image-encode": Job("image", models.image_encode, (1, 3, 512, 512), (1, 3, 16, 16)),
    "video-decode": Job("video", models.video_decode, (1, 16, 3, 32, 32), (1, 16, 2, 1, 1)),
    "video-encode": Job("video", models.video_encode, (1, 3, 9, 256, 256), (1, 3, 5, 8, 8)),
    "unet-forward": Job("unet", models.unet, (16, 3, 64, 64), (1, 3, 8, 8), steps=50),
    "ddpm-forward": Job("ddpm", models.ddpm, (8, 3, 32, 32), (1, 3, 16, 16), steps=20),
}
# The largest relative L2 distance from torch's true float32.
AGREEMENT = {"f32": 1e-3, "f16": 3e-2}
# Runs of a denoiser are compared after this many steps. More would only magnify rounding.
UNET_SETTINGS = Path(__file__).parent.parent / "fixtures/models/unet/checkpoint/splashdown.json"
SHORT_STEPS = 2


def raw(tensor: Tensor) -> bytearray:
    data = bytearray(4 * tensor.numel())
    torch.frombuffer(data, dtype=torch.float32).copy_(tensor.flatten())
    return data


def save_npy(path: Path, tensor: Tensor) -> None:
    header = repr({"descr": "<f4", "fortran_order": False, "shape": tuple(tensor.shape)})
    path.write_bytes(b"\x93NUMPY\1\0\x76\0" + f"{header:<117}\n".encode() + raw(tensor))


def load_npy(path: Path) -> Tensor:
    data = bytearray(path.read_bytes())
    start = 10 + int.from_bytes(data[8:10], "little")
    shape = ast.literal_eval(data[10:start].decode())["shape"]
    return torch.frombuffer(data, dtype=torch.float32, offset=start).view(shape)


def save_safetensors(path: Path, tensors: dict[str, Tensor]) -> None:
    entries, start = {}, 0
    for name, tensor in tensors.items():
        offsets = [start, start := start + 4 * tensor.numel()]
        entries[name] = {"dtype": "F32", "shape": list(tensor.shape), "data_offsets": offsets}
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        file.writelines(map(raw, tensors.values()))


def load_safetensors(path: Path) -> dict[str, Tensor]:
    """Mapped, so that only the weights that are used get read."""
    with path.open("rb") as file:
        (length,) = struct.unpack("<Q", file.read(8))
        entries = json.loads(file.read(length))
    size = path.stat().st_size // 4
    data = torch.from_file(str(path), size=size, dtype=torch.float32)[(8 + length) // 4 :]
    return {
        name: data[slice(*(offset // 4 for offset in entry["data_offsets"]))].view(entry["shape"])
        for name, entry in entries.items()
    }


def best(repeats: int, work: Callable[[], object]) -> float:
    def seconds() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return min(seconds() for _ in range(repeats))


class Race:
    def __init__(self, name: str, args: argparse.Namespace) -> None:
        self.name, self.job, self.args = name, JOBS[name], args
        self.width = 4 if args.tiny else 32
        self.steps = min(self.job.steps, SHORT_STEPS) if args.tiny else self.job.steps
        self.checkpoint: Path = args.work / self.job.model / "model.safetensors"
        self.input: Path = args.work / "input.npy"
        self.output: Path = args.work / "output.npy"

    def prepare(self) -> None:
        torch.manual_seed(0)
        shape = self.job.tiny_shape if self.args.tiny else self.job.shape
        save_npy(self.input, torch.randn(shape).tanh())
        if self.checkpoint.exists():
            return
        net = Net({}, self.width)
        for job in JOBS.values():
            if job.model == self.job.model:
                job.forward(net, torch.zeros(job.tiny_shape), *[torch.zeros(1)] * (job.steps > 0))
        self.checkpoint.parent.mkdir()
        save_safetensors(self.checkpoint, net.stored)
        if self.job.model == "unet":
            # Random weights cannot show their settings.
            self.checkpoint.with_name("splashdown.json").write_bytes(UNET_SETTINGS.read_bytes())
        if self.job.model == "ddpm":
            self.checkpoint.with_name("config.json").write_text(json.dumps(models.ddpm_config(net)))
            schedule = {"_class_name": "DDPMScheduler", "beta_schedule": "linear"}
            self.checkpoint.with_name("scheduler_config.json").write_text(json.dumps(schedule))

    def torch_net(self, precision: str) -> Net:
        torch.backends.cudnn.allow_tf32 = precision != "f32"
        torch.backends.cuda.matmul.allow_tf32 = precision != "f32"
        dtype = torch.bfloat16 if precision == "bf16" else torch.float32
        return Net(load_safetensors(self.checkpoint), self.width, self.args.torch_device, dtype)

    @torch.inference_mode()
    def torch_run(self, net: Net, x: Tensor, steps: int) -> Tensor:
        x = models.channels_last(x.to(net.device))
        if not steps:
            return self.job.forward(net, x.to(net.dtype)).float().cpu()
        signal = (1 - torch.linspace(1e-4, 0.02, 1000, dtype=torch.float64)).cumprod(0).tolist()
        stride = 1000 // steps
        for t in reversed(range(0, steps * stride, stride)):
            now, after = signal[t], signal[t - stride] if t else 1.0
            times = torch.full([len(x)], float(t), device=net.device)
            noise = self.job.forward(net, x.to(net.dtype), times).float()
            clean = ((x - math.sqrt(1 - now) * noise) / math.sqrt(now)).clamp(-1, 1)
            x = math.sqrt(after) * clean + math.sqrt(1 - after) * noise
        return x.cpu()

    def torch_process(self, precision: str) -> None:
        net = self.torch_net(precision)
        save_npy(self.output, self.torch_run(net, load_npy(self.input), self.steps))

    def torch_times(self, precision: str) -> tuple[float, float]:
        args = self.args
        words = [self.name, "--work", args.work, "--torch-device", args.torch_device]
        words += ["--as-torch", precision, *["--tiny"] * args.tiny]
        cold = best(args.repeats, lambda: output_of(sys.executable, __file__, *words))
        torch.backends.cudnn.benchmark = True
        net, x = self.torch_net(precision), load_npy(self.input)
        self.torch_run(net, x, self.steps)
        warm = best(args.repeats, lambda: self.torch_run(net, x, self.steps))
        return cold, warm / max(self.steps, 1)

    def our_seconds(self, precision: str, count: int) -> float:
        """For this many sampling steps, or copies of the input."""
        words: list[object]
        if self.steps:
            words = ["sample", self.checkpoint, "--noise", self.input, "--steps", count]
            words += ["--sampler", "ddim", "--clip-sample", "true"]
            words += ["--class", 0, "--guidance", 1] * (self.job.model == "unet")
        else:
            copies = self.args.work / "copies.npy"
            save_npy(copies, torch.cat([load_npy(self.input)] * count))
            words = [self.name.split("-")[1], self.checkpoint, copies]
        words += ["-o", self.output, "--force", "--device", "gpu", "--precision", precision]
        return best(self.args.repeats, lambda: output_of(self.args.bin, *words))

    def our_times(self, precision: str) -> tuple[float, float]:
        cold = self.our_seconds(precision, self.steps or 1)
        few = SHORT_STEPS if self.steps else 2
        more = 8 if self.args.tiny else 498 if self.steps else 32
        long, short = (self.our_seconds(precision, count) for count in (few + more, few))

        net = self.torch_net("f32")
        wanted = self.torch_run(net, load_npy(self.input), min(self.steps, SHORT_STEPS))
        distance = (load_npy(self.output)[: len(wanted)] - wanted).norm() / wanted.norm()
        if not distance < AGREEMENT[precision]:
            sys.exit(f"{self.name} in {precision} is {distance:.1e} from torch's result")
        return cold, (long - short) / more

    def report(self, has_f16: bool) -> None:
        self.prepare()
        times = {f"splashdown {p}": self.our_times(p) for p in ["f32", "f16"][: 1 + has_f16]}
        times |= {f"torch {p}": self.torch_times(p) for p in self.args.torch_precisions}
        our_cold, our_warm = times["splashdown f32"]
        for who, (cold, warm) in times.items():
            print(
                f"{self.name:<14}{who:<16}{cold:>8.2f}{cold / our_cold:>7.2f}"
                f"{1000 * warm:>10.2f}{warm / our_warm:>7.2f}",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("jobs", nargs="*", default=["*"], help=f"globs of {', '.join(JOBS)}")
    parser.add_argument("--bin", default="splashdown")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--torch-device", default="cuda", help="cuda, cuda:1, mps or cpu")
    precisions = ["f32", "tf32", "bf16"]
    parser.add_argument("--torch-precisions", nargs="+", choices=precisions, default=precisions)
    parser.add_argument("--tiny", action="store_true", help="only to try the script out")
    parser.add_argument("--work", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--as-torch", help=argparse.SUPPRESS)
    args = parser.parse_args()
    names = [name for name in JOBS if any(fnmatch(name, glob) for glob in args.jobs)]
    if not names:
        parser.error("no job has that name")
    if args.as_torch:
        return Race(names[0], args).torch_process(args.as_torch)

    on_cuda = args.torch_device.startswith("cuda")
    if on_cuda and not torch.cuda.is_available():
        parser.error("torch finds no CUDA device: see --torch-device")
    adapters = json.loads(output_of(args.bin, "devices", "--json"))["devices"]
    (adapter,) = (adapter for adapter in adapters if adapter["chosen"])
    card = torch.cuda.get_device_name(args.torch_device) if on_cuda else args.torch_device
    print(f"splashdown on {adapter['name']} ({adapter['api']}, {adapter['driver']})")
    print(f"torch {torch.__version__} on {card}")
    print(f"{'job':<30}{'cold s':>8}{'ratio':>7}{'warm ms':>10}{'ratio':>7}")
    with tempfile.TemporaryDirectory() as work:
        args.work = Path(work)
        for name in names:
            Race(name, args).report(adapter["f16"])


if __name__ == "__main__":
    main()
