"""The terms of the log density that the three solvers share, for arrays of JAX or of NumPy.

The symbols are those of docs/lllvm.md. All is stacked by latent coordinate: x is (d_x, n, 1), and C
is (d_x, n, d_y). A `problem` is that of the dense solvers or of the sparse one.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

Operator = Callable[[Any], Any]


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
