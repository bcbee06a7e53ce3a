"""A whole fit, as a list of stages."""

from typing import NamedTuple

import jax
import numpy as np

from jlpae._lpae.calibration import calibrate
from jlpae._lpae.features import choose_features
from jlpae._lpae.inference import FittedAutoEncoder, full_precision
from jlpae._lpae.loop import Outcome, Run
from jlpae._lpae.novelty import score_some
from jlpae._lpae.pools import Pools
from jlpae._lpae.recipes import choose_architecture, choose_batch_size, choose_plan, survey_pool
from jlpae._lpae.rehearsal import rehearse
from jlpae._lpae.resuming import open_checkpoints, train_or_resume
from jlpae._lpae.start import Start
from jlpae._lpae.summary import FitSummary, summarise_fit, warn_if_pca_is_as_good
from jlpae._lpae.task import Task
from jlpae._support.atomic import PathLike


class FitResult(NamedTuple):
    fitted: FittedAutoEncoder
    summary: FitSummary
    embedding: np.ndarray | None  # of all training rows, if the fit has encoded them anyway


def fit(task: Task, run: Run, checkpoint_dir: PathLike | None) -> FitResult:
    parameters = task.parameters
    with full_precision(), open_checkpoints(checkpoint_dir, task, run.seed) as checkpoints:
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
            try:
                scores = _held_out_scores(task, fitted, begun, outcome, run)
                fitted = fitted._replace(held_out_scores=scores)
            except KeyboardInterrupt:  # the model is worth more than its thresholds
                outcome = outcome._replace(stop_reason="interrupted")
        summary = summarise_fit(plan, outcome, fitted, len(run.devices))
        warn_if_pca_is_as_good(task, summary, pool, plan.architecture)
        return FitResult(fitted, summary, z if len(z) == task.source.shape[0] else None)


def _held_out_scores(
    task: Task, fitted: FittedAutoEncoder, begun: Start, outcome: Outcome, run: Run
) -> tuple[float, ...]:
    if len(begun.pools.held_out):
        return score_some(fitted, task.source, begun.pools.held_out)
    can_rehearse = begun.plan.architecture.n_anchors if task.previous else task.holds_out
    if can_rehearse and outcome.stop_reason in ("finished", "callback"):
        return rehearse(task, fitted, begun, run, outcome.step)
    # No old row is new to an updated network. Scores are relative to the training rows'.
    return task.previous.fitted.held_out_scores if task.previous else ()
