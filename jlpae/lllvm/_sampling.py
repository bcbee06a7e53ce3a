"""Several annealed chains of the Gibbs sampler, and the posterior that their draws describe."""

import functools
import itertools
import math
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax import Array
from scipy import stats
from threadpoolctl import threadpool_limits

from jlpae._math.programs import program
from jlpae.lllvm._gibbs import GibbsState, gibbs_init, gibbs_step
from jlpae.lllvm._graph import centred
from jlpae.lllvm._model import FittedLLLVM, LocalModel
from jlpae.lllvm._plan import Plan
from jlpae.lllvm._problem import float64, prepare
from jlpae.lllvm._variational import in_data_units

_ANNEALED_SHARE, _KEPT_SHARE = 0.5, 0.4  # the sweeps between them let γ settle
# Annealing starts at this share of the γ that explains the rows as pure noise. The data's pull is γ
# times its columns, so with fewer it starts higher, or a chain would melt and set with a twist.
_COLDEST, _MANY_COLUMNS = 0.1, 20
_DRAWS_OF_A_CHAIN = 100
_CHAINS_AT_ONCE = 3  # one leaves cores idle, and each needs memory
_ALIGNMENT_PASSES = 6
_WATCHED_PAIRS = 200
_LEAST_DRAWS = 4
# Up to this, the pooled draws' ellipses hold on data from the model. A chain that is caught in
# another optimum gives 1.4 or more.
MOST_R_HAT = 1.3
_SPARE_CHAINS = 2

# The limit on BLAS's threads is the process's, so two fits at once would restore each other's.
_ONE_FIT_AT_A_TIME = threading.Lock()

Chain = Sequence[GibbsState]
_init = program(gibbs_init)
_sweep = program(lambda key, i, *args, **cap: gibbs_step(jax.random.fold_in(key, i), *args, **cap))


def sample_posterior(plan: Plan, fit: FittedLLLVM) -> FittedLLLVM:
    """Annealing now and then leaves one chain twisted. If all others agree, it is run anew."""
    r_hat_of, n_chains = functools.partial(_disagreement, fit.model.pieces), plan.settings.n_chains
    with float64():
        keys = list(jax.random.split(jax.random.key(plan.seed), n_chains + _SPARE_CHAINS))
    chains = _run_chains(plan, fit.model, keys[:n_chains])
    for spare in keys[n_chains:]:
        if n_chains >= 3 and r_hat_of(chains) > MOST_R_HAT:
            others = min(itertools.combinations(chains, n_chains - 1), key=r_hat_of)
            if r_hat_of(others) <= MOST_R_HAT:
                chains = [*others, *_run_chains(plan, fit.model, [spare])]
    fit = _pooled(fit, chains)._replace(solver="gibbs", r_hat=(found := r_hat_of(chains)))
    return fit._replace(converged=found <= MOST_R_HAT, has_error_bars=found <= MOST_R_HAT)


