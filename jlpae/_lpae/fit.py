"""A whole fit: prepare the rows, choose a method, run it, and measure and report the result."""

import contextlib
import math

import jax
import numpy as np

from jlpae._data import rows
from jlpae._lpae.fitted import inference
from jlpae._lpae.fitted.calibration import calibrate
from jlpae._lpae.fitted.inference import ConstraintResult, FitSummary, FittedAutoEncoder
from jlpae._lpae.methods.anchors import fit_anchors
from jlpae._lpae.methods.choice import choose_plan
from jlpae._lpae.methods.held_out import held_out_scores
from jlpae._lpae.methods.network import fit_network
from jlpae._lpae.methods.paper import fit_paper
from jlpae._lpae.prepare.features import choose_architecture, choose_features
from jlpae._lpae.prepare.pool import Chosen, Reader, make_pool
from jlpae._lpae.prepare.survey import survey
from jlpae._lpae.prepare.task import Task, describe
from jlpae._lpae.train.job import Job, Outcome, Plan
from jlpae._lpae.train.loop import error_of_pca
from jlpae._math.constraints import find_multipliers
from jlpae._storage.checkpoints import Checkpoints
from jlpae._support.atomic import PathLike
from jlpae._support.errors import warn

METHODS = {"anchors": fit_anchors, "network": fit_network, "paper": fit_paper}
FitResult = tuple[FittedAutoEncoder, FitSummary, np.ndarray]  # the last is the pool's map
# A value under an active constraint hovers around its bound.
_TOLERANCE = 1.05
# Where PCA loses less than this, the data is flat, and there is nothing to beat.
_NEGLIGIBLE_ERROR = 0.1


def fit(task: Task, folder: PathLike | None) -> FitResult:
    kept = contextlib.nullcontext() if folder is None else Checkpoints(folder, describe(task))
    with inference.full_precision(), kept as checkpoints:
        job = _prepare(task, checkpoints)
        outcome = METHODS[job.plan.method](job)
        with task.progress("Calibrating"):
            return _finish(job, outcome)


def _prepare(task: Task, checkpoints: Checkpoints | None) -> Job:
    """A resumed fit keeps its rows and its plan, even if the defaults have changed."""
    parameters, stored = task.parameters, checkpoints.newest() if checkpoints else None
    with task.progress("Reading rows"):
        architecture = choose_architecture(task)
        preprocessing = choose_features(task, architecture)
    reader = Reader(task.source, preprocessing, architecture.feature_shape, parameters.own_metric)
    chosen = Chosen(kept["rows"], kept["weights"]) if (kept := stored and stored.layout) else None
    with task.progress("Finding neighbours"):
        pool = make_pool(task, reader, chosen)
        found = survey(task, pool)
    plan = Plan.from_json(stored.plan) if stored else choose_plan(task, architecture, pool, found)
    return Job(task, plan, pool, found, checkpoints, stored)


def _finish(job: Job, outcome: Outcome) -> FitResult:
    task, plan, state = job.task, job.plan, outcome.state
    fitted = FittedAutoEncoder(
        plan.architecture,
        job.model,
        jax.device_put(state.params),  # NumPy arrays take no traced index
        job.pool.reader.preprocessing,
        task.row_shape,
        n_devices=len(task.devices),
        model_state=state.model_state,
        scale=float(state.scale),
        is_shaped=plan.is_held or plan.emphasis > 0 or plan.settings.batches != "uniform",
    )
    if fitted.model.likelihood == "bernoulli":  # its features are not centred
        fitted = fitted._replace(mean=rows.column_statistics(task.source, moments=True).mean)
    fitted, z = calibrate(task, job.pool, fitted)
    try:
        fitted = fitted._replace(held_out_scores=held_out_scores(job, outcome, fitted, z))
    except KeyboardInterrupt:  # the model is worth more than its thresholds
        outcome = outcome._replace(stop_reason="interrupted")
    return fitted, _summarise(job, outcome, fitted), z * fitted.unit


def _summarise(job: Job, outcome: Outcome, fitted: FittedAutoEncoder) -> FitSummary:
    results = {}
    for name, bound in outcome.bounds.items():
        value = float(outcome.history[name][-1]) if outcome.step else math.nan
        results[name] = ConstraintResult(value, float(bound), value <= _TOLERANCE * bound)
    _warn_if_failed(outcome, results)
    error = results["reconstruction"].value
    if outcome.stop_reason == "finished":
        _warn_if_pca_is_as_good(job, error)
    noise = error * fitted.cell_variance(float(outcome.state.variance))
    history = {**outcome.history, "step": outcome.history["step"].astype(int)}
    emphasis, n_devices = job.plan.emphasis, len(job.task.devices)
    return FitSummary(results, history, outcome.stop_reason, emphasis, noise, n_devices)


def _warn_if_failed(outcome: Outcome, results: dict[str, ConstraintResult]) -> None:
    step, multipliers = outcome.step, find_multipliers(outcome.state.opt_state)
    if outcome.stop_reason == "non-finite":
        warn(
            f"The fit stopped because {outcome.failure} became NaN or infinite after step {step}, "
            "and the model is that of this step. Try a lower Settings(learning_rate=...), and "
            "check your own networks or metric, if any."
        )
    for name, (value, bound, met) in results.items():
        if step and not met and outcome.stop_reason != "interrupted":
            how = "was not met at the end" if multipliers.ever_met[name] else "was never met"
            warn(
                f"The {name} constraint {how}: its value is {value:.3g} and its bound {bound:.3g}. "
                + ("" if multipliers.objective_on else "So the objective never took effect. ")
                + f"Raise {name}_bound, n_steps or n_components."
            )


def _warn_if_pca_is_as_good(job: Job, ours: float) -> None:
    """Of a fit that chose its own length and bound. Others are short or loose on purpose."""
    parameters, pool = job.task.parameters, job.pool
    is_automatic = parameters.n_steps is None and parameters.reconstruction_bound is None
    if not (is_automatic and job.plan.architecture.is_projected):
        return
    linear = error_of_pca(pool, parameters.n_components)
    if ours >= linear > _NEGLIGIBLE_ERROR and pool.own_points is None:
        warn(
            f"The decoder is no better than PCA of the same size: it loses {ours:.0%} of the "
            f"training rows' variance, and PCA {linear:.0%}. The map may still show neighbours, "
            "but do not rely on decoded rows. Raise n_components for better ones."
        )
