"""How a fit went, with a warning for whatever did not go as asked."""

import math
from typing import NamedTuple

from jlpae._lpae.inference import FittedAutoEncoder
from jlpae._lpae.loop import History, Outcome
from jlpae._lpae.recipes import Plan
from jlpae._math.constraints import find_multipliers
from jlpae._support.errors import warn

# A value under an active constraint hovers around its bound.
_TOLERANCE = 1.05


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


def summarise_fit(
    plan: Plan, outcome: Outcome, fitted: FittedAutoEncoder, n_devices: int
) -> FitSummary:
    step, history = outcome.step, outcome.history
    multipliers = find_multipliers(outcome.state.opt_state)
    results = {}
    for name, bound in (plan.bounds or {}).items():
        value = float(history[name][-1]) if step else math.nan
        results[name] = ConstraintResult(value, float(bound), value <= _TOLERANCE * bound)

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
    preprocessing = fitted.preprocessing
    cell_variance = float(outcome.state.variance) / len(preprocessing.center)
    cell_variance *= (preprocessing.scale * (preprocessing.row_length or 1)) ** 2
    history = {**history, "step": history["step"].astype(int)}
    noise_variance = results["reconstruction"].value * cell_variance
    return FitSummary(
        results, history, outcome.stop_reason, plan.emphasis, noise_variance, n_devices
    )
