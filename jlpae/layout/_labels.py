"""What labels do to the layout's edges. They are whole numbers, and -1 is no label."""

import jax.numpy as jnp
from jax import Array

from jlpae._math import masked
from jlpae._math.distances import Metric
from jlpae._math.meshes import Axes
from jlpae.layout._graphs import Edges, group_edges, joined

# An edge between two classes keeps (1 - label_weight) to this power of its weight.
_CUT_POWER = 7
_N_EDGES = 4  # of each of the two kinds within a class
_NEAR_WEIGHT, _RANDOM_WEIGHT = 1.0, 0.25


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
