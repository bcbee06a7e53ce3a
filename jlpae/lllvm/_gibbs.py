"""A Gibbs sampler for the posterior of x, C and γ, with annealing."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jlpae.lllvm import _exact
from jlpae.lllvm._conditionals import draw_embedding, draw_maps, misfit
from jlpae.lllvm._problem import Problem, require_float64
from jlpae.lllvm._reshaping import reshape
from jlpae.lllvm._settings import DEFAULT_PRECISION
from jlpae.lllvm._terms import log_likelihood, select

_OVER_RELAXATION = -0.9


class GibbsState(NamedTuple):
    """One draw: `embedding` (n, d_x), `maps` (n, d_y, d_x), and the scalars `alpha` and `gamma`."""

    embedding: Array
    maps: Array
    alpha: Array
    gamma: Array


class GibbsInfo(NamedTuple):
    """What a sweep reports.

    Attributes
    ----------
    log_likelihood : scalar
        log p(y | x, C, γ) of the new draw.
    capped : bool
        Whether `max_gamma` held γ down. Such a sweep does not sample the posterior.
    failed : bool
        Whether a factorisation failed. The step then returns the state that it was given.
    """

    log_likelihood: Array
    capped: Array
    failed: Array


def gibbs_init(
    problem: Problem,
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
    key: Array, state: GibbsState, problem: Problem, *, max_gamma: ArrayLike = jnp.inf
) -> tuple[GibbsState, GibbsInfo]:
    """One sweep: draw x, then C, then the map's scale and shear, and then γ. α stays as it is.

    The likelihood ignores rotations of the map, so centre the draws and rotate them onto each other
    before you average them. γ has the prior 1/γ.

    Parameters
    ----------
    key : random key
    state : GibbsState
    problem : the result of `prepare`
    max_gamma : float
        For annealing. With many columns, a chain stays in the optimum nearest to its start, unless
        γ is first held low and then let rise slowly. Discard the sweeps that were `capped`.

    Examples
    --------
    >>> import numpy as np
    >>> from jlpae import lllvm
    >>> t = np.linspace(-1, 1, 30)[:, None]
    >>> chain = np.eye(30, k=1) + np.eye(30, k=-1)
    >>> with lllvm.float64():
    ...     problem = lllvm.prepare(np.hstack([t, t**2 - np.mean(t**2)]), chain)
    ...     state, info = jax.lax.scan(
    ...         lambda state, key: lllvm.gibbs_step(key, state, problem),
    ...         lllvm.gibbs_init(problem, t),
    ...         jax.random.split(jax.random.key(0), 50),
    ...     )
    >>> info.log_likelihood.shape, bool(info.failed.any())
    ((50,), False)
    """
    require_float64()
    x_key, map_key, shape_key, gamma_key = jax.random.split(key, 4)
    x, maps = state.embedding.T[..., None], state.maps.transpose(2, 0, 1)
    gamma = jnp.minimum(state.gamma, max_gamma)
    x = draw_embedding(x_key, problem, x, maps, state.alpha, gamma, _OVER_RELAXATION)
    maps = draw_maps(map_key, problem, x, maps, gamma, _OVER_RELAXATION)
    x, maps = reshape(shape_key, problem, x, maps, state.alpha)
    left_over = misfit(problem, x, maps)
    gamma = jax.random.gamma(gamma_key, maps.shape[2] * problem.rank / 2) / left_over
    new = GibbsState(
        x[..., 0].T, maps.transpose(1, 2, 0), state.alpha, jnp.minimum(gamma, max_gamma)
    )
    likelihood = log_likelihood(problem, new.gamma, left_over)
    ok = jnp.isfinite(likelihood)
    return select(ok, new, state), GibbsInfo(likelihood, gamma > max_gamma, ~ok)
