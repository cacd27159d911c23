"""Checkpoints behind a link like a bucket's, beside TensorStore."""

import dataclasses
from pathlib import Path

from checkpoints import case, tensorstore_reads
from harness import OUR_RUNS, Bench, Timing, job
from link import Link

DELAY, BYTES_A_SECOND = 0.05, 10e6
# The number of leaves, and the bytes in each. Orbax makes one chunk of a leaf.
SHAPES = {"one": (1, 256 << 20), "some": (32, 8 << 20), "many": (8000, 16 << 10)}


def write_noise(path: Path, leaves: int, size: int) -> None:
    import numpy as np
    from orbax.checkpoint import PyTreeCheckpointer

    random = np.random.default_rng(0)
    tree = {f"w{index}": random.integers(1 << 63, size=size // 8) for index in range(leaves)}
    PyTreeCheckpointer().save(path, tree)


@job("remote-many", "many")
@job("remote-some", "some")
@job("remote-one", "one")
def reading(bench: Bench, shape: str) -> list[Timing]:
    leaves, size = SHAPES[shape]
    if bench.tiny:
        leaves, size = min(leaves, 20), min(size, 1 << 16)
    with Link(
        bench.made(f"noise-{shape}", write_noise, leaves, size), DELAY, BYTES_A_SECOND
    ) as link:
        ours = with_requests(bench.ours("verify", link.url), link)
        return [ours, bench.cold("TensorStore", tensorstore_reads, link.url)]


@job("latency", by_default=False)
def latency(bench: Bench) -> list[Timing]:
    """`ls` of many leaves from a web server that delays each answer."""
    with Link(case(bench, "many"), DELAY) as link:
        return [with_requests(bench.ours("ls", link.url), link)]


def with_requests(timing: Timing, link: Link) -> Timing:
    return dataclasses.replace(timing, note=f"{link.requests // OUR_RUNS} requests")
