"""Converting a pi0 policy of openpi's, beside openpi's own converter.

openpi needs an environment of its own, whose Python is given as `OPENPI_PYTHON`.
"""

import json
import os
import sys
from pathlib import Path

from harness import RSS_PER_MIB, Bench, Timing, job, output_of

LEROBOT = "--preset", "lerobot", "--model", "pi0_libero"


def in_openpi(*words: object) -> str:
    python = os.environ.get("OPENPI_PYTHON") or sys.exit("this job needs OPENPI_PYTHON")
    return output_of(python, Path(__file__).with_name("in_openpi.py"), *words)


def write_policy(step: Path, divisor: int, *flags: str) -> None:
    in_openpi("save", step, divisor, *flags)


def policy(bench: Bench, divisor: int, *flags: str) -> Path:
    divisor = 9 if bench.tiny else divisor
    return bench.made(f"pi0-{divisor}{''.join(flags)}", write_policy, divisor, *flags) / "params"


# openpi's converter holds two copies in float32, so the whole policy needs over 30 GB of memory.
@job("pi0-race-third", 3, by_default=False)
@job("pi0-race-whole", 1, by_default=False)
def racing(bench: Bench, divisor: int) -> list[Timing]:
    source, output = policy(bench, divisor), bench.scratch("ours")
    ours = bench.ours("convert", source, output, "--preset", "openpi", output=output)
    expected = bench.scratch("theirs")
    printed = in_openpi(
        "convert", source.parent, 9 if bench.tiny else divisor, "--output", expected
    )
    seconds, cpu, peak = json.loads(printed.splitlines()[-1])
    # Its converter leaves the expert's head random, and the policy never runs that.
    files = (folder / "model.safetensors" for folder in (expected, output))
    bench.call("diff", *files, "--exclude", "*gemma_expert.lm_head*", "--exclude", "*embed_tokens*")
    return [ours, Timing("openpi", seconds, cpu, peak // RSS_PER_MIB)]


@job("pi0-to-openpi", ("--preset", "openpi"), by_default=False)
@job("pi0-to-lerobot", LEROBOT, by_default=False)
@job("pi0-lora-to-openpi", ("--preset", "openpi"), "--lora", by_default=False)
@job("pi0-lora-to-lerobot", LEROBOT, "--lora", by_default=False)
def exporting(bench: Bench, preset: tuple[str, ...], *flags: str) -> list[Timing]:
    source, output = policy(bench, 1, *flags), bench.scratch("ours")
    return [bench.ours("convert", source, output, *preset, output=output)]


@job("pi0-to-jax", by_default=False)
def importing(bench: Bench) -> list[Timing]:
    original, source, output = policy(bench, 1), bench.scratch("torch"), bench.scratch("ours")
    bench.call("convert", original, source, *LEROBOT)
    ours = bench.ours("convert", source, output, "--preset", "openpi-jax", output=output)
    bench.call("diff", original, output / "0/params", "--rename", r"\.value$=")
    return [ours]
