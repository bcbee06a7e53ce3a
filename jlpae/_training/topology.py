"""The topology loss of a batch, in a unit that means the same for all data."""

import functools
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlpae._math.distances import Metric
from jlpae._math.edge_lists import cknn_edges, union_with_latent_edges
from jlpae._math.graphs import cknn_graph, knn_graph
from jlpae._math.losses import (
    GraphFn,
    block_distances,
    build_graph,
    edge_weights,
    masked_distance_loss,
    mean_edge_square,
    sne_divergence,
)
from jlpae._support.errors import InputError, check_integer
from jlpae._training.batch import Batch, Geometry


class ListedCkNN(NamedTuple):
    """CkNN with δ ≤ 1, which lists of neighbours can hold."""

    n_neighbors: int
    delta: float


class SNE(NamedTuple):
    length: float  # of its kernel, in typical edges between neighbours


Regularizer = ListedCkNN | SNE | GraphFn


def choose_regularizer(
    graph_fn: GraphFn | Literal["cknn", "sne"] | None, n_neighbors: int, delta: float
) -> Regularizer | None:
    """From the arguments of `make_trainer`."""
    is_traced = isinstance(delta, jax.core.Tracer)
    if not is_traced and not delta > 0:
        raise InputError(f"delta must be above 0, not {delta!r}.")
    if graph_fn == "sne" and n_neighbors == 9:
        return SNE(delta)
    if graph_fn == "cknn":
        check_integer("n_neighbors", n_neighbors)
        if not is_traced and delta <= 1:
            return ListedCkNN(n_neighbors, delta)
        return functools.partial(cknn_graph, n_neighbors=n_neighbors, delta=delta)
    if not (graph_fn in ("sne", None) or callable(graph_fn)):
        raise InputError(f"graph_fn must be a function, 'cknn', 'sne' or None, not {graph_fn!r}.")
    if is_traced or (n_neighbors, delta) != (9, 1.0):
        raise InputError(
            "n_neighbors and delta are for graph_fn='cknn'. "
            "Bind the options of a function with functools.partial."
        )
    return graph_fn  # type: ignore[return-value]


def data_geometry(
    batch: Batch, graph_fn: Regularizer, metric: Metric, axis_name: str | None
) -> Geometry:
    if batch.geometry is not None:
        return batch.geometry
    points = batch.x if batch.points is None else batch.points
    distances = block_distances(points, batch.valid, axis_name, metric)
    if isinstance(graph_fn, ListedCkNN):
        return Geometry(distances, None, cknn_edges(distances, *graph_fn, batch.valid, axis_name))
    # SNE has no graph, but its kernel needs a length: that of a typical neighbour's edge.
    graph_fn = knn_graph if isinstance(graph_fn, SNE) else graph_fn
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
    if isinstance(graph_fn, SNE):
        length, d_z = graph_fn.length * jnp.sqrt(edge_square), block_distances(z, valid, axis_name)
        return sne_divergence(d_x / length, d_z * (scale / length), valid, axis_name)
    if isinstance(graph_fn, ListedCkNN):
        assert data_edges is not None
        d_x, d_z, weights = union_with_latent_edges(
            d_x, data_edges, z, graph_fn.delta, valid, axis_name
        )
    else:
        assert data_graph is not None
        d_z = block_distances(z, valid, axis_name)
        latent_graph = build_graph(graph_fn, d_z, valid, axis_name)
        weights = edge_weights(data_graph, latent_graph, valid, axis_name)
    return masked_distance_loss(d_x, d_z, weights, scale=scale, axis_name=axis_name) / edge_square


def _edge_square(geometry: Geometry, valid: Array | None, axis_name: str | None) -> Array:
    distances, graph, edges = geometry
    if edges is None:
        assert graph is not None
        return mean_edge_square(distances, distances, graph, valid, axis_name)
    lengths = jnp.take_along_axis(distances, edges.ends, axis=1)
    return mean_edge_square(distances, lengths, edges.counts, valid, axis_name)
