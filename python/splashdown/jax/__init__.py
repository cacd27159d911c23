"""A training loop's checkpoints, which are plain Orbax, and the models as JAX functions."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._denoiser import Denoiser, load_denoiser
    from ._flax_autoencoder import FlaxAutoencoderKL
    from ._install import install, uninstall
    from ._manager import Manager
    from ._posterior import Posterior
    from ._restore import restore
    from ._save import save
    from ._vae import Vae, load_vae

__all__ = [
    "Denoiser",
    "FlaxAutoencoderKL",
    "Manager",
    "Posterior",
    "Vae",
    "install",
    "load_denoiser",
    "load_vae",
    "restore",
    "save",
    "uninstall",
]

# Names are imported on first use. A program that `python -m splashdown.jax` runs may set variables
# that JAX reads only as it is imported.
_HOMES = {
    "Denoiser": "_denoiser",
    "FlaxAutoencoderKL": "_flax_autoencoder",
    "Manager": "_manager",
    "Posterior": "_posterior",
    "Vae": "_vae",
    "install": "_install",
    "load_denoiser": "_denoiser",
    "load_vae": "_vae",
    "restore": "_restore",
    "save": "_save",
    "uninstall": "_install",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _HOMES:
            return getattr(import_module(f".{_HOMES[name]}", __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
