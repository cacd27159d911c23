from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias, final

from ._options import Selection

_Bytes: TypeAlias = Any
_Input: TypeAlias = tuple[tuple[int, ...], _Bytes]
_Output: TypeAlias = tuple[list[int], bytearray]
_Damage: TypeAlias = tuple[str | None, str | None, str]
_Sound: TypeAlias = tuple[str, bool, int, int, str | None]
_Change: TypeAlias = tuple[str, bool, int | None, float | None, float | None]

__version__: str

@final
class Leaf:
    path: list[str | int]
    name: str
    kind: Literal["array", "prng_key", "scalar", "string", "none", "empty"]
    detail: str
    dtype: str | None
    shape: list[int] | None
    chunk_shape: list[int] | None
    nbytes: int
    def __new__(
        cls,
        path: Sequence[str | int],
        kind: str,
        detail: str = "",
        data: tuple[str, Sequence[int], _Bytes] | None = None,
    ) -> Leaf: ...
    def check(self) -> None: ...
    def slice(self, start: Sequence[int], shape: Sequence[int]) -> Leaf: ...
    def with_path(self, path: Sequence[str | int]) -> Leaf: ...

@final
class Checkpoint:
    def __new__(cls, location: str, selection: Selection, salvage: bool = False) -> Checkpoint: ...
    def reshaped(
        self, file: str | None, preset: str | None, rename: list[tuple[str, str]]
    ) -> Checkpoint: ...
    def leaves(self) -> list[Leaf]: ...
    def leaf(self, name: str) -> Leaf: ...
    def check(self) -> None: ...
    def info(self) -> dict[str, Any]: ...

@final
class Model:
    kind: str
    def __new__(
        cls,
        location: str,
        selection: Selection,
        arithmetic: tuple[str, str],
        threads: int | None,
        max_memory: int | None,
        settings: list[tuple[str, str]],
    ) -> Model: ...
    def scales(self) -> tuple[int, int]: ...
    def encode(self, x: _Input, norm: str | None) -> _Output: ...
    def decode(self, z: _Input, norm: str | None) -> _Output: ...
    def predict(self, noisy: _Input, times: list[float], labels: list[int]) -> _Output: ...
    def sample(self, wish: dict[str, Any]) -> _Output: ...

def main(args: list[str]) -> int: ...
def fill(leaves: Sequence[Leaf], buffers: Sequence[_Bytes]) -> None: ...
def blocks(
    leaves: Sequence[Leaf], take: Callable[[int, list[int], list[int], bytes], None]
) -> None: ...
def save(
    leaves: Sequence[Leaf],
    destination: str,
    force: bool,
    zarr: int | None,
    ocdbt: bool,
    chunk_size: str | None,
) -> None: ...
def verify(tree: Checkpoint, quick: bool, digests: bool) -> tuple[list[_Damage], list[_Sound]]: ...
def diff(
    a: Checkpoint, b: Checkpoint, absolute: float, relative: float
) -> tuple[list[str], list[str], list[_Change], int]: ...
