"""A Gibbs sampler for the posterior of x, C and γ. x given C and C given x are exactly Gaussian.

Each draw is over-relaxed (Adler 1981): the new value is mean + ρ (old - mean) + √(1 - ρ²) noise.
For any ρ in (-1, 1) that leaves the conditional as it is. With ρ near -1 the chain keeps its
direction along the narrow ridge between x and C, where ρ = 0 would make it a slow random walk.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve, solve_triangular
from jax.typing import ArrayLike

from jlpae.lllvm import _exact
from jlpae.lllvm import _problem as dense
from jlpae.lllvm._problem import Prepared, require_float64, select
from jlpae.lllvm._settings import DEFAULT_PRECISION
from jlpae.lllvm._terms import edge_sums, log_likelihood, roughness

_RHO = -0.9
_MOVES_PER_ENTRY = 4  # of A
_STRIDE = 2.0  # in standard deviations of a shear, whose precision is about n (1 + d_y)

Pair = tuple[Array, Array]
# It reads the lower triangle. Given a transpose, LAPACK's column order needs no copy.
_cholesky = functools.partial(lax.linalg.cholesky, symmetrize_input=False)


class GibbsState(NamedTuple):
    """One draw: `embedding` (n, d_x), `maps` (n, d_y, d_x), and the scalars `alpha` and `gamma`."""

    embedding: Array
    maps: Array
    alpha: Array
    gamma: Array


class GibbsInfo(NamedTuple):
    """What a sweep reports: log p(y | x, C, γ) of the new draw, and two flags.

    `capped` says that `max_gamma` held γ down, so that the sweep does not sample the posterior.
    `failed` says that a factorisation failed. The step then returns the state that it was given.
    """

    log_likelihood: Array
    capped: Array
    failed: Array


def gibbs_init(
    problem: Prepared,
    embedding: ArrayLike | None = None,
    *,
    maps: ArrayLike | None = None,
    alpha: ArrayLike = DEFAULT_PRECISION,
    gamma: ArrayLike | None = None,
) -> GibbsState:
    """Start a chain from a layout, or from local maps. The arguments are those of `init`."""
    start = _exact.init(problem, embedding, maps=maps, alpha=alpha, gamma=gamma)
    return GibbsState(start.embedding, start.maps, start.alpha, start.gamma)


def gibbs_step(
    key: Array, state: GibbsState, problem: Prepared, *, max_gamma: ArrayLike = jnp.inf
) -> tuple[GibbsState, GibbsInfo]:
    """One sweep: draw x, then C, then the map's scale and shear, and then γ. α stays as it is.

    The likelihood ignores rotations of the map, so centre the draws and rotate them onto each other
    before you average them. γ has the prior 1/γ.

    `max_gamma` is for annealing. With many columns, a chain stays in the optimum nearest to its
    start, unless γ is first held low and then let rise. Discard the sweeps that were `capped`.
    """
    require_float64()
    x_key, map_key, shape_key, gamma_key = jax.random.split(key, 4)
    x, maps = state.embedding.T[..., None], state.maps.transpose(2, 0, 1)
    gamma = jnp.minimum(state.gamma, max_gamma)
    x = draw_embedding(x_key, problem, x, maps, state.alpha, gamma)
    maps = draw_maps(map_key, problem, x, maps, gamma)
    x, maps = reshape(shape_key, problem, x, maps, state.alpha)
    # Q as the roughness of Y less its mean, which loses no digits when Q is small.
    mean = problem.pseudo_inverse @ edge_sums(problem.laplacian, maps)[0](x) / 2
    misfit = roughness(problem, problem.y - mean)
    gamma = jax.random.gamma(gamma_key, maps.shape[2] * problem.rank / 2) / misfit
    new = GibbsState(
        x[..., 0].T, maps.transpose(1, 2, 0), state.alpha, jnp.minimum(gamma, max_gamma)
    )
    likelihood = log_likelihood(problem, new.gamma, misfit)
    ok = jnp.isfinite(likelihood)
    return select(ok, new, state), GibbsInfo(likelihood, gamma > max_gamma, ~ok)


def draw_embedding(
    key: Array, problem: Prepared, x: Array, maps: Array, alpha: Array, gamma: Array
) -> Array:
    root = _cholesky(embedding_precision(problem, maps, alpha, gamma).T)
    linear = gamma * edge_sums(problem.laplacian, maps)[1](problem.y).ravel()
    whitened = (1 - _RHO) * solve_triangular(root, linear, lower=True)
    whitened += (1 - _RHO**2) ** 0.5 * jax.random.normal(key, linear.shape)
    return _RHO * x + solve_triangular(root, whitened, lower=True, trans="T").reshape(x.shape)


def draw_maps(key: Array, problem: Prepared, x: Array, maps: Array, gamma: Array) -> Array:
    """Draw maps and data from the prior, and correct the maps by how far that data is off.

    LY is E / 2 plus noise of covariance L / 2γ. Conditioning on it factorises a matrix of n rows,
    where the maps' own precision has d_x n.
    """
    covariance = _map_prior_covariance(problem)
    normal = jax.random.normal(key, (len(maps) + 1, *problem.y.shape))
    coloured = (1 - _RHO**2) ** 0.5 * (problem.map_prior_root @ normal)
    from_prior = covariance @ coloured[1:]
    push, _ = edge_sums(problem.laplacian, from_prior)
    simulated = push(x) / 2 + coloured[0] / (2 * jnp.sqrt(gamma))
    gap = (1 - _RHO) * (problem.laplacian @ problem.y) - simulated
    weights = cho_solve((_cholesky(data_covariance(problem, x, gamma).T), True), gap)
    return _RHO * maps + from_prior + covariance @ dense.map_linear(problem, x, weights) / 2


def embedding_precision(problem: Prepared, maps: Array, alpha: Array, gamma: Array) -> Array:
    """(γ/2) Φ₊(CCᵀ) plus the prior's, in the blocks on and over the diagonal only."""
    prior = dense.embedding_prior(problem, alpha)
    middle = problem.pseudo_inverse, dense.centring(problem), problem.laplacian

    def block(r: int, s: int) -> Array:
        if s < r:
            return jnp.zeros_like(prior)
        moment = _moment(problem, maps[r], maps[s])
        likelihood = gamma / 2 * dense.sandwich(problem, middle, moment, (1, -1))
        return likelihood + prior if r == s else likelihood

    return jnp.block([[block(r, s) for s in range(len(maps))] for r in range(len(maps))])


