"""A whole fit, from rows to a trained model."""

import dataclasses
import functools
import hashlib
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jlpae._fitting import checkpoints, rows
from jlpae._fitting.calibration import calibrate
from jlpae._fitting.fitted import Fitted
from jlpae._fitting.layouts import Layout, choose_layout
from jlpae._fitting.loop import Callback, History, Outcome, train
from jlpae._fitting.pools import POOL_ROWS, Pool, Pools
from jlpae._fitting.preprocessing import Preprocessing, fit_preprocessing
from jlpae._fitting.recipes import (
    Plan,
    Request,
    build_trainer,
    choose_architecture,
    choose_batch_size,
    choose_n_neighbors,
    choose_plan,
    constraint_rules,
    is_code,
)
from jlpae._fitting.warm_start import fit_to_layout
from jlpae._math.constraints import Constraint, find_multipliers, lagrange_multipliers
from jlpae._models.architectures import Architecture, build_model
from jlpae._models.priors.base import Prior
from jlpae._support.atomic import PathLike
from jlpae._support.errors import warn
from jlpae._training.batch import Batch
from jlpae._training.trainer import TrainState

# A value under an active constraint hovers around its bound.
_TOLERANCE = 1.05
# No automatic bound is tighter than this, since flat data would give 0.
_LEAST_BOUND = {"reconstruction": 0.002, "topology": 0.01}


class ConstraintResult(NamedTuple):
    value: float  # the mean over the last round's batches
    bound: float
    met: bool


class Report(NamedTuple):
    """How a fit went."""

    constraints: dict[str, ConstraintResult]
    history: History
    stop_reason: str
    neighbor_emphasis: float
    noise_variance: float
    n_devices: int


def fit(
    request: Request,
    source: rows.Source,
    row_shape: tuple[int, ...],
    *,
    seed: int,
    devices: tuple[Any, ...],
    callbacks: Sequence[Callback],
    checkpoint_dir: PathLike | None,
    verbose: bool,
) -> tuple[Fitted, Report]:
    sizes = choose_architecture(request, row_shape)
    own_prior = request.prior if isinstance(request.prior, Prior) else None
    model = build_model(sizes, encoder=request.encoder, decoder=request.decoder, prior=own_prior)
    steps, fingerprint = _fit_preprocessing(request, sizes, source, seed)
    if checkpoint_dir is not None:
        description = {**_describe(request), "data": fingerprint, "random_state": seed}
        checkpoints.claim(checkpoint_dir, description)
    metric = request.metric if callable(request.metric) else "euclidean"
    pools = Pools(
        source,
        steps,
        feature_shape=sizes.feature_shape,
        metric=metric,
        n_neighbors=choose_n_neighbors(request, source.shape[0]),
        min_rows=choose_batch_size(request, sizes),
        seed=seed,
    )
    pool = pools.first()
    wanted = "pca" if request.settings.start == "random" else request.settings.start
    layout = choose_layout(pool, request.n_components, metric, wanted)
    plan = choose_plan(request, sizes, model, layout, pools.size)
    run = functools.partial(train, plan, devices, pools=pools, seed=seed)

    state, history = _initial_state(plan, pool, seed), None
    if resumed := checkpoint_dir is not None and checkpoints.restore(checkpoint_dir, state):
        state, history = resumed
    else:
        state = _warm_start(plan, sizes, state, pool, layout, seed)
        bounds = {name: getattr(request, f"{name}_bound") for name in plan.constraints}
        if None in bounds.values():
            if sizes.networks == "projected" and model.prior is None:
                reached = {"reconstruction": min(layout.error, _linear_error(pool, sizes))}
            else:
                reached = _pilot(plan, state, run, verbose)
            for name, value in reached.items():
                bounds[name] = bounds[name] or round(1.1 * value + _LEAST_BOUND[name], 4)
        state = _with_rules(state, constraint_rules(plan, bounds), plan.settings.delay_objective)

    outcome = run(
        state,
        until=plan.n_steps,
        history=history,
        callbacks=callbacks,
        checkpoint_dir=checkpoint_dir,
        checkpoint_every=request.settings.checkpoint_every,
        progress="Fitting" if verbose else None,
    )
    params = jax.device_get(outcome.state.params)
    fitted = calibrate(
        Fitted(sizes, model, params, steps, row_shape), source, pools, request.metric
    )
    return fitted, _report(plan, outcome, fitted, len(devices))


