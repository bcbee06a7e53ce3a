"""Variational EM with full covariances.

The symbols are those of docs/lllvm.md. The second moments R and S have d_x × d_x blocks of n × n.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.sparse import BCSR
from jax.scipy.linalg import cho_solve
from jax.typing import ArrayLike

from jlpae._support.errors import InputError, check_number
from jlpae.lllvm import _problem as terms
from jlpae.lllvm._problem import DEFAULT_PRECISION, Prepared, require_float64, select


class State(NamedTuple):
    """The posterior q(x) q(C), α of the prior on x, and the noise precision γ.

    Attributes
    ----------
    embedding, maps : array (n, d_x), array (n, d_y, d_x)
        The means of x and of C.
    embedding_covariance : array (d_x n, d_x n)
        Entry ``r * n + i`` is coordinate r of row i. It includes the variance of a shift of all
        rows together, 1 / (n α), about which the data says nothing.
    map_covariance : array (d_x n, d_x n)
        In the same order; the d_y rows of the maps are independent and share it.
    """

    embedding: Array
    embedding_covariance: Array
    maps: Array
    map_covariance: Array
    alpha: Array
    gamma: Array


class StepInfo(NamedTuple):
    """What a step reports: ``elbo = expected_log_likelihood - kl_embedding - kl_maps``.

    `failed` is true if a Cholesky factorisation failed or a number overflowed. The step then
    returns the state that it was given, and an ELBO of -∞.
    """

    elbo: Array
    expected_log_likelihood: Array
    kl_embedding: Array
    kl_maps: Array
    failed: Array


def init(
    problem: Prepared,
    embedding: ArrayLike | None = None,
    *,
    maps: ArrayLike | None = None,
    alpha: ArrayLike = DEFAULT_PRECISION,
    gamma: ArrayLike | None = None,
) -> State:
    """Start from a map of the rows, or from their local maps.

    `problem` is the result of `prepare`. q(x) has no spread yet, so the ELBO is -∞ until the first
    step.

    Parameters
    ----------
    embedding : array (n, d_x), optional
        At any scale, such as Isomap's. q(C) is fitted to it.
    maps : array (n, d_y, d_x), optional
        Instead: the mean of q(C). Standard normal draws and ``gamma=1`` are the authors' start.
    alpha, gamma : float
        γ defaults to the best value for maps of zero.
    """
    require_float64()
    n, n_features = problem.y.shape
    if (embedding is None) == (maps is None):
        raise InputError("Give init either an embedding or maps.")
    if gamma is None:
        gamma = terms.best_gamma(problem, terms.roughness(problem, problem.y))
    for name, value in [("alpha", alpha), ("gamma", gamma)]:
        if not isinstance(value, jax.Array):
            check_number(name, value)
    alpha, gamma = jnp.asarray(alpha, jnp.float64), jnp.asarray(gamma, jnp.float64)
    if maps is not None:
        maps = _start("maps", maps, (n, n_features))
        x = jnp.zeros((n, maps.shape[2]))
        return State(x, jnp.zeros((x.size, x.size)), maps, jnp.eye(x.size), alpha, gamma)
    x = terms.scaled_start(problem, _start("embedding", embedding, (n,)))
    maps = jnp.zeros((n, n_features, x.shape[1]))
    state = State(x, jnp.zeros((x.size, x.size)), maps, jnp.eye(x.size), alpha, gamma)
    fitted, log_det, _ = update_maps(state, problem)
    # Only a step can report a failure, and an infinite γ makes the first one do so.
    return select(jnp.isfinite(log_det), fitted, state._replace(gamma=jnp.array(jnp.inf)))


def step(state: State, problem: Prepared, *, learn_alpha: bool = False) -> tuple[State, StepInfo]:
    """Update q(x), q(C), γ and optionally α, in that order. None of them lowers the ELBO.

    `learn_alpha` is static.
    """
    require_float64()
    new, log_det_x = update_embedding(state, problem)
    new, log_det_c, misfit = update_maps(new, problem)
    new = new._replace(gamma=terms.best_gamma(problem, misfit))
    if learn_alpha:
        new = update_alpha(new, problem)
    likelihood, kl_x, kl_c = _elbo_terms(new, problem, misfit, log_det_x, log_det_c)
    ok = jnp.isfinite(likelihood - kl_x - kl_c)
    likelihood, kl_x, kl_c = select(ok, (likelihood, kl_x, kl_c), (-jnp.inf, jnp.inf, jnp.inf))
    return select(ok, new, state), StepInfo(likelihood - kl_x - kl_c, likelihood, kl_x, kl_c, ~ok)


def elbo(state: State, problem: Prepared) -> Array:
    """The lower bound on log p(y | graph, α, γ) in nats, with every constant, for any state.

    `step` reports the same number at no extra cost.
    """
    require_float64()
    misfit = _misfit(state, problem, *given_embedding(state, problem)[:2])
    covariances = state.embedding_covariance, state.map_covariance
    log_dets = (jnp.linalg.slogdet(covariance)[1] for covariance in covariances)
    likelihood, kl_x, kl_c = _elbo_terms(state, problem, misfit, *log_dets)
    return likelihood - kl_x - kl_c


def update_embedding(state: State, problem: Prepared) -> tuple[State, Array]:
    """The best q(x) for this q(C), and log |Σx|."""
    linear, _, root = given_maps(state, problem)
    mean, covariance, log_det = _gaussian(state.gamma * linear, root)
    return state._replace(embedding=mean[..., 0].T, embedding_covariance=covariance), log_det


def update_maps(state: State, problem: Prepared) -> tuple[State, Array, Array]:
    """The best q(C) for this q(x), log |ΣC|, and the misfit Q that results."""
    linear, quadratic, root = given_embedding(state, problem)
    mean, covariance, log_det = _gaussian(state.gamma * linear, root)
    state = state._replace(maps=mean.transpose(1, 2, 0), map_covariance=covariance)
    return state, log_det, _misfit(state, problem, linear, quadratic)


def update_alpha(state: State, problem: Prepared) -> State:
    """Solve Σ_k 1 / (α + 2 λ_k) = tr R / d_x by bisection of log α."""
    n, d = state.embedding.shape
    target = (jnp.trace(state.embedding_covariance) + (state.embedding**2).sum()) / d

    def halve(_: int, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = jnp.sqrt(bounds[0] * bounds[1])
        too_small = (1 / (middle + 2 * problem.eigenvalues)).sum() > target
        return jnp.where(too_small, middle, bounds[0]), jnp.where(too_small, bounds[1], middle)

    alpha, _ = lax.fori_loop(0, 60, halve, ((n - problem.rank) / target, n / target))
    return state._replace(alpha=alpha)


def given_maps(state: State, problem: Prepared) -> tuple[Array, Array, Array]:
    """The misfit's linear and quadratic terms in x, and the Cholesky factor of x's precision."""
    maps, prior = state.maps.transpose(2, 0, 1), terms.embedding_prior(problem, state.alpha)
    linear = terms.edge_sums(problem.laplacian, maps)[1](problem.y)
    quadratic = phi(problem, maps, state.map_covariance, +1)
    return linear, quadratic, _root(state, quadratic, prior)


def given_embedding(state: State, problem: Prepared) -> tuple[Array, Array, Array]:
    """The same for C. The two terms are H and Φ₋(R)."""
    x, y, lap = state.embedding.T[..., None], problem.y, problem.laplacian
    linear = x * (lap @ y) - lap @ (x * y) + (lap @ x) * y
    quadratic = phi(problem, x, state.embedding_covariance, -1)
    return linear, quadratic, _root(state, quadratic, problem.map_prior)


def phi(problem: Prepared, mean: Array, covariance: ArrayLike, sign: int) -> Array:
    """Φ± of the second moment of a factor of q: ⟨Φ₊(S), R⟩ = ⟨Φ₋(R), S⟩ = E ⟨E, KE⟩."""
    (d, n, width), columns, (r, s) = mean.shape, jnp.vstack(mean), np.triu_indices(len(mean))
    lap, k, lk = BCSR(problem.cells, shape=(n, n)), problem.pseudo_inverse, sign * problem.centring

    def of_block(w: Array) -> Array:
        """F(a) K F(b)ᵀ for W = abᵀ, where F(a) = L diag(a) ± diag(a) L - diag(La)."""
        lw, wl = lap @ w, (lap @ w.T).T
        before_l = lap @ (k * w) + lk * w - k * lw
        rest = problem.laplacian * w - lk * (lw + wl) + k * (lap @ wl)
        return (lap @ before_l.T).T + lap @ (lk * w - k * wl) + rest

    # One block at a time stays in the cache, and is three times as fast as all at once.
    blocks = (width * covariance + columns @ columns.T).reshape(d, n, d, n)
    upper = lax.map(of_block, blocks[r, :, s])
    return blocks.at[s, :, r].set(upper.mT).at[r, :, s].set(upper).reshape(d * n, d * n)


def _root(state: State, quadratic: Array, prior: Array) -> Array:
    """It is NaN if there is none. Given a transpose, LAPACK's column order needs no copy."""
    precision = state.gamma / 2 * quadratic + jnp.kron(jnp.eye(state.maps.shape[2]), prior)
    return lax.linalg.cholesky(precision.T, symmetrize_input=False)


