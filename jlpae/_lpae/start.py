"""What training starts from: new parameters, a warm start, and the bounds."""

import dataclasses
import functools
import math

import jax
import numpy as np
from jax import Array

from jlpae._lpae.loop import Outcome, Run, train, untrained
from jlpae._lpae.parameters import Parameters
from jlpae._lpae.pools import Pool, Pools
from jlpae._lpae.problem import Problem, build_trainer, make_problem
from jlpae._lpae.recipes import Plan
from jlpae._lpae.start_layout import StartLayout
from jlpae._lpae.warm_start import fit_to_layout
from jlpae._support.errors import InputError
from jlpae._training.batch import Batch
from jlpae._training.state import TrainState

# An automatic bound is this factor over a value that is within reach, plus a floor for flat data.
_MARGIN = 1.1
_LEAST_BOUND = {"reconstruction": 0.002, "topology": 0.01}
# Of the fit's steps.
_WARM_START_SHARE, _PILOT_SHARE = 1 / 5, 1 / 8
_MAX_WARM_START_RATE = 4e-3


def start(
    parameters: Parameters, plan: Plan, pools: Pools, layout: StartLayout, run: Run
) -> tuple[Plan, Outcome]:
    """The plan with its bounds, and the state at step 0. After Ctrl-C, the state reached so far."""
    pool, measuring = pools.first(), make_problem(parameters, plan)
    now = untrained(measuring, new_state(measuring, pool, run.seed))
    _check_encoder(measuring, now.state, pool, parameters.n_components)
    bounds = {name: getattr(parameters, f"{name}_bound") for name in parameters.constraints}
    try:
        now = now._replace(state=_warm_start(plan, measuring, now.state, pool, layout, run.seed))
        if None in bounds.values():
            reached = _within_reach(plan, measuring, now, pools, layout, run)
            for name, value in reached.items():
                bounds[name] = bounds[name] or round(_MARGIN * value + _LEAST_BOUND[name], 4)
    except KeyboardInterrupt:
        found = {name: bound or math.nan for name, bound in bounds.items()}
        return dataclasses.replace(plan, bounds=found), now._replace(stop_reason="interrupted")
    plan = dataclasses.replace(plan, bounds=bounds)
    state = new_state(make_problem(parameters, plan), pool, run.seed)
    state = state._replace(params=now.state.params, raw_scale=now.state.raw_scale)
    return plan, now._replace(state=state)


def new_state(problem: Problem, pool: Pool, seed: int) -> TrainState:
    # The features are centred already, except for the length of what the projection leaves out.
    variance = (pool.on_host().x ** 2).sum() / pool.n_rows
    return jax.device_get(_init(problem, pool, np.float32(variance), np.uint32(seed)))


# This runs once or twice, so optimising it would take longer than it saves.
@functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})
def _init(problem: Problem, pool: Pool, variance: Array, seed: Array) -> TrainState:
    batch = Batch(pool.x, points=pool.points)
    return build_trainer(problem).init(jax.random.key(seed), batch, variance)


def _check_encoder(problem: Problem, state: TrainState, pool: Pool, n_components: int) -> None:
    encode = functools.partial(problem.model.apply, method="encode")
    found = jax.eval_shape(encode, {"params": state.params}, pool.x).mean.shape[1]
    if found != n_components:
        raise InputError(f"The encoder gives {found} columns, but n_components={n_components}.")


def _warm_start(
    plan: Plan, problem: Problem, state: TrainState, pool: Pool, layout: StartLayout, seed: int
) -> TrainState:
    start = plan.settings.start
    is_pca_already = plan.architecture.is_projected and pool.points is None
    if start == "random" or (start == "pca" and is_pca_already):
        return state
    params = fit_to_layout(
        jax.random.key(seed),
        problem.model,
        state.params,
        pool.on_host().x,
        layout.coordinates,
        n_steps=math.ceil(plan.n_steps * _WARM_START_SHARE),
        learning_rate=min(problem.learning_rate, _MAX_WARM_START_RATE),
    )
    state = state._replace(params=jax.device_get(params))
    if start == "pca":
        return state
    # An unrolled sheet is longer than the data is wide, so γ starts from its edges.
    z, rows = layout.coordinates, pool.on_host()
    in_layout = np.mean([np.linalg.norm(z - z[column], axis=1) for column in rows.neighbors.T])
    in_data = rows.distances.mean()
    return state.with_scale(float(in_data / in_layout) if in_data and in_layout else 1.0)


def _within_reach(
    plan: Plan, problem: Problem, now: Outcome, pools: Pools, layout: StartLayout, run: Run
) -> dict[str, float]:
    """A value of each constraint that these networks are known to reach on this data."""
    if plan.architecture.is_projected and problem.model.prior is None:
        squares = pools.first().on_host().x ** 2
        left_by_pca = squares[:, plan.architecture.n_components :].sum() / (squares.sum() or 1)
        return {"reconstruction": min(layout.error, float(left_by_pca))}
    until, quiet = math.ceil(plan.n_steps * _PILOT_SHARE), run._replace(callbacks=())
    pilot = train(problem, now, pools, quiet, until=until, title="Finding bounds")
    if pilot.stop_reason == "interrupted":
        raise KeyboardInterrupt
    # If the pilot broke down, so will the fit, and it will say why.
    return {name: float(min(pilot.history[name][-3:], default=1.0)) for name in problem.constraints}
