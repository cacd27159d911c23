"""Looking at checkpoints, checking them and comparing them."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import splashdown
from checkpoints import orbax_lists

from .converting import SAFETENSORS, tuned_file
from .inputs import file_of, read_orbax, tree_of
from .loading import safe_open
from .row import THREE_SIZES, Array, Case, Race, both_faces, command_row, near, row, same


@command_row("info", "Orbax", "info", sizes=["small", "many"])
@command_row("ls", "Orbax", "ls", sizes=["small", "many"])
def listing(case: Case, command: str) -> Race:
    folder = file_of(case, "orbax")

    def agree(printed: str, tree: dict[str, Any]) -> bool:
        leaves = json.loads(printed)["leaves"]
        return (leaves if command == "info" else len(leaves)) == len(tree)

    return Race(lambda: case.call(command, folder, "--json"), orbax_lists(folder), agree)


@command_row("show", "safetensors", does_less="does not sync its output, and starts no process")
def show(case: Case) -> Race:
    file = file_of(case, "safetensors")
    ours, theirs = (case.outputs / f"{side}.npy" for side in ("ours", "theirs"))
    return Race(
        lambda: case.call("show", file, "leaf1", "--slice", "2:,:-3", "-o", ours),
        lambda: np.save(theirs, safe_open(file).get_tensor("leaf1")[2:, :-3]),
        lambda *_: same(np.load(ours), np.load(theirs)),
    )


@command_row("stats", "NumPy", sizes=THREE_SIZES)
def stats(case: Case) -> Race:
    file = file_of(case, "safetensors")

    def measures(leaf: Array) -> dict[str, Any]:
        return {
            "range": (leaf.min(), leaf.max()),
            "mean": leaf.mean(dtype=np.float64),
            "std": leaf.std(dtype=np.float64),
            "zeros": leaf.size - np.count_nonzero(leaf),
            "finite": np.isfinite(leaf).sum(),
            "histogram": np.histogram(leaf),
        }

    def agree(printed: str, wanted: dict[str, Any]) -> bool:
        found = {leaf["name"]: leaf["std"] for leaf in json.loads(printed)["leaves"]}
        return all(near(found[name], wanted[name]["std"]) for name in wanted)

    return Race(
        lambda: case.call("stats", file, "--json"),
        lambda: {name: measures(leaf) for name, leaf in SAFETENSORS.read(file).items()},
        agree,
    )


@both_faces("verify", "TensorStore and NumPy", sizes=THREE_SIZES)
def verify(case: Case, is_command: bool) -> Race:
    folder = file_of(case, "orbax")

    def ours() -> bool:
        if is_command:
            return bool(json.loads(case.call("verify", folder, "--json"))["ok"])
        return splashdown.verify(folder).ok

    return Race(ours, lambda: all(np.isfinite(it).all() for it in read_orbax(folder).values()))


@both_faces("diff", "NumPy", sizes=THREE_SIZES)
def diff(case: Case, is_command: bool) -> Race:
    files = file_of(case, "safetensors"), tuned_file(case)

    def ours() -> dict[str, Any]:
        if is_command:
            changed = json.loads(case.call("diff", *files, "--json", status=1))["changed"]
            return {change["name"]: change["max_abs"] for change in changed}
        return {change.name: change.max_abs for change in splashdown.diff(*files).changed}

    def measures(a: Array, b: Array) -> dict[str, Any]:
        error = np.abs(a - b)
        length = np.sqrt(a @ a)
        return {
            "different": np.count_nonzero(error),
            "max_abs": error.max(),
            "max_rel": np.nanmax(error / np.maximum(np.abs(a), np.abs(b))),
            "rel_l2": np.sqrt(error @ error) / length,
            "cosine": a @ b / length / np.sqrt(b @ b),
        }

    def theirs() -> dict[str, Any]:
        a, b = map(SAFETENSORS.read, files)
        return {name: measures(a[name].ravel(), b[name].ravel()) for name in a}

    return Race(ours, theirs, lambda a, b: all(near(a[it], b[it]["max_abs"]) for it in b))


@both_faces("history", "TensorStore and NumPy")
def history(case: Case, is_command: bool) -> Race:
    steps = range(3)

    def make(case: Case, path: Path) -> None:
        for step in steps:
            source = tuned_file(case) if step % 2 else file_of(case, "safetensors")
            splashdown.convert(source, path, as_step=step)

    run = case.shared("run", make)

    def ours() -> list[Any]:
        if is_command:
            last = json.loads(case.call("history", run, "--json"))["steps"][-1]
            return [leaf["change"] for leaf in last["leaves"]]
        return [leaf.change for leaf in splashdown.history(run).steps[-1].leaves]

    def measures(now: Array, before: Array) -> dict[str, Any]:
        return {
            "max_abs": np.abs(now).max(),
            "finite": np.isfinite(now).sum(),
            "norm": np.linalg.norm(now),
            "change": np.linalg.norm(now - before) / np.linalg.norm(before),
        }

    def theirs() -> list[Any]:
        before = None
        for step in steps:
            now = read_orbax(run / f"{step}/default")
            found = [measures(now[name], (before or now)[name]) for name in now]
            before = now
        return [leaf["change"] for leaf in found]

    return Race(ours, theirs, lambda a, b: len(a) == len(tree_of(case)) and near(a, b))


@command_row("man", "", "man", sizes=["small"])
@command_row("completions", "", "completions", "bash", sizes=["small"])
@command_row("devices", "", "devices", "--json", sizes=["small"])
@command_row("families", "", "families", sizes=["small"])
def without_input(case: Case, *words: object) -> Race:
    if words == ("man",):
        pages = case.outputs / "man"
        return Race(lambda: case.call("man", pages), None, lambda _: any(pages.iterdir()))
    return Race(lambda: case.call(*words), None, bool)


@row("families", "", sizes=["small"])
def families(_: Case) -> Race:
    return Race(lambda: [splashdown.family_file(it) for it in splashdown.families()], None, all)
