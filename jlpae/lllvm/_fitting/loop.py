"""One fit on one graph, with either solver."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jlpae import lllvm
from jlpae._support.forks import refuse_forked_child
from jlpae.lllvm import _sparse
from jlpae.lllvm._device import float64
from jlpae.lllvm._fitting.data import observations
from jlpae.lllvm._fitting.memory import check_sparse_memory
from jlpae.lllvm._fitting.start import layout
from jlpae.lllvm._graph import Graph, centred, piece_means, pieces_of

MIN_STEPS, MAX_STEPS = 50, 200  # of n_steps="auto"
_TOLERANCE = 1e-4  # nats a step, for each number in the data

# Annealing starts at this share of the γ that explains the rows as pure noise.
_COLDEST = 0.3
_ANNEALED_STEPS, _TRIAL_STEPS = 40, 10
# With fewer columns for each dimension, it has no deep optima to escape, and only melts the start.
ANNEALED_COLUMNS = 3

_init = jax.jit(lllvm.init)
_step = jax.jit(lllvm.step, static_argnames="learn_alpha")


class EMPlan(NamedTuple):
    """Everything about a fit but its graph and start."""

    rows: np.ndarray
    n_components: int
    init: str | np.ndarray
    solver: str
    n_steps: int | None
    anneal: bool
    sampling: Literal["always", "if sound", "never"]
    n_sweeps: int
    n_chains: int
    data_scale: float
    is_scale_given: bool
    alpha: float
    epsilon: float
    learn_alpha: bool
    seed: int
    progress_fn: Callable[[str, int | None], Any]  # from a name and a length to a tqdm bar


class Posterior(NamedTuple):
    """What is kept of q, in the units of Y."""

    embedding: np.ndarray  # (n, d_x), centred on each piece
    covariance: np.ndarray  # (n, d_x, d_x), of the centred coordinates
    maps: np.ndarray  # (n, d_y, d_x)
    alpha: float
    gamma: float


class GraphFit(NamedTuple):
    graph: Graph
    posterior: Posterior
    gain: float  # Y is the centred rows times this
    history: np.ndarray
    converged: bool

    @property
    def elbo(self) -> float:
        return float(self.history[-1])


Start = dict[str, Any]  # arguments of `init`, or the "state" to go on from
Steps = Iterator[tuple[float, Callable[[], Posterior]]]


def make_start(plan: EMPlan, graph: Graph) -> Start:
    if isinstance(plan.init, np.ndarray):
        return {"embedding": plan.init}
    if plan.init == "random":
        shape = (*plan.rows.shape, plan.n_components)
        return {"maps": np.random.default_rng(plan.seed).normal(size=shape), "gamma": 1.0}
    return {"embedding": layout(plan.init, plan.rows, graph, plan.n_components, plan.seed)}


def check_memory(plan: EMPlan, graph: Graph) -> None:
    if plan.solver == "sparse":
        check_sparse_memory(graph, plan.rows.shape[1], plan.n_components)


def fit_graph(plan: EMPlan, graph: Graph, start: Start, name: str = "LL-LVM") -> GraphFit:
    y, gain = observations(plan.rows, graph, plan.data_scale)
    steps = (_exact_steps if plan.solver == "exact" else _sparse_steps)(plan, y, graph, start)
    history: list[float] = []
    try:
        with (
            float64(),
            np.errstate(all="ignore"),
            plan.progress_fn(name, plan.n_steps) as bar,
        ):
            while True:
                elbo, posterior_fn = next(steps)
                if not np.isfinite(elbo):
                    raise np.linalg.LinAlgError
                converged = bool(history) and elbo - history[-1] < _TOLERANCE * y.size
                history.append(elbo)
                bar.set_postfix_str(f"ELBO {elbo:,.1f}", refresh=False)
                bar.update()
                settled = plan.n_steps is None and converged and len(history) >= MIN_STEPS
                if settled or len(history) == (plan.n_steps or MAX_STEPS):
                    return GraphFit(graph, posterior_fn(), gain, np.array(history), converged)
    except np.linalg.LinAlgError:
        raise np.linalg.LinAlgError(
            f"A Cholesky factorisation failed in step {len(history) + 1}: a posterior precision "
            f"is singular or overflows float64, with alpha={plan.alpha:g}, "
            f"epsilon={plan.epsilon:g} and data_scale={plan.data_scale:g}. Bring these nearer "
            "to the defaults of jlpae.lllvm.Settings."
        ) from None


def anneal(plan: EMPlan, fit: GraphFit, start: Start) -> GraphFit:
    """The better of `fit` and one in which γ rises slowly, which escapes many poor optima."""
    y = observations(plan.rows, fit.graph, plan.data_scale)[0]
    with float64(), plan.progress_fn("Annealing", _ANNEALED_STEPS + _TRIAL_STEPS) as bar:
        problem = lllvm.prepare(y, fit.graph, epsilon=plan.epsilon)
        state = _init(problem, alpha=plan.alpha, **start)
        rising = np.geomspace(_COLDEST * state.gamma, fit.posterior.gamma, _ANNEALED_STEPS)
        for ceiling in [*rising, *[np.inf] * _TRIAL_STEPS]:
            state = state._replace(gamma=jnp.minimum(state.gamma, ceiling))
            state, info = _step(state, problem, learn_alpha=False)
            bar.update()
    if not float(info.elbo) > fit.elbo:
        return fit
    annealed = fit_graph(plan, fit.graph, {"state": state})
    return fit if has_collapsed(annealed.posterior) else annealed


def has_collapsed(posterior: Posterior) -> bool:
    """Whether the layout is lost in its own error bars."""
    noise = np.trace(posterior.covariance, axis1=1, axis2=2).sum()
    return bool((posterior.embedding**2).sum() < 0.25 * noise)


def _exact_steps(plan: EMPlan, y: np.ndarray, graph: Graph, start: Start) -> Steps:
    refuse_forked_child()
    problem = lllvm.prepare(y, graph, epsilon=plan.epsilon)
    state = start["state"] if "state" in start else _init(problem, alpha=plan.alpha, **start)
    while True:
        state, info = _step(state, problem, learn_alpha=plan.learn_alpha)
        yield float(info.elbo), functools.partial(_exact_posterior, state, graph)


def _sparse_steps(plan: EMPlan, y: np.ndarray, graph: Graph, start: Start) -> Steps:
    problem = _sparse.prepare(y, graph, alpha=plan.alpha, epsilon=plan.epsilon)
    state = _sparse.init(problem, **start)
    while True:
        state, elbo = _sparse.step(state, problem)
        yield elbo, functools.partial(_sparse_posterior, state, problem)


def _exact_posterior(state: lllvm.State, graph: Graph) -> Posterior:
    pieces, (n, d) = pieces_of(graph), state.embedding.shape
    blocks = np.asarray(state.embedding_covariance).reshape(d, n, d, n)
    covariance = np.empty((n, d, d))
    for r, s in zip(*np.triu_indices(d), strict=True):
        both_sides = centred(centred(blocks[r, :, s], pieces).T, pieces)
        covariance[:, r, s] = covariance[:, s, r] = np.diagonal(both_sides)
    embedding = centred(np.array(state.embedding), pieces)
    alpha, gamma = float(state.alpha), float(state.gamma)
    return Posterior(embedding, covariance, np.array(state.maps), alpha, gamma)


def _sparse_posterior(state: _sparse.State, problem: _sparse.Problem) -> Posterior:
    pieces, own = problem.pieces, state.embedding_covariance
    average = piece_means(own.reshape(len(own), -1), pieces)[pieces].reshape(own.shape)
    covariance = own + (average - 2 * own) / np.bincount(pieces)[pieces, None, None]
    embedding = centred(state.embedding[..., 0].T, pieces)
    maps = np.ascontiguousarray(state.maps.transpose(1, 2, 0))
    return Posterior(embedding, covariance, maps, problem.alpha, state.gamma)
