"""The topology loss of a batch, in a unit that means the same for all data."""

from typing import Literal

import jax.numpy as jnp
from jax import Array

from jlpae._math.blocks import weighted_mean
from jlpae._math.distances import Metric
from jlpae._math.edge_lists import cknn_edges, union_with_latent_edges
from jlpae._math.graphs import cknn_graph, knn_graph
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
    if options := _edge_list_options(graph_fn):
        return Geometry(distances, None, cknn_edges(distances, *options, batch.valid, axis_name))
    # SNE has no graph, but its kernel needs a length: that of a typical neighbour's edge.
    graph_fn = knn_graph if isinstance(graph_fn, str) else graph_fn
    return Geometry(distances, build_graph(graph_fn, distances, batch.valid, axis_name), None)


def topology_loss(
    geometry: Geometry,
    z: Array,
    scale: Array,
    graph_fn: Regularizer,
    valid: Array | None,
    axis_name: str | None,
) -> Array:
    """Equation 1 as a share of the data graph's mean squared edge length, or the SNE loss."""
    d_x, data_graph, data_edges = geometry
    edge_square = _edge_square(geometry, valid, axis_name)
    if isinstance(graph_fn, str):
        length, d_z = jnp.sqrt(edge_square), block_distances(z, valid, axis_name)
        return sne_divergence(d_x / length, d_z * (scale / length), valid, axis_name)
    if options := _edge_list_options(graph_fn):
        assert data_edges is not None
        d_x, d_z, weights = union_with_latent_edges(
            d_x, data_edges, z, options[1], valid, axis_name
        )
    else:
        assert data_graph is not None
        d_z = block_distances(z, valid, axis_name)
        latent_graph = build_graph(graph_fn, d_z, valid, axis_name)
        weights = edge_weights(data_graph, latent_graph, shared=shared_weight(graph_fn))
    return masked_distance_loss(d_x, d_z, weights, scale=scale, axis_name=axis_name) / edge_square


def _edge_list_options(graph_fn: Regularizer) -> tuple[int, float] | None:
    """k and δ, if the graph is one that lists of neighbours can hold."""
    if getattr(graph_fn, "func", graph_fn) is not cknn_graph:
        return None
    options = getattr(graph_fn, "keywords", {})
    k, delta = options.get("n_neighbors", 9), options.get("delta", 1.0)
    return (k, delta) if isinstance(delta, int | float) and delta <= 1 else None


def _edge_square(geometry: Geometry, valid: Array | None, axis_name: str | None) -> Array:
    lengths, weights, edges = geometry
    # Where most rows are copies of each other, all edges may have length 0.
    floor = 1e-4 * weighted_mean((lengths[:, :4] ** 2).max(axis=1), valid, axis_name)
    if edges is not None:
        lengths, weights = jnp.take_along_axis(lengths, edges.ends, axis=1), edges.counts
    square = jnp.maximum(weighted_mean(lengths**2, weights, axis_name), floor)
    return jnp.where(square > 0, square, 1)
