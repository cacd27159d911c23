"""What every job needs: inputs that are made once, and the timing of either side.

A job is a function from a `Bench` to timings, of which splashdown's is the first. To add one, put
`@job("name")` on it in a module that `run.py` imports. Import large libraries only inside the
functions that run in another process: a child's peak memory starts at its parent's.
"""

import multiprocessing
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

OUR_RUNS = 3
PEER_RUNS = 2
# `ru_maxrss` counts bytes on macOS, and KiB elsewhere.
RSS_PER_MIB = 1 << (20 if sys.platform == "darwin" else 10)
# A child's peak memory starts at its parent's, so splashdown is started from the barest Python.
LAUNCHER = """
import os, sys, time
silence = (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)
start = time.perf_counter()
child = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=[silence])
_, status, usage = os.wait4(child, 0)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
sys.exit(status != 0)
"""

Work = Callable[[], Any]
# Does a peer's imports and loading, which are not timed, and returns the work, which is.
Setup = Callable[[], Work]


@dataclass(frozen=True)
class Timing:
    who: str
    seconds: float
    cpu_seconds: float
    peak_mib: int
    note: str = ""


@dataclass(frozen=True)
class Job:
    run: Callable[["Bench"], list[Timing]]
    # What the chart calls it. A job without a title is not drawn.
    title: str | None
    # A job that needs more than the binary, or has no peer, runs only if it is asked for.
    by_default: bool


JOBS: dict[str, Job] = {}
F = TypeVar("F", bound=Callable[..., list[Timing]])


def job(
    name: str, *args: object, title: str | None = None, by_default: bool = True
) -> Callable[[F], F]:
    """Registers a job. Its function gets the `Bench`, and then `args`."""

    def register(function: F) -> F:
        JOBS[name] = Job(lambda bench: function(bench, *args), title, by_default)
        return function

    return register


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def output_of(*words: object, status: int = 0) -> str:
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, check=False)
    if done.returncode != status:
        sys.exit(f"a command failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def apart(function: Callable[..., Any], *args: object) -> Any:
    """Calls `function` in a new Python process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def best(runs: list[Timing]) -> Timing:
    """The shortest times, with the highest peak."""
    seconds, cpu = min(run.seconds for run in runs), min(run.cpu_seconds for run in runs)
    return Timing(runs[0].who, seconds, cpu, max(run.peak_mib for run in runs))


def time_here(who: str, setup: Setup, repeats: int, first_result: Path | None) -> Timing:
    work = setup()
    if first_result:
        import numpy as np

        np.save(first_result, work())

    def once() -> Timing:
        start, cpu = time.perf_counter(), time.process_time()
        result = work()
        seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
        # Freeing the result is no part of the work.
        del result
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // RSS_PER_MIB
        return Timing(who, seconds, cpu, peak)

    return best([once() for _ in range(repeats)])


@dataclass(frozen=True)
class Bench:
    binary: Path
    folder: Path
    tiny: bool
    precision: str
    peer_precision: str

    def scratch(self, name: str) -> Path:
        """A path at which nothing is."""
        path = self.folder / "scratch" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        remove(path)
        return path

    def made(self, name: str, make: Callable[..., object], *args: object) -> Path:
        """An input, which `make(path, *args)` writes in another process if no earlier run has."""
        path = self.folder / name
        if not path.exists():
            unfinished = self.scratch(name)
            apart(make, unfinished, *args)
            unfinished.rename(path)
        return path

    def call(self, *words: object, status: int = 0) -> str:
        """Runs splashdown without timing it. Any other status ends the benchmark."""
        return output_of(self.binary, *words, status=status)

    def ours(self, *words: object, output: Path | None = None, steps: int = 1) -> Timing:
        """Times splashdown as a whole process, for each of `steps`."""

        def once() -> Timing:
            if output:
                remove(output)
            printed = output_of(sys.executable, "-I", "-S", "-c", LAUNCHER, self.binary, *words)
            seconds, cpu, peak = map(float, printed.split())
            return Timing("splashdown", seconds / steps, cpu / steps, int(peak) // RSS_PER_MIB)

        return best([once() for _ in range(OUR_RUNS)])

    def cold(
        self, who: str, setup: Callable[..., Work], *args: object, output: Path | None = None
    ) -> Timing:
        """Times the first call of `setup(*args)`'s work in each of a few new processes."""

        def once() -> Timing:
            if output:
                remove(output)
            timing: Timing = apart(time_here, who, partial(setup, *args), 1, None)
            return timing

        return best([once() for _ in range(1 if self.tiny else PEER_RUNS)])

    def warm(
        self, who: str, setup: Callable[..., Work], *args: object, repeats: int, result: Path
    ) -> Timing:
        """Times later calls in one process. The first call's array is saved as `result`."""
        timing: Timing = apart(time_here, who, partial(setup, *args), repeats, result)
        return timing
