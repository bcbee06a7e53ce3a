"""The topology loss of a batch, in a unit that means the same for all data."""

from typing import Literal

import jax.numpy as jnp
from jax import Array

from jlpae._math.blocks import weighted_mean
from jlpae._math.distances import Metric
from jlpae._math.graphs import knn_graph
from jlpae._math.losses import (
    GraphFn,
    block_distances,
    build_graph,
    edge_weights,
    masked_distance_loss,
    shared_weight,
    sne_divergence,
)
from jlpae._training.batch import Batch, Geometry

Regularizer = GraphFn | Literal["sne"]


def data_geometry(
    batch: Batch, graph_fn: Regularizer, metric: Metric, axis_name: str | None
) -> Geometry:
    if batch.geometry is not None:
        return batch.geometry
    points = batch.x if batch.points is None else batch.points
    distances = block_distances(points, batch.valid, axis_name, metric)
    # SNE has no graph, but its kernel needs a length: that of a typical neighbour's edge.
    graph_fn = knn_graph if isinstance(graph_fn, str) else graph_fn
    return Geometry(distances, build_graph(graph_fn, distances, batch.valid, axis_name))


def topology_loss(
    geometry: Geometry,
    d_z: Array,
    scale: Array,
    graph_fn: Regularizer,
    valid: Array | None,
    axis_name: str | None,
) -> Array:
    """Equation 1 as a share of the data graph's mean squared edge length, or the SNE loss."""
    d_x, data_graph = geometry
    # Where most rows are copies of each other, all edges may have length 0.
    floor = 1e-4 * weighted_mean((d_x**2).max(axis=1), valid, axis_name)
    edge_square = jnp.maximum(weighted_mean(d_x**2, data_graph, axis_name), floor)
    edge_square = jnp.where(edge_square > 0, edge_square, 1)
    if isinstance(graph_fn, str):
        length = jnp.sqrt(edge_square)
        return sne_divergence(d_x / length, d_z * (scale / length), valid, axis_name)
    latent_graph = build_graph(graph_fn, d_z, valid, axis_name)
    weights = edge_weights(data_graph, latent_graph, shared=shared_weight(graph_fn))
    return masked_distance_loss(d_x, d_z, weights, scale=scale, axis_name=axis_name) / edge_square
