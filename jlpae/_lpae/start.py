"""What training starts from: a layout, networks that are fitted to it, and the bounds."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jlpae._geometry.search import distances_between
from jlpae._lpae.bounds import find_bounds
from jlpae._lpae.holding_out import hold_out
from jlpae._lpae.inference import encode_features
from jlpae._lpae.laying_out import Places, anchors_on, given_start, lay_out, select_pool
from jlpae._lpae.loop import Outcome, Run, untrained
from jlpae._lpae.pools import Pool, Pools
from jlpae._lpae.problem import Problem, build_trainer, make_problem
from jlpae._lpae.recipes import Plan
from jlpae._lpae.survey import Survey
from jlpae._lpae.task import Task
from jlpae._math.padding import padded
from jlpae._models.anchors import AnchorEncoder
from jlpae._support.errors import InputError
from jlpae._training.batch import Batch
from jlpae._training.state import TrainState
from jlpae.layout import fit_networks
from jlpae.layout._anchors import list_anchors

_WARM_START_SHARE = 1 / 5  # of the fit's steps
_MAX_WARM_START_RATE = 4e-3
_SCALE_ROWS = 512


class Start(NamedTuple):
    plan: Plan  # with its bounds
    pools: Pools  # that batches are to come from
    places: Places | None  # if the fit follows a layout
    outcome: Outcome


def start(task: Task, plan: Plan, pools: Pools, survey: Survey, run: Run) -> Start:
    """The state at step 0. After Ctrl-C, the state reached so far."""
    parameters, places = task.parameters, None
    measuring = make_problem(parameters, plan)
    _check_encoder(measuring, pools.first, parameters.n_components)
    if plan.follows_layout:
        pools = pools.only(select_pool(plan, pools, run, None))
        places = lay_out(task, plan, pools.first, survey, run)
    whole, pools = pools.first, hold_out(task, plan, pools)
    now = untrained(measuring, new_state(measuring, pools, run.seed))
    now = now._replace(state=_inherit(task, now.state))
    if places:
        now = now._replace(state=_with_anchors(measuring, now.state, pools.first, places, run.seed))
        pools = _following(plan, pools, places, now.state)
    try:
        if places and places.interrupted:
            raise KeyboardInterrupt
        z = (places.z if places else _first_layout(task, plan, whole, survey, run))[pools.kept]
        now = now._replace(state=_warm_start(task, plan, now.state, pools.first, z, run))
        bounds = find_bounds(task, plan, now, pools, z, run)
    except KeyboardInterrupt:
        given = {name: getattr(parameters, f"{name}_bound") for name in parameters.constraints}
        bounds = {name: bound or math.nan for name, bound in given.items()}
        stopped = now._replace(stop_reason="interrupted")
        return Start(dataclasses.replace(plan, bounds=bounds), pools, places, stopped)
    plan = dataclasses.replace(plan, bounds=bounds)
    state = new_state(make_problem(parameters, plan), pools, run.seed)
    state = state._replace(params=now.state.params, raw_scale=now.state.raw_scale)
    return Start(plan, pools, places, now._replace(state=state))


def resume(
    task: Task,
    plan: Plan,
    pools: Pools,
    places: Places | None,
    restore: Callable[[TrainState], TrainState],
    run: Run,
) -> Start:
    """The same from a checkpoint, whose `restore` fills in a state."""
    if places:
        pools = pools.only(select_pool(plan, pools, run, places))
    pools = hold_out(task, plan, pools)
    state = restore(new_state(make_problem(task.parameters, plan), pools, run.seed))
    pools = _following(plan, pools, places, state) if places else pools
    return Start(plan, pools, places, Outcome(state, {}))


def new_state(problem: Problem, pools: Pools, seed: int) -> TrainState:
    pool = pools.first
    # The features are centred already, except for the length of what the projection leaves out.
    variance = np.average((pool.x.reshape(len(pool.x), -1) ** 2).sum(axis=1), weights=pool.weights)
    some = np.resize(pool.typical(_SCALE_ROWS), _SCALE_ROWS)
    x, points = jax.tree.map(lambda array: array[some], (pool.x, pool.own_points))
    batch = Batch(x, points=points)
    return jax.device_get(_init(problem, batch, np.float32(variance), np.uint32(seed)))


# This runs once or twice, so optimising it would take longer than it saves.
@functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})
def _init(problem: Problem, batch: Batch, variance: Array, seed: Array) -> TrainState:
    return build_trainer(problem).init(jax.random.key(seed), batch, variance)


def _check_encoder(problem: Problem, pool: Pool, n_components: int) -> None:
    if isinstance(problem.model.encoder, AnchorEncoder):
        return
    encode = functools.partial(problem.model.init_with_output, jax.random.key(0), method="encode")
    found = jax.eval_shape(encode, pool.x[:2])[0].mean.shape[1]
    if found != n_components:
        raise InputError(f"The encoder gives {found} columns, but n_components={n_components}.")


def _inherit(task: Task, state: TrainState) -> TrainState:
    """An update begins with the weights of the model before it."""
    if task.previous is None:
        return state
    return state._replace(params=jax.device_get(task.previous.fitted.params))


def _with_anchors(
    problem: Problem, state: TrainState, pool: Pool, places: Places, seed: int
) -> TrainState:
    encoder = problem.model.encoder
    if not isinstance(encoder, AnchorEncoder):
        return state
    anchors = anchors_on(encoder, pool, places.z, seed)
    return state._replace(params={**state.params, "encoder": jax.device_get(anchors)})


def _following(plan: Plan, pools: Pools, places: Places, state: TrainState) -> Pools:
    """Tell the trainer each row's place in the layout, and its nearest anchors."""
    pool = pools.first
    aux = {**pool.aux, "place": places.z[pools.kept]}
    if plan.architecture.n_anchors:
        listed = list_anchors(state.params["encoder"]["centres"], padded(pool.x))
        aux["anchors"] = tuple(part[: len(pool.x)] for part in jax.device_get(listed))
    return pools.only(pool._replace(aux=aux))