def _gaussian(linear: Array, root: Array) -> tuple[Array, Array, Array]:
    """The mean, the covariance and its log-determinant."""
    covariance = cho_solve((root, True), jnp.eye(len(root)))
    mean = (covariance @ jnp.vstack(linear)).reshape(linear.shape)
    return mean, covariance, -2 * jnp.log(jnp.diagonal(root)).sum()


def _misfit(state: State, problem: Prepared, linear: Array, quadratic: Array) -> Array:
    """Q, the expectation of ⟨Y, LY⟩ - ⟨Y, E⟩ + ⟨E, KE⟩ / 4."""
    maps = jnp.vstack(state.maps.transpose(2, 0, 1))
    second = jnp.vdot(maps, quadratic @ maps)
    second += maps.shape[1] * jnp.vdot(quadratic, state.map_covariance)
    return terms.roughness(problem, problem.y) - jnp.vdot(maps, linear) + second / 4


def _elbo_terms(
    state: State, problem: Prepared, misfit: Array, log_det_x: Array, log_det_c: Array
) -> tuple[Array, Array, Array]:
    """The expected log-likelihood and the KL divergences of q(x) and q(C)."""
    n, d = state.embedding.shape

    def kl(mean: Array, covariance: Array, prior: Array, log_det_ratio: Array) -> Array:
        """Of independent Gaussian columns, from a prior with that precision on each block."""
        blocks = sum(covariance[r * n : (r + 1) * n, r * n : (r + 1) * n] for r in range(d))
        each = jnp.vdot(prior, blocks) - d * n - log_det_ratio
        return (jnp.vdot(mean, prior @ mean) + mean.shape[2] * each) / 2

    x, maps = terms.stacked(state)
    log_det_x += d * jnp.log(state.alpha + 2 * problem.eigenvalues).sum()
    log_det_c += d * problem.log_det_map_prior
    return (
        terms.log_likelihood(problem, state.gamma, misfit),
        kl(x, state.embedding_covariance, terms.embedding_prior(problem, state.alpha), log_det_x),
        kl(maps, state.map_covariance, problem.map_prior, log_det_c),
    )


def _start(name: str, value: ArrayLike | None, leading: tuple[int, ...]) -> Array:
    array = jnp.asarray(value, jnp.float64)
    if array.shape[:-1] != leading or not array.size:
        wanted = ", ".join(map(str, leading))
        raise InputError(f"{name} must have shape ({wanted}, d_x), not {array.shape}.")
    if not isinstance(value, jax.core.Tracer) and not 0 < np.abs(np.asarray(value)).max() < np.inf:
        raise InputError(f"{name} holds NaN or infinity, or has collapsed to zero.")
    return array
