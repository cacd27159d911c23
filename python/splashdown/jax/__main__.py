"""Runs a Python program, unchanged, whose Orbax saves and restores its arrays through splashdown."""

import argparse
import os
import runpy
import sys
from pathlib import Path
from types import ModuleType

from ._install import install


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m splashdown.jax",
        usage="%(prog)s [OPTION]... (SCRIPT | -m MODULE) [ARGUMENT]...",
        description=__doc__,
        allow_abbrev=False,
    )
    parser.add_argument(
        "--compress", default=True, metavar="FORM", help="planes (the default), zstd or none"
    )
    parser.add_argument(
        "--max-memory",
        metavar="SIZE",
        help="the most that a save copies into main memory at once (half of what is free)",
    )
    parser.add_argument(
        "--frozen",
        action="append",
        metavar="GLOB",
        help="leaves that do not change, whose files the steps share by hard links",
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module")
    parser.add_argument("program", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if not given.program:
        parser.error("give a script, or -m and a module")
    program = given.program[0]
    if not given.is_module and not os.path.exists(program):
        parser.error(f"{program}: there is no such file")
    try:
        install(compress=given.compress, max_memory=given.max_memory, frozen=given.frozen)
    except ValueError as error:
        parser.error(str(error))

    sys.argv[:] = given.program
    if given.is_module:
        runpy.run_module(program, run_name="__main__", alter_sys=True)
        return
    # Python has put the current folder there, where a script expects its own.
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(program))
    run_script(os.path.abspath(program))


def run_script(path: str) -> None:
    if not os.path.isfile(path):
        runpy.run_path(path, run_name="__main__")
        return
    # `runpy` would put this module back at the end, and exit handlers could then not pickle the
    # script's classes.
    script = sys.modules["__main__"] = ModuleType("__main__")
    script.__file__ = path
    exec(compile(Path(path).read_bytes(), path, "exec"), vars(script))  # noqa: S102


if __name__ == "__main__":
    main()
