"""Beyond the paper: a loss that keeps each row among its true neighbours.

Equation 1 cannot keep neighbours apart where the data has more dimensions than the map. This
loss does, in the manner of t-SNE, but each row's kernel is as wide as its neighbourhood in the
data, so that dense regions stay dense and sparse ones sparse.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jlpae._math.blocks import gather, valid_pairs, weighted_mean

# How fast a row stops counting as a neighbour beyond the radius.
_SHARPNESS = 10.0
# The logistic curve with this slope is close to the normal distribution function.
_PROBIT = 1.7


def neighbor_loss(
    d_x: Array,
    d_z: Array,
    radius: Array,
    width: Array,
    *,
    exaggeration: ArrayLike = 1.0,
    intrusion_weight: float = 0.0,
    extrusion_weight: float = 0.0,
    valid: Array | None = None,
    axis_name: str | None = None,
) -> Array:
    """A contrastive loss with the Cauchy kernel, plus two smooth rank penalties.

    Parameters
    ----------
    d_x, d_z : arrays (n, n)
    radius : array (n,)
        How far each row's true neighbours reach. Its nearest in the batch always counts as one.
    width : array (n,)
        The width of each row's kernel in the latent space.
    exaggeration : float
        Multiplies the attraction, as in t-SNE.
    intrusion_weight : float
        Of the rank in the data of the neighbours on the map, as a share of the batch.
    extrusion_weight : float
        Of the rank on the map of the true neighbours.
    """
    pairs = valid_pairs(d_x.shape, valid, axis_name)
    others = pairs & (d_x > 0)  # copies of a row neither attract nor repel it
    nearest = jnp.where(others, d_x, jnp.inf).min(axis=1)
    reach = jnp.maximum(radius, nearest)[:, None]
    neighbors = _by_row(jnp.exp(-_SHARPNESS * (d_x / reach - 1).clip(0, 4)), others)

    squares = d_z**2 * (1 / width)[:, None] * gather(1 / width, axis_name)
    kernel = jnp.where(others, 1 / (1 + squares), 0)
    attraction = (neighbors * jnp.log1p(squares)).sum(axis=1)
    loss = exaggeration * attraction + jnp.log(kernel.sum(axis=1) + 1e-12)

    evenly = _by_row(jnp.ones_like(d_x), others)
    deviations = d_x - (evenly * d_x).sum(axis=1, keepdims=True)
    spread = jnp.sqrt((evenly * deviations**2).sum(axis=1, keepdims=True))
    ranks = jax.nn.sigmoid(_PROBIT * deviations / jnp.where(spread > 0, spread, 1))
    closeness = kernel**2
    loss += intrusion_weight * (closeness * ranks).sum(axis=1) / (closeness.sum(axis=1) + 1e-12)
    own = (neighbors * d_z).sum(axis=1, keepdims=True) ** 2
    loss += extrusion_weight * (evenly * own / (own + d_z**2 + 1e-9)).sum(axis=1)
    return weighted_mean(loss, others.any(axis=1), axis_name)


def _by_row(weights: Array, mask: Array) -> Array:
    """The masked weights, scaled so that each row that has any sums to 1."""
    weights = jnp.where(mask, weights, 0)
    return weights / (weights.sum(axis=1, keepdims=True) + 1e-30)
