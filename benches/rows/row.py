"""What a row is made of: inputs that come from a seed, and two ways to do one job.

To add a row, put `@row("name", "peer")` on a function from a `Case` to a `Race`. It is run once for
each size. Import a peer inside the function, so that the other rows do not wait for it.
"""

import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np
import numpy.typing as npt
from harness import Bench, Work

Array: TypeAlias = npt.NDArray[Any]
Tree: TypeAlias = dict[str, Array]
T = TypeVar("T")

TWO_SIZES = ("small", "large")
# `many` is thousands of small leaves.
THREE_SIZES = ("small", "many", "large")

# Why a peer does less. Each completes the sentence "The peer ...".
MAPS = "maps the file, so that one which is cut short is a crash"
NO_SYNC = "does not sync its output or publish it whole"
NO_NAMES = "gives its numbers no names"
NO_PROCESS = "starts no process"


def same(a: Any, b: Any) -> bool:
    """Whether two trees of arrays, tensors and numbers are equal."""
    if isinstance(a, Mapping):
        return set(a) == set(b) and all(same(a[key], b[key]) for key in a)
    if isinstance(a, list):
        return len(a) == len(b) and all(map(same, a, b))
    return bool(np.array_equal(a, b))


def near(a: Any, b: Any, share: float = 1e-3) -> bool:
    """Whether two arrays differ by no more than a share of the largest value."""
    a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    return a.shape == b.shape and bool(np.abs(a - b).max() <= share * np.abs(b).max())


@dataclass(frozen=True)
class Race:
    """`agree` gets what each side returned, and may look at their files."""

    ours: Work
    theirs: Work | None
    agree: Callable[..., bool] = same


class Case:
    """One row at one size. `outputs` is emptied before each run, and `closing` closed after all."""

    def __init__(self, bench: Bench, name: str, size: str, seed: int, closing: ExitStack) -> None:
        self.bench = bench
        self.size = size
        self.closing = closing
        self.outputs = bench.scratch("outputs")
        self.outputs.mkdir()
        self.random = np.random.default_rng([seed, zlib.crc32(name.encode())])
        self._seed = seed

    def by_size(self, small: T, large: T) -> T:
        return large if self.size == "large" else small

    def between(self, low: int, high: int) -> int:
        return int(self.random.integers(low, high + 1))

    def weights(self, *shape: int) -> Array:
        """Values like trained weights, which decides how well they compress."""
        values = self.random.standard_normal(shape, np.float32)
        values *= 0.02
        return values

    def shared(self, name: str, make: Callable[["Case", Path], object]) -> Path:
        """An input that the rows of this size share. It is the same whichever of them makes it."""
        path = self.bench.folder / f"{self.size}-{name}"
        if not path.exists():
            make(Case(self.bench, path.name, self.size, self._seed, self.closing), path)
        return path

    def call(self, *words: object, status: int = 0) -> str:
        """Runs the command, and returns what it prints."""
        return self.bench.call(*words, status=status)


@dataclass(frozen=True)
class Row:
    prepare: Callable[[Case], Race]
    size: str
    peer: str
    does_less: str
    runs_apart: bool


ROWS: dict[str, Row] = {}
F = TypeVar("F", bound=Callable[..., Race])


def row(
    name: str,
    peer: str,
    *args: object,
    sizes: Sequence[str] = TWO_SIZES,
    does_less: str = "",
    only_copies: bool = False,
) -> Callable[[F], F]:
    """Registers a row for each of `sizes`. Its function gets the `Case`, and then `args`.

    Without `does_less`, the peer does the same work, and splashdown must be no slower.

    A large row that `only_copies` a file into arrays gets a process of its own, in which both sides get
    fresh memory for each run. Otherwise its time would depend on what the allocator has kept.
    """

    def register(function: F) -> F:
        for size in sizes:
            runs_apart = only_copies and size == "large"
            ROWS[f"{name}-{size}"] = Row(
                lambda case: function(case, *args), size, peer, does_less, runs_apart
            )
        return function

    return register


def command_row(
    name: str, peer: str, *args: object, sizes: Sequence[str] = TWO_SIZES, does_less: str = ""
) -> Callable[[F], F]:
    """As `row`, for a command. On a small input, starting its process is most of its time."""

    def register(function: F) -> F:
        for size in sizes:
            less = does_less or (NO_PROCESS if size == "small" else "")
            row(f"command-{name}", peer, *args, sizes=[size], does_less=less)(function)
        return function

    return register


def both_faces(
    name: str,
    peer: str,
    *args: object,
    sizes: Sequence[str] = TWO_SIZES,
    does_less: str = "",
    loads_model: bool = False,
) -> Callable[[F], F]:
    """Rows for a Python function and for its command. The last argument says if it is the command.

    Starting the process of a command that `loads_model` is no excuse, as it takes far less time.
    """

    def register(function: F) -> F:
        row(name, peer, *args, False, sizes=sizes, does_less=does_less)(function)
        if loads_model:
            return row(f"command-{name}", peer, *args, True, sizes=sizes, does_less=does_less)(
                function
            )
        return command_row(name, peer, *args, True, sizes=sizes, does_less=does_less)(function)

    return register
