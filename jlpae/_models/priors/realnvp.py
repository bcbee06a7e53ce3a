"""A normalising flow as the prior (Dinh et al. 2017)."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from jlpae._models.priors.base import EncodeFn, Prior, load_distrax
from jlpae._support.errors import InputError


class RealNVPPrior(Prior):
    """A standard normal, pushed through affine couplings. Its density is exact.

    Attributes
    ----------
    n_components : int
        At least 2: a coupling moves some coordinates by a function of the others.
    n_couplings : int
    width, depth : int
        Of each coupling's residual network.
    """

    n_couplings: int = 6
    width: int = 256
    depth: int = 3

    def __post_init__(self) -> None:
        if self.n_components < 2:
            raise InputError("RealNVP needs at least 2 dimensions. For one, use 'vamp' or 'vhp'.")
        super().__post_init__()

    def setup(self) -> None:
        self.couplings = [
            _Conditioner(self.width, self.depth, name=f"coupling_{i}")
            for i in range(self.n_couplings)
        ]

    def log_density(self, z: Array, encode: EncodeFn = None) -> Array:
        noise, log_det = self._flow().inverse_and_log_det(z)
        return self._standard().log_prob(noise) + log_det

    def sample(self, key: Array, n: int, encode: EncodeFn = None) -> Array:
        return self._flow().forward(self._standard().sample(seed=key, sample_shape=n))

    def _flow(self) -> Any:
        """The distrax bijector from noise to z."""
        distrax = load_distrax()

        def affine(moves: tuple[Array, Array]) -> Any:
            return distrax.ScalarAffine(shift=moves[0], log_scale=moves[1])

        parity = jnp.arange(self.n_components) % 2
        return distrax.Chain(
            [
                distrax.MaskedCoupling(parity == i % 2, conditioner, affine)
                for i, conditioner in enumerate(self.couplings)
            ]
        )


class _Conditioner(nn.Module):
    """The shift and log scale of one coupling. Both start at 0, and softsign bounds the scale."""

    width: int
    depth: int

    @nn.compact
    def __call__(self, z: Array) -> tuple[Array, Array]:
        h = nn.soft_sign(nn.Dense(self.width, name="hidden_0")(z))
        for i in range(1, self.depth):
            h += nn.soft_sign(nn.Dense(self.width, name=f"hidden_{i}")(h))
        output = nn.Dense(2 * z.shape[-1], kernel_init=nn.initializers.zeros, name="output")
        shift, log_scale = jnp.split(output(h), 2, axis=-1)
        return shift, nn.soft_sign(log_scale)
