"""How a fit went, with a warning for whatever did not go as asked."""

import math
from typing import NamedTuple

from jlpae._lpae.fitted.inference import FittedAutoEncoder
from jlpae._lpae.train.job import History, Job, Outcome
from jlpae._lpae.train.start import error_of_pca
from jlpae._math.constraints import find_multipliers
from jlpae._support.errors import warn

# A value under an active constraint hovers around its bound.
_TOLERANCE = 1.05
# Where PCA loses less than this, the data is flat, and there is nothing to beat.
_NEGLIGIBLE_ERROR = 0.1


class ConstraintResult(NamedTuple):
    value: float  # the mean over the last round's batches
    bound: float
    met: bool


class FitSummary(NamedTuple):
    """How a fit went. Each field becomes an attribute of the estimator."""

    constraints: dict[str, ConstraintResult]
    history: History
    stop_reason: str
    neighbor_emphasis: float
    noise_variance: float
    n_devices: int


def summarise_fit(job: Job, outcome: Outcome, fitted: FittedAutoEncoder) -> FitSummary:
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
