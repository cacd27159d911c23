"""Rules that move every value, merging LoRA, and averages of many checkpoints."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from .inputs import FORMATS, one_thread_torch
from .row import NO_SYNC, Case, Race, command_row, near, same

Tensors = dict[str, Any]
PARTS = 4


def layers(case: Case) -> Path:
    """Matrices of one shape, named `w0` and so on. Their last axis divides into the parts."""

    def make(case: Case, path: Path) -> None:
        sides = case.by_size((4, 12), (500, 700))
        shape = PARTS * case.between(*sides), PARTS * case.between(*sides)
        FORMATS["safetensors"].write(path, {f"w{at}": case.weights(*shape) for at in range(PARTS)})

    return case.shared("layers.safetensors", make)


def race(
    case: Case, words: list[object], by_torch: Callable[[], Tensors], agree: Callable[..., bool]
) -> Race:
    """The command of these `words` against saving what `by_torch` gives."""
    from safetensors.torch import load_file, save_file

    ours, theirs = (case.outputs / f"{side}.safetensors" for side in ("ours", "theirs"))
    return Race(
        lambda: case.call(*words, ours),
        lambda: save_file({name: it.contiguous() for name, it in by_torch().items()}, theirs),
        lambda *_: agree(load_file(ours), load_file(theirs)),
    )


def transposed(tensors: Tensors) -> Tensors:
    return {name: it.T for name, it in tensors.items()}


def flipped(tensors: Tensors) -> Tensors:
    return {name: it.flip(-1) for name, it in tensors.items()}


def stacked(tensors: Tensors) -> Tensors:
    return {"w": one_thread_torch().stack([tensors[name] for name in sorted(tensors)], -1)}


def unstacked(tensors: Tensors) -> Tensors:
    return {
        f"{name}.{at}": part
        for name, it in tensors.items()
        for at, part in enumerate(it.reshape(-1, PARTS).unbind(1))
    }


STACK = [r"match='w(?<part>\d)', rename='w', stack=-1"]
UNSTACK = [f"reshape=[-1,{PARTS}]", "match='(.*)', rename='${1}.${part}', unstack=1"]


@command_row("transpose", "torch", ["transpose=[1,0]"], transposed, does_less=NO_SYNC)
@command_row("flip", "torch", ["flip=[1]"], flipped, does_less=NO_SYNC)
@command_row("stack", "torch", STACK, stacked, does_less=NO_SYNC)
@command_row("unstack", "torch", UNSTACK, unstacked, does_less=NO_SYNC)
def rearrange(case: Case, rules: list[str], change: Callable[[Tensors], Tensors]) -> Race:
    one_thread_torch()
    from safetensors.torch import load_file

    source = layers(case)
    words: list[object] = ["convert", *(f"--rule={rule}" for rule in rules), source]
    return race(case, words, lambda: change(load_file(source)), same)


def are_near(a: Tensors, b: Tensors) -> bool:
    return a.keys() == b.keys() and all(near(a[name], b[name], 1e-5) for name in a)


@command_row("lora", "torch", does_less=NO_SYNC)
def lora(case: Case) -> Race:
    one_thread_torch()
    from safetensors.torch import load_file

    source = layers(case)
    rank = case.by_size(4, case.between(48, 128))
    factors = {}
    for name, weight in FORMATS["safetensors"].read(source).items():
        factors[f"{name}_lora_a"] = case.weights(weight.shape[0], rank)
        factors[f"{name}_lora_b"] = case.weights(rank, weight.shape[1])
    adapter = case.shared(
        "adapter.safetensors", lambda _, path: FORMATS["safetensors"].write(path, factors)
    )

    def by_torch() -> Tensors:
        found = load_file(adapter)
        return {
            name: it.addmm(found[f"{name}_lora_a"], found[f"{name}_lora_b"], alpha=2)
            for name, it in load_file(source).items()
        }

    return race(case, ["convert", "--lora", adapter, "--lora-scale=2", source], by_torch, are_near)


@command_row("average-of-twenty", "torch", does_less=NO_SYNC)
def average_of_twenty(case: Case) -> Race:
    one_thread_torch()
    from safetensors.torch import load_file

    sides = case.by_size((16, 48), (1100, 1400))
    shape = case.between(*sides), case.between(*sides)

    def make(case: Case, path: Path) -> None:
        FORMATS["safetensors"].write(path, {"w": case.weights(*shape)})

    sources = [case.shared(f"step{at}.safetensors", make) for at in range(20)]

    def by_torch() -> Tensors:
        total = load_file(sources[0])["w"].double()
        for source in sources[1:]:
            total += load_file(source)["w"]
        return {"w": (total / len(sources)).float()}

    return race(case, ["average", *sources, "-o"], by_torch, are_near)
