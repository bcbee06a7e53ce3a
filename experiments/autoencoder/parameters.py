"""What each parameter does to a map, with all others at their defaults. Scored on new rows."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.datasets import load_wine

from experiments import pictures
from experiments.common import QUICK_STEPS, SCORES, timed_fit
from experiments.pages import formatted
from experiments.records import pack
from jlpae import datasets

_VALUES: dict[str, list[Any]] = {
    "encoder": ["anchors", "network"],
    "neighbor_emphasis": [0, 0.5, 0.75, 1],
    "density_weight": [0, 0.5, 1],
    "graph": ["knn", "vr", "sne", None],
    "standardize": [False, True],
    "prior": ["normal", "realnvp", "vamp", "vhp"],
}
TRIALS = [{"name": name, "change": {name: v}} for name, values in _VALUES.items() for v in values]
QUICK = [
    {"name": name, "change": {name: values[-1], "n_steps": QUICK_STEPS}}
    for name, values in _VALUES.items()
    if name in ("standardize", "prior")
]


def _data(name: str) -> datasets.Dataset:
    if name == "standardize":
        return datasets.Dataset(*load_wine(return_X_y=True))
    return datasets.swiss_roll(2000, random_state=0) if name == "prior" else datasets.digits()


def trial(name: str, change: dict[str, Any]) -> dict[str, Any]:
    rows = _data(name).data
    is_new = np.arange(len(rows)) % 4 == 0
    model, _ = timed_fit(rows[~is_new], random_state=0, **change)
    results = model.evaluate(rows[is_new]) | {"map": pack(model.transform(rows))}
    if model.prior:
        results["prior_map"] = pack(model.sample(1024, 0, latent=True))
    return results


def table(results: pd.DataFrame) -> pd.DataFrame:
    runs = _labelled(results).set_index("model").rename_axis("Setting")
    return formatted(runs, SCORES | {"reconstruction": ("error", ".2f")})


def figures(results: pd.DataFrame) -> dict[str, Figure]:
    drawn = {}
    for name, runs in _labelled(results).groupby("name"):
        if name == "prior":
            drawn[name] = pictures.priors(runs)
            continue
        titles = [
            f"{run.model}\ntrust. {run.trustworthiness:.3f}, local {run.local:.2f}"
            for run in runs.itertuples()
        ]
        drawn[name] = pictures.maps(runs, _data(name).labels, "tab10", titles)
    return drawn


def _labelled(results: pd.DataFrame) -> pd.DataFrame:
    """In the order of `_VALUES`, each named by its setting."""
    pairs = [(run.name, run.change[run.name]) for run in results.itertuples()]
    return results.assign(
        model=[f"{name}={value!r}" for name, value in pairs],
        place=[(list(_VALUES).index(name), _VALUES[name].index(value)) for name, value in pairs],
    ).sort_values("place")
