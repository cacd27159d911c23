"""The distribution that a VAE's encoder gives for each latent value."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ._operators import widened
from ._program import evaluate, formulas


class Posterior(NamedTuple):
    """A normal distribution for each latent value. It is a pytree."""

    mean: Array
    logvar: Array
    """The logarithm of the variance, held to [-30, 20]."""

    @staticmethod
    def _of(encoded: Array) -> "Posterior":
        mean, unbounded = jnp.split(encoded, 2, -1)
        return Posterior(mean, evaluate(formulas()["logvar"], encoded=unbounded))

    @property
    def std(self) -> Array:
        """The standard deviation."""
        return self._wide_std().astype(self.mean.dtype)

    @property
    def var(self) -> Array:
        """The variance."""
        return (self._wide_std() ** 2).astype(self.mean.dtype)

    def mode(self) -> Array:
        """The mean, under the name that diffusers has for it."""
        return self.mean

    def sample(self, key: Array) -> Array:
        """A draw. Its noise is `jax.random.normal(key, mean.shape)`, whatever the dtype."""
        noise = jax.random.normal(key, self.mean.shape)
        drawn: Array = evaluate(
            formulas()["sample"], mean=widened(self.mean), std=self._wide_std(), noise=noise
        )
        return drawn.astype(self.mean.dtype)

    def kl(self, other: "Posterior | None" = None) -> Array:
        """The KL divergence from `other`, or from the standard normal, for each item of the batch."""
        mean = widened(self.mean)
        logvar = widened(self.logvar)
        if other is not None:
            mean = (mean - widened(other.mean)) / other._wide_std()
            logvar -= widened(other.logvar)
        each = (mean**2 + jnp.exp(logvar) - 1 - logvar) / 2
        # A single picture has no batch axis.
        return each.sum(tuple(range(1, each.ndim)) if each.ndim > 3 else None)

    def _wide_std(self) -> Array:
        std: Array = evaluate(formulas()["std"], logvar=widened(self.logvar))
        return std
