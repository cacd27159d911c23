"""Taking parts of a table. Opening it is timed too, so that no run gains from an earlier one's cache."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import splashdown

from .row import MAPS, Array, Case, Race, row

Indices = Callable[[Case, int], list[Any]]
INDICES: dict[str, Indices] = {
    "rows": lambda case, rows: case.random.integers(rows, size=200).tolist(),
    "walk": lambda _, rows: [np.s_[start : start + 4] for start in range(0, min(rows, 999) - 4, 4)],
    "batches": lambda case, rows: list(case.random.integers(rows, size=(5, 256))),
    "column": lambda case, _: [np.s_[:, case.between(0, 50)]],
    "stride": lambda *_: [np.s_[::2], np.s_[:, ::2]],
}


def table_of(case: Case) -> Path:
    """About 100 KB, or about 48 MiB."""

    def make(case: Case, path: Path) -> None:
        rows = case.between(*case.by_size((200, 300), (11_000, 13_000)))
        np.save(path, case.weights(rows, case.between(*case.by_size((80, 120), (800, 1200)))))

    return case.shared("table.npy", make)


def from_npy(case: Case, indices: Indices) -> Race:
    file = table_of(case)
    chosen = indices(case, len(np.load(file, mmap_mode="r")))

    def ours() -> list[Array]:
        leaf = splashdown.open(file)[""]
        return [leaf[index] for index in chosen]

    def theirs() -> list[Array]:
        mapped = np.load(file, mmap_mode="r")
        return [np.array(mapped[index]) for index in chosen]

    return Race(ours, theirs)


def from_orbax(case: Case, indices: Indices, has_row_chunks: bool) -> Race:
    """The peer has a cache of the same size as splashdown's."""
    import tensorstore

    table = np.load(table_of(case))
    chunk_size = table[0].nbytes if has_row_chunks else None
    folder = case.shared(
        f"table-{chunk_size}",
        lambda _, path: splashdown.save(path, {"table": table}, chunk_size=chunk_size),
    )
    chosen = indices(case, len(table))

    def ours() -> list[Array]:
        leaf = splashdown.open(folder)["table"]
        return [leaf[index] for index in chosen]

    def theirs() -> list[Array]:
        store = {"driver": "ocdbt", "base": f"file://{folder}", "path": "table/"}
        spec = {"driver": "zarr", "kvstore": store, "recheck_cached_data": False}
        context = tensorstore.Context({"cache_pool": {"total_bytes_limit": 64 << 20}})
        array = tensorstore.open(spec, context=context, read=True).result()
        return [array[index].read().result() for index in chosen]

    return Race(ours, theirs)


for name, indices in INDICES.items():
    row(f"index-npy-{name}", "NumPy", indices, does_less=MAPS)(from_npy)
    row(f"index-orbax-{name}", "TensorStore", indices, False)(from_orbax)
row("index-row-chunks", "TensorStore", INDICES["batches"], True)(from_orbax)
