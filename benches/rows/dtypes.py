"""Arrays of the rarer types: wide integers, complex numbers and big-endian ones."""

import json
from typing import Any

import numpy as np

from .converting import SAFETENSORS
from .row import NO_SYNC, Array, Case, Race, command_row, near, same


def values(case: Case, dtype: str) -> Array:
    return (1000 * case.weights(case.between(4_000_000, 7_000_000))).astype(dtype)


@command_row("diff-int64", "NumPy", "int64", sizes=["large"])
@command_row("diff-complex64", "NumPy", "complex64", sizes=["large"])
def diff(case: Case, dtype: str) -> Race:
    files = [case.bench.scratch(f"{side}.npy") for side in "ab"]
    array = values(case, dtype)
    np.save(files[0], array)
    np.save(files[1], array[::-1])

    def theirs() -> dict[str, Any]:
        a, b = map(np.load, files)
        error = np.abs(a - b)
        lengths = np.linalg.norm(a), np.linalg.norm(b)
        return {
            "different": np.count_nonzero(error),
            "max_abs": error.max(),
            "max_rel": np.nanmax(error / np.maximum(np.abs(a), np.abs(b))),
            "rel_l2": np.linalg.norm(error) / lengths[0],
            "cosine": np.vdot(a, b).real / np.prod(lengths),
        }

    def agree(printed: str, wanted: dict[str, Any]) -> bool:
        (found,) = json.loads(printed)["changed"]
        return all(near(found[key], wanted[key]) for key in ("max_abs", "max_rel"))

    return Race(lambda: case.call("diff", *files, "--json", status=1), theirs, agree)


@command_row("convert-big-endian", "NumPy and safetensors", sizes=["large"], does_less=NO_SYNC)
def big_endian(case: Case) -> Race:
    source = case.bench.scratch("big-endian.npy")
    np.save(source, values(case, ">f4"))
    ours, theirs = (case.outputs / f"{side}.safetensors" for side in ("ours", "theirs"))
    return Race(
        lambda: case.call("convert", source, ours),
        lambda: SAFETENSORS.write(theirs, {"array": np.load(source).astype("<f4")}),
        lambda *_: same(*(list(SAFETENSORS.read(file).values()) for file in (ours, theirs))),
    )
