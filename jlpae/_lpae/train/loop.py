"""Training: from a first state and its bounds, or from a checkpoint, in rounds with callbacks."""

import dataclasses
import functools
import math
from collections.abc import Callable

import jax
import numpy as np

from jlpae._data import hosts
from jlpae._geometry.search import distances_between
from jlpae._lpae.prepare.features import SAMPLE_ROWS
from jlpae._lpae.prepare.pool import Pool
from jlpae._lpae.prepare.survey import neighbors_on_map
from jlpae._lpae.train.job import ROUND_STEPS, Job, Outcome, no_history
from jlpae._lpae.train.problem import Problem, build_trainer, make_problem
from jlpae._lpae.train.rounds import rounds, run_round
from jlpae._math.meshes import on_each
from jlpae._math.programs import program
from jlpae._math.trees import Params
from jlpae._models.likelihoods import error_of_the_mean
from jlpae._support.errors import InputError
from jlpae._training.batch import Batch
from jlpae._training.state import TrainInfo, TrainState

_PILOT_SHARE = 1 / 8  # of the fit's steps
_START_ROWS, _JUDGED_ROWS, _EDGES_OF_A_ROW = 512, 1000, 15
# A bound is this factor over a value that is within reach, plus a floor for flat data.
_MARGIN, _LEAST_BOUND = 1.1, {"reconstruction": 0.002, "topology": 0.01}


def train(job: Job, pool: Pool, z: np.ndarray, begin_fn: Callable[[Params], Params]) -> Outcome:
    """Train on the pool. `begin_fn` turns random parameters into those of about the map `z`."""
    state = blank_state(job)
    if job.stored and job.stored.arrays:
        now = Outcome(job.stored.state(state), job.stored.history)
    else:
        state = _first_scale(job, z, state._replace(params=jax.device_get(begin_fn(state.params))))
        now = Outcome(state, no_history())
        bounds = job.plan.bounds or _find_bounds(job, pool, z, now)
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


def blank_state(job: Job) -> TrainState:
    """With random parameters."""
    pool, x = job.pool, job.pool.x.reshape(len(job.pool.x), -1)
    # The features are centred already, except for the length of what the projection leaves out.
    variance = np.average(np.einsum("ij,ij->i", x, x), weights=pool.weights)
    if job.plan.architecture.likelihood == "bernoulli":
        variance = error_of_the_mean("bernoulli", x[pool.typical(SAMPLE_ROWS)])
    some = np.resize(pool.typical(_START_ROWS), _START_ROWS)
    x, points = jax.tree.map(lambda field: field[some], (pool.x, pool.own_points))
    if job.task.parameters.encoder is not None:
        encode = functools.partial(job.model.init_with_output, jax.random.key(0), method="encode")
        found, size = jax.eval_shape(encode, x)[0].mean.shape[1], job.task.parameters.n_components
        if found != size:
            raise InputError(f"The encoder gives {found} columns, but n_components={size}.")
    seed = np.uint32(job.task.seed)
    state = _init(make_problem(job), Batch(x, points=points), np.float32(variance), seed)
    if job.task.previous and state.model_state:
        state = state._replace(model_state=job.task.previous.model_state)
    return jax.device_get(state)


def _first_scale(job: Job, z: np.ndarray, state: TrainState) -> TrainState:
    """γ for the edges among about a batch of rows or, for an unrolled sheet, among all."""
    pool, plan = job.pool, job.plan
    if plan.start in ("pca", "random") and not (plan.is_held or job.task.previous):
        return state  # the trainer's own suits those
    indices, distances = (part[:, :_EDGES_OF_A_ROW] for part in pool.neighbors)
    if plan.start != "isomap":
        some = np.unique(pool.typical(_START_ROWS // 2))
        among = distances_between(pool.points[some], pool.points[some], pool.metric)
        indices = np.argsort(among, axis=1)[:, :_EDGES_OF_A_ROW]
        z, distances = z[some], np.take_along_axis(among, indices, axis=1)
    on_map = np.mean([np.linalg.norm(z - z[column], axis=1) for column in indices.T])
    return state.with_scale(float(distances.mean() / on_map) if distances.any() and on_map else 1.0)


@functools.partial(program, runs_once=True)
def _init(problem: Problem, batch: Batch, variance: jax.Array, seed: jax.Array) -> TrainState:
    return build_trainer(problem).init(jax.random.key(seed), batch, variance)


def _find_bounds(job: Job, pool: Pool, z: np.ndarray, now: Outcome) -> dict[str, float]:
    """As given, or else a little above what these networks can reach from the map `z`."""
    parameters, plan = job.task.parameters, job.plan
    bounds = {name: getattr(parameters, f"{name}_bound") for name in parameters.constraints}
    if None not in bounds.values():
        return bounds
    if plan.architecture.is_projected and parameters.prior is None:
        reached = {"reconstruction": _reachable_error(job, z)}
    else:
        reached = _pilot(job, pool, z, now)
        if plan.architecture.is_projected and plan.start == "layout" and not plan.is_held:
            # A decoder is slow to learn a layout's loops, so a short pilot would ask too little.
            reached["reconstruction"] = min(reached["reconstruction"], _reachable_error(job, z))
    return {name: bounds[name] or _above(name, value) for name, value in reached.items()}


def error_of_pca(pool: Pool, n_components: int) -> float:
    """As a share of the variance, for rows on their principal axes."""
    squares = pool.weights @ pool.x**2
    return float(squares[n_components:].sum() / (squares.sum() or 1))


def _above(name: str, value: float) -> float:
    bound = _MARGIN * value + _LEAST_BOUND[name]
    # Predicting the mean loses all the variance, so a higher bound would ask for nothing.
    return round(min(bound, 1.0) if name == "reconstruction" else bound, 4)


def _reachable_error(job: Job, z: np.ndarray) -> float:
    """That of predicting each row from its neighbours on the map, or that of PCA."""
    pool, architecture = job.pool, job.plan.architecture
    some = np.unique(pool.typical(_JUDGED_ROWS))
    x, nearest = pool.x[some].astype(float), neighbors_on_map(z[some])
    predicted = sum(x[column] for column in nearest.T) / nearest.shape[1]
    predicted[:, architecture.n_decoded_axes :] = 0  # type: ignore[index]
    error = float(((predicted - x) ** 2).sum() / ((x**2).sum() or 1))
    # PCA's error may be out of reach of a map that other distances, labels or a start decide.
    if pool.own_points is not None or job.plan.start == "given" or job.task.labels is not None:
        return error
    return min(error, error_of_pca(pool, architecture.n_components))
