"""Several annealed chains of the Gibbs sampler, and the posterior that their draws describe."""

import functools
import itertools
import math
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import linalg, stats
from threadpoolctl import threadpool_limits

from jlpae import lllvm
from jlpae.lllvm._device import float64
from jlpae.lllvm._fitting.data import observations
from jlpae.lllvm._fitting.loop import EMPlan, GraphFit, Posterior
from jlpae.lllvm._graph import centred, pieces_of
from jlpae.lllvm._problem import Problem

N_SWEEPS = 1000  # of each chain, by default
_ANNEALED_SHARE, _KEPT_SHARE = 0.5, 0.4  # the sweeps between them let γ settle
# Annealing starts at this share of the γ that explains the rows as pure noise. The data's pull is γ
# times its columns, so with fewer it starts higher, or a chain would melt and set with a twist.
_COLDEST, _MANY_COLUMNS = 0.1, 20
_DRAWS_OF_A_CHAIN = 100
_ROUND_SWEEPS = 10
_CHAINS_AT_ONCE = 3  # one leaves cores idle, and each needs memory
_ALIGNMENT_PASSES = 3
_WATCHED_PAIRS = 200
_LEAST_DRAWS = 4
# Up to this, the pooled draws' ellipses hold on data from the model. A chain that is caught in
# another optimum gives 1.4 or more.
MOST_R_HAT = 1.3
_SPARE_CHAINS = 2

# The limit on BLAS's threads is the process's, so two fits at once would restore each other's.
_ONE_FIT_AT_A_TIME = threading.Lock()


class Draws(NamedTuple):
    embedding: np.ndarray  # (n_chains, n_draws, n, d_x), centred on each piece and aligned
    r_hat: float

    @property
    def have_mixed(self) -> bool:
        return self.r_hat <= MOST_R_HAT


class _Chain(NamedTuple):
    embedding: np.ndarray  # (n_draws, n, d_x)
    maps: np.ndarray  # their mean, since the draws of wide rows' maps would fill the memory
    gamma: np.ndarray  # (n_draws,)


def sample_posterior(plan: EMPlan, fit: GraphFit) -> tuple[Posterior, Draws]:
    """Annealing now and then leaves one chain twisted. If all others agree, it is run anew."""
    pool = functools.partial(_pooled, start=fit.posterior, pieces=pieces_of(fit.graph))
    with float64():
        keys = list(jax.random.split(jax.random.key(plan.seed), plan.n_chains + _SPARE_CHAINS))
    chains = _run_chains(plan, fit, keys[: plan.n_chains])
    for spare in keys[plan.n_chains :]:
        if len(chains) < 3 or pool(chains)[1].have_mixed:
            break
        others = min(
            itertools.combinations(chains, len(chains) - 1), key=lambda some: pool(some)[1].r_hat
        )
        if not pool(others)[1].have_mixed:
            break
        chains = [*others, *_run_chains(plan, fit, [spare])]
    return pool(chains)


def _run_chains(plan: EMPlan, fit: GraphFit, keys: list[Array]) -> list[_Chain]:
    """The chains start from the variational `fit`, and the annealing lets them leave it."""
    y, pieces = observations(plan.rows, fit.graph, plan.data_scale)[0], pieces_of(fit.graph)
    n_sweeps = max(plan.n_sweeps, _LEAST_DRAWS)
    n_kept = max(int(_KEPT_SHARE * n_sweeps), _LEAST_DRAWS)
    kept = n_sweeps - np.arange(0, n_kept, math.ceil(n_kept / _DRAWS_OF_A_CHAIN))[::-1]
    with (
        float64(),
        _ONE_FIT_AT_A_TIME,
        threadpool_limits(1, "blas"),  # its idle threads spin, and take the cores from XLA's
        ThreadPoolExecutor(_CHAINS_AT_ONCE) as threads,
        plan.progress_fn("Sampling", len(keys) * n_sweeps) as bar,
    ):
        problem = lllvm.prepare(y, fit.graph, epsilon=plan.epsilon)
        start = _init(problem, fit.posterior.embedding, alpha=plan.alpha)
        n_annealed = min(int(_ANNEALED_SHARE * n_sweeps), n_sweeps - n_kept)
        ceilings = np.full(n_sweeps, np.inf)
        coldest = _COLDEST * max(_MANY_COLUMNS / y.shape[1], 1) * float(start.gamma)
        ceilings[:n_annealed] = np.geomspace(coldest, 2 * fit.posterior.gamma, n_annealed)
        states, done, draws = [start] * len(keys), 0, []
        for stop in map(int, np.union1d(np.arange(_ROUND_SWEEPS, kept[0], _ROUND_SWEEPS), kept)):
            advance = functools.partial(_advance, problem, ceilings, done, stop)
            states = list(threads.map(advance, keys, states))
            bar.update(len(keys) * (stop - done))
            done = stop
            if stop in kept:
                draws.append(jax.device_get(states))
    return [_summary(chain, fit.posterior.embedding, pieces) for chain in zip(*draws, strict=True)]


