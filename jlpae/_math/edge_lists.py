"""The CkNN loss from lists of neighbours, which spares most passes over (n, n) matrices.

For δ ≤ 1, an edge is no longer than the larger of its ends' radii, so one end has the other among
its k nearest. The result is that of the dense loss, except that of rows tied for k-th place only
those that fit into a list count.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlpae._math.blocks import gather, row_indices, valid_pairs
from jlpae._math.distances import safe_sqrt, squared_distances
from jlpae._math.graphs import cknn_joins, cknn_reach


class Edges(NamedTuple):
    """The CkNN graph of a batch, or of one device's rows of it."""

    ends: Array  # (n, k), indices into the whole batch
    counts: Array  # (n, k), how many entries of the dense graph each stands for: 0, 1 or 2
    reach: Array  # (n,), such that i and j are joined up to a distance of reach[i] * reach[j]


def cknn_edges(
    distances: Array,
    n_neighbors: int,
    delta: float,
    valid: Array | None,
    axis_name: str | None,
    *,
    squared: bool = False,
) -> Edges:
    pairs = valid_pairs(distances.shape, valid, axis_name)
    closeness = jnp.where(pairs, -jax.lax.stop_gradient(distances), -jnp.inf)
    closeness, ends = jax.lax.top_k(closeness, min(n_neighbors, distances.shape[1]))
    real = closeness > -jnp.inf
    lengths = jnp.where(real, -closeness, 0)
    lengths = jnp.sqrt(lengths) if squared else lengths
    reach = cknn_reach(lengths.max(axis=1), delta)
    joined = real & cknn_joins(lengths, reach[:, None], gather(reach, axis_name)[ends])
    me = row_indices(len(ends), axis_name)[:, None, None]
    mutual = (gather(ends, axis_name)[ends] == me).any(axis=2)
    return Edges(ends, joined * (2.0 - mutual), reach)


def union_with_latent_edges(
    d_x: Array,
    data_edges: Edges,
    z: Array,
    delta: float,
    valid: Array | None,
    axis_name: str | None,
) -> tuple[Array, Array, Array]:
    """The lengths in both spaces, and the weights, of the edges of either graph: each (n, 2k)."""
    everyone, k = gather(z, axis_name), data_edges.ends.shape[1]
    latent = cknn_edges(squared_distances(z, everyone), k, delta, valid, axis_name, squared=True)
    ends = jnp.concatenate([data_edges.ends, latent.ends], axis=1)
    in_x = jnp.take_along_axis(d_x, ends, axis=1)
    in_z = safe_sqrt(((z[:, None] - everyone[ends]) ** 2).sum(axis=2))
    reaches = data_edges.reach[:, None], gather(data_edges.reach, axis_name)[latent.ends]
    latent_only = latent.counts * ~cknn_joins(in_x[:, k:], *reaches)
    return in_x, in_z, jnp.concatenate([data_edges.counts, latent_only], axis=1)
