"""A round: its batches, and up to `ROUND_STEPS` steps on them without waiting for the host."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlpae._lpae.prepare.pool import Pool, resample
from jlpae._lpae.train.job import ROUND_STEPS, Job
from jlpae._lpae.train.problem import Problem, build_trainer, terms_of
from jlpae._math.meshes import Axes, on_all_devices, on_each
from jlpae._math.programs import padded, program
from jlpae._math.search import in_blocks
from jlpae._math.trees import Aux, Params
from jlpae._models.anchors import nearest_anchors
from jlpae._training.batch import Batch, split_batch
from jlpae._training.state import TrainInfo, TrainState

# A batch is made of groups: a random row, and the ends of random walks from it.
_GROUP_SIZE_AND_WALK_LENGTH = {"uniform": (1, 0), "pairs": (2, 1), "patches": (16, 8)}
_WIDEST_LOG_RATIO = 4  # of a row's radius to the typical one
# With fewer columns, noise of the full length would carry a row out of its neighbourhood.
_LEAST_NOISY_COLUMNS = 16


class Round(NamedTuple):
    everything: Batch
    picks: np.ndarray | None  # (ROUND_STEPS, batch_size), or None if each batch is everything


def rounds(job: Job, pool: Pool, z: np.ndarray, params: Params, first: int) -> Iterator[Round]:
    """From round `first` on. Each depends only on the seed and on its number."""
    plan, n = job.plan, len(pool.rows) if pool.is_sampled else job.task.source.shape[0]
    aux, is_uniform = _side_data(job, pool, z, params), plan.settings.batches == "uniform"
    if pool.is_sampled and is_uniform and not aux:
        yield from _stream(job, pool, first)
        return
    everything = Batch(pool.x, points=pool.own_points, aux=aux)  # type: ignore[arg-type]
    draws = resample(pool.weights, max(n, plan.batch_size))
    if is_uniform and plan.batch_size == len(draws):  # its graph is then built only once
        whole = on_each(job.task.devices, jax.tree.map(lambda field: field[draws], everything))
        yield from itertools.repeat(Round(whole, None))
    everything = on_each(job.task.devices, jax.tree.map(padded, everything))
    for number in range(first, math.ceil(plan.n_steps / ROUND_STEPS)):
        yield Round(everything, _picks(job, number, draws, pool.neighbors.indices))


def _stream(job: Job, pool: Pool, first: int) -> Iterator[Round]:
    """Batches that need nothing but their rows come from all the data, a random part at a time."""
    size, seed = max(pool.reader.most_rows, job.plan.batch_size), job.task.seed
    order = np.random.default_rng(seed).permutation(job.task.source.shape[0])
    order = order[~np.isin(order, pool.rows[pool.weights == 0])]
    size = min(size, len(order))
    stay = math.ceil(size / (ROUND_STEPS * job.plan.batch_size))
    for number in range(first, math.ceil(job.plan.n_steps / ROUND_STEPS)):
        if number == first or number % stay == 0:
            part = order.take(number // stay * size + np.arange(size), mode="wrap")
            x, points = on_each(job.task.devices, pool.reader.read(np.sort(part)))
            everything = Batch(x, points=points, aux={})
        yield Round(everything, _picks(job, number, np.arange(size), pool.neighbors.indices))


def _picks(job: Job, number: int, draws: np.ndarray, neighbors: np.ndarray) -> np.ndarray:
    rng, size = np.random.default_rng([job.task.seed, number]), job.plan.batch_size
    group_size, walk_length = _GROUP_SIZE_AND_WALK_LENGTH[str(job.plan.settings.batches)]
    n_groups = math.ceil(size / group_size)
    starts = np.stack([rng.choice(draws, n_groups, replace=False) for _ in range(ROUND_STEPS)])
    walkers = starts[:, np.arange(size - n_groups) % n_groups]
    n_ways = min(job.task.parameters.n_neighbors + 1, neighbors.shape[1])
    for _ in range(walk_length):
        walkers = neighbors[walkers, rng.integers(n_ways, size=walkers.shape)]
    return np.hstack([starts, walkers]).astype(np.int32)


def _side_data(job: Job, pool: Pool, z: np.ndarray, params: Params) -> dict[str, Aux]:
    """What the encoder and the trainer's terms are told of each row."""
    plan = job.plan
    aux: dict[str, Aux] = {}
    if plan.is_held:
        aux["place"] = z.astype(np.float32)
    if plan.method == "anchors":
        rows = on_each(job.task.devices, (params["encoder"]["centres"], padded(pool.x)))
        aux["anchors"] = tuple(np.asarray(part)[: len(z)] for part in _list_anchors(*rows))
    if plan.settings.input_noise or (plan.emphasis and not plan.is_held):
        aux |= _radii(pool, job.task.parameters.n_neighbors + 1)
    return aux


