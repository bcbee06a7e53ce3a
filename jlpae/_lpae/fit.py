"""A whole fit: prepare the rows, choose a method, run it, and measure the result."""

from typing import NamedTuple

import jax
import numpy as np

from jlpae._data import rows
from jlpae._lpae.fitted.calibration import calibrate
from jlpae._lpae.fitted.inference import Ending, FittedAutoEncoder, full_precision
from jlpae._lpae.fitted.novelty import score_some
from jlpae._lpae.methods.anchors import fit_anchors
from jlpae._lpae.methods.choice import choose_plan
from jlpae._lpae.methods.network import fit_network
from jlpae._lpae.methods.paper import fit_paper
from jlpae._lpae.methods.rehearsal import rehearse
from jlpae._lpae.prepare.features import choose_architecture, choose_features
from jlpae._lpae.prepare.pool import Reader, make_pool
from jlpae._lpae.prepare.selection import Chosen, select_rows
from jlpae._lpae.prepare.survey import survey
from jlpae._lpae.prepare.task import Task
from jlpae._lpae.run import Run, own_devices
from jlpae._lpae.summary import FitSummary, summarise_fit
from jlpae._lpae.train.job import Job, Plan, Trained
from jlpae._lpae.train.resuming import open_checkpoints
from jlpae._storage.checkpoints import Checkpoints
from jlpae._support.atomic import PathLike

METHODS = {"anchors": fit_anchors, "network": fit_network, "paper": fit_paper}


class FitResult(NamedTuple):
    fitted: FittedAutoEncoder
    summary: FitSummary
    embedding: np.ndarray | None  # of all training rows, if the fit has encoded them anyway


def fit(task: Task, run: Run, checkpoint_dir: PathLike | None) -> FitResult:
    with full_precision(), open_checkpoints(checkpoint_dir, task, run.seed) as checkpoints:
        job = _prepare(task, run, checkpoints)
        trained = METHODS[job.plan.method](job)
        with run.progress("Calibrating"):
            return _finish(job, trained)


def _prepare(task: Task, run: Run, checkpoints: Checkpoints | None) -> Job:
    """A resumed fit keeps its rows and its plan, even if the defaults have changed."""
    parameters, stored = task.parameters, checkpoints.newest() if checkpoints else None
    with run.progress("Reading rows"):
        architecture = choose_architecture(task)
        preprocessing = choose_features(task, architecture, run.seed)
    reader = Reader(task.source, preprocessing, architecture.feature_shape, parameters.own_metric)
    if stored and stored.layout:
        chosen = Chosen(stored.layout["rows"], stored.layout["weights"])
    else:
        chosen = select_rows(reader, run, takes_all=task.graph is not None)
    with run.progress("Finding neighbours"):
        pool = make_pool(reader, *chosen, parameters, run.devices, task.graph)
        found = survey(task, pool)
    plan = Plan.from_json(stored.plan) if stored else choose_plan(task, architecture, pool, found)
    return Job(task, plan, reader, chosen, pool, found, run, checkpoints, stored)


def _finish(job: Job, trained: Trained) -> FitResult:
    task, plan, outcome = job.task, job.plan, trained.outcome
    is_shaped = plan.is_held or plan.emphasis > 0 or plan.settings.batches != "uniform"
    fitted = FittedAutoEncoder(
        job.plan.architecture,
        job.model,
        jax.device_put(outcome.params),  # NumPy arrays take no traced index
        job.reader.preprocessing,
        task.row_shape,
        devices=own_devices(len(job.run.devices)),
        model_state=jax.device_get(outcome.state.model_state),
        ending=Ending(float(jax.device_get(outcome.state).scale), is_shaped),
    )
    if fitted.model.likelihood == "bernoulli":  # its features are not centred
        fitted = fitted._replace(mean=rows.column_statistics(task.source, moments=True).mean)
    unit = task.previous.fitted.unit if task.previous else None
    fitted, z = calibrate(fitted, task.source, job.pool, task.parameters.metric, unit)
    try:
        fitted = fitted._replace(held_out_scores=_held_out_scores(job, trained, fitted, z))
    except KeyboardInterrupt:  # the model is worth more than its thresholds
        outcome = outcome._replace(stop_reason="interrupted")
    summary = summarise_fit(job, trained.bounds, outcome, fitted)
    return FitResult(fitted, summary, z if len(z) == task.source.shape[0] else None)


def _held_out_scores(
    job: Job, trained: Trained, fitted: FittedAutoEncoder, z: np.ndarray
) -> tuple[float, ...]:
    task = job.task
    if len(trained.held_out):
        return score_some(fitted, task.source, trained.held_out)
    if task.previous and job.plan.method != "anchors":
        # No old row is new to an updated network. Scores are relative to the training rows'.
        return task.previous.fitted.held_out_scores
    if not task.habits.holds_out or trained.outcome.stop_reason not in ("finished", "callback"):
        return ()
    if any("decoder" in collection for collection in fitted.model_state.values()):
        return ()  # a spare decoder would have no state of its own
    return rehearse(job, fitted, z / fitted.unit, trained.outcome.step)
