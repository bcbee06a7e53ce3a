"""What a prior must offer."""

import functools
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from jlpae._math.trees import Params
from jlpae._models.gaussian import Gaussian
from jlpae._support.threads import FILTERS_LOCK

EncodeFn = Callable[[Array], Gaussian]


class Prior(nn.Module):
    """Base class of the priors p(z). A new one needs `log_density` and `sample`.

    Every method gets `encode`, the model's own encoder, which maps rows to a `mean` and a `std`.

    Attributes
    ----------
    n_components : int
        The number of latent dimensions.
    """

    n_components: int

    def __call__(self, z: Array, encode: EncodeFn | None = None) -> Array:
        """`log_density`, so that ``prior.init(key, z)`` and ``prior.apply(variables, z)`` work.

        Without `encode`, a prior that needs an encoder gets one that keeps a row's first columns.
        """
        return self.log_density(z, encode or self._first_columns)

    @nn.nowrap
    def _first_columns(self, x: Array) -> Gaussian:
        mean = x.reshape(len(x), -1)[:, : self.n_components]
        return Gaussian(mean, jnp.ones_like(mean))

    def log_density(self, z: Array, encode: EncodeFn) -> Array:
        """log p(z) of each row of (n, n_components)."""
        raise NotImplementedError

    def sample(self, key: Array, n: int, encode: EncodeFn) -> Array:
        """Draw (n, n_components)."""
        raise NotImplementedError

    def kl(self, keys: Array, z: Array, posterior: Gaussian, encode: EncodeFn) -> Array:
        """Estimate each row's KL(q || p) from its draw `z` of `posterior`, with a key a row."""
        return -normal(*posterior).entropy() - self.log_density(z, encode)

    @nn.nowrap
    def start_at(self, key: Array, params: Params, x: Array) -> Params:
        """Adapt this prior's new parameters to some rows of the data."""
        return params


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
