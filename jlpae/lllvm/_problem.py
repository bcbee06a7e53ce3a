"""What all solvers share: the priors, the data and graph in float64, and the log density's terms.

The symbols are those of docs/lllvm.md. x is stacked as (d_x, n, 1), and C as (d_x, n, d_y). What
takes any `problem` also takes the sparse solver's, with NumPy's arrays.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse
from scipy.sparse import csgraph

from jlpae._support.compat import enable_x64
from jlpae._support.errors import InputError, check_choice, check_integer, check_number
from jlpae.lllvm._graph import as_graph, pieces_of

DEFAULT_PRECISION = 1e-3  # the authors' α and ε, which they chose for 400 rows

Operator = Callable[[Any], Any]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The priors of `jlpae.LLLVM`, and how hard its solvers try.

    Parameters
    ----------
    data_scale : float or None
        The centred data's largest magnitude, as the model sees it. None is 1 up to 400 rows.
        Beyond, it grows as far as needed to keep neighbours 0.25 apart, and at most to n / 400.
    alpha, epsilon : float or None
        α pulls the coordinates towards 0, and ε the sum of the local maps. None is 0.001 up to 400
        rows. Beyond, α falls as 1/n, as the graph's lowest frequencies do, and ε as 1/n², which
        keeps the prior on the maps' average the same.
    learn_alpha : bool
        Update α in every step. Only the exact solver can.
    anneal : bool
        Let the exact solver also try a fit in which γ starts low, and keep the higher ELBO.
    n_chains : int
        Of the sampler.
    """

    data_scale: float | None = None
    alpha: float | None = None
    epsilon: float | None = None
    learn_alpha: bool = False
    anneal: bool = True
    n_chains: int = 3

    def __post_init__(self) -> None:
        check_choice("learn_alpha", self.learn_alpha, (False, True))
        check_choice("anneal", self.anneal, (False, True))
        check_integer("n_chains", self.n_chains)
        for name in ("data_scale", "alpha", "epsilon"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name))


class Prepared(NamedTuple):
    """The data and the graph, as `prepare` returns them. Its fields may change between releases."""

    y: Array  # (n, d_y)
    laplacian: Array  # L
    cells: tuple[Array, Array, Array]  # L as CSR; not a `BCSR`, which `vmap` could not unstack
    pseudo_inverse: Array  # K = L⁺
    eigenvalues: Array  # of L; exactly 0 once for each piece
    same_piece: Array  # Z
    centring: Array  # LK, which takes each piece's mean away
    epsilon: Array
    rank: Array  # of L: rows less pieces
    map_prior: Array  # εZ + 2L, the precision of each entry of the local maps
    log_det_map_prior: Array


def prepare(y: Any, graph: Any, *, epsilon: float = DEFAULT_PRECISION) -> Prepared:
    """Check the data and the graph, and factorise the graph's Laplacian. Call it outside `jit`.

    `y` (n, d_y) is used as it is. Centre it and divide it by its largest magnitude first, or the
    priors' fixed weights may collapse the map. `graph` is a symmetric (n, n) matrix of 0 and 1,
    dense or sparse, whose diagonal is ignored. `epsilon` is ε, as in `Settings`.
    """
    require_float64()
    check_number("epsilon", epsilon)
    y = np.array(y, np.float64)
    if y.ndim != 2 or not y.size or not np.isfinite(y).all():
        raise InputError(f"y must have shape (n, d_y), and no NaN or infinity. It has {y.shape}.")
    graph = as_graph(graph, len(y))
    i, j = graph.nonzero()
    if (y[i] == y[j]).all():
        raise InputError("graph has no edges, or all rows of y that it joins are equal.")
    laplacian = csgraph.laplacian(graph.toarray())
    pieces = pieces_of(graph)
    sizes = np.bincount(pieces)
    same_piece = (pieces[:, None] == pieces).astype(np.float64)
    averaging = same_piece / sizes[pieces]
    positive = np.linalg.eigvalsh(laplacian)[len(sizes) :]
    # Padded to a power of 2, so that similar graphs share a compilation.
    cells = sparse.csr_array(laplacian)
    spare = 2 ** cells.nnz.bit_length() - cells.nnz
    fields = {
        "y": y,
        "laplacian": laplacian,
        "cells": (np.pad(cells.data, (0, spare)), np.pad(cells.indices, (0, spare)), cells.indptr),
        "pseudo_inverse": np.linalg.inv(laplacian + averaging) - averaging,
        "eigenvalues": np.r_[np.zeros(len(sizes)), positive],
        "same_piece": same_piece,
        "centring": np.eye(len(y)) - averaging,
        "epsilon": np.float64(epsilon),
        "rank": np.float64(len(positive)),
        "map_prior": epsilon * same_piece + 2 * laplacian,
        "log_det_map_prior": np.log(epsilon * sizes).sum() + np.log(2 * positive).sum(),
    }
    return Prepared(**jax.device_put(fields))


