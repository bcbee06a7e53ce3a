"""Training: from a first state or a checkpoint, in rounds, with a history and callbacks."""

import dataclasses
import math
from collections.abc import Callable

import jax
import numpy as np

from jlpae._data import hosts
from jlpae._lpae.prepare.pool import Pool
from jlpae._lpae.train.job import ROUND_STEPS, Job, Outcome, no_history
from jlpae._lpae.train.problem import Problem, make_problem
from jlpae._lpae.train.rounds import rounds, run_round
from jlpae._lpae.train.start import blank_state, find_bounds, first_scale
from jlpae._math.meshes import on_each
from jlpae._math.trees import Params
from jlpae._training.state import TrainInfo, TrainState

_PILOT_SHARE = 1 / 8  # of the fit's steps


def train(job: Job, pool: Pool, z: np.ndarray, begin_fn: Callable[[Params], Params]) -> Outcome:
    """Train on the pool. `begin_fn` turns random parameters into those of about the map `z`."""
    state = blank_state(job)
    if job.stored and job.stored.arrays:
        now = Outcome(job.stored.state(state), job.stored.history)
    else:
        state = first_scale(job, z, state._replace(params=jax.device_get(begin_fn(state.params))))
        now = Outcome(state, no_history())
        bounds = job.plan.bounds or find_bounds(job, z, lambda: _pilot(job, pool, z, now))
        job = job._replace(plan=dataclasses.replace(job.plan, bounds=bounds))
        now = now._replace(state=state._replace(opt_state=blank_state(job).opt_state))
        job.keep_start(z)
    now = _loop(job, pool, z, now, job.plan.n_steps, "Fitting")
    try:
        _save(job, now, every=1)
    except KeyboardInterrupt:  # the model matters more than its last checkpoint
        now = now._replace(stop_reason="interrupted")
    return now._replace(state=jax.device_get(now.state), bounds=job.plan.bounds or {})


def _pilot(job: Job, pool: Pool, z: np.ndarray, now: Outcome) -> dict[str, float]:
    """What each constraint reaches in a short run. If that breaks down, so will the fit."""
    job = job._replace(task=job.task._replace(callbacks=()), checkpoints=None)
    now = _loop(job, pool, z, now, math.ceil(job.plan.n_steps * _PILOT_SHARE), "Finding bounds")
    if now.stop_reason == "interrupted":
        raise KeyboardInterrupt
    names = job.task.parameters.constraints
    return {name: float(min(now.history.get(name, [1.0])[-3:])) for name in names}


def _loop(job: Job, pool: Pool, z: np.ndarray, now: Outcome, until: int, title: str) -> Outcome:
    """Go on up to step `until`. The state that comes back is that of a whole, sound round."""
    problem, task = make_problem(job), job.task
    stream = rounds(job, pool, z, now.state.params, now.step // ROUND_STEPS)
    now = now._replace(state=on_each(task.devices, now.state))
    with task.progress(title, until, initial=now.step, leave=True) as bar:
        try:
            for step in range(now.step, until, ROUND_STEPS):
                count = min(ROUND_STEPS, until - step)
                state, info = run_round(problem, now.state, next(stream), task.seed, count)
                record = {"step": step + count, **_record(problem, info)}
                if failure := _not_finite(record, state):
                    return now._replace(stop_reason="non-finite", failure=failure)
                history = {k: np.append(now.history.get(k, []), record[k]) for k in record}
                now = Outcome(state, history)
                bar.set_postfix({name: record[name] for name in problem.constraints}, refresh=False)
                bar.update(count)
                _save(job, now, task.parameters.settings.checkpoint_every)
                answers = [callback(dict(record)) for callback in task.callbacks]
                # Every host asks, since a callback may have been given to only one of them.
                if hosts.anyone(any(map(_is_true, answers))) and now.step < until:
                    return now._replace(stop_reason="callback")
        except KeyboardInterrupt:
            return now._replace(stop_reason="interrupted")
    return now


def _save(job: Job, now: Outcome, every: int) -> None:
    if job.checkpoints and now.step - job.checkpoints.last_tried >= every:
        job.checkpoints.save(now.step, now.state, now.history)


def _is_true(answer: object) -> bool:
    """Not just truthy: a callback that ends in `file.write` returns a count."""
    is_boolean = isinstance(answer, bool) or getattr(answer, "dtype", None) == np.bool_
    return is_boolean and bool(answer)


def _record(problem: Problem, info: TrainInfo) -> dict[str, float]:
    optional = {"topology": problem.graph.kind, "kl": problem.model.prior}
    names = ["loss", "reconstruction", *(name for name in optional if optional[name] is not None)]
    weights: dict = {f"{name}_multiplier": info.multipliers[name] for name in problem.constraints}
    return {name: getattr(info, name) for name in names} | weights


def _not_finite(record: dict[str, float], state: TrainState) -> str:
    """Name what is NaN or infinite, if anything is."""
    if bad := [name for name, value in record.items() if not math.isfinite(value)]:
        return "the " + " and the ".join([name for name in bad if name != "loss"] or bad)
    # The last step's update is not yet part of any loss.
    leaves = jax.device_get(jax.tree.leaves((state.params, state.raw_scale)))
    return "" if all(np.isfinite(leaf).all() for leaf in leaves) else "the gradient"