def _fit_preprocessing(
    request: Request, sizes: Architecture, source: rows.Source, seed: int
) -> tuple[Preprocessing, str]:
    """Also returns a fingerprint of the data."""
    summary = rows.summarise(source, moments=request.standardize)
    if (summary.low == summary.high).all():
        raise ValueError("All rows of X are equal, so there is nothing to map.")
    extent = max(np.abs(summary.low).max(), np.abs(summary.high).max())
    if not 1e-100 < extent < 1e100:
        raise ValueError(f"X reaches {extent:.0e}. Scale it to between 1e-100 and 1e100.")
    size = rows.affordable_rows(source, POOL_ROWS)
    sample = rows.take(source, rows.sample_indices(source.shape[0], size, seed))
    spread: Any = {"projected": "row", "dense": "column", "convolutional": "range"}[sizes.networks]
    steps = fit_preprocessing(
        sample,
        summary,
        cosine=request.metric == "cosine",
        spread=spread,
        n_axes=sizes.n_axes if sizes.networks == "projected" else None,
    )
    cells = rows.dense(sample[:: -(-sample.shape[0] // 64)])
    digest = hashlib.sha256(np.vstack([summary.low, summary.high, cells]).tobytes())
    return steps, f"{source.shape[0]} rows, {digest.hexdigest()[:16]}"


def _describe(request: Request) -> dict[str, Any]:
    """The parameters that a resumed fit must share. Code can only be told from no code."""
    fields = {**vars(request), **dataclasses.asdict(request.settings)}
    del fields["settings"], fields["checkpoint_every"]
    return {name: "own" if is_code(value) else value for name, value in fields.items()}


# This runs once, so optimising it would take longer than it saves.
@functools.partial(jax.jit, static_argnames="plan", compiler_options={"xla_backend_optimization_level": 0})
def _init(plan: Plan, pool: Pool, seed: jax.Array) -> TrainState:
    # The features are centred already, except for the length of what the projection leaves out.
    variance = (pool.x**2).sum() / len(pool.x)
    return build_trainer(plan).init(
        jax.random.key(seed), Batch(pool.x, points=pool.points), variance
    )


def _initial_state(plan: Plan, pool: Pool, seed: int) -> TrainState:
    return jax.device_get(_init(plan, pool, np.uint32(seed)))


def _warm_start(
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


def _linear_error(pool: Pool, sizes: Architecture) -> float:
    """PCA's reconstruction error, as a share of the variance."""
    squares = np.asarray(pool.x) ** 2
    return float(squares[:, sizes.n_components :].sum() / (squares.sum() or 1))


def _pilot(plan: Plan, state: TrainState, run: Any, verbose: bool) -> dict[str, float]:
    """What these networks reach on this data in an eighth of the fit, with no KL to hold them back."""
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


def _report(plan: Plan, outcome: Outcome, fitted: Fitted, n_devices: int) -> Report:
    step, history = int(outcome.state.step), outcome.history
    multipliers = find_multipliers(outcome.state.opt_state)
    aim = constraint_rules(plan, {"reconstruction": 1.0})["reconstruction"].bound
    results = {}
    for name in plan.constraints:
        value = float(history[name][-1]) if step else math.nan
        bound = float(f"{float(multipliers.rules[name].bound) / aim:.6g}")
        results[name] = ConstraintResult(value, bound, value <= _TOLERANCE * bound)

    if outcome.stop_reason == "non-finite":
        warn(
            f"The fit stopped because {outcome.failure} became NaN or infinite after step {step}, "
            "and the model is that of this step. Try a lower Settings(learning_rate=...), and "
            "check your own networks or metric, if any."
        )
    elif outcome.stop_reason == "interrupted":
        warn(f"The fit was interrupted. The model is that of step {step} of {plan.n_steps}.")
    for name, (value, bound, met) in results.items():
        if step and not met:
            how = "was not met at the end" if multipliers.ever_met[name] else "was never met"
            warn(
                f"The {name} constraint {how}: its value is {value:.3g} and its bound {bound:.3g}. "
                + ("" if multipliers.objective_on else "So the objective never took effect. ")
                + f"Raise {name}_bound, n_steps or n_components."
            )
    steps = fitted.preprocessing
    cell_variance = float(outcome.state.variance) / len(steps.center)
    cell_variance *= (steps.scale * (steps.row_length or 1)) ** 2
    history = {**history, "step": history["step"].astype(int)}
    noise_variance = results["reconstruction"].value * cell_variance
    return Report(results, history, outcome.stop_reason, plan.emphasis, noise_variance, n_devices)
