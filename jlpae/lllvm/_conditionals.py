"""Draws of x given C and of C given x, both of which are exactly Gaussian.

Each draw is over-relaxed (Adler 1981): the new value is mean + ρ (old - mean) + √(1 - ρ²) noise.
For any ρ in (-1, 1) that leaves the conditional as it is. With ρ near -1 the chain keeps its
direction along the narrow ridge between x and C, where ρ = 0 would make it a slow random walk.

x is stacked as (d_x, n, 1), and C as (d_x, n, d_y).
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve, solve_triangular

from jlpae.lllvm._problem import Problem, apply_laplacian
from jlpae.lllvm._terms import embedding_linear, embedding_prior, map_linear


def draw_embedding(
    key: Array, problem: Problem, x: Array, maps: Array, alpha: Array, gamma: Array, rho: float
) -> Array:
    root = _cholesky(embedding_precision(problem, maps, alpha, gamma))
    linear = gamma * embedding_linear(problem, maps).ravel()
    whitened = (1 - rho) * solve_triangular(root, linear, lower=True)
    whitened += (1 - rho**2) ** 0.5 * jax.random.normal(key, linear.shape)
    return rho * x + solve_triangular(root, whitened, lower=True, trans="T").reshape(x.shape)


def draw_maps(
    key: Array, problem: Problem, x: Array, maps: Array, gamma: Array, rho: float
) -> Array:
    """Draw maps and data from the prior, and correct the maps by how far that data is off.

    LY is E / 2 plus noise of covariance L / 2γ. Conditioning on it factorises a matrix of n rows,
    where the maps' own precision has d_x n.
    """
    covariance = _map_prior_covariance(problem)
    normal = jax.random.normal(key, (len(maps) + 1, *problem.y.shape))
    coloured = (1 - rho**2) ** 0.5 * (problem.map_prior_root @ normal)
    from_prior = covariance @ coloured[1:]
    simulated = edge_sums(problem, x, from_prior) / 2 + coloured[0] / (2 * jnp.sqrt(gamma))
    gap = (1 - rho) * (problem.laplacian @ problem.y) - simulated
    weights = cho_solve((_cholesky(data_covariance(problem, x, gamma)), True), gap)
    return rho * maps + from_prior + covariance @ map_linear(problem, x, weights) / 2


def embedding_precision(problem: Problem, maps: Array, alpha: Array, gamma: Array) -> Array:
    """(γ/2) Φ₊(CCᵀ) plus the prior's, in the blocks on and over the diagonal only."""
    prior, centring = embedding_prior(problem, alpha), _centring(problem)
    middle = problem.pseudo_inverse, centring, problem.laplacian

    def block(r: int, s: int) -> Array:
        if s < r:
            return jnp.zeros_like(prior)
        likelihood = gamma / 2 * _sandwich(problem, middle, maps[r], maps[s], +1)
        return likelihood + prior if r == s else likelihood

    return jnp.block([[block(r, s) for s in range(len(maps))] for r in range(len(maps))])


def data_covariance(problem: Problem, x: Array, gamma: Array) -> Array:
    """The covariance of a column of LY given x, with the maps integrated out.

    LY sums to 0 on each piece. Those sums get a variance of 1, so that the matrix has an inverse.
    """
    centring, columns = _centring(problem), x[..., 0].T
    middle = _map_prior_covariance(problem), centring / 2, problem.laplacian / 2
    signal = _sandwich(problem, middle, columns, columns, -1) / 4
    return signal + problem.laplacian / (2 * gamma) + jnp.eye(len(signal)) - centring


def edge_sums(problem: Problem, x: Array, maps: Array) -> Array:
    """E, whose row i is Σⱼ ηᵢⱼ (Cᵢ + Cⱼ)(xᵢ - xⱼ)."""
    lap = problem.laplacian
    return lap @ (x * maps).sum(axis=0) + ((lap @ x) * maps - x * (lap @ maps)).sum(axis=0)


def misfit(problem: Problem, x: Array, maps: Array) -> Array:
    """Q, as the roughness of Y less its mean, which loses no digits when Q is small."""
    residual = problem.y - problem.pseudo_inverse @ edge_sums(problem, x, maps) / 2
    return jnp.vdot(residual, problem.laplacian @ residual)


def _sandwich(
    problem: Problem, middle: tuple[Array, Array, Array], a: Array, b: Array, sign: int
) -> Array:
    """The sum of F(a) M F(b)ᵀ over the columns of a and b, given `middle` = M, LM = ML and LML.

    F(a) = L diag(a) ± (diag(a) L - diag(La)) takes x to E if a is a column of the maps (+), and
    the maps to E if a is a coordinate (-). With M = K and +, this is Φ₊(abᵀ). Knowing the factors
    a and b halves the products with L that `phi` needs.
    """
    m, lm, lml = middle
    left = functools.partial(apply_laplacian, problem)
    la, lb = problem.laplacian @ a, problem.laplacian @ b
    plain, rough_a, rough_b = a @ b.T, la @ b.T, a @ lb.T
    before_l = left(m * plain) + sign * (lm * plain - m * rough_a)
    after_l = left(sign * (lm * plain - m * rough_b))
    return left(before_l.T).T + after_l + lml * plain - lm * (rough_a + rough_b) + m * (la @ lb.T)


def _map_prior_covariance(problem: Problem) -> Array:
    """(εZ + 2L)⁻¹."""
    sizes = problem.same_piece.sum(axis=1)
    return problem.pseudo_inverse / 2 + problem.same_piece / (problem.epsilon * sizes**2)


def _centring(problem: Problem) -> Array:
    """LK, which takes each piece's mean away."""
    return jnp.eye(len(problem.y)) - problem.same_piece / problem.same_piece.sum(axis=1)


def _cholesky(matrix: Array) -> Array:
    """From the upper triangle, which LAPACK's column order reads with no transposed copy."""
    return lax.linalg.cholesky(matrix.T, symmetrize_input=False)
