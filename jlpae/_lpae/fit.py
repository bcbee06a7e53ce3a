"""A whole fit: prepare the rows, choose a method, run it, and measure the result."""

import contextlib

import jax
import numpy as np

from jlpae._data import rows
from jlpae._lpae.fitted.calibration import calibrate
from jlpae._lpae.fitted.inference import FittedAutoEncoder, full_precision
from jlpae._lpae.methods.anchors import fit_anchors
from jlpae._lpae.methods.choice import choose_plan
from jlpae._lpae.methods.held_out import held_out_scores
from jlpae._lpae.methods.network import fit_network
from jlpae._lpae.methods.paper import fit_paper
from jlpae._lpae.prepare.features import choose_architecture, choose_features
from jlpae._lpae.prepare.pool import Chosen, Reader, make_pool
from jlpae._lpae.prepare.survey import survey
from jlpae._lpae.prepare.task import Task, describe
from jlpae._lpae.summary import FitSummary, summarise_fit
from jlpae._lpae.train.job import Job, Outcome, Plan
from jlpae._storage.checkpoints import Checkpoints
from jlpae._support.atomic import PathLike

METHODS = {"anchors": fit_anchors, "network": fit_network, "paper": fit_paper}
FitResult = tuple[FittedAutoEncoder, FitSummary, np.ndarray]  # the last is the pool's map


def fit(task: Task, folder: PathLike | None) -> FitResult:
    kept = contextlib.nullcontext() if folder is None else Checkpoints(folder, describe(task))
    with full_precision(), kept as checkpoints:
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
    return fitted, summarise_fit(job, outcome, fitted), z * fitted.unit
