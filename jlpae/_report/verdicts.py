"""How a fit went and how good its map is, in words. The report and the command line share them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components

from jlpae._data.categories import as_classes
from jlpae._data.rows import dense
from jlpae._data.units import looks_like_counts
from jlpae._report.rows import Rows
from jlpae.metrics._distances import comparable
from jlpae.metrics._judging import SAMPLE_ROWS

Verdict = tuple[bool, str]  # whether it is good news, and the sentence

SUPERVISED = "Labels shaped this map, so its accuracy counts only for rows that are new to it."
_RAW_COUNTS = (
    "The rows look like raw counts, whose map shows little but each row's total. "
    "Fit with normalize_counts=True (--normalize-counts)."
)
_NO_BARS = "The map has no error bars. --solver gibbs with enough --steps gives them."
_NEGLIGIBLE_LOSS, _EMPTY_BOUND = 0.01, 0.9
_DOMINANT_SHARE, _DENSE_VALUES = 0.9, 2**22
_LEAST_GAIN = 0.1  # of an accuracy, on the way from guessing to perfect
_SCALE_FREE = ("hamming", "jaccard")
_LONGER = "more n_steps (--steps)"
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


def of_fit(model: Any) -> list[Verdict]:
    if hasattr(model, "elbo_"):
        return _of_lllvm(model)
    found = [(False, _STOPS[model.stop_reason_])] if model.stop_reason_ in _STOPS else []
    for name, (value, bound, met) in model.constraints_.items():
        if not math.isfinite(value):
            found.append((False, f"The {name} constraint was not measured: no step was done."))
            continue
        in_nats = name == "topology" and model.graph == "sne"
        show = "{:.3g} nats".format if in_nats else _percent
        fact = _CONSTRAINTS["sne" if in_nats else name].format(value=show(value))
        if met and name == "reconstruction" and bound > _EMPTY_BOUND:
            continue  # a bound that allows nearly everything proves nothing
        state = "not met" if not met else "met" if value <= bound else "met to within its tolerance"
        text = f"The {name} constraint was {state}: in training, {fact}"
        advice = f" Try {_LONGER}, a larger --dim or a larger {name}_bound (--{name}-bound)."
        found.append((bool(met), f"{text}, and the bound is {show(bound)}.{'' if met else advice}"))
    return found


def _of_lllvm(model: Any) -> list[Verdict]:
    if model.solver_ == "gibbs":
        state = "agree" if model.converged_ else f"disagree; try {_LONGER}"
        found = [(model.converged_, f"R-hat is {model.r_hat_:.2f}: the chains {state}.")]
    else:
        state = "converged" if model.converged_ else f"was still improving; try {_LONGER}"
        elbo = f"The ELBO is {model.elbo_:,.1f} after {model.n_iter_} steps."
        found = [(model.converged_, f"{elbo} The fit {state}.")]
    if (n_pieces := (np.bincount(connected_components(model.graph_)[1]) > 1).sum()) > 1:
        text = f"The graph falls into {n_pieces} pieces, so distances between those are rough."
        found.append((False, text))
    bars = model.error_bars_
    return [*found, (True, f"The error bars are {bars}.") if bars else (False, _NO_BARS)]


def of_columns(data: Rows, *, counts: bool = False) -> list[Verdict]:
    """Whether one column has taken over the map or, if `counts` matter, each row's total."""
    x = dense(data.standardized(data.all, min(SAMPLE_ROWS, _DENSE_VALUES // len(data.names))))
    is_plain = data.metric == "euclidean" and not getattr(data.model, "categories_", None)
    if counts and is_plain and looks_like_counts(x):
        return [(False, _RAW_COUNTS)]
    if data.model.standardize_ or data.metric in _SCALE_FREE or len(data.names) < 2:
        return []
    x = comparable(x, data.metric)
    x = x.clip(*np.quantile(x, [0.002, 0.998], axis=0, method="nearest"))  # without wild cells
    variances = (x / (np.abs(x).max() or 1)).var(axis=0)
    if variances[top := variances.argmax()] <= _DOMINANT_SHARE * variances.sum():
        return []
    name = data.names[top] if hasattr(data.model, "feature_names_in_") else top + 1
    text = (
        f"Column {name} holds {variances[top] / variances.sum():.0%} of "
        "the variance, so the map shows little else, and good figures say only that it keeps this "
        "column. If it is a clock, a count or a code, leave it out (--exclude). If the columns "
        "have different units, fit with standardize=True (--standardize)."
    )
    return [(False, text)]


def of_decoder(ours: Mapping[str, float], by_pca: Mapping[str, float]) -> Verdict:
    lost, lost_by_pca = ours["reconstruction"], by_pca["reconstruction"]
    text = (
        f"On the way back from the map, the decoder loses {lost:.1%} of these rows' variance, and "
        f"PCA of the same size {lost_by_pca:.1%}."
    )
    if lost < lost_by_pca or not lost > _NEGLIGIBLE_LOSS:
        return True, text
    return False, f"{text} So it is no better than PCA: do not rely on decoded rows."


def of_accuracy(figures: Mapping[str, float], labels: Any) -> Verdict:
    sizes = np.bincount(as_classes(labels, len(labels)).codes + 1)[1:]  # -1 is no class
    accuracy, guessed = figures["accuracy"], sizes.max() / sizes.sum()
    text = (
        f"The accuracy of {labels.name} is {accuracy:.1%} on the map, and "
        f"{figures['accuracy_in_data']:.1%} in the data. Guessing its commonest class gets "
        f"{guessed:.1%}."
    )
    if accuracy - guessed > _LEAST_GAIN * (1 - guessed):
        return True, text
    return False, f"{text} So the map says little about it."


def _percent(share: float) -> str:
    return np.format_float_positional(100 * share, 3, fractional=False, trim="-") + "%"
