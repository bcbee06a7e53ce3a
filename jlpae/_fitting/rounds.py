"""A round: up to `ROUND_STEPS` training steps on one pool, without waiting for the host."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlpae._fitting.emphasis import dial_at, kernel_widths
from jlpae._fitting.pools import Pool
from jlpae._fitting.recipes import Plan, build_trainer
from jlpae._training.batch import Batch
from jlpae._training.parallel import AXIS_NAME, split_batch, wait_on_cpu
from jlpae._training.trainer import TrainInfo, TrainState

ROUND_STEPS = 50
# A batch is made of groups: a random row, and the ends of random walks from it to its neighbours.
# These are the size of a group and the length of a walk.
_BATCHES = {"uniform": (1, 0), "pairs": (2, 1), "patches": (16, 8)}


def run_round(
    plan: Plan, devices: tuple[Any, ...], state: TrainState, pool: Pool, seed: int, n_steps: int
) -> tuple[TrainState, TrainInfo]:
    """Return the new state and the mean info. Both depend on nothing but the arguments."""
    rng = np.random.default_rng([seed, int(state.step)])
    draws = _draw_rows(rng, plan, *pool.neighbors.shape)
    # On a CPU, convolutions inside a compiled loop are ten times slower than outside one.
    looped = all(leaf.ndim < 3 for leaf in jax.tree.leaves(state.params))
    steps_fn = _compiled(plan, devices, looped)
    if looped:
        state, total = steps_fn(state, pool, np.uint32(seed), draws, np.int32(n_steps))
        totals = [total]
    else:
        totals = []
        for step in range(n_steps):
            state, info = steps_fn(state, pool, np.uint32(seed), draws[step, None], np.int32(1))
            totals.append(info)
    return state, jax.tree.map(lambda *parts: float(sum(parts)) / n_steps, *jax.device_get(totals))


def _draw_rows(rng: np.random.Generator, plan: Plan, n_rows: int, n_neighbors: int) -> np.ndarray:
    """For each step: distinct rows, and then the turns of the walks that start from them."""
    n_anchors, n_turns = _batch_shape(plan)
    anchors = [rng.choice(n_rows, n_anchors, replace=False) for _ in range(ROUND_STEPS)]
    turns = rng.integers(n_neighbors, size=(ROUND_STEPS, n_turns * (plan.batch_size - n_anchors)))
    return np.hstack([anchors, turns]).astype(np.int32)


def _batch_shape(plan: Plan) -> tuple[int, int]:
    group_size, n_turns = _BATCHES[plan.settings.batches or "uniform"]
    return -(-plan.batch_size // group_size), n_turns


@functools.lru_cache(maxsize=16)
def _compiled(plan: Plan, devices: tuple[Any, ...], looped: bool) -> Callable[..., Any]:
    trainer = build_trainer(plan)
    axis_name = AXIS_NAME if len(devices) > 1 else None

    def steps(state: TrainState, pool: Pool, seed: Array, draws: Array, count: Array) -> Any:
        everything = _pool_as_batch(plan, pool)
        is_whole = plan.batch_size == len(pool.x)
        if is_whole and looped:
            everything = trainer.prepare(everything)

        def step(i: int, state: TrainState) -> tuple[TrainState, TrainInfo]:
            noise_key, key = jax.random.split(jax.random.fold_in(jax.random.key(seed), state.step))
            batch = everything if is_whole else _select(plan, pool, everything, draws[i])
            if plan.settings.input_noise:
                batch = _add_noise(noise_key, batch, plan.settings.input_noise, plan)
            if axis_name is not None:
                mine = jax.lax.axis_index(axis_name)
                batch = jax.tree.map(lambda field: field[mine], split_batch(batch, len(devices)))
            return trainer.step(key, state, batch, axis_name=axis_name)

        def accumulate(i: int, carry: tuple[TrainState, TrainInfo]) -> tuple[TrainState, TrainInfo]:
            state, info = step(i, carry[0])
            return state, jax.tree.map(jnp.add, carry[1], info)

        if not looped:
            return step(0, state)
        zero = jnp.float32(0)
        nothing = TrainInfo(zero, zero, zero, zero, dict.fromkeys(plan.constraints, zero))
        return jax.lax.fori_loop(0, count, accumulate, (state, nothing))

    if axis_name is None:
        return jax.jit(steps)
    mapped = jax.pmap(
        lambda _, arguments: steps(*arguments),
        axis_name,
        in_axes=(0, None),
        out_axes=None,
        devices=devices,
    )
    n_local = sum(device.process_index == jax.process_index() for device in devices)
    return lambda *arguments: wait_on_cpu(mapped(np.zeros(n_local), arguments), devices)


def _pool_as_batch(plan: Plan, pool: Pool) -> Batch:
    if not (plan.emphasis or plan.settings.input_noise):
        return Batch(pool.x, points=pool.points)
    radius = pool.distances.mean(axis=1)
    width = kernel_widths(dial_at(plan.emphasis, plan.settings.omit), radius)
    return Batch(pool.x, points=pool.points, radius=radius, width=width)


def _select(plan: Plan, pool: Pool, everything: Batch, draw: Array) -> Batch:
    n_anchors, n_turns = _batch_shape(plan)
    anchors, n_walkers = draw[:n_anchors], plan.batch_size - n_anchors
    walkers = jnp.resize(anchors, (n_walkers,))
    for turns in draw[n_anchors:].reshape(n_turns, n_walkers):
        walkers = pool.neighbors[walkers, turns]
    return jax.tree.map(lambda field: field[jnp.concatenate([anchors, walkers])], everything)


def _add_noise(key: Array, batch: Batch, size: float, plan: Plan) -> Batch:
    """Blur each row within its neighbourhood, so that new rows land where their neighbours do."""
    assert batch.radius is not None
    rows = batch.x.reshape(len(batch.x), -1)
    # Random numbers are dear on a CPU, so none are drawn for columns that count only by length.
    n = min(getattr(plan.model.encoder, "n_inputs", rows.shape[1]), rows.shape[1])
    noise = jax.random.uniform(key, (len(rows), n), minval=-1) * np.sqrt(3 / max(n, 16))
    noisy = rows.at[:, :n].add(size * batch.radius[:, None] * noise)
    return batch._replace(inputs=noisy.reshape(batch.x.shape))