def data_covariance(problem: Prepared, x: Array, gamma: Array) -> Array:
    """The covariance of a column of LY given x, with the maps integrated out.

    LY sums to 0 on each piece. Those sums get a variance of 1, so that the matrix has an inverse.
    """
    centring, columns = dense.centring(problem), x[..., 0].T
    middle = _map_prior_covariance(problem), centring / 2, problem.laplacian / 2
    signal = dense.sandwich(problem, middle, _moment(problem, columns, columns), (-1, 1)) / 4
    return signal + problem.laplacian / (2 * gamma) + jnp.eye(len(signal)) - centring


def reshape(key: Array, problem: Prepared, x: Array, maps: Array, alpha: Array) -> Pair:
    """Metropolis moves along x → Ax, C → CA⁻¹, which only the priors feel.

    The data pins x given C and C given x, so draws alone hardly change the map's scale or shear.
    Each move stretches one coordinate, or adds a multiple of one to another.
    """
    d, n, n_features = maps.shape
    x_energy = jnp.einsum("ric,sic->rs", x, dense.embedding_prior(problem, alpha) @ x)
    map_energy = jnp.einsum("ric,sic->rs", maps, dense.map_prior(problem) @ maps)
    identity = jnp.eye(d)

    def energy(a: Array, inverse: Array) -> Array:
        return (jnp.vdot(a, a @ x_energy) + jnp.vdot(inverse, map_energy @ inverse)) / 2

    def move(pair: Pair, draws: tuple[Array, ...]) -> tuple[Pair, None]:
        entry, size, threshold = draws
        r, s = jnp.divmod(entry, d)
        unit, stretches = jnp.outer(identity[r], identity[s]), r == s
        forth = identity + unit * jnp.where(stretches, jnp.expm1(size), size)
        back = identity + unit * jnp.where(stretches, jnp.expm1(-size), -size)
        proposal = forth @ pair[0], pair[1] @ back
        log_jacobian = jnp.where(stretches, n * (1 - n_features) * size, 0)
        accepted = energy(*proposal) - energy(*pair) - log_jacobian < threshold
        return select(accepted, proposal, pair), None

    entries = jnp.arange(_MOVES_PER_ENTRY * d**2) % d**2
    size_key, threshold_key = jax.random.split(key)
    sizes = _STRIDE / (n * (1 + n_features)) ** 0.5 * jax.random.normal(size_key, entries.shape)
    thresholds = jax.random.exponential(threshold_key, entries.shape)
    (a, inverse), _ = lax.scan(move, (identity, identity), (entries, sizes, thresholds))
    return jnp.einsum("rs,sic->ric", a, x), jnp.einsum("sr,sic->ric", inverse, maps)


def _moment(problem: Prepared, a: Array, b: Array) -> tuple[Array, ...]:
    """For `sandwich`. Knowing the factors of W = abᵀ halves its products with L."""
    la, lb = problem.laplacian @ a, problem.laplacian @ b
    return a @ b.T, la @ b.T, a @ lb.T, la @ lb.T


def _map_prior_covariance(problem: Prepared) -> Array:
    """(εZ + 2L)⁻¹."""
    sizes = problem.same_piece.sum(axis=1)
    return problem.pseudo_inverse / 2 + problem.same_piece / (problem.epsilon * sizes**2)