def _run_chains(plan: Plan, model: LocalModel, keys: list[Array]) -> list[Chain]:
    """They start from the variational `model`, and go a sweep at a time so that Ctrl-C is heard."""
    y, n_sweeps = centred(model.rows, model.pieces) * model.gain, max(plan.n_sweeps, _LEAST_DRAWS)
    n_kept = max(int(_KEPT_SHARE * n_sweeps), _LEAST_DRAWS)
    kept = n_sweeps - 1 - np.arange(0, n_kept, math.ceil(n_kept / _DRAWS_OF_A_CHAIN))
    n_annealed = min(int(_ANNEALED_SHARE * n_sweeps), n_sweeps - n_kept)
    ceilings = np.full(n_sweeps, np.inf)

    def advance(sweep: int, key: Array, state: GibbsState) -> GibbsState:
        with jax.default_device(problem.y.device), float64():  # each thread has its own settings
            state, info = _sweep(key, sweep, state, problem, max_gamma=ceilings[sweep])
            if info.failed:
                raise np.linalg.LinAlgError(
                    f"A Cholesky factorisation failed in sweep {sweep}, with γ = "
                    f"{state.gamma:.3g}. Rows with no noise at all need solver='exact'."
                )
        return state

    with (
        float64(),
        _ONE_FIT_AT_A_TIME,
        threadpool_limits(1, "blas"),  # its idle threads spin, and take the cores from XLA's
        ThreadPoolExecutor(_CHAINS_AT_ONCE) as threads,
        plan.progress("Sampling", len(keys) * n_sweeps) as bar,
    ):
        problem = prepare(y, model.graph, epsilon=model.epsilon)
        start = _init(problem, model.embedding, alpha=model.alpha)
        coldest = _COLDEST * max(_MANY_COLUMNS / y.shape[1], 1) * float(start.gamma)
        ceilings[:n_annealed] = np.geomspace(coldest, 2 * model.gamma, n_annealed)
        states, draws = [start] * len(keys), []
        for sweep in range(n_sweeps):
            states = list(threads.map(functools.partial(advance, sweep), keys, states))
            bar.update(len(keys))
            if sweep in kept:
                draws.append(jax.device_get(states))
    return list(zip(*draws, strict=True))


def r_hat(values: np.ndarray) -> np.ndarray:
    """Split R-hat on ranks (Vehtari et al. 2021), of draws (n_chains, n_draws, n_quantities)."""
    half = values.shape[1] // 2
    halves = np.concatenate([values[:, :half], values[:, half : 2 * half]])
    ranks = stats.rankdata(halves.reshape(-1, values.shape[2]), axis=0)
    scores = stats.norm.ppf((ranks - 3 / 8) / (len(ranks) + 1 / 4)).reshape(halves.shape)
    within = scores.var(axis=1, ddof=1).mean(axis=0)
    between = scores.mean(axis=1).var(axis=0, ddof=1)
    return np.sqrt((half - 1) / half + between / np.where(within > 0, within, 1))


def _disagreement(pieces: np.ndarray, chains: Sequence[Chain]) -> float:
    """R-hat of γ, and of distances between rows of one piece, which ignore rotations."""
    x = np.array([[draw.embedding for draw in chain] for chain in chains])
    gamma = np.array([[[draw.gamma] for draw in chain] for chain in chains])
    first, second = np.random.default_rng(0).integers(len(pieces), size=(2, _WATCHED_PAIRS))
    second = np.where(pieces[first] == pieces[second], second, first)
    distances = np.linalg.norm(x[:, :, first] - x[:, :, second], axis=3)
    # The largest of so many would be high by chance.
    return float(max(np.quantile(r_hat(distances), 0.9), r_hat(gamma)[0]))


def _pooled(fit: FittedLLLVM, chains: Sequence[Chain]) -> FittedLLLVM:
    """The model ignores rotations, so each piece of each draw is turned onto the draws' mean."""
    draws, pieces, mean = [*itertools.chain(*chains)], fit.model.pieces, fit.model.embedding
    unturned = np.array([centred(np.asarray(draw.embedding), pieces) for draw in draws])
    for _ in range(_ALIGNMENT_PASSES):
        overlaps = [unturned[:, pieces == p].mT @ mean[pieces == p] for p in np.unique(pieces)]
        left, _, right = np.linalg.svd(np.stack(overlaps, axis=1))
        turns = (left @ right)[:, pieces]
        x = np.einsum("sir,sirt->sit", unturned, turns)
        mean = x.mean(axis=0)
    covariance = np.einsum("sir,sit->irt", x - mean, x - mean) / (len(x) - 1)
    maps: Any = sum(draw.maps @ turn for draw, turn in zip(draws, turns, strict=True)) / len(x)
    gamma = float(np.mean([draw.gamma for draw in draws]))
    model = fit.model._replace(embedding=mean, covariance=covariance, maps=maps, gamma=gamma)
    return fit._replace(model=in_data_units(model), draws=x.reshape(len(chains), -1, *mean.shape))
