"""The terms of the log density that variational EM and the sampler share.

The symbols are those of docs/lllvm.md. x is stacked as (d_x, n, 1), and C as (d_x, n, d_y).
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jlpae.lllvm._problem import Problem


def embedding_prior(problem: Problem, alpha: Array) -> Array:
    """The prior precision of each coordinate of x."""
    return alpha * jnp.eye(len(problem.y)) + 2 * problem.laplacian


def map_prior(problem: Problem) -> Array:
    """The prior precision of each entry of the local maps."""
    return problem.epsilon * problem.same_piece + 2 * problem.laplacian


def embedding_linear(problem: Problem, maps: Array) -> Array:
    """The b (d_x, n) for which ⟨Y, E⟩ = ⟨x, b⟩."""
    y, lap = problem.y, problem.laplacian
    return (
        (maps * (lap @ y)).sum(axis=2)
        + (maps * y).sum(axis=2) @ lap
        - ((lap @ maps) * y).sum(axis=2)
    )


def map_linear(problem: Problem, x: Array, y: Array) -> Array:
    """The H (d_x, n, d_y) for which ⟨y, E⟩ = ⟨C, H⟩."""
    lap = problem.laplacian
    return x * (lap @ y) - lap @ (x * y) + (lap @ x) * y


def log_likelihood(problem: Problem, gamma: Array, misfit: Array) -> Array:
    """log p(y | C, x, γ) with every constant, from the misfit Q."""
    y, (n, n_features) = problem.y, problem.y.shape
    log_det_y = problem.log_det_map_prior + problem.rank * jnp.log(gamma)
    return (
        -gamma * misfit
        - problem.epsilon / 2 * jnp.vdot(y, problem.same_piece @ y)
        + n_features / 2 * (log_det_y - n * jnp.log(2 * jnp.pi))
    )


def roughness(problem: Problem, values: Array) -> Array:
    return jnp.vdot(values, problem.laplacian @ values)


def select(condition: Array, if_true: Any, if_false: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)
