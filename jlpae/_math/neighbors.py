"""Beyond the paper: a loss that keeps each row among its true neighbours.

Equation 1 cannot keep neighbours apart where the data has more dimensions than the map. This
loss does, in the manner of t-SNE, but each row's kernel is as wide as its neighbourhood in the
data, so that dense regions stay dense and sparse ones sparse.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jlpae._math.meshes import Share, on_any_mesh

# How fast a row stops counting as a neighbour beyond the radius.
_SHARPNESS = 10.0
# The logistic curve with this slope is close to the normal distribution function.
_PROBIT = 1.7


@on_any_mesh
def neighbor_loss(
    d_x: Array,
    d_z: Array,
    radius: Array,
    width: ArrayLike = 0.3,
    *,
    exaggeration: ArrayLike = 1.0,
    intrusion_weight: float = 0.0,
    extrusion_weight: float = 0.0,
    valid: Array | None = None,
    axis_name: str | None = None,
) -> Array:
    """A contrastive loss with the Cauchy kernel, plus two smooth rank penalties.

    Use it on batches from `neighbor_batch`. At ``neighbor_emphasis=0.5``, `LPAE` adds 0.56 times
    this loss to equation 1, with an exaggeration of 1.3 and the weights 12 and 45.

    Parameters
    ----------
    d_x, d_z : arrays (n, n)
        Distances in the data and on the map, from `pairwise_distances`.
    radius : array (n,)
        How far each row's true neighbours reach. Its nearest in the batch always counts as one.
    width : float or array (n,)
        The width of each row's kernel, in a map of unit spread. To keep density, make it
        proportional to `radius`.
    exaggeration : float
        Multiplies the attraction, as in t-SNE.
    intrusion_weight : float
        Of the rank in the data of the neighbours on the map, as a share of the batch.
    extrusion_weight : float
        Of the rank on the map of the true neighbours.
    valid, axis_name : as in `local_distance_loss`
    """
    share, width = Share(valid, axis_name), jnp.broadcast_to(width, radius.shape)
    others = share.pairs(d_x.shape) & (d_x > 0)  # copies of a row neither attract nor repel it
    nearest = jnp.where(others, d_x, jnp.inf).min(axis=1)
    reach = jnp.maximum(radius, nearest)[:, None]
    neighbors = _by_row(jnp.exp(-_SHARPNESS * (d_x / reach - 1).clip(0, 4)), others)

    squares = d_z**2 * (1 / width)[:, None] * share.gather(1 / width)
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
    return share.mean(loss, others.any(axis=1))


def neighbor_batch(
    key: Array, neighbors: ArrayLike, size: int, *, group_size: int = 2, walk_length: int = 1
) -> Array:
    """The indices of a batch in which every row has true neighbours, however large the data.

    A batch is made of groups: a random row, and the ends of random walks from it. The defaults give
    pairs. Groups of 16 with walks of 8 steps give patches, which keep a rolled-up sheet unrolled.

    Parameters
    ----------
    key : random key
    neighbors : int array (n, k)
        The `indices` of `nearest_neighbors`.
    size, group_size, walk_length : int, static

    Examples
    --------
    >>> partners = jnp.array([[1], [0], [3], [2]])
    >>> batch = neighbor_batch(jax.random.key(0), partners, 4)
    >>> bool((partners[batch[:2], 0] == batch[2:]).all())
    True
    """
    lists, n_groups = jnp.asarray(neighbors), math.ceil(size / group_size)
    start_key, turn_key = jax.random.split(key)
    starts = jax.random.choice(start_key, len(lists), (n_groups,), replace=False)
    turns = jax.random.randint(turn_key, (walk_length, size - n_groups), 0, lists.shape[1])
    walkers = jnp.resize(starts, (size - n_groups,))
    for turn in turns:
        walkers = lists[walkers, turn]
    return jnp.concatenate([starts, walkers])


def _by_row(weights: Array, mask: Array) -> Array:
    """The masked weights, scaled so that each row that has any sums to 1."""
    weights = jnp.where(mask, weights, 0)
    return weights / (weights.sum(axis=1, keepdims=True) + 1e-30)
