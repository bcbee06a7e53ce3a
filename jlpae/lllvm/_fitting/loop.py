"""One variational fit on one graph, with either solver."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jlpae._math.programs import program
from jlpae._support.forks import refuse_forked_child
from jlpae.lllvm import _exact, _sparse
from jlpae.lllvm._fitting.data import observations
from jlpae.lllvm._fitting.plan import Plan
from jlpae.lllvm._fitting.start import Start
from jlpae.lllvm._graph import Graph, centred, piece_means, pieces_of
from jlpae.lllvm._problem import float64, prepare

MIN_STEPS, MAX_STEPS = 50, 200  # of n_steps="auto"
_TOLERANCE = 1e-4  # nats a step, for each number in the data
# Annealing starts at this share of the γ that explains the rows as pure noise.
_COLDEST = 0.3
_ANNEALED_STEPS, _TRIAL_STEPS = 40, 10

_init = program(_exact.init)
_step = program(_exact.step, static=("learn_alpha",))

StepFn = Callable[[Any], tuple[Any, float]]  # from a solver's state to the next, and its ELBO


class Posterior(NamedTuple):
    """What is kept of q, in the units of Y."""

    embedding: np.ndarray  # (n, d_x), centred on each piece
    covariance: np.ndarray  # (n, d_x, d_x), of the centred coordinates
    maps: np.ndarray  # (n, d_y, d_x)
    alpha: float
    gamma: float


class Draws(NamedTuple):
    embedding: np.ndarray  # (n_chains, n_draws, n, d_x), centred on each piece and aligned
    r_hat: float


class GraphFit(NamedTuple):
    plan: Plan
    graph: Graph
    posterior: Posterior
    history: np.ndarray
    converged: bool  # with draws, whether the chains agree
    draws: Draws | None = None

    @property
    def has_collapsed(self) -> bool:
        """Whether the layout is lost in its own error bars."""
        noise = np.trace(self.posterior.covariance, axis1=1, axis2=2).sum()
        return bool((self.posterior.embedding**2).sum() < 0.25 * noise)


def fit_graph(plan: Plan, graph: Graph, start: Start, name: str = "LL-LVM") -> GraphFit:
    """If the plan anneals, also a fit in which γ rises slowly, which escapes many poor optima."""
    try:
        with float64(), np.errstate(all="ignore"):
            init_fn, step_fn = _solver(plan, graph, start)
            fit = _converge(plan, graph, init_fn(), step_fn, name)
            if not plan.anneal:
                return fit
            state = init_fn()
            rising = np.geomspace(_COLDEST * state.gamma, fit.posterior.gamma, _ANNEALED_STEPS)
            with plan.progress("Annealing", _ANNEALED_STEPS + _TRIAL_STEPS) as bar:
                for ceiling in [*rising, *[np.inf] * _TRIAL_STEPS]:
                    state, elbo = step_fn(state._replace(gamma=jnp.minimum(state.gamma, ceiling)))
                    bar.update()
            is_better = elbo > fit.history[-1]
            annealed = _converge(plan, graph, state, step_fn, name) if is_better else fit
            return fit if annealed.has_collapsed else annealed
    except np.linalg.LinAlgError:
        raise np.linalg.LinAlgError(
            "A Cholesky factorisation failed: a posterior precision is singular or overflows "
            f"float64, with alpha={plan.alpha:g}, epsilon={plan.epsilon:g} and data_scale="
            f"{plan.data_scale:g}. Bring these nearer to the defaults of jlpae.lllvm.Settings."
        ) from None


def _solver(plan: Plan, graph: Graph, start: Start) -> tuple[Callable[[], Any], StepFn]:
    y = observations(plan.rows, graph, plan.data_scale)[0]
    if plan.solver == "sparse":
        stars = _sparse.Prepared(y, graph, alpha=plan.alpha, epsilon=plan.epsilon)
        return lambda: _sparse.init(stars, **start), functools.partial(_sparse.step, problem=stars)
    refuse_forked_child()
    problem = prepare(y, graph, epsilon=plan.epsilon)

    def step(state: _exact.State) -> tuple[_exact.State, float]:
        state, info = _step(state, problem, learn_alpha=plan.settings.learn_alpha)
        return state, float(info.elbo)

    return lambda: _init(problem, alpha=plan.alpha, **start), step


def _converge(plan: Plan, graph: Graph, state: Any, step_fn: StepFn, name: str) -> GraphFit:
    history: list[float] = []
    with plan.progress(name, plan.n_steps) as bar:
        for _ in range(plan.n_steps or MAX_STEPS):
            state, elbo = step_fn(state)
            if not np.isfinite(elbo):
                raise np.linalg.LinAlgError
            converged = bool(history) and elbo - history[-1] < _TOLERANCE * plan.rows.size
            history.append(elbo)
            bar.set_postfix_str(f"ELBO {elbo:,.1f}", refresh=False)
            bar.update()
            if plan.n_steps is None and converged and len(history) >= MIN_STEPS:
                break
    posterior = _posterior(state, pieces_of(graph), plan.alpha)
    return GraphFit(plan, graph, posterior, np.array(history), converged)


def _posterior(state: Any, pieces: np.ndarray, alpha: float) -> Posterior:
    spread = np.asarray(state.embedding_covariance)
    if isinstance(state, _sparse.State):
        x, maps = state.embedding[..., 0].T, state.maps.transpose(1, 2, 0).copy()
        average = piece_means(spread.reshape(len(x), -1), pieces)[pieces].reshape(spread.shape)
        covariance = spread + (average - 2 * spread) / np.bincount(pieces)[pieces, None, None]
    else:
        x, maps, alpha = np.array(state.embedding), np.array(state.maps), float(state.alpha)
        n, d = x.shape
        blocks, covariance = spread.reshape(d, n, d, n), np.empty((n, d, d))
        for r, s in zip(*np.triu_indices(d), strict=True):
            both_sides = centred(centred(blocks[r, :, s], pieces).T, pieces)
            covariance[:, r, s] = covariance[:, s, r] = np.diagonal(both_sides)
    return Posterior(centred(x, pieces), covariance, maps, alpha, float(state.gamma))
