"""The data and the graph as the exact solver and the sampler hold them: dense, and in float64."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.sparse import csgraph

from jlpae._support.compat import enable_x64
from jlpae._support.errors import InputError, check_number
from jlpae.lllvm._graph import Graph, as_graph, pieces_of
from jlpae.lllvm._settings import DEFAULT_PRECISION

# Neighbour lists are padded to a multiple of this, so that similar graphs share a compilation.
_SLOTS = 6


class Prepared(NamedTuple):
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


def prepare(y: Any, graph: Any, *, epsilon: float = DEFAULT_PRECISION) -> Prepared:
    """Check the data and the graph, and factorise the graph's Laplacian. Call it outside `jit`.

    `y` (n, d_y) is used as it is. Centre it and divide it by its largest magnitude first, or the
    priors' fixed weights may collapse the map. `graph` is a symmetric (n, n) matrix of 0 and 1,
    dense or sparse, whose diagonal is ignored. `epsilon` is ε, as in `Settings`.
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
    laplacian = csgraph.laplacian(graph.toarray())
    pieces = pieces_of(graph)
    sizes = np.bincount(pieces)
    same_piece = (pieces[:, None] == pieces).astype(np.float64)
    averaging = same_piece / sizes[pieces]
    positive = np.linalg.eigvalsh(laplacian)[len(sizes) :]
    # Unlike εZ + 2L itself, this has a Cholesky factor however small ε is.
    root, size = np.linalg.cholesky(laplacian + averaging), sizes[pieces, None]
    root_means = averaging @ root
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
    return Prepared(**jax.device_put(fields))


def float64_device() -> jax.Device:
    chosen = jax.config.values["jax_default_device"]
    if not isinstance(chosen, jax.Device):  # None, or the name of a platform
        chosen = jax.local_devices(backend=chosen)[0]
    return jax.local_devices(backend="cpu")[0] if chosen.platform == "tpu" else chosen


@contextlib.contextmanager
def float64() -> Iterator[None]:
    """Compute in float64 within a ``with`` block, on any version of JAX.

    It affects this thread alone, and must be entered outside `jax.jit`. A TPU has no fast float64,
    so there the block runs on the CPU.
    """
    with enable_x64(True), jax.default_device(float64_device()):
        yield


def require_float64() -> None:
    if jax.dtypes.canonicalize_dtype(jnp.float64) != jnp.float64:
        raise RuntimeError(
            "The LL-LVM functions need float64. Call them inside "
            "`with jlpae.lllvm.float64():`, which must be entered outside jit."
        )


def select(condition: Array, if_true: Any, if_false: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def embedding_prior(problem: Prepared, alpha: Array) -> Array:
    """The prior precision of each coordinate of x."""
    return alpha * jnp.eye(len(problem.y)) + 2 * problem.laplacian


def map_prior(problem: Prepared) -> Array:
    """The prior precision of each entry of the local maps."""
    return problem.epsilon * problem.same_piece + 2 * problem.laplacian


def map_linear(problem: Prepared, x: Array, y: Array) -> Array:
    """The H (d_x, n, d_y) for which ⟨y, E⟩ = ⟨C, H⟩."""
    lap = problem.laplacian
    return x * (lap @ y) - lap @ (x * y) + (lap @ x) * y


def centring(problem: Prepared) -> Array:
    """LK, which takes each piece's mean away."""
    return jnp.eye(len(problem.y)) - problem.same_piece / problem.same_piece.sum(axis=1)


def sandwich(
    problem: Prepared, middle: tuple[Array, ...], moment: tuple[Array, ...], signs: tuple[int, int]
) -> Array:
    """The expectation of F(a) M F(b)ᵀ, where F(a) = L diag(a) + s diag(a) L + t diag(La).

    `middle` is M, LM = ML and LML. `moment` is the expectation W of abᵀ, LW, WL and LWL. For a
    column of the maps and (s, t) = (1, -1), F takes x to E. For a coordinate and (-1, 1), it takes
    the maps to E, and (-1, -1) gives minus the transpose of that.
    """
    (m, lm, lml), (w, lw, wl, lwl), (s, t) = middle, moment, signs
    left = functools.partial(apply_laplacian, problem)
    before_l = left(m * w) + s * lm * w + t * m * lw
    after_l = left(s * lm * w + t * m * wl)
    return left(before_l.T).T + after_l + lml * w + s * t * lm * (lw + wl) + m * lwl


def apply_laplacian(problem: Prepared, w: Array) -> Array:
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
