"""Losses that compare the distances of a batch with those of its encoding."""

import math
from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jlpae._math.distances import Metric, pairwise_distances
from jlpae._math.graphs import cknn_graph, is_spanning_tree
from jlpae._math.meshes import Share, compiled, on_any_mesh
from jlpae._support.errors import InputError

GraphFn = Callable[..., Array]

# The data's extent is judged from each row's distances to this many rows, which is enough.
_N_PROBE_ROWS = 4
# No graph's mean squared edge counts as shorter than this share of the squared extent.
_LEAST_EDGE_SQUARE = 1e-4
# How fast a row stops counting as a neighbour beyond the radius.
_SHARPNESS = 10.0
# The logistic curve with this slope is close to the normal distribution function.
_PROBIT = 1.7


class Geometry(NamedTuple):
    """The distances and the graph of a batch. The graph is a matrix, or lists of neighbours."""

    distances: Array  # (n, n)
    weights: Array  # (n, n) or, for lists, (n, k): how many entries of the matrix each stands for
    ends: Array | None = None  # (n, k), indices into the whole batch
    reach: Array | None = None  # (n,), as from `cknn_reach`


@compiled("axis_name")
def masked_distance_loss(
    d_x: Array, d_z: Array, weights: Array, *, scale: ArrayLike = 1.0, axis_name: str | None = None
) -> Array:
    """The weighted mean of (d_x - γ d_z)² over edges, or 0 if there are none.

    Parameters
    ----------
    d_x, d_z : arrays (n, m)
        Distances in the data and on the map, for any block of rows.
    weights : bool or float array (n, m)
        A graph, or a weight for each edge.
    scale : float
        γ. Make it a parameter to learn it.
    axis_name : str, optional, static
        Under `pmap` or `shard_map`: take the mean over the blocks of all devices.

    Examples
    --------
    >>> d_x, d_z = jnp.array([[1.0, 5.0]]), jnp.array([[3.0, 0.0]])
    >>> float(masked_distance_loss(d_x, d_z, jnp.array([[True, False]])))
    4.0
    """
    if not d_x.shape == d_z.shape == weights.shape:
        raise InputError(
            "d_x, d_z and weights must have one shape, "
            f"not {d_x.shape}, {d_z.shape} and {weights.shape}."
        )
    # Masking before the square keeps NaN in padded rows out of the gradient too.
    d_x, d_z = (jnp.where(weights != 0, d, 0) for d in (d_x, d_z))
    return Share(None, axis_name).mean((d_x - scale * d_z) ** 2, weights)


@compiled("graph_fn", "normalize", "metric", "axis_name")
def local_distance_loss(
    x: Array,
    z: Array,
    *,
    graph_fn: GraphFn = cknn_graph,
    scale: ArrayLike | None = None,
    normalize: bool = False,
    metric: Metric = "euclidean",
    valid: Array | None = None,
    axis_name: str | None = None,
) -> Array:
    """Equation 1: `masked_distance_loss` over the union of the graphs of `x` and of `z`.

    An edge of both graphs counts once. If both are spanning trees, as those of
    `spanning_tree_graph` are, it counts twice, as in Topological Autoencoders (Moor et al. 2020).

    Parameters
    ----------
    x : array (n, ...)
    z : array (n, n_components)
    graph_fn : callable, static
        Maps distances to a boolean graph. Bind its options with `functools.partial`, once,
        outside your training loop. It is given `valid` and `axis_name` only if they are set.
    scale : float, optional
        γ. By default 1 or, with `normalize`, the one that fits this batch best.
    normalize : bool, static
        Divide by the mean squared edge of the data's graph, as `make_trainer` does. One weight
        for the loss then suits data of any scale.
    metric : a name or callable as in `pairwise_distances`, static
        For `x`; the map is Euclidean.
    valid, axis_name : as in `cknn_graph`
        On several devices, each passes its own rows, and all get the loss of the whole batch.
        Average the gradients over devices with `lax.pmean`.

    Examples
    --------
    >>> x = jax.random.normal(jax.random.key(0), (20, 2))
    >>> float(local_distance_loss(x, x / 2, scale=2.0))
    0.0
    >>> round(float(local_distance_loss(1000 * x, x, normalize=True)), 6)
    0.0
    """
    share = Share(valid, axis_name)
    d_x, d_z = _both_distances(x, z, metric, share)
    data = Geometry(d_x, build_graph(graph_fn, d_x, share))
    weights = edge_weights(data.weights, build_graph(graph_fn, d_z, share), share)
    if scale is None:
        scale = best_scale(d_x, d_z, weights, share) if normalize else 1.0
    loss = masked_distance_loss(d_x, d_z, weights, scale=scale, axis_name=axis_name)
    return loss / mean_edge_square(data, share) if normalize else loss


