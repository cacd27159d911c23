"""Averaging and measuring the steps of a run, beside a script of Orbax and NumPy."""

import dataclasses
import json
import math
from pathlib import Path
from typing import Any

from harness import Bench, Timing, Work, job

STEPS = 5


def write_run(path: Path, tiny: bool) -> None:
    """Has Orbax's manager save steps of 256 MiB in bfloat16, which drift as trained weights do."""
    import ml_dtypes
    import numpy as np
    import orbax.checkpoint as ocp

    random, side = np.random.default_rng(0), 64 if tiny else 2048
    shapes = {"embedding": (16 * side, side)} | {f"layer_{n}": (side, 2 * side) for n in range(8)}
    weights = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    with ocp.CheckpointManager(path) as manager:
        for step in range(STEPS):
            for weight in weights.values():
                weight += 0.1 * random.random(weight.shape, np.float32) - 0.05
            tree = {name: (0.02 * it).astype(ml_dtypes.bfloat16) for name, it in weights.items()}
            manager.save(step, args=ocp.args.StandardSave(tree))


def orbax_averages(run: Path, output: Path) -> Work:
    import numpy as np
    import orbax.checkpoint as ocp
    from safetensors.numpy import save_file

    def average() -> None:
        manager = ocp.CheckpointManager(run)
        sums: dict[str, Any] = {}
        for step in range(STEPS):
            tree = manager.restore(step, args=ocp.args.StandardRestore())
            for name, leaf in tree.items():
                if name in sums:
                    sums[name] += leaf
                else:
                    sums[name] = np.array(leaf, np.float64)
        save_file({name: (sums[name] / STEPS).astype(tree[name].dtype) for name in tree}, output)

    return average


def orbax_measures(run: Path, output: Path) -> Work:
    import numpy as np
    import orbax.checkpoint as ocp

    def measure() -> None:
        manager = ocp.CheckpointManager(run)
        before: dict[str, Any] = {}
        found = []
        for step in range(STEPS):
            for name, leaf in manager.restore(step, args=ocp.args.StandardRestore()).items():
                now = np.asarray(leaf, np.float64)
                norm, change = np.linalg.norm(now), None
                if name in before:
                    change = np.linalg.norm(now - before[name][0]) / before[name][1]
                not_finite = now.size - int(np.count_nonzero(np.isfinite(now)))
                found.append([step, name, norm, max(now.max(), -now.min()), change, not_finite])
                before[name] = now, norm
        output.write_text(json.dumps(found))

    return measure


def with_floor(ours: Timing, parts: list[Timing], what: str) -> Timing:
    """`ours`, with a note of how it compares with splashdown's own reading and writing."""
    wall = ours.seconds / sum(part.seconds for part in parts)
    cpu = ours.cpu_seconds / sum(part.cpu_seconds for part in parts)
    return dataclasses.replace(ours, note=f"{wall:.2f} times {what}; {cpu:.2f} by CPU")


def verifying(bench: Bench, run: Path) -> list[Timing]:
    return [bench.ours("verify", run, "--step", step) for step in range(STEPS)]


@job("run-average")
def averaging(bench: Bench) -> list[Timing]:
    run = bench.made("run", write_run, bench.tiny)
    output, theirs = bench.scratch("mean.safetensors"), bench.scratch("theirs.safetensors")
    peer = bench.cold("Orbax", orbax_averages, run, theirs, output=theirs)
    floor = [*verifying(bench, run), bench.ours("convert", run, output, output=output)]
    ours = bench.ours("average", run, "--last", STEPS, "-o", output, output=output)
    # ml_dtypes rounds by way of float32, so the peer's last bit may be off.
    bench.call("diff", output, theirs, "--rtol", 2**-7)
    return [with_floor(ours, floor, "verifying each step and converting one"), peer]


@job("run-history")
def measuring(bench: Bench) -> list[Timing]:
    run, theirs = bench.made("run", write_run, bench.tiny), bench.scratch("theirs.json")
    peer = bench.cold("Orbax", orbax_measures, run, theirs)
    floor, ours = verifying(bench, run), bench.ours("history", run, "--json")
    steps = json.loads(bench.call("history", run, "--json"))["steps"]
    for step, name, *wanted in json.loads(theirs.read_text()):
        (leaf,) = (leaf for leaf in steps[step]["leaves"] if leaf["name"] == name)
        for key, value in zip(("norm", "max_abs", "change", "not_finite"), wanted, strict=True):
            if leaf[key] != value and not math.isclose(leaf[key], value):
                raise SystemExit(f"the {key} of {name} at step {step} is {leaf[key]}, not {value}")
    return [with_floor(ours, floor, "verifying each step"), peer]
