"""The state at step 0."""

import functools

import jax
import numpy as np

from jlpae._geometry.search import distances_between
from jlpae._lpae.prepare.features import SAMPLE_ROWS
from jlpae._lpae.train.job import Job
from jlpae._lpae.train.problem import Problem, build_trainer, make_problem
from jlpae._math.programs import program
from jlpae._models.likelihoods import error_of_the_mean
from jlpae._support.errors import InputError
from jlpae._training.batch import Batch
from jlpae._training.state import TrainState

_START_ROWS = 512
_EDGES_OF_A_ROW = 15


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
        _check_encoder(job)
    seed = np.uint32(job.run.seed)
    state = _init(make_problem(job), Batch(x, points=points), np.float32(variance), seed)
    if job.task.previous and state.model_state:
        state = state._replace(model_state=job.task.previous.fitted.model_state)
    return jax.device_get(state)


def first_scale(job: Job, z: np.ndarray, state: TrainState) -> TrainState:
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


def _check_encoder(job: Job) -> None:
    encode = functools.partial(job.model.init_with_output, jax.random.key(0), method="encode")
    found, wanted = (
        jax.eval_shape(encode, job.pool.x[:2])[0].mean.shape[1],
        job.task.parameters.n_components,
    )
    if found != wanted:
        raise InputError(f"The encoder gives {found} columns, but n_components={wanted}.")
