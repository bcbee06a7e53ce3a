"""A round: up to `ROUND_STEPS` training steps, without waiting for the host."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlpae._lpae.train.batches import Round
from jlpae._lpae.train.problem import Problem, build_trainer, terms_of
from jlpae._math.meshes import Axes, on_all_devices
from jlpae._math.programs import program
from jlpae._training.batch import Batch
from jlpae._training.parallel import split_batch
from jlpae._training.state import TrainInfo, TrainState

# With fewer columns, noise of the full length would carry a row out of its neighbourhood.
_LEAST_NOISY_COLUMNS = 16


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
