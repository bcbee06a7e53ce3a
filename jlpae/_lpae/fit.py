"""A whole fit, as a list of stages."""

from typing import NamedTuple

import jax
import numpy as np

from jlpae._lpae.calibration import calibrate
from jlpae._lpae.features import choose_features
from jlpae._lpae.inference import FittedAutoEncoder, full_precision
from jlpae._lpae.loop import Run
from jlpae._lpae.pools import Pools
from jlpae._lpae.recipes import choose_architecture, choose_batch_size, choose_plan, survey_pool
from jlpae._lpae.resuming import open_checkpoints, train_or_resume
from jlpae._lpae.summary import FitSummary, summarise_fit, warn_if_pca_is_as_good
from jlpae._lpae.task import Task
from jlpae._support.atomic import PathLike
from jlpae._support.signals import sigterm_as_ctrl_c


class FitResult(NamedTuple):
    fitted: FittedAutoEncoder
    summary: FitSummary
    embedding: np.ndarray | None  # of all training rows, if the fit has encoded them anyway


def fit(task: Task, run: Run, checkpoint_dir: PathLike | None) -> FitResult:
    parameters = task.parameters
    with (
        full_precision(),
        sigterm_as_ctrl_c(),
        open_checkpoints(checkpoint_dir, task, run.seed) as checkpoints,
    ):
        with run.progress("Reading rows"):
            architecture = choose_architecture(task)
            preprocessing = choose_features(task, architecture, run.seed)
        with run.progress("Finding neighbours"):
            pools = Pools(
                task.source,
                preprocessing,
                feature_shape=architecture.feature_shape,
                own_metric=parameters.own_metric,
                n_neighbors=parameters.n_neighbors,
                min_rows=choose_batch_size(parameters, architecture),
                seed=run.seed,
                graph=task.graph,
            )
            survey = survey_pool(task, pools.first)
        plan = choose_plan(task, architecture, survey, pools)
        begun, outcome = train_or_resume(task, plan, pools, survey, run, checkpoints)
        plan, pool = begun.plan, begun.pools.first

        with run.progress("Calibrating"):
            model = plan.model(parameters)
            trained = FittedAutoEncoder(
                plan.architecture,
                model,
                jax.device_put(outcome.params),
                preprocessing,
                task.row_shape,
            )._replace(layout_spread=float(begun.places.spread) if begun.places else 0.0)
            unit = task.previous.fitted.unit if task.previous else None
            fitted, z = calibrate(trained, task.source, pool, parameters.metric, unit)
        summary = summarise_fit(plan, outcome, fitted, len(run.devices))
        warn_if_pca_is_as_good(task, summary, pool, plan.architecture)
        return FitResult(fitted, summary, z if len(z) == task.source.shape[0] else None)
