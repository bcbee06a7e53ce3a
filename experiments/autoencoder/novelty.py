"""Digits with one class left out of training, and 8 latent dimensions: AUROC for finding it."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score

from experiments.common import QUICK_STEPS, timed_fit
from experiments.pages import formatted
from jlpae import datasets

TRIALS = [{"left_out": digit} for digit in range(10)]
QUICK = [{"left_out": 0, "n_steps": QUICK_STEPS}]


def trial(left_out: int, n_steps: int | str = "auto") -> dict[str, Any]:
    digits = datasets.digits()
    rows, is_novel = digits.data.reshape(-1, 64), digits.labels == left_out
    ordinary = np.random.default_rng(left_out).permutation(rows[~is_novel])
    train, calibration, new = np.split(ordinary, [1000, 1300])
    test = np.vstack([new, rows[is_novel]])
    model, _ = timed_fit(train, n_components=8, random_state=0, n_steps=n_steps)
    pca = PCA(8).fit(train)
    oddness = {
        "jlpae": -model.score_samples(test),
        "pca_residual": ((pca.inverse_transform(pca.transform(test)) - test) ** 2).sum(axis=1),
        "nearest_row": cdist(test, train).min(axis=1),
    }
    truth = np.arange(len(test)) >= len(new)
    flagged = model.score_samples(new) < model.novelty_threshold(calibration)
    areas = {name: float(roc_auc_score(truth, values)) for name, values in oddness.items()}
    return areas | {"false_alarms_at_5_percent": float(flagged.mean())}


def table(results: pd.DataFrame) -> pd.DataFrame:
    columns = {
        "jlpae": ("AUROC of jlpae", ".3f"),
        "pca_residual": ("of PCA's residual", ".3f"),
        "nearest_row": ("of the distance to the nearest row", ".3f"),
        "false_alarms_at_5_percent": ("false alarms", ".1%"),
    }
    return formatted(results[list(columns)].agg(["mean", "min", "max"]), columns)
