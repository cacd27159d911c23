"""What the VAEs and the denoisers share: a pytree of weights, with the rest of the model static."""

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, TypeAlias, TypedDict, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import multihost_utils
from jax.typing import ArrayLike, DTypeLike

from .. import _arrays, _native, _save
from .._job import Progress, job
from .._model import Model, Normalization
from .._options import Format, Globs, Location, Writing, absolute
from . import _compat, _program
from ._operators import widened
from ._positions import name_of
from ._restore import Matching, restore_from

Params: TypeAlias = dict[str, Any]
Shape: TypeAlias = tuple[int, ...]
Shardings: TypeAlias = jax.sharding.Sharding | Callable[[str, Shape], jax.sharding.Sharding] | None
Scales: TypeAlias = list[dict[str, Any]]
"""Normalisations that apply in turn. Each has a `shift` and a `scale`, as tiles of `H, W, C`."""


class ModelOptions(TypedDict, total=False):
    """The keyword arguments that go to `splashdown.Model`."""

    settings: Mapping[str, Any] | None
    pictures: Location | None
    step: int | None
    item: str | None
    include: Globs
    exclude: Globs
    progress: Progress | None


class Architecture:
    """All of a model but its trainable weights.

    JAX compares two of them to tell whether a compiled function suits another model. So those of two
    checkpoints are equal if the same weights would compute the same in both.
    """

    def __init__(
        self, model: Model, dtype: DTypeLike, precision: Any, normalize: Normalization = "auto"
    ) -> None:
        self.model = model
        self.dtype = float_type("dtype", dtype)
        # A product of 16-bit factors is exact in any precision.
        is_wide = self.dtype.itemsize > 2 and precision is not None
        self.precision = jax.lax.Precision(precision) if is_wide else None
        self.normalize = normalize
        self.about: dict[str, Any] = json.loads(self.exported.description())
        self.files = self.exported.files()
        leaves = {leaf.name: leaf for leaf in self.exported.leaves()}
        self.shapes = {name: tuple(leaf.shape or ()) for name, leaf in leaves.items()}
        names = self.about.get("statistics", [])
        self.statistics = dict(zip(names, _arrays.read([leaves[it] for it in names]), strict=True))
        statistics = [values.astype(np.float32).tobytes() for values in self.statistics.values()]
        self._key = repr(
            (self.about, self.files, self.shapes, statistics, self.dtype, self.precision, normalize)
        )

    @functools.cached_property
    def exported(self) -> _native.Exported:
        return _native.Exported(self.model._model, self.normalize)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Architecture) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"{self.model.kind} in {self.dtype}"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "exported"}

    def __deepcopy__(self, _: object) -> Self:
        return self

    def read(self, dtype: DTypeLike, sharding: Shardings) -> Params:
        """The stored weights. Each process reads what its own devices hold."""
        dtype = float_type("param_dtype", dtype)
        like: Params = {}
        for name, shape in self.shapes.items():
            *layers, last = name.split(".")
            branch = functools.reduce(lambda tree, key: tree.setdefault(key, {}), layers, like)
            branch[last] = jax.ShapeDtypeStruct(
                shape,
                jnp.float32 if name in self.statistics else dtype,
                sharding=sharding(name, shape) if callable(sharding) else sharding,
            )
        tree = _native.Checkpoint.of(self.exported.leaves())
        return dict(restore_from(tree, like, Matching(), {}))


def float_type(option: str, dtype: DTypeLike) -> np.dtype[Any]:
    found: np.dtype[Any] = np.dtype(jax.dtypes.canonicalize_dtype(dtype))
    if not jnp.issubdtype(found, jnp.floating) or found.itemsize < 2:
        raise ValueError(f"`{option}` must be a float of 16 bits or more, not {found}")
    return found


