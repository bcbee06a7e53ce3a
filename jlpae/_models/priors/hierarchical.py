"""The variational hierarchical prior, VHP (Klushyn et al. 2019)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jlpae._models.priors.base import EncodeFn, Gaussian, Prior, normal, positive_std, row_noise


class HierarchicalPrior(Prior):
    """p(z) = ∫ p(z | ε) p(ε) dε, with a second encoder q(ε | z) to estimate the integral.

    Its log density is an importance-sampled **estimate**, and its KL is the matching upper
    bound. Both tighten with more samples.

    Attributes
    ----------
    n_components : int
    hidden : tuple of int
        The LeakyReLU layers of p(z | ε) and of q(ε | z).
    n_samples : int
        Importance samples for the KL.
    n_density_samples : int
        Importance samples for `log_density`. They are fixed, so it is a deterministic function.
    """

    hidden: tuple[int, ...] = (256, 256, 256)
    n_samples: int = 4
    n_density_samples: int = 128

    def setup(self) -> None:
        self.generator = _Conditional(self.hidden)
        self.proposal = _Conditional(self.hidden)
        shape = (self.n_density_samples, self.n_components)
        # Stored, so that a saved model does not depend on JAX's random number generator.
        self.density_noise = self.param("density_noise", _balanced_noise, shape)

    def log_density(self, z: Array, encode: EncodeFn = None) -> Array:
        return self._bound(z, jax.lax.stop_gradient(self.density_noise))

    def sample(self, key: Array, n: int, encode: EncodeFn = None) -> Array:
        top_key, key = jax.random.split(key)
        top = self._standard().sample(seed=top_key, sample_shape=n)
        return normal(*self.generator(top)).sample(seed=key)

    def kl(self, keys: Array, z: Array, posterior: Gaussian, encode: EncodeFn = None) -> Array:
        if not jnp.issubdtype(keys.dtype, jax.dtypes.prng_key):
            keys = jax.random.wrap_key_data(keys)
        keys = keys.ravel() if keys.ndim else jax.random.split(keys, z[..., 0].size)
        shape = self.n_samples, self.n_components
        noise = row_noise(keys, shape).reshape(*z.shape[:-1], *shape)
        return -normal(*posterior).entropy() - self._bound(z, noise)

    def _bound(self, z: Array, noise: Array) -> Array:
        """The importance-weighted lower bound on log p(z), from noise (..., samples, size)."""
        mean, std = self.proposal(z[..., None, :])
        top = mean + std * noise
        log_weights = (
            normal(*self.generator(top)).log_prob(z[..., None, :])
            + self._standard().log_prob(top)
            - normal(mean, std).log_prob(top)
        )
        return jax.nn.logsumexp(log_weights, axis=-1) - jnp.log(noise.shape[-2])


def _balanced_noise(key: Array, shape: tuple[int, int]) -> Array:
    """Mirrored pairs of unit variance. Every row shares this noise, so its errors would add up."""
    half = jax.random.normal(key, (-(-shape[0] // 2), shape[1]))
    return (jnp.concatenate([half, -half]) / jnp.sqrt((half**2).mean(axis=0)))[: shape[0]]


class _Conditional(nn.Module):
    """A Gaussian that starts narrow and on its input; from a wide one, ε would go unused."""

    hidden: tuple[int, ...]

    @nn.compact
    def __call__(self, given: Array) -> Gaussian:
        h = given
        for i, width in enumerate(self.hidden):
            h = nn.leaky_relu(nn.Dense(width, name=f"hidden_{i}")(h))
        output = nn.Dense(2 * given.shape[-1], kernel_init=nn.initializers.zeros, name="output")
        shift, raw_std = jnp.split(output(h), 2, axis=-1)
        return Gaussian(given + shift, positive_std(raw_std, 0.1))
