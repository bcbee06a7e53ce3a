"""Variational EM with full covariances.

The symbols are those of docs/lllvm.md. Inside this file everything is stacked by latent
coordinate: m is (d_x, n, 1), M is (d_x, n, d_y), and their second moments R and S are made of
d_x × d_x blocks of n × n.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jlpae._support.errors import InputError, check_number
from jlpae.lllvm._linalg import inverse_and_log_det
from jlpae.lllvm._problem import Problem, apply_laplacian, require_float64
from jlpae.lllvm._settings import DEFAULT_PRECISION
from jlpae.lllvm._terms import (
    embedding_linear,
    embedding_prior,
    log_likelihood,
    map_linear,
    map_prior,
    roughness,
    select,
)


class State(NamedTuple):
    """The posterior q(x) q(C) and the two precisions.

    Attributes
    ----------
    embedding : array (n, d_x)
        The mean of x.
    embedding_covariance : array (d_x n, d_x n)
        Entry ``r * n + i`` is coordinate r of row i. It includes the variance of a shift of all
        rows together, 1 / (n α), about which the data says nothing.
    maps : array (n, d_y, d_x)
        The mean of C.
    map_covariance : array (d_x n, d_x n)
        In the same order; the d_y rows of the maps are independent and share it.
    alpha, gamma : scalar
        α of the prior on x, and the noise precision γ.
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
    problem: Problem,
    embedding: ArrayLike | None = None,
    *,
    maps: ArrayLike | None = None,
    alpha: ArrayLike = DEFAULT_PRECISION,
    gamma: ArrayLike | None = None,
) -> State:
    """Start from a layout of the rows, or from their local maps.

    Parameters
    ----------
    problem : the result of `prepare`
    embedding : array (n, d_x), optional
        A layout at any scale, such as Isomap's. It is centred and scaled to suit the prior, and
        q(C) is fitted to it.
    maps : array (n, d_y, d_x), optional
        Instead: the mean of q(C), whose covariance starts as the identity. Standard normal
        draws and ``gamma=1`` are the authors' random start.
    alpha : float
    gamma : float, optional
        Defaults to the best value for maps of zero.

    Returns
    -------
    State
        q(x) has no spread yet, so its ELBO is -∞ until the first step.
    """
    require_float64()
    n, n_features = problem.y.shape
    if (embedding is None) == (maps is None):
        raise InputError("Give init either an embedding or maps.")
    if gamma is None:
        gamma = n_features * problem.rank / (2 * roughness(problem, problem.y))
    alpha, gamma = _precision("alpha", alpha), _precision("gamma", gamma)
    if embedding is not None:
        x = _start("embedding", embedding, (n,))
        x -= problem.same_piece @ x / problem.same_piece.sum(axis=1, keepdims=True)
        energy = 2 * roughness(problem, x)
        x *= jnp.sqrt(x.size / jnp.where(energy > 0, energy, 1))
        maps = jnp.zeros((n, n_features, x.shape[1]))
    else:
        maps = _start("maps", maps, (n, n_features))
        x = jnp.zeros((n, maps.shape[2]))
    state = State(x, jnp.zeros((x.size, x.size)), maps, jnp.eye(x.size), alpha, gamma)
    if embedding is None:
        return state
    fitted, log_det, _ = update_maps(state, problem)
    # Only a step can report a failure, and an infinite γ makes the first one do so.
    return select(jnp.isfinite(log_det), fitted, state._replace(gamma=jnp.array(jnp.inf)))


def step(state: State, problem: Problem, *, learn_alpha: bool = False) -> tuple[State, StepInfo]:
    """Update q(x), q(C), γ and optionally α, in that order. None of them lowers the ELBO.

    Parameters
    ----------
    state : State
    problem : the result of `prepare`
    learn_alpha : bool, static

    Returns
    -------
    State, StepInfo
    """
    require_float64()
    new, log_det_x = update_embedding(state, problem)
    new, log_det_c, misfit = update_maps(new, problem)
    new = update_gamma(new, problem, misfit)
    if learn_alpha:
        new = update_alpha(new, problem)
    likelihood, kl_x, kl_c = _terms(new, problem, misfit, log_det_x, log_det_c)
    ok = jnp.isfinite(likelihood - kl_x - kl_c)
    likelihood, kl_x, kl_c = select(ok, (likelihood, kl_x, kl_c), (-jnp.inf, jnp.inf, jnp.inf))
    return select(ok, new, state), StepInfo(likelihood - kl_x - kl_c, likelihood, kl_x, kl_c, ~ok)


