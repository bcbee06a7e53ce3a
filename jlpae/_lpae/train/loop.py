"""Training: from a first state or a checkpoint, in rounds, with a history and callbacks."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from jlpae._data import hosts
from jlpae._lpae.prepare.pool import Pool
from jlpae._lpae.train import resuming
from jlpae._lpae.train.batches import Round, rounds
from jlpae._lpae.train.bounds import find_bounds
from jlpae._lpae.train.first_state import blank_state, first_scale
from jlpae._lpae.train.job import ROUND_STEPS, Job, Outcome, Trained
from jlpae._lpae.train.problem import Problem, make_problem
from jlpae._lpae.train.rounds import run_round
from jlpae._math.meshes import on_each
from jlpae._math.trees import Params
from jlpae._training.state import TrainInfo, TrainState

_PILOT_SHARE = 1 / 8  # of the fit's steps


def train(job: Job, pool: Pool, z: np.ndarray, begin_fn: Callable[[Params], Params]) -> Trained:
    """Train on the pool. `begin_fn` turns random parameters into those of about the map `z`."""
    if job.stored and job.stored.arrays:
        now = Outcome(job.stored.state(blank_state(job)), job.stored.history)
    else:
        state = blank_state(job)
        start = {"params": jax.device_get(begin_fn(state.params))}
        state = first_scale(job, z, state._replace(**start))
        pilot_fn = functools.partial(_pilot, job, pool, z, state)
        bounds = job.plan.bounds or find_bounds(job, z, pilot_fn)
        job = job._replace(plan=dataclasses.replace(job.plan, bounds=bounds))
        now = _untrained(job, blank_state(job)._replace(**start, raw_scale=state.raw_scale))
        resuming.keep_start(job, z)
    stream = rounds(job, pool, z, now.params, now.step // ROUND_STEPS)
    now = _loop(job, now, stream, job.plan.n_steps, "Fitting")
    try:
        resuming.save(job, now, every=1)
    except KeyboardInterrupt:  # the model matters more than its last checkpoint
        now = now._replace(stop_reason="interrupted")
    return Trained(now, job.plan.bounds or {})


def _pilot(job: Job, pool: Pool, z: np.ndarray, state: TrainState) -> dict[str, float]:
    """What each constraint reaches in a short run. If that breaks down, so will the fit."""
    job = job._replace(run=job.run._replace(callbacks=()), checkpoints=None)
    until, stream = (
        math.ceil(job.plan.n_steps * _PILOT_SHARE),
        rounds(job, pool, z, state.params, 0),
    )
    pilot = _loop(job, _untrained(job, state), stream, until, "Finding bounds")
    if pilot.stop_reason == "interrupted":
        raise KeyboardInterrupt
    names = job.task.parameters.constraints
    return {name: float(min(pilot.history[name][-3:], default=1.0)) for name in names}


def _loop(job: Job, now: Outcome, stream: Iterator[Round], until: int, title: str) -> Outcome:
    """Go on up to step `until`. The state that comes back is that of a whole, sound round."""
    problem, run = make_problem(job), job.run
    now = now._replace(state=on_each(run.devices, now.state))
    with run.progress(title, until, initial=now.step, leave=True) as bar:
        try:
            for step in range(now.step, until, ROUND_STEPS):
                count = min(ROUND_STEPS, until - step)
                state, info = run_round(problem, now.state, next(stream), run.seed, count)
                record = _record(problem, step + count, info)
                if failure := _not_finite(record, state):
                    return now._replace(stop_reason="non-finite", failure=failure)
                now = Outcome(state, {k: np.append(now.history[k], record[k]) for k in record})
                bar.set_postfix({name: record[name] for name in problem.constraints}, refresh=False)
                bar.update(count)
                resuming.save(job, now, job.task.parameters.settings.checkpoint_every)
                answers = [callback(dict(record)) for callback in run.callbacks]
                # Every host asks, since a callback may have been given to only one of them.
                if hosts.anyone(any(map(_is_true, answers))) and now.step < until:
                    return now._replace(stop_reason="callback")
        except KeyboardInterrupt:
            return now._replace(stop_reason="interrupted")
    return now


def _untrained(job: Job, state: TrainState) -> Outcome:
    return Outcome(state, {name: np.zeros(0) for name in _record(make_problem(job), 0, None)})


def _is_true(answer: object) -> bool:
    """Not just truthy: a callback that ends in `file.write` returns a count."""
    is_boolean = isinstance(answer, bool) or getattr(answer, "dtype", None) == np.bool_
    return is_boolean and bool(answer)


def _record(problem: Problem, step: int, info: TrainInfo | None) -> dict[str, Any]:
    names = ["loss", "reconstruction"]
    if problem.graph is not None:
        names.append("topology")
    if problem.model.prior is not None:
        names.append("kl")
    record = {name: info and getattr(info, name) for name in names}
    weights = {
        f"{name}_multiplier": info and info.multipliers[name] for name in problem.constraints
    }
    return {"step": step, **record, **weights}


def _not_finite(record: dict[str, float], state: TrainState) -> str:
    """Name what is NaN or infinite, if anything is."""
    bad = [name for name, value in record.items() if not math.isfinite(value)]
    if bad:
        return "the " + " and the ".join([name for name in bad if name != "loss"] or bad)
    # The last step's update is not yet part of any loss.
    leaves = jax.device_get(jax.tree.leaves((state.params, state.raw_scale)))
    return "" if all(np.isfinite(leaf).all() for leaf in leaves) else "the gradient"
