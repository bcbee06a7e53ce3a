"""Neighbourhood graphs of a batch, as boolean matrices of fixed shape.

All take the same arguments, so one can stand in for another. None carries a gradient.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jlpae._math.meshes import Share, compiled
from jlpae._support.errors import InputError, check_integer

# Mutual k-th neighbours lie exactly on the boundary; rounding must not push them out.
SLACK = 1 + 1e-6


@compiled("n_neighbors", "axis_name")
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
    share = Share(valid, axis_name)
    distances, pairs = _prepare(distances, share)
    reach = cknn_reach(neighbor_radius(distances, pairs, n_neighbors), delta)
    return pairs & (distances <= reach[:, None] * share.gather(reach))


def cknn_reach(radius: Any, delta: float) -> Any:
    """From kNN radii, in JAX or NumPy: i and j are joined up to a length of reach[i] * reach[j]."""
    return (SLACK * delta * radius) ** 0.5


@compiled("n_neighbors", "axis_name")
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
    share = Share(valid, axis_name)
    distances, pairs = _prepare(distances, share)
    radius = neighbor_radius(distances, pairs, n_neighbors)
    return pairs & (distances <= SLACK * jnp.maximum(radius[:, None], share.gather(radius)))


@compiled("n_neighbors", "axis_name")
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
    share = Share(valid, axis_name)
    distances, pairs = _prepare(distances, share)
    parents = _prim(share.gather(jnp.where(pairs, distances, jnp.inf)))
    rows = share.indices(len(distances))
    return pairs & ((parents[rows, None] == jnp.arange(len(parents))) | (rows[:, None] == parents))


def is_spanning_tree(graph: Array, share: Share) -> Array:
    """Whether the graph joins all n real rows with n - 1 edges."""
    graph, real = share.gather(graph), share.gather(share.is_real(len(graph)))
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


def _prepare(distances: Array, share: Share) -> tuple[Array, Array]:
    n_blocks = 1 if share.axis_name is None else jax.lax.axis_size(share.axis_name)
    if distances.ndim != 2 or distances.shape[0] * n_blocks != distances.shape[1]:
        raise InputError(f"distances must be a square matrix, not of shape {distances.shape}.")
    distances = distances.astype(jnp.promote_types(distances.dtype, jnp.float32))
    return jax.lax.stop_gradient(distances), share.pairs(distances.shape)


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