def _first_layout(task: Task, plan: Plan, pool: Pool, survey: Survey, run: Run) -> np.ndarray:
    if task.parameters.init is not None:
        return given_start(task, pool)
    if plan.settings.start != "layout" or task.previous:
        return survey.coordinates
    places = lay_out(task, plan, pool, survey, run)
    if places.interrupted:
        raise KeyboardInterrupt
    return places.z


def _warm_start(
    task: Task, plan: Plan, state: TrainState, pool: Pool, z: np.ndarray, run: Run
) -> TrainState:
    """Fit the networks to the layout `z`, and γ too."""
    name = (
        "layout" if plan.follows_layout or task.parameters.init is not None else plan.settings.start
    )
    is_pca_already = plan.architecture.is_projected and pool.own_points is None
    if task.previous and not plan.follows_layout:
        z = encode_features(task.previous.fitted, pool.x)
    elif name == "random" or (name == "pca" and is_pca_already):
        return state
    elif not plan.architecture.n_anchors:
        with run.progress("Fitting the networks to the layout"):
            params = fit_networks(
                jax.random.key(run.seed),
                plan.model(task.parameters),
                state.params,
                pool.x,
                z,
                n_steps=math.ceil(plan.n_steps * _WARM_START_SHARE),
                learning_rate=min(plan.settings.learning_rate or 0, _MAX_WARM_START_RATE),
            )
        state = state._replace(params=jax.device_get(params))
        if name == "pca":
            return state
    return state.with_scale(_scale(pool, z, close_up=name == "isomap"))


def _scale(pool: Pool, z: np.ndarray, *, close_up: bool) -> float:
    """γ for the edges among about a batch of rows or, for an unrolled sheet, among all."""
    if close_up:
        indices, distances = pool.neighbors
    else:
        some = np.unique(pool.typical(_SCALE_ROWS // 2))
        among = distances_between(pool.points[some], pool.points[some], pool.metric)
        indices = np.argsort(among, axis=1)[:, : pool.neighbors.indices.shape[1]]
        z, distances = z[some], np.take_along_axis(among, indices, axis=1)
    in_layout = np.mean([np.linalg.norm(z - z[column], axis=1) for column in indices.T])
    return float(distances.mean() / in_layout) if distances.any() and in_layout else 1.0
