"""The fixed prior of the ordinary variational auto-encoder."""

from jax import Array

from jlpae._models.priors.base import EncodeFn, Gaussian, Prior, normal


class NormalPrior(Prior):
    """The standard normal distribution. Its KL is exact."""

    def log_density(self, z: Array, encode: EncodeFn = None) -> Array:
        return self._standard().log_prob(z)

    def sample(self, key: Array, n: int, encode: EncodeFn = None) -> Array:
        return self._standard().sample(seed=key, sample_shape=n)

    def kl(self, keys: Array, z: Array, posterior: Gaussian, encode: EncodeFn = None) -> Array:
        return normal(*posterior).kl_divergence(self._standard())
