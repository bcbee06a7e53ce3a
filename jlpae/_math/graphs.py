"""Neighbourhood graphs of a batch, as boolean matrices of fixed shape.

All take the same arguments, so one can stand in for another. None carries a gradient.
"""

import functools
from typing import TypeVar

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlpae._math.blocks import gather, row_indices, valid_pairs
from jlpae._math.meshes import on_any_mesh
from jlpae._support.errors import InputError, check_integer

# Mutual k-th neighbours lie exactly on the boundary; rounding must not push them out.
SLACK = 1 + 1e-6

Lengths = TypeVar("Lengths", Array, np.ndarray)

_jit = functools.partial(jax.jit, static_argnames=("n_neighbors", "axis_name"))


@_jit
@on_any_mesh
def cknn_graph(
    distances: Array,
    *,
    n_neighbors: int = 9,
    delta: float = 1.0,
    valid: Array | None = None,
    axis_name: str | None = None,
) -> Array:
    """The continuous k-nearest-neighbour graph (Berry and Sauer 2019).

    Rows i and j are joined if d(i, j)² ≤ δ² r(i) r(j), where r is the distance to the k-th
    nearest other row.

    Parameters
    ----------
    distances : array (n, n)
    n_neighbors : int, static
        k. With fewer other rows than that, r is the distance to the farthest.
    delta : float
        δ. Larger values give more edges.
    valid : bool array (n,), optional
        False marks padding, which gets no edges and is nobody's neighbour.
    axis_name : str, optional, static
        Under `pmap` or `shard_map`: `distances`, `valid` and the result are then this device's
        rows of those of the whole batch.

    Returns
    -------
    bool array (n, n)
        Symmetric, with an empty diagonal.

    Examples
    --------
    >>> x = jnp.array([0.0, 1.0, 10.0, 12.0])
    >>> cknn_graph(abs(x[:, None] - x), n_neighbors=1).astype(int).tolist()
    [[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, 0, 1], [0, 0, 1, 0]]
    """
    distances, pairs = _prepare(distances, valid, axis_name)
    reach = cknn_reach(neighbor_radius(distances, pairs, n_neighbors), delta)
    return pairs & cknn_joins(distances, reach[:, None], gather(reach, axis_name))


def cknn_reach(radius: Lengths, delta: float) -> Lengths:
    """Each row's factor in the longest edge that CkNN allows, from its kNN radius."""
    return (SLACK * delta * radius) ** 0.5


def cknn_joins(lengths: Lengths, reach: Lengths, other_reach: Lengths) -> Lengths:
    """The CkNN rule, for matrices and for lists of neighbours, in JAX or in NumPy."""
    return lengths <= reach * other_reach


@_jit
@on_any_mesh
def knn_graph(
    distances: Array,
    *,
    n_neighbors: int = 9,
    valid: Array | None = None,
    axis_name: str | None = None,
) -> Array:
    """Join two rows if either is among the other's k nearest; all ties for k-th place count.

    Arguments and result are those of `cknn_graph`.
    """
    distances, pairs = _prepare(distances, valid, axis_name)
    radius = neighbor_radius(distances, pairs, n_neighbors)
    return pairs & (distances <= SLACK * jnp.maximum(radius[:, None], gather(radius, axis_name)))


@_jit
@on_any_mesh
def spanning_tree_graph(
    distances: Array,
    *,
    n_neighbors: int | None = None,
    valid: Array | None = None,
    axis_name: str | None = None,
) -> Array:
    """A minimum spanning tree: the edges of the 0-dimensional Vietoris-Rips (VR) pairing.

    Arguments and result are those of `cknn_graph`. A tree has no use for `n_neighbors`. Every
    device builds the whole tree.
    """
    distances, pairs = _prepare(distances, valid, axis_name)
    parents = _prim(gather(jnp.where(pairs, distances, jnp.inf), axis_name))
    rows = row_indices(len(distances), axis_name)
    return pairs & ((parents[rows, None] == jnp.arange(len(parents))) | (rows[:, None] == parents))


def is_spanning_tree(graph: Array, valid: Array | None, axis_name: str | None) -> Array:
    """Whether the graph joins all n real rows with n - 1 edges."""
    real = jnp.ones(len(graph), bool) if valid is None else jnp.asarray(valid, bool)
    graph, real = gather(graph, axis_name), gather(real, axis_name)
    chex.assert_shape(graph, (len(real), len(real)))
    has_tree_size = graph.sum() == 2 * (real.sum() - 1)

    def spread(state: tuple[Array, Array]) -> tuple[Array, Array]:
        reached, frontier = state
        frontier = (graph & frontier).any(axis=1) & ~reached
        return reached | frontier, frontier

    # A graph of another size has nowhere to start, which spares it the search.
    root = has_tree_size & (jnp.arange(len(real)) == jnp.argmax(real))
    reached, _ = jax.lax.while_loop(lambda state: state[1].any(), spread, (root, root))
    return has_tree_size & (reached == real).all()


def neighbor_radius(distances: Array, pairs: Array, n_neighbors: int) -> Array:
    """Each row's distance to its k-th nearest among `pairs`, or 0 if it has none."""
    check_integer("n_neighbors", n_neighbors)
    k = min(n_neighbors, distances.shape[1])
    closest, _ = jax.lax.top_k(jnp.where(pairs, -distances, -jnp.inf), k)
    # Slicing out the last column instead would lose the fast TopK kernel on jax 0.10.
    return -jnp.where(closest > -jnp.inf, closest, 0).min(axis=1)


def _prepare(distances: Array, valid: Array | None, axis_name: str | None) -> tuple[Array, Array]:
    n_blocks = 1 if axis_name is None else jax.lax.axis_size(axis_name)
    if distances.ndim != 2 or distances.shape[0] * n_blocks != distances.shape[1]:
        raise InputError(f"distances must be a square matrix, not of shape {distances.shape}.")
    distances = distances.astype(jnp.promote_types(distances.dtype, jnp.float32))
    return jax.lax.stop_gradient(distances), valid_pairs(distances.shape, valid, axis_name)


def _prim(distances: Array) -> Array:
    """Each row's parent in the tree. A row that nothing reaches is its own parent."""
    index = jnp.arange(len(distances))
    unreached = jnp.finfo(distances.dtype).max  # infinity marks the rows already in the tree

    def add_nearest(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        cost, parents = state
        row = jnp.argmin(cost)
        cost = jnp.where(index == row, jnp.inf, cost)
        closer = (distances[row] < cost) & (cost < jnp.inf)
        return jnp.where(closer, distances[row], cost), jnp.where(closer, row, parents)

    # Derived from the input so that shard_map sees the same type before and after the loop.
    start = jnp.full_like(distances[0], unreached), jnp.where(distances[0] < 0, index, index)
    return jax.lax.fori_loop(0, len(distances), add_nearest, start)[1]
