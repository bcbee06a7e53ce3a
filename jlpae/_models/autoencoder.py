"""An encoder, a decoder and, for a generative model, a prior."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jlpae._models.gaussian import Gaussian, positive_std, row_noise
from jlpae._models.priors.base import Prior


class Pass(NamedTuple):
    """One pass of a batch through the model."""

    z: Array
    reconstruction: Array
    kl: Array  # for each row; 0 without a prior


class AutoEncoder(nn.Module):
    """The model of problem 2 or, with a prior, of problem 3.

    Call its methods through Flax: ``model.apply({"params": params}, x, method="encode")``.

    Attributes
    ----------
    encoder : Flax module
        Maps rows to (n, n_components). With a prior it may give twice as many columns, and the
        second half then sets each row's standard deviation; otherwise all rows share one.
    decoder : Flax module
        Maps (n, n_components) to rows.
    prior : `Prior`, optional
    initial_std : float
        The posterior's standard deviation where the encoder's output for it is 0.
    """

    encoder: nn.Module
    decoder: nn.Module
    prior: Prior | None = None
    initial_std: float = 0.02

    def setup(self) -> None:
        if self.prior is not None:
            shape = (self.prior.n_components,)
            self.shared_std = self.param("shared_std", nn.initializers.zeros, shape)

    def __call__(self, keys: Array, x: Array) -> Pass:
        """Encode, draw, and decode, with one random key for each row."""
        posterior = self.encode(x)
        if self.prior is None:
            return Pass(posterior.mean, self.decode(posterior.mean), jnp.zeros(len(x)))
        draw_keys, prior_keys = jax.vmap(jax.random.split, out_axes=1)(keys)
        z = posterior.mean + posterior.std * row_noise(draw_keys, posterior.mean.shape[1:])
        return Pass(z, self.decode(z), self.prior.kl(prior_keys, z, posterior, self.encode))

    def encode(self, x: Array) -> Gaussian:
        """The posterior's `mean` and `std`, each (n, n_components)."""
        output = self.encoder(x)
        if output.ndim != 2:
            raise ValueError(f"The encoder must return (n, n_components), not {output.shape}.")
        if self.prior is None:
            return Gaussian(output, jnp.zeros_like(output))
        size = self.prior.n_components
        if output.shape[1] not in (size, 2 * size):
            raise ValueError(
                f"The encoder must return {size} or {2 * size} columns, not {output.shape[1]}."
            )
        mean = output[:, :size]
        own_std = output[:, size:] if output.shape[1] > size else jnp.zeros_like(mean)
        return Gaussian(mean, positive_std(self.shared_std + own_std, self.initial_std))

    def decode(self, z: Array) -> Array:
        return self.decoder(z)

    def log_density(self, z: Array) -> Array:
        """The prior's log density at each row of `z`."""
        return self._required_prior().log_density(z, self.encode)

    def sample(self, key: Array, n: int) -> Array:
        """Draw `n` latent points from the prior; `n` is static."""
        return self._required_prior().sample(key, n, self.encode)

    def _required_prior(self) -> Prior:
        if self.prior is None:
            raise ValueError("This model has no prior. Give it one, such as RealNVPPrior.")
        return self.prior
