"""`convert` and `average`."""

from pathlib import Path
from typing import Any

import numpy as np
import splashdown
from harness import Work

from .inputs import FORMATS, file_of, one_thread_torch, tree_of
from .row import NO_SYNC, THREE_SIZES, Case, Race, both_faces, command_row, near, same

SAFETENSORS = FORMATS["safetensors"]


def converts(case: Case, is_command: bool, source: Path, output: Path, **options: Any) -> Work:
    if not is_command:
        return lambda: splashdown.convert(source, output, **options)
    flags = [f"--{name}={value}" for name, value in options.items()]
    return lambda: case.call("convert", source, output, *flags)


@both_faces("convert-npz", "NumPy and safetensors", "npz", "safetensors", does_less=NO_SYNC)
@both_faces("convert-to-orbax", "safetensors and Orbax", "safetensors", "orbax")
@both_faces(
    "convert-from-orbax",
    "TensorStore and safetensors",
    "orbax",
    "safetensors",
    sizes=THREE_SIZES,
    does_less=NO_SYNC,
)
def convert(case: Case, kind: str, new_kind: str, is_command: bool) -> Race:
    source = file_of(case, kind)
    ours, theirs = (case.outputs / f"{side}.{new_kind}" for side in ("ours", "theirs"))
    return Race(
        converts(case, is_command, source, ours),
        lambda: FORMATS[new_kind].write(theirs, FORMATS[kind].read(source)),
        lambda *_: same(tree_of(case), FORMATS[new_kind].read(ours)),
    )


@command_row("cast-float8", "torch", "float8_e4m3fn", True, does_less=NO_SYNC)
@command_row("cast-float16", "torch", "float16", True, does_less=NO_SYNC)
@both_faces("cast-bfloat16", "torch", "bfloat16", does_less=NO_SYNC)
def cast(case: Case, dtype: str, is_command: bool) -> Race:
    torch = one_thread_torch()
    from safetensors.torch import load_file, save_file

    source = file_of(case, "safetensors")
    ours, theirs = (case.outputs / f"{side}.safetensors" for side in ("ours", "theirs"))

    def by_torch() -> None:
        tensors = load_file(source).items()
        save_file({name: it.to(getattr(torch, dtype)) for name, it in tensors}, theirs)

    def values(file: Path) -> dict[str, Any]:
        return {name: tensor.float() for name, tensor in load_file(file).items()}

    return Race(
        converts(case, is_command, source, ours, dtype=dtype),
        by_torch,
        lambda *_: same(values(ours), values(theirs)),
    )


@command_row("preset-torch", "torch", does_less=NO_SYNC)
def kernels(case: Case) -> Race:
    """Flax's convolutions to PyTorch's layout."""
    one_thread_torch()
    from safetensors.torch import load_file, save_file

    def make(case: Case, path: Path) -> None:
        sides = case.by_size((8, 24), (300, 600))
        shapes = [(3, 3, case.between(*sides), case.between(*sides)) for _ in range(8)]
        tree = {f"conv{at}.kernel": case.weights(*shape) for at, shape in enumerate(shapes)}
        SAFETENSORS.write(path, tree)

    source = case.shared("kernels.safetensors", make)
    ours, theirs = (case.outputs / f"{side}.safetensors" for side in ("ours", "theirs"))

    def by_torch() -> None:
        weights = {
            name.replace("kernel", "weight"): kernel.permute(3, 2, 0, 1).contiguous()
            for name, kernel in load_file(source).items()
        }
        save_file(weights, theirs)

    return Race(
        converts(case, True, source, ours, preset="torch"),
        by_torch,
        lambda *_: same(load_file(ours), load_file(theirs)),
    )


def tuned_file(case: Case) -> Path:
    """The shared tree after some training, which has moved every value."""

    def make(case: Case, path: Path) -> None:
        SAFETENSORS.write(path, {name: it + 0.1 * it[::-1] for name, it in tree_of(case).items()})

    return case.shared("tuned.safetensors", make)


@both_faces("average", "NumPy", sizes=THREE_SIZES, does_less=NO_SYNC)
def average(case: Case, is_command: bool) -> Race:
    sources = [file_of(case, "safetensors"), tuned_file(case)]
    ours, theirs = (case.outputs / f"{side}.safetensors" for side in ("ours", "theirs"))

    def by_numpy() -> None:
        a, b = map(SAFETENSORS.read, sources)
        means = {name: np.add(a[name], b[name], dtype=np.float64) / 2 for name in a}
        SAFETENSORS.write(theirs, {name: mean.astype(np.float32) for name, mean in means.items()})

    def agree(*_: object) -> bool:
        a, b = map(SAFETENSORS.read, (ours, theirs))
        return a.keys() == b.keys() and all(near(a[name], b[name], 1e-6) for name in a)

    if is_command:
        return Race(lambda: case.call("average", *sources, "-o", ours), by_numpy, agree)
    return Race(lambda: splashdown.average(sources, ours), by_numpy, agree)
