"""The estimator with one setting changed at a time. One seed."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

import jlpae
from experiments import uses
from experiments.common import QUICK_STEPS, SCORES, labelled
from experiments.pages import formatted

CHANGES: dict[str, dict[str, Any]] = {
    "default": {},
    "encoder='network'": {"encoder": "network"},
    "label_weight=0.5": {"label_weight": 0.5},
    "the same, with a tenth of the labels": {"label_weight": 0.5},
}
TRIALS = [
    {"data": data, "change": change}
    for data in ("usps", "banking77")
    for change in CHANGES
    if data == "usps" or change in ("default", "label_weight=0.5")
]
QUICK = [{"data": "digits", "change": "label_weight=0.5", "n_steps": QUICK_STEPS}]


def trial(data: str, change: str, n_steps: int | str = "auto") -> dict[str, Any]:
    train, test, labels, test_labels = labelled(data)
    is_known = np.random.default_rng(0).random(len(train)) < (0.1 if "tenth" in change else 1)
    model = jlpae.LPAE(random_state=0, n_steps=n_steps, verbose=False, **CHANGES[change])
    with warnings.catch_warnings(action="ignore", category=jlpae.FitWarning):
        z = model.fit_transform(train, np.where(is_known, labels.astype(int), -1))
    return (
        model.evaluate(test)
        | uses.close_look(train, z)
        | {
            "accuracy": uses.accuracy(z, labels, model.transform(test), test_labels),
            "clusters": uses.clusters(z, labels),
        }
    )


def table(results: pd.DataFrame) -> pd.DataFrame:
    results = results.assign(place=results["change"].map(list(CHANGES).index))
    columns = {
        "accuracy": ("accuracy", ".3f"),
        "clusters": ("clusters", ".2f"),
        "spread": ("spread", ".2f"),
    }
    columns |= {name: style for name, style in SCORES.items() if name != "recall"}
    columns |= {"global": ("global", ".2f"), "reconstruction": ("error", ".2f")}
    return formatted(results.sort_values(["data", "place"]).set_index(["data", "change"]), columns)
