"""Record a release's JSON keys and Python signatures, which the tests then hold.

    python scripts/released_surface.py BINARY > tests/released/X.Y.Z.json

Run it with that release's binary, and with its wheel installed.
"""

import argparse
import dataclasses
import importlib
import inspect
import json
import shutil
import subprocess
import tempfile
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures"
MODULES = ["splashdown", "splashdown.jax", "splashdown.numpy", "splashdown.ray", "splashdown.torch"]
# Between them, these print every key. `@` stands for the fixtures, and `copy` is a damaged tree.
COMMANDS = [
    "ls @/orbax/kinds-zarr3 --digest",
    "ls @/orbax/tiny",
    "ls copy",
    "info @/orbax/manager",
    "info @/orbax/tiny",
    "info @/models/unet/checkpoint",
    "info @/models/ddpm/checkpoint",
    "info @/models/image-vae/checkpoint",
    "info @/models/video-vae/checkpoint",
    "stats @/orbax/tiny",
    "verify copy",
    "verify nan.npy",
    "verify @/orbax/manager",
    "diff @/orbax/tiny @/orbax/kinds-zarr3",
    "diff @/orbax/manager/9 @/orbax/manager/10",
    "diff @/orbax/kinds-zarr3 arrays.safetensors",
    "diff arrays.safetensors @/orbax/kinds-zarr3",
    "diff @/orbax/tiny arrays.safetensors",
    "diff arrays.safetensors @/orbax/tiny",
    "devices",
]


def prepare(binary: Path, folder: Path) -> None:
    """Makes the inputs of `COMMANDS` that are no fixtures."""
    import numpy as np
    from safetensors.numpy import save_file

    shutil.copytree(FIXTURES / "orbax/folders", folder / "copy")
    (folder / "copy/kernel/.zarray").unlink()
    (folder / "copy/_sharding").write_text("{")
    np.save(folder / "nan.npy", np.array([np.nan, np.inf, 1], np.float32))
    # With an array in the place of each leaf, `diff` describes every kind of leaf.
    trees = (run(binary, f"ls @/orbax/{name}", folder) for name in ("kinds-zarr3", "tiny"))
    arrays = {leaf["name"]: np.zeros(7) for tree in trees for leaf in tree["leaves"]}
    save_file(arrays, folder / "arrays.safetensors")


def run(binary: Path, command: str, folder: Path) -> Any:
    words = [word.replace("@", str(FIXTURES)) for word in command.split()]
    done = subprocess.run([binary, *words, "--json"], cwd=folder, capture_output=True, check=False)
    assert done.returncode < 2, done.stderr
    return json.loads(done.stdout)


def keys(value: Any, path: str = "") -> Iterator[str]:
    """Each path in a JSON value, alone and, unless it is null, with the type that is there."""
    yield path
    if value is not None:
        is_number = type(value) in (int, float)
        yield f"{path}: {'number' if is_number else type(value).__name__}"
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from keys(inner, f"{path}.{key}")
    elif isinstance(value, list):
        for inner in value:
            yield from keys(inner, f"{path}[]")


def json_keys(binary: Path) -> dict[str, list[str]]:
    """The keys that each command prints."""
    found: dict[str, set[str]] = {}
    with tempfile.TemporaryDirectory() as folder:
        prepare(binary, Path(folder))
        for command in COMMANDS:
            printed = run(binary, command, Path(folder))
            found.setdefault(command.split()[0], set()).update(keys(printed))
    return {command: sorted(paths) for command, paths in found.items()}


def parameters(name: str, function: Any) -> Iterator[str]:
    """Each way in which a caller may give an argument, and each default."""
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        kind, default = parameter.kind, parameter.default
        if parameter.name == "self":
            continue
        if kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            yield f"{name}(argument {position} is {parameter.name})"
        if kind in (parameter.KEYWORD_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            yield f"{name}({parameter.name}=)"
        if kind == parameter.VAR_POSITIONAL:
            yield f"{name}(*)"
        elif kind == parameter.VAR_KEYWORD:
            for options in typing.get_args(parameter.annotation):
                yield from (f"{name}({key}=)" for key in options.__annotations__)
        elif default is parameter.empty:
            yield f"{name}() needs {parameter.name}"
        else:
            yield f"{name}({parameter.name}) defaults to {default!r}"


def members(name: str, thing: Any) -> Iterator[str]:
    yield name
    if not inspect.isclass(thing):
        yield from parameters(name, thing)
        return
    yield from (f"{name} is a {base.__name__}" for base in thing.__mro__[1:-1] if is_foreign(base))
    if dataclasses.is_dataclass(thing) or typing.is_typeddict(thing):
        yield from (f"{name}.{field}" for field in thing.__annotations__ if field[0] != "_")
    for base in (base for base in thing.__mro__ if not is_foreign(base)):
        for key, value in vars(base).items():
            if inspect.isfunction(value) and (key[0] != "_" or key in ("__init__", "__call__")):
                # Users get these objects from us, and never build one from a native part.
                is_private = key == "__init__" and "_native" in str(inspect.signature(value))
                yield from () if is_private else members(f"{name}.{key}", value)
            elif key[0] != "_" or (inspect.isfunction(value) and key.endswith("__")):
                yield f"{name}.{key}"


def is_foreign(base: type) -> bool:
    return not base.__module__.startswith("splashdown")


def python_names() -> list[str]:
    """A line for each public name, and for each fact about it that a program may rely on."""
    found: set[str] = set()
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            found.update(members(f"{module.__name__}.{name}", getattr(module, name)))
    return sorted(found)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("binary", type=Path)
    surface = {"json": json_keys(parser.parse_args().binary.resolve()), "python": python_names()}
    print(json.dumps(surface, indent=0))