def elbo(state: State, problem: Problem) -> Array:
    """The lower bound on log p(y | graph, α, γ) in nats, with every constant, for any state.

    `step` reports the same number at no extra cost.
    """
    require_float64()
    misfit = _misfit(state, problem, *_map_likelihood(state, problem))
    log_dets = (
        jnp.linalg.slogdet(covariance)[1]
        for covariance in (state.embedding_covariance, state.map_covariance)
    )
    likelihood, kl_x, kl_c = _terms(state, problem, misfit, *log_dets)
    return likelihood - kl_x - kl_c


def update_embedding(state: State, problem: Problem) -> tuple[State, Array]:
    """The best q(x) for this q(C), and log |Σx|."""
    maps = _stacked_maps(state)
    linear = embedding_linear(problem, maps)
    quadratic = phi(problem, _second_moment(maps, state.map_covariance), +1)
    precision = state.gamma / 2 * quadratic + _each_block(
        embedding_prior(problem, state.alpha), maps
    )
    covariance, log_det = inverse_and_log_det(precision)
    mean = (state.gamma * (covariance @ linear.ravel())).reshape(linear.shape)
    return state._replace(embedding=mean.T, embedding_covariance=covariance), log_det


def update_maps(state: State, problem: Problem) -> tuple[State, Array, Array]:
    """The best q(C) for this q(x), log |ΣC|, and the misfit Q that results."""
    linear, quadratic = _map_likelihood(state, problem)
    precision = state.gamma / 2 * quadratic + _each_block(map_prior(problem), linear)
    covariance, log_det = inverse_and_log_det(precision)
    mean = (state.gamma * (covariance @ linear.reshape(len(covariance), -1))).reshape(linear.shape)
    state = state._replace(maps=mean.transpose(1, 2, 0), map_covariance=covariance)
    return state, log_det, _misfit(state, problem, linear, quadratic)


def update_gamma(state: State, problem: Problem, misfit: Array) -> State:
    return state._replace(gamma=problem.y.shape[1] * problem.rank / (2 * misfit))


