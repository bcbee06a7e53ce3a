"""The variational mixture of posteriors (Tomczak and Welling 2018)."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jlpae._models.gaussian import Gaussian, positive_std
from jlpae._models.priors.base import EncodeFn, Prior, normal


class VampPrior(Prior):
    """An equal mixture of the posteriors of learned pseudo-inputs. Its density is exact.

    Attributes
    ----------
    n_components : int
    input_shape : tuple of int
        The shape of one row of the encoder's input.
    n_pseudo_inputs : int
        They start at rows of the data.
    widen : bool
        Beyond the paper: give each component a learned extra width. A map that keeps neighbours
        has posteriors far narrower than the gaps between a few hundred components.
    """

    input_shape: tuple[int, ...]
    n_pseudo_inputs: int = 256
    widen: bool = False

    def setup(self) -> None:
        count = self.n_pseudo_inputs
        self.pseudo_inputs = self.param(
            "pseudo_inputs", nn.initializers.normal(1.0), (count, *self.input_shape)
        )
        if self.widen:
            self.widths = self.param("widths", nn.initializers.zeros, (count, self.n_components))

    def log_density(self, z: Array, encode: EncodeFn) -> Array:
        each = normal(*self._components(encode)).log_prob(z[:, None])
        return jax.nn.logsumexp(each, axis=1) - jnp.log(self.n_pseudo_inputs)

    def sample(self, key: Array, n: int, encode: EncodeFn) -> Array:
        choice_key, noise_key = jax.random.split(key)
        chosen = jax.random.randint(choice_key, (n,), 0, self.n_pseudo_inputs)
        mean, std = self._components(encode)
        return normal(mean[chosen], std[chosen]).sample(seed=noise_key)

    @nn.nowrap
    def start_at(self, key: Array, params: Any, x: Array) -> Any:
        count = self.n_pseudo_inputs
        return {**params, "pseudo_inputs": jax.random.choice(key, x, (count,), len(x) < count)}

    def _components(self, encode: EncodeFn) -> Gaussian:
        mean, std = encode(self.pseudo_inputs)
        return Gaussian(mean, std + positive_std(self.widths, 0.1) if self.widen else std)