class Network:
    """A pytree whose leaves are a model's stored weights, under their names in Flax."""

    def __init__(self, architecture: Architecture, params: Params) -> None:
        self._architecture = architecture
        self._params = params

    def __init_subclass__(cls) -> None:
        def flatten(model: Network) -> tuple[list[Any], tuple[Architecture, tuple[str, ...]]]:
            keys = tuple(sorted(model._params))
            children = [(jax.tree_util.DictKey(key), model._params[key]) for key in keys]
            return children, (model._architecture, keys)

        def unflatten(static: tuple[Architecture, tuple[str, ...]], children: Any) -> Network:
            architecture, keys = static
            return cls(architecture, dict(zip(keys, children, strict=True)))

        jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)

    def __repr__(self) -> str:
        return f"<splashdown.jax.{type(self).__name__} {self._architecture}>"

    @property
    def kind(self) -> str:
        """`image-vae`, `video-vae`, `unet` or `ddpm`."""
        return self._architecture.model.kind

    @property
    def dtype(self) -> np.dtype[Any]:
        """What the model computes in, and gives its results in."""
        return self._architecture.dtype

    @property
    def params(self) -> Params:
        """The weights, as nested dicts. Changing those leaves the model as it is."""
        return dict(jax.tree.map(lambda leaf: leaf, self._params))

    def replace(self, *, params: Mapping[str, Any]) -> Self:
        """The same model with other weights."""
        return type(self)(self._architecture, dict(params))

    def save(
        self,
        location: Location,
        *,
        force: bool = False,
        to: Format | None = None,
        progress: Progress | None = None,
    ) -> None:
        """Writes the weights, with the model's configuration and settings, for any command to open.

        Every process of a job calls it, and the first one writes.

        Args:
            location, force, to, progress: As for `splashdown.save`.
        """
        leaves = self._leaves()
        if jax.process_index() == 0:
            writing = Writing(force, zarr=None, ocdbt=True, chunk_size=None, compress=True, to=to)
            with job(progress):
                self._architecture.exported.save(leaves, absolute(location), writing)

    def _weights(self) -> dict[str, Array]:
        """The weights by name. Fails if they are not those that the model needs."""
        weights = {name_of(path): leaf for path, leaf in _compat.leaves_with_path(self._params)}
        shapes = self._architecture.shapes
        faults = [f"`{name}` is missing" for name in shapes if name not in weights]
        for name, weight in weights.items():
            if name not in shapes:
                faults.append(f"`{name}` is not one of its weights")
            elif np.shape(weight) != shapes[name]:
                faults.append(f"`{name}` is {np.shape(weight)}, not {shapes[name]}")
        if faults:
            more = f", and {len(faults) - 5} more" if len(faults) > 5 else ""
            raise ValueError(
                f"the params do not fit the {self.kind}: {', '.join(faults[:5])}{more}"
            )
        return weights

    def _leaves(self) -> list[_native.Leaf]:
        """The weights in main memory.

        No gradient reaches the statistics of the latents, but weight decay would, so they are the
        ones that were loaded.
        """
        weights = {name: whole(weight) for name, weight in self._weights().items()}
        return [
            _save.array_leaf(weight, [*name.split(".")], copy=False)
            for name, weight in (weights | self._architecture.statistics).items()
        ]

    def _with_loaded_statistics(self) -> Self:
        """The model as `_leaves` gives it, on its devices. Moments, which have zeros there, stay."""
        params = self.params
        for name, loaded in self._architecture.statistics.items():
            *layers, last = name.split(".")
            branch = functools.reduce(lambda tree, key: tree.get(key, {}), layers, params)
            present = branch.get(last)
            if isinstance(present, Array | np.ndarray) and present.shape == loaded.shape:
                where = jnp.where if isinstance(present, Array) else np.where
                branch[last] = where(present.any(), loaded.astype(present.dtype), present)
        return self.replace(params=params)

    def _run(
        self, program: _program.Program, inputs: Sequence[Array], *, remat: bool = False
    ) -> list[Array]:
        inputs = [it.astype(self.dtype) for it in inputs]
        precision = self._architecture.precision
        return _program.run(program, self._weights(), inputs, precision, remat=remat)


N = TypeVar("N", bound=Network)


def load(
    kind: type[N],
    architecture: Architecture,
    param_dtype: DTypeLike | None,
    sharding: Shardings,
    progress: Progress | None,
) -> N:
    dtype = architecture.dtype if param_dtype is None else param_dtype
    with job(progress):
        return kind(architecture, architecture.read(dtype, sharding))


def whole(weight: Any) -> _arrays.Array:
    if isinstance(weight, Array) and not weight.is_fully_addressable:
        weight = multihost_utils.process_allgather(weight, tiled=True)
    return np.asarray(weight)


def floats(values: ArrayLike, what: str) -> Array:
    array = jnp.asarray(values)
    if not jnp.issubdtype(array.dtype, jnp.floating):
        raise TypeError(f"the {what} must be floats, not {array.dtype}; pixels lie in [-1, 1]")
    if array.ndim < 3:
        raise ValueError(f"the {what} must end in the axes H,W,C, and have the shape {array.shape}")
    return array


def rescaled(latents: ArrayLike, formula: str, scales: Scales, channels: int) -> Array:
    """The `latents` after the `formula` of each of the `scales`."""
    given = floats(latents, "latents")
    *batch, height, width, found = given.shape
    if found != channels:
        raise ValueError(f"the latents have {channels} channels, on their last axis, not {found}")

    def tiled(numbers: Any) -> Array:
        tile = np.asarray(numbers, np.float32)
        if len(tile) > 1:
            tile = tile[np.arange(height) % len(tile)][:, np.arange(width) % len(tile)]
        return jnp.asarray(tile.reshape(*[1] * len(batch), *tile.shape))

    result = widened(given)
    for scale in scales:
        numbers = {name: tiled(tile) for name, tile in scale.items()}
        result = _program.evaluate(_program.formulas()[formula], latents=result, **numbers)
    return result.astype(given.dtype)
