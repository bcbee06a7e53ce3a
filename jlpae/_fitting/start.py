"""The state that training starts from: new parameters, a warm start, and the bounds."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jlpae._fitting.layouts import Layout
from jlpae._fitting.loop import Outcome
from jlpae._fitting.pools import Pool
from jlpae._fitting.recipes import (
    Plan,
    Request,
    build_trainer,
    constraint_rules,
)
from jlpae._fitting.warm_start import fit_to_layout
from jlpae._math.constraints import Constraint, lagrange_multipliers
from jlpae._models.architectures import Architecture
from jlpae._training.batch import Batch
from jlpae._training.trainer import TrainState

# No automatic bound is tighter than this, since flat data would give 0.
_LEAST_BOUND = {"reconstruction": 0.002, "topology": 0.01}


# This runs once, so optimising it would take longer than it saves.
@functools.partial(
    jax.jit, static_argnames="plan", compiler_options={"xla_backend_optimization_level": 0}
)
def _init(plan: Plan, pool: Pool, seed: jax.Array) -> TrainState:
    # The features are centred already, except for the length of what the projection leaves out.
    variance = (pool.x**2).sum() / len(pool.x)
    return build_trainer(plan).init(
        jax.random.key(seed), Batch(pool.x, points=pool.points), variance
    )


def initial_state(plan: Plan, pool: Pool, seed: int) -> TrainState:
    return jax.device_get(_init(plan, pool, np.uint32(seed)))


def warm_start(
    plan: Plan, sizes: Architecture, state: TrainState, pool: Pool, layout: Layout, seed: int
) -> TrainState:
    encode = functools.partial(plan.model.apply, method="encode")
    found = jax.eval_shape(encode, {"params": state.params}, pool.x).mean.shape[1]
    if found != sizes.n_components:
        raise ValueError(
            f"The encoder gives {found} columns, but n_components={sizes.n_components}."
        )
    is_pca_already = sizes.networks == "projected" and not callable(plan.metric)
    if plan.settings.start == "random" or (plan.settings.start == "pca" and is_pca_already):
        return state
    params = fit_to_layout(
        jax.random.key(seed),
        plan.model,
        state.params,
        pool.x,
        jax.device_put(layout.coordinates.astype(np.float32)),
        n_steps=math.ceil(plan.n_steps / 5),
        learning_rate=min(plan.settings.learning_rate or 1, 4e-3),
    )
    state = state._replace(params=jax.device_get(params))
    if plan.settings.start == "pca":
        return state
    # An unrolled sheet is longer than the data is wide, so γ starts from its edges.
    z, neighbors = layout.coordinates, np.asarray(pool.neighbors)
    edge = np.mean([np.linalg.norm(z - z[column], axis=1) for column in neighbors.T])
    return state.with_scale(float(np.mean(pool.distances)) / (edge or 1) or 1.0)


def set_bounds(
    request: Request,
    plan: Plan,
    sizes: Architecture,
    state: TrainState,
    pool: Pool,
    layout: Layout,
    run: Callable[..., Outcome],
    verbose: bool,
) -> TrainState:
    """An automatic bound lies a little above a value that is known to be within reach."""
    bounds = {name: getattr(request, f"{name}_bound") for name in plan.constraints}
    if None in bounds.values():
        if sizes.networks == "projected" and plan.model.prior is None:
            reached = {"reconstruction": min(layout.error, _linear_error(pool, sizes))}
        else:
            reached = _pilot(plan, state, run, verbose)
        for name, value in reached.items():
            bounds[name] = bounds[name] or round(1.1 * value + _LEAST_BOUND[name], 4)
    return _with_rules(state, constraint_rules(plan, bounds), plan.settings.delay_objective)


def _linear_error(pool: Pool, sizes: Architecture) -> float:
    """PCA's reconstruction error, as a share of the variance."""
    squares = np.asarray(pool.x) ** 2
    return float(squares[:, sizes.n_components :].sum() / (squares.sum() or 1))


def _pilot(
    plan: Plan, state: TrainState, run: Callable[..., Outcome], verbose: bool
) -> dict[str, float]:
    """What these networks reach on this data in an eighth of the fit, with the KL left out."""
    has_prior = plan.model.prior is not None
    rules = constraint_rules(plan, dict.fromkeys(plan.constraints, 0.1))
    # A bound that cannot be met keeps the KL out, and a rate of 0 keeps the weights still.
    rules = {name: rule._replace(bound=-1.0, rate=0.0) for name, rule in rules.items()}
    outcome = run(
        _with_rules(state, rules, delay_objective=has_prior),
        until=math.ceil(plan.n_steps / 8),
        progress="Finding bounds" if verbose else None,
    )
    if outcome.stop_reason == "interrupted":
        raise KeyboardInterrupt
    # If the pilot broke down, so will the fit, and it will say why.
    return {name: float(min(outcome.history[name][-3:], default=1.0)) for name in plan.constraints}


def _with_rules(
    state: TrainState, rules: dict[str, Constraint], delay_objective: Any
) -> TrainState:
    multipliers = lagrange_multipliers(rules, delay_objective=delay_objective).init(())
    return state._replace(opt_state=(jax.device_get(multipliers), *state.opt_state[1:]))
