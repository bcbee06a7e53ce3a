"""The layout's edges, as lists of fixed length. Arrays have the rows last."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlpae._math import masked
from jlpae._math.distances import Metric
from jlpae._math.meshes import Axes, in_shares
from jlpae._math.search import Neighbors, closeness

N_NEAR = 16
_RANK_SCALE = 4.0  # a near edge's weight falls by e over so many ranks
GROUP_ROWS = 512
N_COARSE, N_FAR = 8, 16  # of a row, in each group that it is in
N_GROUPINGS = 2
_LONGEST = 8.0  # a far edge's length over the typical one; a wild row would outweigh all others
TINY = 1e-12
# An edge between two classes keeps (1 - label_weight) to this power of its weight.
_CUT_POWER = 7
_N_EDGES = 4  # of each of the two kinds within a class
_NEAR_WEIGHT, _RANDOM_WEIGHT = 1.0, 0.25


class Edges(NamedTuple):
    """Each (..., n_edges, n). An edge of weight 0 is none."""

    ends: Array
    weights: Array
    lengths: Array
    widths: Any = None  # the products of the widths of both ends' kernels


def as_lengths(distances: Array, metric: Metric) -> Array:
    """Each other named metric is the square of a Euclidean distance in some space."""
    return distances if metric == "euclidean" or callable(metric) else jnp.sqrt(distances)


def near_edges(neighbors: Neighbors, used: Array, k: int, cknn: Array) -> Edges:
    """The best of each row's neighbours by CkNN's ratio d² / (r r'), which demotes hubs.

    A row's own radius r does not change its ranking. With `cknn` at 0, it is by distance.
    """
    ends, lengths = neighbors
    radius = lengths[:, min(k, lengths.shape[1]) - 1]
    ratios = lengths * jax.lax.rsqrt(radius[ends] + TINY**2) ** cknn
    best = jax.lax.top_k(-ratios, min(N_NEAR, ends.shape[1]))[1]
    ends, lengths = (jnp.take_along_axis(part, best, axis=1).T for part in neighbors)
    weights = jax.nn.softmax(-jnp.arange(len(ends), dtype=lengths.dtype) / _RANK_SCALE)[:, None]
    return Edges(ends.clip(0), weights * (used & (ends >= 0) & (lengths > 0)), lengths)


def batch_edges(
    axes: Axes, seed: Array, x: Array, used: Array, metric: Metric, k: int, cknn: Array
) -> tuple[Edges, Edges]:
    """The coarse and the far edges of a few groupings of random rows, interleaved."""

    def of_one(seed: Array) -> tuple[Edges, Edges]:
        order, kinds = masked.shuffled(used, seed), jnp.where(used, 0, -1)
        return group_edges(axes, x, order, kinds, metric, k, cknn)

    found = jax.lax.map(of_one, masked.noise((N_GROUPINGS,), seed))
    found = jax.tree.map(lambda part: part.swapaxes(0, 1).reshape(-1, len(x)), found)
    longest = _LONGEST * masked.median(found[1].lengths[0], used)
    coarse, far = (
        Edges(edges.ends, edges.weights / N_GROUPINGS, jnp.minimum(edges.lengths, longest))
        for edges in found
    )
    return coarse, far


def group_edges(
    axes: Axes, x: Array, order: Array, kinds: Array, metric: Metric, k: int, cknn: Array
) -> tuple[Edges, Edges]:
    """Cut the `order` into groups, like the paper's batches, and join rows of one kind in each.

    The first edges are the best by CkNN's ratio, and span a cluster. The second lead to the rows
    that come next, which are random ones if the order is. Rows of kind -1 come last, and get none.
    """
    n, size = len(x), min(GROUP_ROWS, len(x))
    count, places = jnp.maximum((kinds >= 0).sum(), 1), jnp.arange(size)
    groups = order[jnp.arange(n + -n % size) % count].reshape(-1, size)
    following = (places[:, None] + 1 + jnp.arange(N_FAR)) % jnp.minimum(count, size)

    def join(rows: Array) -> tuple[Edges, Edges]:
        allowed = (kinds[rows, None] == kinds[rows]) & (rows[:, None] != rows) & (places < count)
        distances = jnp.maximum(-closeness(x[rows], x[rows], metric), 0)
        squares = jnp.where(allowed, distances**2 if callable(metric) else distances, jnp.inf)
        nearest = jax.lax.top_k(-squares, min(k, size))[0]
        radius = jnp.sqrt(-jnp.where(nearest > -jnp.inf, nearest, 0).min(axis=1))
        best = jax.lax.top_k(-squares / (radius + TINY) ** cknn, min(N_COARSE, size))[1]

        def edges_to(ends: Array) -> Edges:
            lengths = jnp.sqrt(jnp.take_along_axis(squares, ends, axis=1))
            is_edge = lengths < jnp.inf
            return Edges(
                rows[ends], is_edge.astype(x.dtype) / ends.shape[1], jnp.where(is_edge, lengths, 0)
            )

        return edges_to(best), edges_to(following)

    def by_row(part: Array) -> Array:
        in_order = part.reshape(-1, part.shape[2])[:n]
        return masked.unsorted(in_order, order).T

    found = jax.tree.map(by_row, in_shares(axes, lambda g: jax.lax.map(join, g), groups, axis=0))
    coarse, far = (edges._replace(weights=edges.weights * (kinds >= 0)) for edges in found)
    return coarse, far


def both_ways(edges: Edges) -> Edges:
    """Each row's edges, and as many that lead to it, at half their weight.

    A row then feels the pull of those that chose it, and a step needs no scatter. Of a hub's many,
    an even sample stands for all.
    """
    k, n = edges.ends.shape
    targets = jnp.where(edges.weights > 0, edges.ends, n).ravel()
    targets, order = jax.lax.sort((targets, jnp.arange(k * n, dtype=jnp.int32)), num_keys=1)
    bounds = jnp.searchsorted(targets, jnp.arange(n + 1))
    count, slots = jnp.diff(bounds), jnp.arange(k)[:, None]
    stride = jnp.maximum(count.astype(edges.weights.dtype) / k, 1)
    picks = order.take(bounds[:-1] + ((slots + 0.5) * stride).astype(int), mode="clip")
    weights = jnp.where(slots < count, stride * edges.weights.ravel()[picks], 0)
    both = joined(edges, Edges(picks % n, weights, edges.lengths.ravel()[picks]))
    return both._replace(weights=both.weights / 2)


def joined(*lists: Edges) -> Edges:
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), *lists)


def in_sets(edges: Edges, size: int) -> Edges:
    """Sets of `size` edges for the steps to take in turn. Each weighs what all do together."""
    spare = ((0, -len(edges.ends) % size), (0, 0))
    longer = jax.tree.map(lambda part: jnp.pad(part, spare, "edge"), edges)
    edges = longer._replace(weights=jnp.pad(edges.weights, spare))
    sets = jax.tree.map(lambda part: part.reshape(size, -1, part.shape[1]).swapaxes(0, 1), edges)
    return sets._replace(weights=sets.weights * len(sets.weights))


def with_labels(
    axes: Axes,
    seed: Array,
    x: Array,
    near: Edges,
    coarse: Edges,
    labels: Array,
    label_weight: Array,
    metric: Metric,
) -> tuple[Edges, Edges]:
    """Labels are whole numbers, and -1 is none."""
    # With few labels, the nearest row of the same class is far off, and would tear a row from home.
    weight = label_weight * masked.mean(labels >= 0, near.weights.sum(axis=0))
    near, coarse = (_cut_between_classes(edges, labels, label_weight) for edges in (near, coarse))
    return joined(near, _within_classes(axes, seed, x, labels, weight, metric)), coarse


def _cut_between_classes(edges: Edges, labels: Array, label_weight: Array) -> Edges:
    others = labels[edges.ends]
    crosses = (labels != others) & (labels >= 0) & (others >= 0)
    kept = jnp.where(crosses, (1 - label_weight) ** _CUT_POWER, 1)
    return edges._replace(weights=edges.weights * kept)


def _within_classes(
    axes: Axes, seed: Array, x: Array, labels: Array, weight: Array, metric: Metric
) -> Edges:
    """Near edges take a stray row to its class, and random ones join the pieces of a class."""
    order = masked.shuffled(labels >= 0, seed)
    order = order[jnp.argsort(labels[order].astype(jnp.uint32))]  # -1 comes last
    found = group_edges(axes, x, order, labels, metric, 1, jnp.float32(0))

    def first_few(edges: Edges, total: float) -> Edges:
        ends, weights, lengths = (part[:_N_EDGES] for part in edges[:3])
        return Edges(ends, (weights > 0) * weight * total / _N_EDGES, lengths)

    return joined(*map(first_few, found, (_NEAR_WEIGHT, _RANDOM_WEIGHT)))
