"""What a prior must offer, and the Gaussians that it works with."""

import functools
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jlpae._math.trees import Params
from jlpae._support.errors import FILTERS_LOCK, InputError

# Small enough for any map, large enough that its inverse square stays finite in float32.
_MIN_STD = 1e-5


class Gaussian(NamedTuple):
    """q(z; x): a `mean` and a `std`, each (..., n_components). Without a prior, `std` is 0."""

    mean: Array
    std: Array


EncodeFn = Callable[[Array], Gaussian] | None


class Prior(nn.Module):
    """Base class of the priors p(z). A new one needs `log_density` and `sample`.

    Every method gets `encode`, the model's own encoder, which maps rows to a `Gaussian`. Of the
    built-in priors only `VampPrior` needs it. They take points with any leading axes.

    Attributes
    ----------
    n_components : int
        The map's number of dimensions.
    """

    n_components: int

    def __call__(self, z: Array, encode: EncodeFn = None) -> Array:
        """`log_density` of (..., n_components), for `init` and `apply`."""
        if z.shape[-1:] != (self.n_components,):
            raise InputError(f"z must have shape (..., {self.n_components}), not {z.shape}.")
        return self.log_density(z.reshape(-1, self.n_components), encode).reshape(z.shape[:-1])

    def log_density(self, z: Array, encode: EncodeFn = None) -> Array:
        """log p(z) of each row of (n, n_components)."""
        raise NotImplementedError

    def sample(self, key: Array, n: int, encode: EncodeFn = None) -> Array:
        """Draw (n, n_components)."""
        raise NotImplementedError

    def kl(self, keys: Array, z: Array, posterior: Gaussian, encode: EncodeFn = None) -> Array:
        """Estimate each row's KL(q || p) from its draw `z`, with one key or a key a row."""
        return -normal(*posterior).entropy() - self(z, encode)

    @nn.nowrap
    def start_at(self, key: Array, params: Params, x: Array) -> Params:
        """Adapt this prior's new parameters to some rows of the data."""
        return params

    @nn.nowrap
    def _standard(self) -> Any:
        return normal(jnp.zeros(self.n_components), jnp.ones(self.n_components))


def positive_std(raw: Array, at_zero: float) -> Array:
    """A standard deviation from a network's output, equal to `at_zero` where that is 0."""
    return _MIN_STD + jax.nn.softplus(raw + jnp.log(jnp.expm1(at_zero)))


def row_noise(keys: Array, shape: tuple[int, ...]) -> Array:
    """Standard normal noise (n, *shape). One key a row makes it the same on any device."""
    return jax.vmap(lambda key: jax.random.normal(key, shape))(keys)


def normal(mean: Array, std: Array) -> Any:
    """A Gaussian over the last axis."""
    distrax = load_distrax()
    return distrax.Independent(distrax.Normal(mean, std), 1)


@functools.cache
def load_distrax() -> ModuleType:
    """Import distrax on first use: it is slow to load, and only the priors need it."""
    try:
        # The import adds warning filters of its own, which this takes out again.
        with FILTERS_LOCK, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            import distrax
    except AttributeError as error:
        raise ImportError(
            "distrax cannot load, most likely because tensorflow-probability hides tfp-nightly. "
            "Run: pip uninstall -y tensorflow-probability tfp-nightly && pip install tfp-nightly"
        ) from error
    return distrax
