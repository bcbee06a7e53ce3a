"""A round: up to `ROUND_STEPS` training steps on one pool, without waiting for the host."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlpae._lpae.pools import DevicePool
from jlpae._lpae.problem import Problem, build_trainer, terms_of
from jlpae._math.neighbors import with_walks
from jlpae._training.batch import Batch
from jlpae._training.parallel import AXIS_NAME, split_batch, wait_on_cpu
from jlpae._training.state import TrainInfo, TrainState

ROUND_STEPS = 50
# With fewer columns, noise of the full length would carry a row out of its neighbourhood.
_LEAST_NOISY_COLUMNS = 16


class _Group(NamedTuple):
    """A batch is made of groups: a random row, and the ends of random walks from it."""

    size: int
    walk_length: int


_GROUPS = {"uniform": _Group(1, 0), "pairs": _Group(2, 1), "patches": _Group(16, 8)}


def run_round(
    problem: Problem,
    devices: tuple[jax.Device, ...],
    state: TrainState,
    pool: DevicePool,
    seed: int,
    n_steps: int,
) -> tuple[TrainState, TrainInfo]:
    """Return the new state and the mean info. Both depend on nothing but the arguments."""
    rng = np.random.default_rng([seed, int(state.step)])
    draws = _draw_rows(rng, problem, pool.n_rows, pool.neighbors.shape[1])
    # On a CPU, convolutions inside a compiled loop are ten times slower than outside one.
    looped = all(leaf.ndim < 3 for leaf in jax.tree.leaves(state.params))
    steps_fn = _compiled(devices, looped=looped, whole=problem.batch_size == pool.n_rows)
    calls = [(draws, n_steps)] if looped else [(draws[i, None], 1) for i in range(n_steps)]
    totals = []
    for rows, count in calls:
        state, total = steps_fn(problem, state, pool, np.uint32(seed), rows, np.int32(count))
        totals.append(total)
    return state, jax.tree.map(lambda *parts: float(sum(parts)) / n_steps, *jax.device_get(totals))


def _draw_rows(
    rng: np.random.Generator, problem: Problem, n_rows: int, n_neighbors: int
) -> np.ndarray:
    """For each step: distinct rows, and then the turns of the walks that start from them."""
    n_groups, walk_length = _batch_shape(problem)
    starts = [rng.choice(n_rows, n_groups, replace=False) for _ in range(ROUND_STEPS)]
    n_turns = walk_length * (problem.batch_size - n_groups)
    turns = rng.integers(n_neighbors, size=(ROUND_STEPS, n_turns))
    return np.hstack([starts, turns]).astype(np.int32)


def _batch_shape(problem: Problem) -> tuple[int, int]:
    group = _GROUPS[problem.batches]
    return math.ceil(problem.batch_size / group.size), group.walk_length


@functools.cache
def _compiled(
    devices: tuple[jax.Device, ...], *, looped: bool, whole: bool
) -> Callable[..., tuple[TrainState, TrainInfo]]:
    steps = functools.partial(_steps, n_devices=len(devices), looped=looped, whole=whole)
    if len(devices) == 1:
        return jax.jit(steps)
    mapped = jax.pmap(
        lambda _, arguments: steps(*arguments),
        AXIS_NAME,
        in_axes=(0, None),
        out_axes=None,
        devices=devices,
    )
    n_local = sum(device.process_index == jax.process_index() for device in devices)
    return lambda *arguments: wait_on_cpu(mapped(np.zeros(n_local), arguments), devices)


def _steps(
    problem: Problem,
    state: TrainState,
    pool: DevicePool,
    seed: Array,
    draws: Array,
    count: Array,
    *,
    n_devices: int,
    looped: bool,
    whole: bool,
) -> tuple[TrainState, TrainInfo]:
    """`count` steps, and the sum of their infos. A `whole` batch holds all of the pool's rows."""
    trainer, axis_name = build_trainer(problem), AXIS_NAME if n_devices > 1 else None
    everything = Batch(pool.x, points=pool.points, aux=pool.aux)
    if whole:
        everything = jax.tree.map(lambda field: field[: problem.batch_size], everything)
        everything = trainer.prepare(everything) if looped else everything

    def step(i: int, state: TrainState) -> tuple[TrainState, TrainInfo]:
        noise_key, key = jax.random.split(jax.random.fold_in(jax.random.key(seed), state.step))
        batch = everything if whole else _select(problem, pool, everything, draws[i])
        if problem.input_noise is not None:
            batch = _add_noise(noise_key, batch, problem)
        if axis_name is not None:
            mine = jax.lax.axis_index(axis_name)
            batch = jax.tree.map(lambda field: field[mine], split_batch(batch, n_devices))
        return trainer.step(key, state, batch, axis_name=axis_name)

    def accumulate(i: int, carry: tuple[TrainState, TrainInfo]) -> tuple[TrainState, TrainInfo]:
        state, info = step(i, carry[0])
        return state, jax.tree.map(jnp.add, carry[1], info)

    if not looped:
        return step(0, state)
    zero = jnp.float32(0)
    by_name = (dict.fromkeys(names, zero) for names in (problem.constraints, terms_of(problem)))
    return jax.lax.fori_loop(
        0, count, accumulate, (state, TrainInfo(zero, zero, zero, zero, *by_name))
    )


def _select(problem: Problem, pool: DevicePool, everything: Batch, draw: Array) -> Batch:
    n_groups, walk_length = _batch_shape(problem)
    turns = draw[n_groups:].reshape(walk_length, problem.batch_size - n_groups)
    rows = with_walks(pool.neighbors, pool.draws[draw[:n_groups]], turns)
    return jax.tree.map(lambda field: field[rows], everything)


def _add_noise(key: Array, batch: Batch, problem: Problem) -> Batch:
    """Blur each row within its neighbourhood, so that new rows land where their neighbours do."""
    rows = batch.x.reshape(len(batch.x), -1)
    # Random numbers are dear on a CPU, so none are drawn for columns that count only by length.
    n = min(getattr(problem.model.encoder, "n_inputs", rows.shape[1]), rows.shape[1])
    noise = jax.random.uniform(key, (len(rows), n), minval=-1)
    noise *= math.sqrt(3 / max(n, _LEAST_NOISY_COLUMNS))
    noisy = rows.at[:, :n].add(problem.input_noise * batch.aux["radius"][:, None] * noise)
    return batch._replace(inputs=noisy.reshape(batch.x.shape))