def _radii(pool: Pool, k: int) -> dict[str, np.ndarray]:
    """Each row's mean distance to its neighbours, as it is and over the typical one."""
    indices, distances = (part[:, :k].T for part in pool.neighbors)
    if pool.own_points is None:  # the search has left out the noise
        x = pool.x.reshape(len(pool.x), -1)
        distances = np.stack([np.linalg.norm(x - x[column], axis=1) for column in indices])
    radius = distances.mean(axis=0)
    logs = np.log(np.maximum(radius, 1e-3 * radius.mean()) + 1e-30)
    ratio = np.exp((logs - logs.mean()).clip(-_WIDEST_LOG_RATIO, _WIDEST_LOG_RATIO))
    return {"radius": radius, "relative_radius": ratio}


@program
@on_all_devices
def _list_anchors(axes: Axes, centres: jax.Array, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    inputs = x[:, : centres.shape[1]]
    everyone = jax.numpy.arange(len(x))
    return in_blocks(axes, lambda rows: nearest_anchors(centres, inputs[rows]), everyone)


def run_round(
    problem: Problem, state: TrainState, given: Round, seed: int, n_steps: int
) -> tuple[TrainState, TrainInfo]:
    """Return the new state and the mean info. Both depend on nothing but the arguments."""
    # On a CPU, convolutions inside a compiled loop are ten times slower than outside one.
    looped = all(leaf.ndim < 4 for leaf in jax.tree.leaves(state.params))
    totals = []
    for first, last in [(0, n_steps)] if looped else enumerate(range(1, n_steps + 1)):
        state, total = _steps(problem, state, given, np.uint32(seed), first, last, looped=looped)
        totals.append(jax.device_get(total))
    return state, jax.tree.map(lambda *parts: float(sum(parts)) / n_steps, *totals)


@functools.partial(program, static=("looped",))
@on_all_devices
def _steps(
    axes: Axes,
    problem: Problem,
    state: TrainState,
    given: Round,
    seed: Array,
    first: Array,
    last: Array,
    *,
    looped: bool,
) -> tuple[TrainState, TrainInfo]:
    """The round's steps from `first` to before `last`, and the sum of their infos."""
    trainer, (everything, picks) = build_trainer(problem), given
    everything = trainer.prepare(everything) if picks is None and looped else everything

    def step(i: Array, state: TrainState) -> tuple[TrainState, TrainInfo]:
        noise_key, key = jax.random.split(jax.random.fold_in(jax.random.key(seed), state.step))
        batch = everything if picks is None else jax.tree.map(lambda a: a[picks[i]], everything)
        if problem.input_noise is not None:
            batch = _add_noise(noise_key, batch, problem)
        if not axes:
            return trainer.step(key, state, batch)
        blocks, mine = split_batch(batch, jax.lax.axis_size(axes)), jax.lax.axis_index(axes)
        return trainer.step(key, state, jax.tree.map(lambda a: a[mine], blocks), axis_name=axes[0])

    def accumulate(i: Array, carry: tuple[TrainState, TrainInfo]) -> tuple[TrainState, TrainInfo]:
        state, info = step(i, carry[0])
        return state, jax.tree.map(jnp.add, carry[1], info)

    if not looped:
        return step(first, state)
    zero = jnp.float32(0)
    by_name = (dict.fromkeys(names, zero) for names in (problem.constraints, terms_of(problem)))
    nothing = TrainInfo(zero, zero, zero, zero, *by_name)
    return jax.lax.fori_loop(first, last, accumulate, (state, nothing))


def _add_noise(key: Array, batch: Batch, problem: Problem) -> Batch:
    """Blur each row within its neighbourhood, so that new rows land where their neighbours do."""
    rows = batch.x.reshape(len(batch.x), -1)
    # Random numbers are dear on a CPU, so none are drawn for columns that count only by length.
    n = min(getattr(problem.model.encoder, "n_inputs", rows.shape[1]), rows.shape[1])
    noise = jax.random.uniform(key, (len(rows), n), minval=-1)
    noise *= math.sqrt(3 / max(n, _LEAST_NOISY_COLUMNS))
    noisy = rows.at[:, :n].add(problem.input_noise * batch.aux["radius"][:, None] * noise)
    return batch._replace(inputs=noisy.reshape(batch.x.shape))
