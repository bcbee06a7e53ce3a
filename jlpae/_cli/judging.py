"""How good a model's map is, in figures and in words."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jlpae._cli.flags import Reading
from jlpae._cli.models import Model
from jlpae._files.table import Table
from jlpae.metrics._judging import SAMPLE_ROWS, judged_rows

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
    found = model.estimator.evaluate(table.values)
    if as_json:
        print(json.dumps({k: v if math.isfinite(v) else None for k, v in found.items()}))
    else:
        print("\n".join(figure_lines(found, len(table), "rows")))


def sample(table: Table, size: int = SAMPLE_ROWS) -> Table:
    return table.take(judged_rows(table.values, size))


def figure_lines(found: Mapping[str, Any], n_rows: int, kind: str) -> list[str]:
    used = int(found["n_rows"])
    which = f"all {n_rows:,}" if used == n_rows else f"a seeded sample of {used:,} of {n_rows:,}"
    lines = [f"  {name:<16}{value:6.3f}" for name, value in found.items() if name != "n_rows"]
    return [f"Quality on {which} {kind} (mrre and reconstruction: lower is better):", *lines]


def verdicts(model: Model) -> list[tuple[bool, str]]:
    """How the fit ended: sentences, each with whether it is good news."""
    estimator = model.estimator
    if not model.is_autoencoder:
        state = "converged" if estimator.converged_ else "was still improving; try more --steps"
        elbo = f"The ELBO is {estimator.elbo_:,.1f} after {estimator.n_iter_} steps."
        return [(estimator.converged_, f"{elbo} The fit {state}.")]
    found = [(False, _STOPS[estimator.stop_reason_])] if estimator.stop_reason_ in _STOPS else []
    for name, (value, bound, met) in estimator.constraints_.items():
        if not math.isfinite(value):
            found.append((False, f"The {name} constraint was not measured: no step was done."))
            continue
        in_nats = name == "topology" and estimator.graph == "sne"
        show = "{:.3g} nats".format if in_nats else _percent
        fact = _CONSTRAINTS["sne" if in_nats else name].format(value=show(value))
        state = "not met" if not met else "met" if value <= bound else "met to within its tolerance"
        text = f"The {name} constraint was {state}: in training, {fact}"
        advice = "" if met else f" Try more --steps, a larger --dim or a larger --{name}-bound."
        found.append((bool(met), f"{text}, and the bound is {show(bound)}.{advice}"))
    return found


def _percent(share: float) -> str:
    return np.format_float_positional(100 * share, 3, fractional=False, trim="-") + "%"
