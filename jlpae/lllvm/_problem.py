"""What stays fixed during an exact or sampled fit: the data, and what is needed of the graph."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlpae._support.errors import InputError, check_number
from jlpae.lllvm._graph import Graph, as_graph, laplacian_of, piece_means, pieces_of
from jlpae.lllvm._settings import DEFAULT_PRECISION

# Neighbour lists are padded to a multiple of this, so that similar graphs share a compilation.
_SLOTS = 6


class Problem(NamedTuple):
    """The data and the graph, as `prepare` returns them. Its fields may change between releases."""

    y: Array  # (n, d_y)
    laplacian: Array  # L
    pseudo_inverse: Array  # K = L⁺
    eigenvalues: Array  # of L; exactly 0 once for each piece
    same_piece: Array  # Z
    epsilon: Array
    rank: Array  # of L: rows less pieces
    log_det_map_prior: Array  # log |εZ + 2L|
    map_prior_root: Array  # times its transpose, εZ + 2L
    neighbors: Array | None  # (groups, _SLOTS, n), padded with the row itself; None if dense


def prepare(y: Any, graph: Any, *, epsilon: float = DEFAULT_PRECISION) -> Problem:
    """Check the data and the graph, and factorise the graph's Laplacian. Call it outside `jit`.

    Parameters
    ----------
    y : array (n, d_y)
        Used as it is. Centre it and divide it by its largest magnitude first: the priors have
        fixed weights, and on much larger numbers the coordinates collapse to 0.
    graph : array or SciPy sparse matrix (n, n)
        Symmetric, of 0 and 1. The diagonal is ignored.
    epsilon : float
        ε, the prior precision of the sum of the local maps, and of the sum of the rows.

    Returns
    -------
    Problem
    """
    require_float64()
    check_number("epsilon", epsilon)
    y = np.array(y, np.float64)
    if y.ndim != 2 or not y.size:
        raise InputError(f"y must have shape (n, d_y), not {y.shape}.")
    if not np.isfinite(y).all():
        raise InputError("y holds NaN or infinity.")
    graph = as_graph(graph, len(y))
    i, j = graph.nonzero()
    if (y[i] == y[j]).all():
        raise InputError("All rows of y that the graph joins are equal: there is nothing to map.")
    laplacian = laplacian_of(graph).toarray()
    pieces = pieces_of(graph)
    sizes = np.bincount(pieces)
    same_piece = (pieces[:, None] == pieces).astype(np.float64)
    averaging = same_piece / sizes[pieces]
    positive = np.linalg.eigvalsh(laplacian)[len(sizes) :]
    # Unlike εZ + 2L itself, this has a Cholesky factor however small ε is.
    root, size = np.linalg.cholesky(laplacian + averaging), sizes[pieces, None]
    root_means = piece_means(root, pieces)[pieces]
    fields = {
        "y": y,
        "laplacian": laplacian,
        "pseudo_inverse": np.linalg.inv(laplacian + averaging) - averaging,
        "eigenvalues": np.r_[np.zeros(len(sizes)), positive],
        "same_piece": same_piece,
        "epsilon": np.float64(epsilon),
        "rank": np.float64(len(positive)),
        "log_det_map_prior": np.log(epsilon * sizes).sum() + np.log(2 * positive).sum(),
        "map_prior_root": np.sqrt(2) * (root - root_means) + np.sqrt(epsilon * size) * root_means,
        "neighbors": _neighbor_table(graph),
    }
    return Problem(**jax.device_put(fields))


def require_float64() -> None:
    if jax.dtypes.canonicalize_dtype(jnp.float64) != jnp.float64:
        raise RuntimeError(
            "The LL-LVM functions need float64. Call them inside "
            "`with jlpae.lllvm.float64():`, which must be entered outside jit."
        )


def apply_laplacian(problem: Problem, w: Array) -> Array:
    """L w for w of shape (n, m)."""
    if problem.neighbors is None:
        return problem.laplacian @ w

    # Whole rows gathered a few at a time fuse into one pass over memory. One gather of all the
    # neighbours, followed by a sum, is slower than the dense product.
    def add_group(total: Array, group: Array) -> tuple[Array, None]:
        rows = (w.at[slot].get(mode="promise_in_bounds") for slot in group)
        return total + (_SLOTS * w - sum(rows)), None

    return jax.lax.scan(add_group, jnp.zeros_like(w), problem.neighbors)[0]


def _neighbor_table(graph: Graph) -> np.ndarray | None:
    n = graph.shape[0]
    width = -(-np.diff(graph.indptr).max() // _SLOTS) * _SLOTS
    if n < 200 or n < 6 * width:  # the dense product is then as fast, and compiles faster
        return None
    table = np.tile(np.arange(n, dtype=np.int32), (width, 1))
    i, j = graph.nonzero()
    table[np.arange(len(i)) - graph.indptr[i], i] = j
    return table.reshape(-1, _SLOTS, n)
