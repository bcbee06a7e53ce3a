"""Unrolling a Swiss roll, placing new rows, and the cost of one shortcut (published: 32 nats)."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from sklearn.linear_model import LinearRegression

import jlpae
from experiments.lllvm.sheet import PUBLISHED, draw_roll, isomap, knn, r2
from experiments.pages import formatted

TRIALS = [{"seed": seed, "n": 400, "n_steps": "auto"} for seed in range(5)]
QUICK = [{"seed": 0, "n": 150, "n_steps": 3}]


def trial(seed: int, n: int, n_steps: int | str) -> dict[str, Any]:
    roll, new = draw_roll(n, seed), draw_roll(100, [seed, 1])
    across, distances = roll.across_layers(), cdist(roll.data, roll.data)
    clean = knn(roll.data) & ~across
    start = isomap(roll.data, clean)
    model = jlpae.LLLVM(n_steps=n_steps, **PUBLISHED).fit(roll.data, graph=clean)

    def change_with_closest(pairs: np.ndarray) -> float:
        i, j = np.unravel_index(np.where(pairs, distances, np.inf).argmin(), pairs.shape)
        graph = clean.copy()
        graph[i, j] = graph[j, i] = True
        other = jlpae.LLLVM(init=start, n_steps=n_steps, **PUBLISHED).fit(roll.data, graph=graph)
        return other.elbo_ - model.elbo_  # the model's own start is the same Isomap layout

    to_truth = LinearRegression().fit(model.embedding_, roll.truth).predict
    errors = [to_truth(model.transform(part.data)) - part.truth for part in (roll, new)]
    training_error, new_error = (np.sqrt((error**2).sum(axis=1).mean()) for error in errors)
    return {
        **dict(zip(("r2_arc", "r2_height"), r2(model.embedding_, roll.truth), strict=True)),
        **dict(zip(("isomap_r2_arc", "isomap_r2_height"), r2(start, roll.truth), strict=True)),
        "gamma": model.gamma_,
        "elbo": model.elbo_,
        "shortcut": change_with_closest(across),
        "harmless": change_with_closest(~across & ~clean & (distances > 0)),
        "training_error": training_error,
        "new_error": new_error,
        "error_ratio": new_error / training_error,
    }


def table(results: pd.DataFrame) -> pd.DataFrame:
    rows = {
        "r2_arc": ("R² of arc length", ".3f"),
        "isomap_r2_arc": ("R² of arc length, Isomap", ".3f"),
        "r2_height": ("R² of height", ".3f"),
        "isomap_r2_height": ("R² of height, Isomap", ".3f"),
        "gamma": ("γ", ".0f"),
        "shortcut": ("ELBO change from the shortest possible shortcut (published: −32)", ".1f"),
        "harmless": ("ELBO change from the shortest missing edge within a layer", ".2f"),
        "error_ratio": ("Error of 100 new rows over that of the training rows", ".2f"),
    }
    return formatted(results[list(rows)].agg(["min", "max"]), rows).T
