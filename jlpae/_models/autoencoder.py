"""An encoder, a decoder and, for a generative model, a prior."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jlpae._math.trees import Aux
from jlpae._models.calling import Mode, accepted_keywords, as_linen, call_network
from jlpae._models.likelihoods import LIKELIHOODS, check_range, log_probability
from jlpae._models.networks import ConvDecoder
from jlpae._models.priors.base import Gaussian, Prior, positive_std, row_noise
from jlpae._support.errors import InputError, check_choice, check_integer

_DRAWS_AT_A_TIME = 4


class Pass(NamedTuple):
    """One pass of a batch through the model."""

    z: Array
    reconstruction: Array  # the decoder's output: logits, under the Bernoulli likelihood
    kl: Array  # for each row; 0 without a prior


class AutoEncoder(nn.Module):
    """An encoder and a decoder and, for a generative model, a prior.

    Use it as any Flax module: ``variables = model.init(key, x)``, and then
    ``model.apply(variables, x)`` for `z`, `reconstruction` and each row's `kl`, or
    ``model.apply(variables, x, method="encode")``.

    A network whose ``__call__`` has a parameter `aux` is given the rows' side data, one that has
    `valid` the mask of a padded batch, and one that has `train`, `training` or `deterministic` is
    told whether this is training. Dropout is off and BatchNorm uses its running averages, unless
    you pass ``train=True`` as `make_trainer` does.

    Attributes
    ----------
    encoder : Flax module, linen or NNX
        Maps rows to (n, n_components). With a prior it may give twice as many columns, and the
        second half then sets each row's standard deviation; otherwise all rows share one.
        An NNX module is copied, and its weights are the initial ones.
    decoder : Flax module
        Maps (n, n_components) to rows.
    prior : `Prior`, optional
    initial_std : float
        The posterior's standard deviation where the encoder's output for it is 0.
    likelihood : "gaussian" or "bernoulli"
        p(x | z). The latter is for values from 0 to 1. The decoder, and so `reconstruction`, then
        gives logits, and `decode` gives probabilities.
    """

    encoder: Any
    decoder: Any
    prior: Prior | None = None
    initial_std: float = 0.02
    likelihood: str = "gaussian"

    def __post_init__(self) -> None:
        check_choice("likelihood", self.likelihood, LIKELIHOODS)
        if not isinstance(self.prior, Prior | None):
            raise InputError(f"prior must be a jlpae.Prior or None, not {self.prior!r:.60}.")
        is_squashed = isinstance(self.decoder, ConvDecoder) and self.decoder.tanh
        if is_squashed and self.likelihood == "bernoulli":
            raise InputError("likelihood='bernoulli' needs logits: use ConvDecoder(tanh=False).")
        for role in ("encoder", "decoder"):
            object.__setattr__(self, role, as_linen(role, getattr(self, role)))
        super().__post_init__()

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
        train: Mode = False,
    ) -> Pass:
        """Encode and decode: ``model(x)``, or ``model(keys, x)`` with a random key for each row.

        With a prior, `z` is drawn from the posterior, by `keys` or else by Flax's "sample" stream.
        Given neither, `z` is the posterior's mean, and the KL is estimated from a fixed draw.
        """
        if x is None:
            keys, x = None, keys
        if x is None:
            raise TypeError("The model needs rows: call it as model(x) or model(keys, x).")
        # A subclass's methods need not take every keyword.
        posterior = self.encode(x, **accepted_keywords(self.encode, aux=aux, train=train))
        self.sow("intermediates", "posterior", posterior)
        options = accepted_keywords(self.decode, aux=aux, train=train, logits=True)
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

    def encode(self, x: Array, *, aux: Aux = None, train: Mode = False) -> Gaussian:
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

    def decode(
        self, z: Array, *, aux: Aux = None, train: Mode = False, logits: bool = False
    ) -> Array:
        """The mean of p(x | z) for (n, n_components) or, with `logits`, the decoder's output."""
        output = call_network("decoder", self.decoder, z, aux, train)
        return nn.sigmoid(output) if self.likelihood == "bernoulli" and not logits else output

    def log_density(self, z: Array) -> Array:
        """The prior's log density at each point of (..., n_components)."""
        return self._required_prior()(z, self.encode)

    def log_likelihood(
        self,
        key: Array,
        x: Array,
        n_samples: int = 128,
        *,
        noise_variance: Array | float | None = None,
        aux: Aux = None,
    ) -> Array:
        """Each row's log p(x) in nats, estimated by importance weights (Burda et al. 2016).

        On average it is a lower bound, which rises with `n_samples` (static), the number of draws
        from the posterior. The Gaussian likelihood needs the `noise_variance` of a cell, such as
        the mean squared error of the training rows.
        """
        self._required_prior()
        check_integer("n_samples", n_samples)
        check_range(self.likelihood, x)
        if self.likelihood == "gaussian" and noise_variance is None:
            raise InputError("The Gaussian likelihood needs noise_variance=, that of one cell.")
        mean, std = self.encode(x, aux=aux)
        # A bound module cannot enter a loop of JAX's.
        module, variables = self.unbind()

        def log_weight(draw: Array) -> Array:
            model = module.bind(variables)
            noise = jax.random.normal(jax.random.fold_in(key, draw), mean.shape)
            z = mean + std * noise
            output = model.decode(z, aux=aux, logits=True)
            log_q = (jax.scipy.stats.norm.logpdf(noise) - jnp.log(std)).sum(axis=1)
            log_p = log_probability(self.likelihood, output, x, noise_variance)
            return log_p + model.log_density(z) - log_q

        log_weights = jax.lax.map(log_weight, jnp.arange(n_samples), batch_size=_DRAWS_AT_A_TIME)
        return jax.nn.logsumexp(log_weights, axis=0) - jnp.log(n_samples)

    def sample(self, key: Array, n: int) -> Array:
        """Draw `n` points of the map from the prior; `n` is static."""
        return self._required_prior().sample(key, n, self.encode)

    def _kl(self, keys: Array, z: Array, posterior: Gaussian) -> Array:
        return self._required_prior().kl(keys, z, posterior, self.encode)

    def _required_prior(self) -> Prior:
        if self.prior is None:
            raise InputError("This model has no prior. Give it one, such as RealNVPPrior.")
        return self.prior
