"""An encoder, a decoder and, for a generative model, a prior."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jlpae._math.trees import Aux
from jlpae._models.calling import accepted_keywords, call_network
from jlpae._models.gaussian import Gaussian, positive_std, row_noise
from jlpae._models.priors.base import Prior
from jlpae._support.errors import InputError


class Pass(NamedTuple):
    """One pass of a batch through the model."""

    z: Array
    reconstruction: Array
    kl: Array  # for each row; 0 without a prior


class AutoEncoder(nn.Module):
    """An encoder and a decoder and, for a generative model, a prior.

    Use it as any Flax module: ``variables = model.init(key, x)``, and then
    ``model.apply(variables, x)`` for `z`, `reconstruction` and each row's `kl`, or
    ``model.apply(variables, x, method="encode")``.

    A network whose ``__call__`` has a parameter `aux` is given the rows' side data, and one that
    has `train`, `training` or `deterministic` is told whether this is training. Dropout is off
    unless you pass ``train=True`` and a "dropout" key, as `make_trainer` does.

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

    def __call__(
        self,
        keys: Array | None = None,
        x: Array | None = None,
        *,
        aux: Aux = None,
        train: bool = False,
    ) -> Pass:
        """Encode and decode: ``model(x)``, or ``model(keys, x)`` with a random key for each row.

        With a prior, `z` is drawn from the posterior, by `keys` or else by Flax's "sample" stream.
        Given neither, `z` is the posterior's mean, and the KL is estimated from a fixed draw.
        """
        if x is None:
            keys, x = None, keys
        if x is None:
            raise TypeError("The model needs rows: call it as model(x) or model(keys, x).")
        posterior = self.encode(x, **accepted_keywords(self.encode, aux=aux, train=train))
        options = accepted_keywords(self.decode, aux=aux, train=train)
        if self.prior is None:
            return Pass(posterior.mean, self.decode(posterior.mean, **options), jnp.zeros(len(x)))
        is_random = keys is not None or self.has_rng("sample")
        if keys is None:
            key = self.make_rng("sample") if is_random else jax.random.key(0)
            keys = jax.random.split(key, len(x))
        draw_keys, prior_keys = jax.vmap(jax.random.split, out_axes=1)(keys)
        draw = posterior.mean + posterior.std * row_noise(draw_keys, posterior.mean.shape[1:])
        z = draw if is_random else posterior.mean
        decoded = self.decode(z, **options)
        return Pass(z, decoded, self._kl(prior_keys, draw, posterior))

    def encode(self, x: Array, *, aux: Aux = None, train: bool = False) -> Gaussian:
        """The posterior's `mean` and `std`, each (n, n_components)."""
        output = call_network("encoder", self.encoder, x, aux, train)
        if output.ndim != 2:
            raise InputError(f"The encoder must return (n, n_components), not {output.shape}.")
        if self.prior is None:
            return Gaussian(output, jnp.zeros_like(output))
        size = self.prior.n_components
        if output.shape[1] not in (size, 2 * size):
            raise InputError(
                f"The encoder must return {size} or {2 * size} columns, not {output.shape[1]}."
            )
        mean = output[:, :size]
        own_std = output[:, size:] if output.shape[1] > size else jnp.zeros_like(mean)
        return Gaussian(mean, positive_std(self.shared_std + own_std, self.initial_std))

    def decode(self, z: Array, *, aux: Aux = None, train: bool = False) -> Array:
        """The decoder's rows for (n, n_components)."""
        return call_network("decoder", self.decoder, z, aux, train)

    def log_density(self, z: Array) -> Array:
        """The prior's log density at each row of `z`."""
        return self._required_prior().log_density(z, self.encode)

    def sample(self, key: Array, n: int) -> Array:
        """Draw `n` latent points from the prior; `n` is static."""
        return self._required_prior().sample(key, n, self.encode)

    def _kl(self, keys: Array, z: Array, posterior: Gaussian) -> Array:
        return self._required_prior().kl(keys, z, posterior, self.encode)

    def _required_prior(self) -> Prior:
        if self.prior is None:
            raise InputError("This model has no prior. Give it one, such as RealNVPPrior.")
        return self.prior
