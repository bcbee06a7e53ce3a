"""Losses that compare the distances of a batch with those of its encoding."""

import functools
from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jlpae._math.blocks import gather, valid_pairs, weighted_mean, without_filler
from jlpae._math.distances import Metric, pairwise_distances
from jlpae._math.graphs import cknn_graph, is_spanning_tree
from jlpae._math.meshes import on_any_mesh
from jlpae._support.errors import InputError

GraphFn = Callable[..., Array]

# The data's extent is judged from each row's distances to this many rows, which is enough.
_N_PROBE_ROWS = 4
# No graph's mean squared edge counts as shorter than this share of the squared extent.
_LEAST_EDGE_SQUARE = 1e-4


@functools.partial(jax.jit, static_argnames="axis_name")
@on_any_mesh
def masked_distance_loss(
    d_x: Array,
    d_z: Array,
    weights: Array,
    *,
    scale: ArrayLike = 1.0,
    axis_name: str | None = None,
) -> Array:
    """The weighted mean of (d_x - γ d_z)² over edges, or 0 if there are none.

    Parameters
    ----------
    d_x, d_z : arrays (n, m)
        Distances in the data and in the latent space, for any block of rows.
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
    return weighted_mean((d_x - scale * d_z) ** 2, weights, axis_name)


@functools.partial(jax.jit, static_argnames=("graph_fn", "normalize", "metric", "axis_name"))
@on_any_mesh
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
        For `x`; the latent space is Euclidean.
    valid : bool array (n,), optional
        False marks padding.
    axis_name : str, optional, static
        Under `pmap` or `shard_map`: each device passes its own rows, and all get the loss of the
        whole batch. Average the gradients over devices with `lax.pmean`.

    Examples
    --------
    >>> x = jax.random.normal(jax.random.key(0), (20, 2))
    >>> float(local_distance_loss(x, x / 2, scale=2.0))
    0.0
    >>> round(float(local_distance_loss(1000 * x, x, normalize=True)), 6)
    0.0
    """
    d_x, d_z = _both_distances(x, z, metric, valid, axis_name)
    data_graph, latent_graph = (build_graph(graph_fn, d, valid, axis_name) for d in (d_x, d_z))
    weights = edge_weights(data_graph, latent_graph, valid, axis_name)
    if scale is None:
        scale = best_scale(d_x, d_z, weights, axis_name) if normalize else 1.0
    loss = masked_distance_loss(d_x, d_z, weights, scale=scale, axis_name=axis_name)
    return loss / mean_edge_square(d_x, d_x, data_graph, valid, axis_name) if normalize else loss


@functools.partial(jax.jit, static_argnames=("metric", "axis_name"))
@on_any_mesh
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
    d_x, d_z = _both_distances(x, z, metric, valid, axis_name)
    return sne_divergence(d_x / length_scale, scale * d_z / length_scale, valid, axis_name)


def sne_divergence(d_x: Array, d_z: Array, valid: Array | None, axis_name: str | None) -> Array:
    """`sne_loss` from distances that are in units of the kernel's length."""
    pairs = valid_pairs(d_x.shape, valid, axis_name)

    def probabilities(distances: Array) -> Array:
        kernel = jnp.where(pairs, 1 / (1 + distances**2), 0)
        row_sums = kernel.sum(axis=1, keepdims=True)
        return jnp.where(pairs, kernel / jnp.where(row_sums > 0, row_sums, 1), 1)

    p, q = probabilities(d_x), probabilities(d_z)
    return weighted_mean(((p - q) * (jnp.log(p) - jnp.log(q))).sum(axis=1) / 2, valid, axis_name)


def best_scale(d_x: Array, d_z: Array, weights: Array, axis_name: str | None) -> Array:
    """The γ that minimises equation 1, or 0 if the map is one point. It needs no gradient."""
    product, square = (weighted_mean(d * d_z, weights, axis_name) for d in (d_x, d_z))
    return jax.lax.stop_gradient(product / jnp.where(square > 0, square, 1))


def mean_edge_square(
    distances: Array, lengths: Array, weights: Array, valid: Array | None, axis_name: str | None
) -> Array:
    """The unit of equation 1, from a batch's `distances` and its edges' `lengths`."""
    probes = distances[:, :_N_PROBE_ROWS]
    if valid is not None:
        is_filler = gather(jnp.logical_not(valid), axis_name)
        probes = distances[:, jnp.argsort(is_filler)[:_N_PROBE_ROWS]]
    # Where most rows are copies of each other, all edges may have length 0.
    floor = _LEAST_EDGE_SQUARE * weighted_mean((probes**2).max(axis=1), valid, axis_name)
    square = jnp.maximum(weighted_mean(lengths**2, weights, axis_name), floor)
    return jnp.where(square > 0, square, 1)


def block_distances(
    rows: Array, valid: Array | None, axis_name: str | None, metric: Metric = "euclidean"
) -> Array:
    """Distances from this device's rows to those of the whole batch."""
    rows = without_filler(rows, valid, axis_name)
    return pairwise_distances(rows, gather(rows, axis_name), metric=metric)


def build_graph(
    graph_fn: GraphFn, distances: Array, valid: Array | None, axis_name: str | None
) -> Array:
    """Call a graph function, which need not know the options that are not in use."""
    options = {"valid": valid, "axis_name": axis_name}
    given = {name: value for name, value in options.items() if value is not None}
    return graph_fn(jax.lax.stop_gradient(distances), **given).astype(bool)


def edge_weights(
    data_graph: Array, latent_graph: Array, valid: Array | None, axis_name: str | None
) -> Array:
    """The union of two graphs, as weights. An edge that two spanning trees share counts twice."""
    chex.assert_equal_shape([data_graph, latent_graph])
    data_is_tree, latent_is_tree = (
        is_spanning_tree(graph, valid, axis_name) for graph in (data_graph, latent_graph)
    )
    twice = data_is_tree & latent_is_tree & data_graph & latent_graph
    return jnp.where(twice, 2.0, 1.0) * (data_graph | latent_graph)


def _both_distances(
    x: Array, z: Array, metric: Metric, valid: Array | None, axis_name: str | None
) -> tuple[Array, Array]:
    if len(x) != len(z):
        raise InputError(f"x has {len(x)} rows, but z has {len(z)}.")
    return block_distances(x, valid, axis_name, metric), block_distances(z, valid, axis_name)