@compiled("metric", "axis_name")
def sne_loss(
    x: Array,
    z: Array,
    *,
    length_scale: ArrayLike = 1.0,
    scale: ArrayLike = 1.0,
    metric: Metric = "euclidean",
    valid: Array | None = None,
    axis_name: str | None = None,
) -> Array:
    """The symmetric KL divergence of each row's neighbour distributions, averaged over rows.

    In both spaces, row i picks row j with probability proportional to the Cauchy kernel
    1 / (1 + d(i, j)² / δ²), where δ is `length_scale`. The other arguments are those of
    `local_distance_loss`.
    """
    share = Share(valid, axis_name)
    d_x, d_z = _both_distances(x, z, metric, share)
    return sne_divergence(d_x / length_scale, scale * d_z / length_scale, share)


def sne_divergence(d_x: Array, d_z: Array, share: Share) -> Array:
    """`sne_loss` from distances that are in units of the kernel's length."""
    pairs = share.pairs(d_x.shape)

    def probabilities(distances: Array) -> Array:
        kernel = jnp.where(pairs, 1 / (1 + distances**2), 0)
        row_sums = kernel.sum(axis=1, keepdims=True)
        return jnp.where(pairs, kernel / jnp.where(row_sums > 0, row_sums, 1), 1)

    p, q = probabilities(d_x), probabilities(d_z)
    return share.mean(((p - q) * (jnp.log(p) - jnp.log(q))).sum(axis=1) / 2, share.valid)


def best_scale(d_x: Array, d_z: Array, weights: Array, share: Share) -> Array:
    """The γ that minimises equation 1, or 0 if the map is one point. It needs no gradient."""
    product, square = (share.mean(d * d_z, weights) for d in (d_x, d_z))
    return jax.lax.stop_gradient(product / jnp.where(square > 0, square, 1))


def mean_edge_square(data: Geometry, share: Share) -> Array:
    """The unit of equation 1."""
    distances, probes = data.distances, data.distances[:, :_N_PROBE_ROWS]
    lengths = distances if data.ends is None else jnp.take_along_axis(distances, data.ends, axis=1)
    if share.valid is not None:
        is_filler = share.gather(jnp.logical_not(share.valid))
        probes = distances[:, jnp.argsort(is_filler)[:_N_PROBE_ROWS]]
    # Where most rows are copies of each other, all edges may have length 0.
    floor = _LEAST_EDGE_SQUARE * share.mean((probes**2).max(axis=1), share.valid)
    square = jnp.maximum(share.mean(lengths**2, data.weights), floor)
    return jnp.where(square > 0, square, 1)


def block_distances(rows: Array, share: Share, metric: Metric = "euclidean") -> Array:
    """Distances from this device's rows to those of the whole batch."""
    rows = share.without_filler(rows)
    return pairwise_distances(rows, share.gather(rows), metric=metric)


def build_graph(graph_fn: GraphFn, distances: Array, share: Share) -> Array:
    """Call a graph function, which need not know the options that are not in use."""
    given = {name: value for name, value in vars(share).items() if value is not None}
    graph = graph_fn(jax.lax.stop_gradient(distances), **given).astype(bool)
    chex.assert_equal_shape([graph, distances])
    return graph


def edge_weights(data_graph: Array, map_graph: Array, share: Share) -> Array:
    """The union of two graphs, as weights. An edge that two spanning trees share counts twice."""
    are_trees = is_spanning_tree(data_graph, share) & is_spanning_tree(map_graph, share)
    return jnp.where(are_trees & data_graph & map_graph, 2.0, 1.0) * (data_graph | map_graph)


def _both_distances(x: Array, z: Array, metric: Metric, share: Share) -> tuple[Array, Array]:
    if len(x) != len(z):
        raise InputError(f"x has {len(x)} rows, but z has {len(z)}.")
    return block_distances(x, share, metric), block_distances(z, share)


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

    Equation 1 cannot keep neighbours apart where the data has more dimensions than the map. This
    loss, which is beyond the paper, does so as t-SNE would, but with a kernel width for each row.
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