def _advance(
    problem: Problem,
    ceilings: np.ndarray,
    done: int,
    stop: int,
    key: Array,
    state: lllvm.GibbsState,
) -> lllvm.GibbsState:
    with jax.default_device(problem.y.device), float64():  # each thread has its own settings
        state, failed = _sweeps(key, state, problem, ceilings, done, stop)
        if failed:
            raise np.linalg.LinAlgError(
                f"A Cholesky factorisation failed before sweep {stop}, with γ = "
                f"{state.gamma:.3g}. Rows with no noise at all need solver='exact'."
            )
    return state


def r_hat(values: np.ndarray) -> np.ndarray:
    """Split R-hat on ranks (Vehtari et al. 2021), of draws (n_chains, n_draws, n_quantities)."""
    half = values.shape[1] // 2
    halves = np.concatenate([values[:, :half], values[:, half : 2 * half]])
    ranks = stats.rankdata(halves.reshape(-1, values.shape[2]), axis=0)
    scores = stats.norm.ppf((ranks - 3 / 8) / (len(ranks) + 1 / 4)).reshape(halves.shape)
    within, between = (
        scores.var(axis=1, ddof=1).mean(axis=0),
        scores.mean(axis=1).var(axis=0, ddof=1),
    )
    return np.sqrt((half - 1) / half + between / np.where(within > 0, within, 1))


def _summary(draws: Sequence[lllvm.GibbsState], target: np.ndarray, pieces: np.ndarray) -> _Chain:
    x = np.array([centred(np.array(draw.embedding), pieces) for draw in draws])
    turns = _alignments(x, target, pieces)
    maps = sum(np.asarray(draw.maps) @ turn for draw, turn in zip(draws, turns, strict=True))
    gamma = np.array([draw.gamma for draw in draws])
    return _Chain(_turned(x, turns), np.divide(maps, len(draws)), gamma)


def _pooled(
    chains: Sequence[_Chain], start: Posterior, pieces: np.ndarray
) -> tuple[Posterior, Draws]:
    x, maps, gamma = map(np.array, zip(*chains, strict=True))
    turns = _alignments(x.mean(axis=1), start.embedding, pieces)
    x, maps = _turned(x, turns[:, None]), (maps @ turns).mean(axis=0)
    mean, draws = x.mean(axis=(0, 1)), x.reshape(-1, *x.shape[2:])
    covariance = np.einsum("sir,sit->irt", draws - mean, draws - mean) / (len(draws) - 1)

    # Distances between rows of one piece ignore rotations.
    first, second = np.random.default_rng(0).integers(len(pieces), size=(2, _WATCHED_PAIRS))
    second = np.where(pieces[first] == pieces[second], second, first)
    distances = np.linalg.norm(x[:, :, first] - x[:, :, second], axis=3)
    # The largest of so many would be high by chance.
    worst = max(np.quantile(r_hat(distances), 0.9), r_hat(gamma[..., None])[0])
    return Posterior(mean, covariance, maps, start.alpha, float(gamma.mean())), Draws(
        x, float(worst)
    )


def _alignments(x: np.ndarray, target: np.ndarray, pieces: np.ndarray) -> np.ndarray:
    """For each of some maps and each row, the rotation of its piece onto the maps' mean."""
    turns = np.empty((*x.shape, x.shape[2]))
    for _ in range(_ALIGNMENT_PASSES):
        for members in (pieces == piece for piece in np.unique(pieces)):
            for one, turn in zip(x, turns, strict=True):
                turn[members] = linalg.orthogonal_procrustes(one[members], target[members])[0]
        target = _turned(x, turns).mean(axis=0)
    return turns


def _turned(x: np.ndarray, turns: np.ndarray) -> np.ndarray:
    return (x[..., None, :] @ turns)[..., 0, :]


_init = jax.jit(lllvm.gibbs_init)


@jax.jit
def _sweeps(
    key: Array, state: lllvm.GibbsState, problem: Problem, ceilings: Array, start: int, stop: int
) -> tuple[lllvm.GibbsState, Array]:
    def sweep(i: Array, carry: tuple[lllvm.GibbsState, Array]) -> tuple[lllvm.GibbsState, Array]:
        state, info = lllvm.gibbs_step(
            jax.random.fold_in(key, i), carry[0], problem, max_gamma=ceilings[i]
        )
        return state, carry[1] | info.failed

    return jax.lax.fori_loop(start, stop, sweep, (state, jnp.array(False)))
