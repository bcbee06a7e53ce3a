"""How good a model's map is, in figures and in words."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from jlpae._cli.messages import say
from jlpae._cli.models import Model
from jlpae._files.table import Table
from jlpae.metrics._judging import MIN_ROWS, SAMPLE_ROWS, judge_pca, judged_rows

SUPERVISED = (
    "These figures are not from held-out rows: the labels of these very rows shaped the map, so "
    "its accuracy says nothing of new ones. Fit with --holdout 0.1 to measure that."
)
MAYBE_SUPERVISED = "Labels shaped this map, so its accuracy counts only for rows new to it."
_PCA_ROWS = 10_000
_NEGLIGIBLE_LOSS, _EMPTY_BOUND = 0.01, 0.9

_STOPS = {
    "interrupted": "Training was interrupted, so the model is unfinished.",
    "callback": "A callback stopped the training early.",
    "non-finite": "Training stopped because the loss was no longer finite. The model is the last "
    "good one.",
}
_CONSTRAINTS = {
    "reconstruction": "{value} of the variance is lost on the way back from the map",
    "topology": "the squared error of neighbours' distances is {value} of their squared length",
    "sne": "the neighbour distributions differ by {value}",
}


def evaluate(model: Model, table: Table, *, as_json: bool) -> None:
    found = figures(model, table)
    if as_json:
        text = json.dumps({k: v if math.isfinite(v) else None for k, v in found.items()})
    else:
        text = "\n".join(_figure_lines(found, len(table), "rows"))
    print(text, flush=True)
    if is_supervised(model):
        say(SUPERVISED if model.was_fitted_on(table) else MAYBE_SUPERVISED)


def summarise(model: Model, judged: Table, training: Table) -> None:
    """What a fit says at its end."""
    if len(judged) >= MIN_ROWS:
        found, kind = figures(model, judged), "training" if judged is training else "held-out"
        for line in _figure_lines(found, len(judged), f"{kind} rows"):
            say(line)
        if is_supervised(model) and judged is training:
            say(SUPERVISED)
        is_good, text = decoder_verdict(found, figures_of_pca(model, judged, training))
        say(text if is_good else f"warning: {text}")
    for _, sentence in verdicts(model):
        say(sentence)


def figures(model: Model, table: Table) -> dict[str, float]:
    """With the label accuracy, if there is a column of classes."""
    labels = model.labels(table)
    has_classes = labels is not None and MIN_ROWS <= labels.count() >= 2 * labels.nunique()
    return model.estimator.evaluate(table.values, labels if has_classes else None)


def figures_of_pca(model: Model, judged: Table, training: Table) -> dict[str, float]:
    estimator = model.estimator
    x, basis = (
        estimator.standardized(t.values) for t in (sample(judged), sample(training, _PCA_ROWS))
    )
    return judge_pca(x, basis, estimator.n_components, model.metric)


def is_supervised(model: Model) -> bool:
    return bool(getattr(model.estimator, "label_weight", 0))


def decoder_verdict(ours: Mapping[str, float], by_pca: Mapping[str, float]) -> tuple[bool, str]:
    lost, lost_by_pca = ours["reconstruction"], by_pca["reconstruction"]
    text = (
        f"On the way back from the map, the decoder loses {lost:.1%} of these rows' variance, and "
        f"PCA of the same size {lost_by_pca:.1%}."
    )
    if lost < lost_by_pca or not lost > _NEGLIGIBLE_LOSS:
        return True, text
    return False, f"{text} So it is no better than PCA: do not rely on decoded rows."


def sample(table: Table, size: int = SAMPLE_ROWS) -> Table:
    return table.take(judged_rows(table.values, size))


def _figure_lines(found: Mapping[str, Any], n_rows: int, kind: str) -> list[str]:
    used = int(found["n_rows"])
    which = f"all {n_rows:,}" if used == n_rows else f"a seeded sample of {used:,} of {n_rows:,}"
    width = max(16, *map(len, found))
    lines = [f"  {name:<{width}}{value:6.3f}" for name, value in found.items() if name != "n_rows"]
    return [f"Quality on {which} {kind} (mrre and reconstruction: lower is better):", *lines]


def verdicts(model: Model) -> list[tuple[bool, str]]:
    """How the fit ended: sentences, each with whether it is good news."""
    estimator = model.estimator
    if not model.is_autoencoder:
        return _lllvm_verdicts(estimator)
    found = [(False, _STOPS[estimator.stop_reason_])] if estimator.stop_reason_ in _STOPS else []
    for name, (value, bound, met) in estimator.constraints_.items():
        if not math.isfinite(value):
            found.append((False, f"The {name} constraint was not measured: no step was done."))
            continue
        in_nats = name == "topology" and estimator.graph == "sne"
        show = "{:.3g} nats".format if in_nats else _percent
        fact = _CONSTRAINTS["sne" if in_nats else name].format(value=show(value))
        if met and name == "reconstruction" and bound > _EMPTY_BOUND:
            continue  # a bound that allows nearly everything proves nothing
        state = "not met" if not met else "met" if value <= bound else "met to within its tolerance"
        text = f"The {name} constraint was {state}: in training, {fact}"
        advice = "" if met else f" Try more --steps, a larger --dim or a larger --{name}-bound."
        found.append((bool(met), f"{text}, and the bound is {show(bound)}.{advice}"))
    return found


def _lllvm_verdicts(lllvm: Any) -> list[tuple[bool, str]]:
    if lllvm.solver_ == "gibbs":
        state = "agree" if lllvm.converged_ else "disagree; try more --steps"
        end = f"R-hat is {lllvm.r_hat_:.2f}: the chains {state}."
    else:
        state = "converged" if lllvm.converged_ else "was still improving; try more --steps"
        end = f"The ELBO is {lllvm.elbo_:,.1f} after {lllvm.n_iter_} steps. The fit {state}."
    no_bars = "The map has no error bars. --solver gibbs with enough --steps gives them."
    bars = f"The error bars are {lllvm.error_bars_}." if lllvm.error_bars_ else no_bars
    return [(lllvm.converged_, end), (lllvm.solver_ == "gibbs" or not lllvm.error_bars_, bars)]


def _percent(share: float) -> str:
    return np.format_float_positional(100 * share, 3, fractional=False, trim="-") + "%"
