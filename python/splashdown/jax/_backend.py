"""JAX as the back end of `splashdown.dataset`, which crates/python/src/export.rs calls."""

import functools
import json
from typing import Any

import jax
import numpy as np
from jax import Array

from .. import _arrays
from ._network import Network

# By default each device encodes this many pixels at once, which are 16 pictures of 256x256.
PIXELS_PER_DEVICE = 1 << 20
MAX_PICTURES_PER_DEVICE = 256
PRECISIONS = {"float64": "f64", "float32": "f32", "float16": "f16", "bfloat16": "bf16"}


class Runner:
    """Runs a VAE's graphs on the devices that hold its weights. Tensors are `N,H,W,C`."""

    def __init__(self, vae: Network, pixels: int, batch_size: int | None) -> None:
        if batch_size is not None and batch_size < 1:
            raise ValueError(f"`batch_size` must be at least 1, not {batch_size}")
        weights = jax.tree.leaves(vae)
        if not all(getattr(weight, "is_fully_addressable", True) for weight in weights):
            raise ValueError("a data set is made by one process: load the VAE onto its own devices")
        self.vae = jax.tree.map(jax.numpy.asarray, vae)
        self.sharding = None
        self.devices = 1
        if mesh := getattr(getattr(weights[0], "sharding", None), "mesh", None):
            self.sharding = jax.NamedSharding(mesh, jax.sharding.PartitionSpec(mesh.axis_names))
            self.devices = mesh.size
        usual = min(max(PIXELS_PER_DEVICE // pixels, 1), MAX_PICTURES_PER_DEVICE)
        self.batch_size = batch_size or usual * self.devices
        self.precision = PRECISIONS[vae.dtype.name]
        if vae.dtype.itemsize > 2 and vae._architecture.precision != jax.lax.Precision.HIGHEST:
            self.precision += " with rounded factors"

    def upload(self, shape: list[int], data: bytearray) -> _arrays.Array:
        return np.moveaxis(np.frombuffer(data, np.float32).reshape(shape), 1, -1)

    def download(self, tensor: Any) -> _arrays.Array:
        planes = np.moveaxis(np.asarray(tensor), -1, 1)
        return _arrays.as_bytes(np.ascontiguousarray(planes, np.float32))

    def run(self, program: str, inputs: list[Any]) -> list[Any]:
        # A graph that keeps a history takes the frames of one clip, which cannot be shared out.
        if len(json.loads(program)["outputs"]) > 1:
            return list(compiled(self.vae, inputs, program))
        (pictures,) = inputs
        count = len(pictures)
        padded = np.pad(pictures, [(0, self.padded_size(count) - count), (0, 0), (0, 0), (0, 0)])
        (encoded,) = compiled(self.vae, [jax.device_put(padded, self.sharding)], program)
        return [np.asarray(encoded)[:count]]

    def padded_size(self, count: int) -> int:
        """Each size is compiled anew, so a batch that is short gets a power of two for each device."""
        share = -(-count // self.devices)
        full = -(-self.batch_size // self.devices)
        return self.devices * min(1 << (share - 1).bit_length(), full)


@functools.partial(jax.jit, static_argnums=2)
def compiled(vae: Network, inputs: list[Array], program: str) -> list[Array]:
    return vae._run(json.loads(program), inputs)