@contextlib.contextmanager
def float64() -> Iterator[None]:
    """Compute in float64 within a ``with`` block, on any version of JAX.

    It affects this thread alone, and must be entered outside `jax.jit`. A TPU has no fast float64,
    so there the block runs on the CPU.
    """
    chosen = jax.config.values["jax_default_device"]
    if not isinstance(chosen, jax.Device):  # None, or the name of a platform
        chosen = jax.local_devices(backend=chosen)[0]
    device = jax.local_devices(backend="cpu")[0] if chosen.platform == "tpu" else chosen
    with enable_x64(True), jax.default_device(device):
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


def times(matrix: Any, stacked: Any) -> Any:
    """The product with each block. SciPy's takes one at a time."""
    if isinstance(matrix, jax.Array):
        return matrix @ stacked
    return np.stack([matrix @ block for block in stacked])


def edge_sums(laplacian: Any, maps: Any) -> tuple[Operator, Operator]:
    """E as a function of x, whose row i is Σⱼ ηᵢⱼ (Cᵢ + Cⱼ)(xᵢ - xⱼ), and its transpose."""
    rough = times(laplacian, maps)

    def push(x: Any) -> Any:
        return laplacian @ (x * maps).sum(0) + (times(laplacian, x) * maps - x * rough).sum(0)

    def pull(e: Any) -> Any:
        direct = (maps * (laplacian @ e) - rough * e).sum(2, keepdims=True)
        return direct + times(laplacian, (maps * e).sum(2, keepdims=True))

    return push, pull


def scaled_start(problem: Any, x: Any) -> Any:
    """A layout (n, d_x), centred on each piece and at the scale that the prior expects."""
    x = x - problem.same_piece @ x / (problem.same_piece @ np.ones((len(x), 1)))
    energy = 2 * roughness(problem, x)
    return x * (x.size / (energy + (energy == 0))) ** 0.5


def best_gamma(problem: Any, misfit: Any) -> Any:
    return problem.y.shape[1] * problem.rank / (2 * misfit)


def log_likelihood(problem: Any, gamma: Any, misfit: Any) -> Any:
    """log p(y | C, x, γ) with every constant, from the misfit Q."""
    y, (n, n_features) = problem.y, problem.y.shape
    log_det_y = problem.log_det_map_prior + problem.rank * y.__array_namespace__().log(gamma)
    return (
        -gamma * misfit
        - problem.epsilon / 2 * (y * (problem.same_piece @ y)).sum()
        + n_features / 2 * (log_det_y - n * np.log(2 * np.pi))
    )


def roughness(problem: Any, values: Any) -> Any:
    return (values * (problem.laplacian @ values)).sum()


def stacked(state: Any) -> tuple[Any, Any]:
    """The x and C of a state, coordinate by coordinate."""
    return state.embedding.T[..., None], state.maps.transpose(2, 0, 1)
