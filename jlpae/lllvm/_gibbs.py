"""A Gibbs sampler for the posterior of x, C and γ. x given C and C given x are exactly Gaussian.

Each draw is over-relaxed (Adler 1981): the new value is mean + ρ (old - mean) + √(1 - ρ²) noise.
For any ρ in (-1, 1) that leaves the conditional as it is. With ρ near -1 the chain keeps its
direction along the narrow ridge between x and C, where ρ = 0 would make it a slow random walk.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from jax.typing import ArrayLike

from jlpae.lllvm import _exact
from jlpae.lllvm import _problem as terms
from jlpae.lllvm._problem import DEFAULT_PRECISION, Prepared, edge_sums, require_float64, select

_RHO = -0.9
_MOVES_PER_ENTRY = 4  # of A
_STRIDE = 2.0  # in standard deviations of a shear, whose precision is about n (1 + d_y)

Pair = tuple[Array, Array]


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
    """Start a chain from a map, or from local maps. The arguments are those of `init`."""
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
    # The conditionals are EM's updates from a posterior with no spread.
    gamma, no_spread = jnp.minimum(state.gamma, max_gamma), jnp.zeros(())
    q = _exact.State(state.embedding, no_spread, state.maps, no_spread, state.alpha, gamma)
    linear, _, root = _exact.given_maps(q, problem)
    x = _draw(x_key, q.embedding.T[..., None], gamma * linear, root)
    linear, _, root = _exact.given_embedding(q._replace(embedding=x[..., 0].T), problem)
    maps = _draw(map_key, q.maps.transpose(2, 0, 1), gamma * linear, root)
    x, maps = reshape(shape_key, problem, x, maps, state.alpha)
    # Q as the roughness of Y less its mean, which loses no digits when Q is small.
    mean = problem.pseudo_inverse @ edge_sums(problem.laplacian, maps)[0](x) / 2
    misfit = terms.roughness(problem, problem.y - mean)
    gamma = jax.random.gamma(gamma_key, maps.shape[2] * problem.rank / 2) / misfit
    capped = jnp.minimum(gamma, max_gamma)
    new = GibbsState(x[..., 0].T, maps.transpose(1, 2, 0), state.alpha, capped)
    likelihood = terms.log_likelihood(problem, new.gamma, misfit)
    ok = jnp.isfinite(likelihood)
    return select(ok, new, state), GibbsInfo(likelihood, gamma > max_gamma, ~ok)


def _draw(key: Array, old: Array, linear: Array, root: Array) -> Array:
    """Each column of `old` anew, from the Gaussian whose precision has this Cholesky factor."""
    whitened = (1 - _RHO) * solve_triangular(root, jnp.vstack(linear), lower=True)
    whitened += (1 - _RHO**2) ** 0.5 * jax.random.normal(key, whitened.shape)
    return _RHO * old + solve_triangular(root, whitened, lower=True, trans="T").reshape(old.shape)


def reshape(key: Array, problem: Prepared, x: Array, maps: Array, alpha: Array) -> Pair:
    """Metropolis moves along x → Ax, C → CA⁻¹, which only the priors feel.

    The data pins x given C and C given x, so draws alone hardly change the map's scale or shear.
    Each move stretches one coordinate, or adds a multiple of one to another.
    """
    d, n, n_features = maps.shape
    x_energy = jnp.einsum("ric,sic->rs", x, terms.embedding_prior(problem, alpha) @ x)
    map_energy = jnp.einsum("ric,sic->rs", maps, problem.map_prior @ maps)

    def energy(a: Array) -> Array:
        inverse = jnp.linalg.inv(a)
        return (jnp.vdot(a, a @ x_energy) + jnp.vdot(inverse, map_energy @ inverse)) / 2

    def move(a: Array, draws: tuple[Array, ...]) -> tuple[Array, None]:
        entry, size, threshold = draws
        r, s = jnp.divmod(entry, d)
        proposal = a.at[r].add(a[s] * jnp.where(r == s, jnp.expm1(size), size))
        log_jacobian = jnp.where(r == s, n * (1 - n_features) * size, 0)
        return jnp.where(energy(proposal) - energy(a) - log_jacobian < threshold, proposal, a), None

    entries = jnp.arange(_MOVES_PER_ENTRY * d**2) % d**2
    size_key, threshold_key = jax.random.split(key)
    sizes = _STRIDE / (n * (1 + n_features)) ** 0.5 * jax.random.normal(size_key, entries.shape)
    thresholds = jax.random.exponential(threshold_key, entries.shape)
    a, _ = lax.scan(move, jnp.eye(d), (entries, sizes, thresholds))
    return jnp.einsum("rs,sic->ric", a, x), jnp.einsum("sr,sic->ric", jnp.linalg.inv(a), maps)
