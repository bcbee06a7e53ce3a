"""The fixed prior of the ordinary variational auto-encoder."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jlpae._models.gaussian import Gaussian
from jlpae._models.priors.base import EncodeFn, Prior, normal


class NormalPrior(Prior):
    """The standard normal distribution. Its KL is exact."""

    def log_density(self, z: Array, encode: EncodeFn = None) -> Array:
        return standard_normal(self.n_components).log_prob(z)

    def sample(self, key: Array, n: int, encode: EncodeFn = None) -> Array:
        return standard_normal(self.n_components).sample(seed=key, sample_shape=n)

    def kl(self, keys: Array, z: Array, posterior: Gaussian, encode: EncodeFn = None) -> Array:
        return normal(*posterior).kl_divergence(standard_normal(self.n_components))


def standard_normal(n_components: int) -> Any:
    return normal(jnp.zeros(n_components), jnp.ones(n_components))
