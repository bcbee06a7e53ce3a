"""How good a model's map is, in figures and in words."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jlpae._cli.flags import Reading
from jlpae._cli.messages import say
from jlpae._cli.models import Model
from jlpae._cli.record import fingerprint
from jlpae._files.table import Table
from jlpae.metrics._judging import MIN_ROWS, SAMPLE_ROWS, judge_pca, judged_rows

SUPERVISED = (
    "These figures are not from held-out rows: the labels of these very rows shaped the map, so "
    "its accuracy says nothing of new ones. Fit with --holdout 0.1 to measure that."
)
_MAYBE_SUPERVISED = (
    "Labels shaped this map, so its accuracy counts only for rows that are new to it."
)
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


def evaluate(path: Path, data: Sequence[str], reading: Reading, *, as_json: bool) -> None:
    model = Model.load(path)
    table = model.read(data, reading)
    found = figures(model, table, reading.label)
    if as_json:
        text = json.dumps({k: v if math.isfinite(v) else None for k, v in found.items()})
    else:
        text = "\n".join(figure_lines(found, len(table), "rows"))
    print(text, flush=True)
    if is_supervised(model):
        say(SUPERVISED if model.record.fingerprint == fingerprint(table) else _MAYBE_SUPERVISED)


def figures(model: Model, table: Table, label: str | None) -> dict[str, float]:
    """With the label accuracy, if there is a column of classes."""
    labels = model.labels(table, label)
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


def figure_lines(found: Mapping[str, Any], n_rows: int, kind: str) -> list[str]:
    used = int(found["n_rows"])
    which = f"all {n_rows:,}" if used == n_rows else f"a seeded sample of {used:,} of {n_rows:,}"
    lines = [
        f"  {name:<{max(16, *map(len, found))}}{value:6.3f}"
        for name, value in found.items()
        if name != "n_rows"
    ]
    return [f"Quality on {which} {kind} (mrre and reconstruction: lower is better):", *lines]


def verdicts(model: Model) -> list[tuple[bool, str]]:
    """How the fit ended: sentences, each with whether it is good news."""
    estimator = model.estimator
    if not model.is_autoencoder:
        state = "converged" if estimator.converged_ else "was still improving; try more --steps"
        elbo = f"The ELBO is {estimator.elbo_:,.1f} after {estimator.n_iter_} steps."
        bars = (estimator.solver_ == "gibbs", f"The error bars are {estimator.error_bars_}.")
        if estimator.error_bars_ is None:
            bars = (
                True,
                "The map has no error bars. --solver gibbs with enough --steps gives them.",
            )
        if estimator.solver_ == "gibbs":
            agree = "agree" if estimator.converged_ else "disagree; try more --steps"
            chains = f"R-hat is {estimator.r_hat_:.2f}: the chains {agree}."
            return [(estimator.converged_, chains), bars]
        return [(estimator.converged_, f"{elbo} The fit {state}."), bars]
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


def _percent(share: float) -> str:
    return np.format_float_positional(100 * share, 3, fractional=False, trim="-") + "%"
