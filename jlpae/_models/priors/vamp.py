"""The variational mixture of posteriors (Tomczak and Welling 2018)."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jlpae._math.distances import as_rows, pairwise_distances
from jlpae._math.graphs import neighbor_radius
from jlpae._models.priors.base import EncodeFn, Gaussian, Prior, normal, positive_std
from jlpae._support.errors import InputError

_BLENDED_ROWS = 16
_MOST_ROWS = 2048
_NEAR_COPY_SHARE = 0.125  # of the mean radius of a blend
_TAME_SHARE = 0.95  # the other rows may be outliers


class VampPrior(Prior):
    """An equal mixture of the posteriors of learned pseudo-inputs. Its density is exact.

    Attributes
    ----------
    n_components : int
    input_shape : tuple of int
        The shape of one row of the encoder's input.
    n_pseudo_inputs : int
        Each starts at a noisy mean of 16 near rows, so that the model holds no row of the data.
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

    def log_density(self, z: Array, encode: EncodeFn = None) -> Array:
        each = normal(*self._components(encode)).log_prob(z[..., None, :])
        return jax.nn.logsumexp(each, axis=-1) - jnp.log(self.n_pseudo_inputs)

    def sample(self, key: Array, n: int, encode: EncodeFn = None) -> Array:
        choice_key, noise_key = jax.random.split(key)
        chosen = jax.random.randint(choice_key, (n,), 0, self.n_pseudo_inputs)
        mean, std = self._components(encode)
        return normal(mean[chosen], std[chosen]).sample(seed=noise_key)

    @nn.nowrap
    def start_at(self, key: Array, params: Any, x: Array) -> Any:
        return {**params, "pseudo_inputs": _blend_rows(key, x, self.n_pseudo_inputs)}

    def _components(self, encode: EncodeFn) -> Gaussian:
        if encode is None:
            raise InputError(
                "A VampPrior is a mixture of your encoder's posteriors, so it needs that encoder. "
                "Pass encode=, a function from rows to jlpae.Gaussian(mean, std)."
            )
        mean, std = encode(self._inputs())
        return Gaussian(mean, std + positive_std(self.widths, 0.1) if self.widen else std)

    def _inputs(self) -> Array:
        return self.pseudo_inputs


class ProjectedVampPrior(VampPrior):
    """For rows in principal coordinates: a pseudo-input learns only the first `n_components`.

    Those move it over the map. Were all free, it would creep up on the rows that it covers.
    """

    def _inputs(self) -> Array:
        is_free = jnp.arange(self.input_shape[0]) < self.n_components
        return jnp.where(is_free, self.pseudo_inputs, jax.lax.stop_gradient(self.pseudo_inputs))


def _blend_rows(key: Array, x: Array, count: int) -> Array:
    """Around each of `count` random rows, a noisy mean of the 16 nearest. Near-copies count once.

    Without noise, a mean of wide rows would be plainly nearer to them than to any other row. It
    is about as long as the gaps between rows, so that a blend stays close to a curve or a sheet.
    """
    order_key, noise_key = jax.random.split(key)
    rows = as_rows(x)[jax.random.permutation(order_key, len(x))[:_MOST_ROWS]]
    distances = pairwise_distances(rows)
    radius = _mean_radius(distances, _is_first(distances, 0), _BLENDED_ROWS)
    distinct = _is_first(distances, _NEAR_COPY_SHARE * radius)

    from_seeds = distances[jnp.arange(count) % len(rows)]
    members = distinct & (
        from_seeds <= neighbor_radius(from_seeds, distinct, _BLENDED_ROWS)[:, None]
    )
    weights = members / members.sum(axis=1, keepdims=True)
    centre = rows.mean(axis=0)  # or the squares would cancel
    means, squares = weights @ (rows - centre), weights @ (rows - centre) ** 2
    gap, radius = (_mean_radius(distances, distinct, k) for k in (2, _BLENDED_ROWS))
    spread = jnp.sqrt(jnp.maximum(squares - means**2, 0)) * gap / jnp.where(radius > 0, radius, 1)
    blends = centre + means + spread * jax.random.normal(noise_key, means.shape)
    return blends.reshape(count, *x.shape[1:])


def _is_first(distances: Array, radius: Array | float) -> Array:
    """Whether no earlier row lies within `radius`."""
    return ~jnp.tril(distances <= radius, -1).any(axis=1)


def _mean_radius(distances: Array, counted: Array, k: int) -> Array:
    """Each weighs as much as it is long, so that a heap of near-copies has little say."""
    radii = neighbor_radius(distances, counted, k)
    radii = counted * jnp.minimum(radii, jnp.quantile(radii, _TAME_SHARE))
    return (radii**2).sum() / jnp.where(radii.any(), radii.sum(), 1)
