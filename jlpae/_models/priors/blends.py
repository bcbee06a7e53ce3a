"""Points that lie among the rows of some data, and give none of them away."""

import jax
import jax.numpy as jnp
from jax import Array

from jlpae._math.distances import as_rows, pairwise_distances
from jlpae._math.graphs import neighbor_radius

_BLENDED_ROWS = 16
_MOST_ROWS = 2048
_NEAR_COPY_SHARE = 0.125  # of the mean radius of a blend
_TAME_SHARE = 0.95  # the other rows may be outliers


def blend_rows(key: Array, x: Array, count: int) -> Array:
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
