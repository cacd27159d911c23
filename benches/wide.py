"""Time every command and Python function on small and large inputs, beside what a user would do instead.

    python benches/wide.py                          every row, in a few minutes
    python benches/wide.py 'load-*' '*-small'       some rows; --list names them all

The Python package is whichever this Python imports. A command is timed as a whole process, and
Python without its start and imports. The two sides take turns, each gets its best run, and their
results must agree. The seed decides the shapes and the values.
"""

import argparse
import gc
import json
import logging
import os
import resource
import sys
import tempfile
import time
import warnings
from contextlib import ExitStack
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from harness import Bench, Work, apart, remove
from run import QUIET, TARGET, processor

FEWEST_RUNS = 2
# In a virtual machine, fresh memory now and then takes twenty times as long for several runs in a row.
FEWEST_RUNS_APART = 12
MOST_RUNS = 200
# No more than the fewest runs are made once a row has taken this long.
ENOUGH_SECONDS = 0.4
# Level with the peer, less a tenth for the noise of measuring.
LEVEL = 0.9
# A program keeps what it loads, so its arrays get fresh memory. Here each run's are freed, and glibc
# would hand them to the next run or not, by chance. With these settings it gives them back.
FRESH_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2 << 20), "MALLOC_TRIM_THRESHOLD_": str(4 << 20)}


class Times(NamedTuple):
    cpu_seconds: float
    seconds: float


def processor_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def time_once(work: Work) -> Times:
    cpu_start = processor_seconds()
    start = time.perf_counter()
    result = work()
    times = Times(processor_seconds() - cpu_start, time.perf_counter() - start)
    # Freeing the result is no part of the work.
    del result
    return times


def time_in_turns(sides: list[Work], outputs: Path, fewest: int) -> list[Times]:
    """The best times of each side. Taking turns lets a change in the machine's speed hit all."""
    turns: list[list[Times]] = []
    end = time.perf_counter() + ENOUGH_SECONDS
    # Otherwise a collection would walk all that the earlier rows have imported.
    gc.freeze()
    while len(turns) < fewest or (len(turns) < MOST_RUNS and time.perf_counter() < end):
        remove(outputs)
        outputs.mkdir()
        # Whoever goes first finds the processor's caches cold, and warms them for the other.
        order = slice(None, None, -1 if len(turns) % 2 else 1)
        turns.append([time_once(side) for side in sides[order]][order])
    gc.unfreeze()
    return [
        Times(min(run.cpu_seconds for run in runs), min(run.seconds for run in runs))
        for runs in zip(*turns, strict=True)
    ]


def time_row(bench: Bench, name: str, seed: int, fewest: int = FEWEST_RUNS) -> list[Times]:
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    from rows import ROWS
    from rows.row import Case

    with ExitStack() as closing:
        case = Case(bench, name, ROWS[name].size, seed, closing)
        race = ROWS[name].prepare(case)
        sides = [race.ours, race.theirs] if race.theirs else [race.ours]
        # This first run of each side also does the imports, and is not timed.
        if not race.agree(*(side() for side in sides)):
            sys.exit(f"{name}: the results differ")
        return time_in_turns(sides, case.outputs, fewest)


def time_apart(bench: Bench, name: str, seed: int) -> list[Times]:
    with mock.patch.dict(os.environ, FRESH_MEMORY):
        times: list[Times] = apart(time_row, bench, name, seed, FEWEST_RUNS_APART)
    return times


def describe(name: str, peer: str, does_less: str, times: list[Times]) -> str:
    line = f"{name:<34}{1000 * times[0].cpu_seconds:>10.3f}"
    if len(times) == 1:
        return f"{line}{'':>26}  no peer"
    ours, theirs = times
    ratio = theirs.cpu_seconds / ours.cpu_seconds
    line += f"{1000 * theirs.cpu_seconds:>10.3f}{ratio:>8.2f}{theirs.seconds / ours.seconds:>8.2f}"
    verdict = f", which {does_less}" if does_less else "  SLOWER" * (ratio < LEVEL)
    return f"{line}  {peer}{verdict}"


def main() -> int:
    # NumPy reads its number of threads as it is imported, and their spinning would be counted.
    os.environ.update(QUIET, OPENBLAS_NUM_THREADS="1")
    from rows import ROWS

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("rows", nargs="*", metavar="GLOB")
    add("--list", action="store_true", help="print the rows' names")
    add("--bin", type=Path, default=TARGET / "release/splashdown")
    add("--work", type=Path, default=TARGET, help="a folder for 2 GB of temporary files")
    add("--seed", type=int, default=0)
    add("--json", type=Path, help="write the results to this file")
    args = parser.parse_intermixed_args()
    for glob in args.rows:
        if not any(fnmatch(name, glob) for name in ROWS):
            parser.error(f"no row is called {glob}; see --list")
    names = [name for name in ROWS if any(fnmatch(name, glob) for glob in args.rows or ["*"])]
    if args.list:
        print("\n".join(names))
        return 0
    if not args.bin.is_file():
        parser.error(f"there is no {args.bin}; run `cargo build --release`, or pass --bin")

    print(f"{processor()}; processor time in ms, and the peer's time over splashdown's")
    print(f"{'':<34}{'splashdown':>10}{'peer':>10}{'ratio':>8}{'clock':>8}")
    results = {}
    ratios = {}
    args.work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="wide-", dir=args.work.resolve()) as folder:
        bench = Bench(args.bin.resolve(), Path(folder), False, "f32", "f32")
        for name in names:
            row = ROWS[name]
            times = (time_apart if row.runs_apart else time_row)(bench, name, args.seed)
            print(describe(name, row.peer, row.does_less, times), flush=True)
            timings = [side._asdict() for side in times]
            results[name] = {"peer": row.peer, "does_less": row.does_less, "timings": timings}
            if len(times) == 2 and not row.does_less:
                ratios[name] = times[1].cpu_seconds / times[0].cpu_seconds

    slower = [name for name, ratio in ratios.items() if ratio < LEVEL]
    print(f"{len(names)} rows, of which {len(ratios)} have a peer that does the same work.")
    print(f"{sum(ratio >= 2 for ratio in ratios.values())} of those are twice as fast or more.")
    print(f"{len(slower)} are slower: {', '.join(slower) or 'none'}.")
    if args.json:
        report = {"machine": processor(), "seed": args.seed, "rows": results}
        args.json.write_text(json.dumps(report, indent=1) + "\n")
    return int(20 * len(slower) > len(ratios))


if __name__ == "__main__":
    sys.exit(main())