def update_alpha(state: State, problem: Problem) -> State:
    """Solve Σ_k 1 / (α + 2 λ_k) = tr R / d_x by bisection of log α."""
    n, d = state.embedding.shape
    target = (jnp.trace(state.embedding_covariance) + (state.embedding**2).sum()) / d

    def halve(_: int, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = jnp.sqrt(bounds[0] * bounds[1])
        too_small = (1 / (middle + 2 * problem.eigenvalues)).sum() > target
        return jnp.where(too_small, middle, bounds[0]), jnp.where(too_small, bounds[1], middle)

    alpha, _ = jax.lax.fori_loop(0, 60, halve, ((n - problem.rank) / target, n / target))
    return state._replace(alpha=alpha)


def phi(problem: Problem, moment: Array, sign: int) -> Array:
    """Φ± of each block of a symmetric second moment: ⟨Φ₊(S), R⟩ = ⟨Φ₋(R), S⟩ = E ⟨E, KE⟩."""
    n = len(problem.y)

    # One block at a time stays in the cache, and is three times as fast as all at once.
    def fill(result: Array, corner: Array) -> tuple[Array, None]:
        i, j = corner
        block = _phi_block(problem, jax.lax.dynamic_slice(moment, (i, j), (n, n)), sign)
        result = jax.lax.dynamic_update_slice(result, block, (i, j))
        return jax.lax.dynamic_update_slice(result, block.T, (j, i)), None

    corners = n * jnp.array(np.triu_indices(len(moment) // n)).T
    return jax.lax.scan(fill, jnp.zeros_like(moment), corners)[0]


def _phi_block(problem: Problem, w: Array, sign: int) -> Array:
    lap, k = problem.laplacian, problem.pseudo_inverse
    left = functools.partial(apply_laplacian, problem)
    lw, wl, diagonal = left(w), left(w.T).T, jnp.diagonal(w)
    signed = (diagonal[:, None] + diagonal) * lap - jnp.eye(len(w)) * (lw + wl)
    times_l = left((left(k * w) - k * lw).T).T
    return lap * w + sign * signed + times_l - left(k * wl) + k * left(wl)


def _map_likelihood(state: State, problem: Problem) -> tuple[Array, Array]:
    """H and Φ₋(R): the terms of the misfit that are linear and quadratic in C."""
    x = _stacked_embedding(state)
    linear = map_linear(problem, x, problem.y)
    return linear, phi(problem, _second_moment(x, state.embedding_covariance), -1)


def _misfit(state: State, problem: Problem, linear: Array, quadratic: Array) -> Array:
    """Q, the expectation of ⟨Y, LY⟩ - ⟨Y, E⟩ + ⟨E, KE⟩ / 4."""
    maps = _stacked_maps(state)
    columns = maps.reshape(len(quadratic), -1)
    second = jnp.vdot(columns, quadratic @ columns)
    second += maps.shape[2] * jnp.vdot(quadratic, state.map_covariance)
    return roughness(problem, problem.y) - jnp.vdot(maps, linear) + second / 4


def _terms(
    state: State, problem: Problem, misfit: Array, log_det_x: Array, log_det_c: Array
) -> tuple[Array, Array, Array]:
    """The expected log-likelihood and the KL divergences of q(x) and q(C)."""
    likelihood = log_likelihood(problem, state.gamma, misfit)
    kl_x = _kl(
        (_stacked_embedding(state), state.embedding_covariance, log_det_x),
        embedding_prior(problem, state.alpha),
        jnp.log(state.alpha + 2 * problem.eigenvalues).sum(),
    )
    kl_c = _kl(
        (_stacked_maps(state), state.map_covariance, log_det_c),
        map_prior(problem),
        problem.log_det_map_prior,
    )
    return likelihood, kl_x, kl_c


def _kl(posterior: tuple[Array, Array, Array], precision: Array, log_det_precision: Array) -> Array:
    """KL of independent Gaussian columns from a prior with `precision` on each block."""
    mean, covariance, log_det = posterior
    d, n, n_columns = mean.shape
    blocks = sum(covariance[r * n : (r + 1) * n, r * n : (r + 1) * n] for r in range(d))
    each = jnp.vdot(precision, blocks) - d * n - log_det - d * log_det_precision
    return (jnp.vdot(mean, precision @ mean) + n_columns * each) / 2


def _stacked_embedding(state: State) -> Array:
    return state.embedding.T[..., None]


def _stacked_maps(state: State) -> Array:
    return state.maps.transpose(2, 0, 1)


def _second_moment(mean: Array, covariance: Array) -> Array:
    columns = mean.reshape(len(covariance), -1)
    return columns.shape[1] * covariance + columns @ columns.T


def _each_block(precision: Array, stacked: Array) -> Array:
    return jnp.kron(jnp.eye(len(stacked)), precision)


def _precision(name: str, value: ArrayLike) -> Array:
    if not isinstance(value, jax.Array):
        check_number(name, value)
    return jnp.asarray(value, jnp.float64)


def _start(name: str, value: ArrayLike | None, leading: tuple[int, ...]) -> Array:
    array = jnp.asarray(value, jnp.float64)
    if array.shape[:-1] != leading or not array.size:
        wanted = ", ".join(map(str, leading))
        raise InputError(f"{name} must have shape ({wanted}, d_x), not {array.shape}.")
    if not isinstance(value, jax.core.Tracer):
        if not np.isfinite(given := np.asarray(value)).all():
            raise InputError(f"{name} holds NaN or infinity.")
        if not given.any():
            raise InputError(f"{name} is all zero, a collapse that EM can never leave.")
    return array
