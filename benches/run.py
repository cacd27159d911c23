"""Time splashdown beside its peers, and print how many times as fast it is as the fastest of them.

    python benches/run.py                     every job that has a published ratio
    python benches/run.py 'image-*' ls-many   some jobs; --list names them all

splashdown is timed as a whole process, its loading included. A peer is timed without Python's start
and imports, and a model's peer also warm and without loading. Each side gets its best run, and the
results must agree. Inputs are made once, under --work, where all of them take about 20 GB.
"""

import argparse
import dataclasses
import json
import os
import platform
import time
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import checkpoints  # noqa: F401  It registers its jobs.
import datasets_of_latents  # noqa: F401  It registers its jobs.
import language_models  # noqa: F401  It registers its jobs.
import models_in_jax  # noqa: F401  It registers its jobs.
import policies  # noqa: F401  It registers its jobs.
import remote  # noqa: F401  It registers its jobs.
import runs  # noqa: F401  It registers its jobs.
import stored_forms  # noqa: F401  It registers its jobs.
import training_state  # noqa: F401  It registers its jobs.
from harness import JOBS, Bench, Timing, remove
from peers import THREADS

import models  # noqa: F401  It registers its jobs.

TARGET = Path(__file__).resolve().parent.parent / "target"
# The peers stay on the CPU and off the network. OpenVINO sends no telemetry from a CI job.
QUIET = {"JAX_PLATFORMS": "cpu", "HF_HUB_OFFLINE": "1", "CI": "true", "ORT_DISABLE_TELEMETRY": "1"}


def processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    return f"{next(names, platform.machine())}, {THREADS} cores"


def describe(timing: Timing) -> str:
    times = f"{timing.seconds:>9.3f} s{timing.cpu_seconds:>9.3f} s of CPU"
    return f"  {timing.who:<14}{times}{timing.peak_mib:>7} MiB  {timing.note}".rstrip()


def run(name: str, bench: Bench) -> dict[str, Any]:
    start = time.perf_counter()
    ours, *others = timings = JOBS[name].run(bench)
    remove(bench.folder / "scratch")
    result: dict[str, Any] = {"title": JOBS[name].title}
    result["timings"] = list(map(dataclasses.asdict, timings))
    verdict = ""
    if others:
        fastest = min(others, key=lambda timing: timing.seconds)
        ratio = fastest.seconds / ours.seconds
        verdict = f": {ratio:.2f} times as fast as {fastest.who}"
        result |= {"ratio": ratio, "fastest_peer": fastest.who}
    print(f"{name}{verdict} (the job took {time.perf_counter() - start:.0f} s)")
    print("\n".join(map(describe, timings)), flush=True)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("jobs", nargs="*", metavar="GLOB")
    add("--list", action="store_true", help="print the jobs' names")
    add("--bin", type=Path, default=TARGET / "release/splashdown")
    add("--work", type=Path, default=TARGET / "bench", help="where inputs are kept")
    add("--json", type=Path, help="add the results to this file, for chart.py")
    add("--machine", default=processor(), help="what the chart calls this machine")
    add("--precision", default="f32", help="splashdown's")
    add("--peer-precision", choices=["f32", "bf16"], default="f32")
    add("--tiny", action="store_true", help="small inputs, only to try the benchmark out")
    args = parser.parse_args()
    if args.list:
        return print("\n".join(JOBS))
    for glob in args.jobs:
        if not any(fnmatch(name, glob) for name in JOBS):
            parser.error(f"no job is called {glob}; see --list")
    if not args.bin.is_file():
        parser.error(f"there is no {args.bin}; run `cargo build --release`, or pass --bin")

    conditions = {
        key: vars(args)[key] for key in ("machine", "tiny", "precision", "peer_precision")
    }
    report: dict[str, Any] = {"conditions": conditions, "jobs": {}}
    if args.json and args.json.exists():
        report = json.loads(args.json.read_text())
        if report["conditions"] != conditions:
            parser.error(f"{args.json} is from a run with {report['conditions']}")

    os.environ.update(QUIET)
    folder = args.work.resolve() / ("tiny" if args.tiny else "full")
    bench = Bench(args.bin.resolve(), folder, args.tiny, args.precision, args.peer_precision)
    for name, job in JOBS.items():
        if any(fnmatch(name, glob) for glob in args.jobs) or (job.by_default and not args.jobs):
            report["jobs"][name] = run(name, bench)
            if args.json:
                args.json.write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()
