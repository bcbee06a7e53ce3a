"""The convolutional model with 128 dimensions, on 8,000 CIFAR-10 images and 2,000 new ones."""

from typing import Any

import numpy as np
import pandas as pd

from experiments.common import pca_error, split, timed_fit
from experiments.pages import formatted

TRIALS = [{"prior": "realnvp", "n_steps": 1000}]
QUICK = [{"prior": "normal", "n_steps": 2}]


def trial(prior: str | None, n_steps: int) -> dict[str, Any]:
    if n_steps > 2:
        train, test = (rows.reshape(-1, 32, 32, 3) for rows in split("cifar10"))
    else:
        train, test = np.random.default_rng(0).random((2, 40, 8, 8, 3))
    model, _ = timed_fit(
        train,
        n_components=128,
        architecture="cifar10",
        prior=prior,
        n_steps=n_steps,
        random_state=0,
    )
    return model.evaluate(test) | {"pca_32": pca_error(train, test, 32)}


def table(results: pd.DataFrame) -> pd.DataFrame:
    columns = {
        "reconstruction": ("error", ".3f"),
        "pca_32": ("error of PCA with 32 components", ".3f"),
        "trustworthiness": ("trustworthiness", ".3f"),
    }
    return formatted(results.set_index(["prior", "n_steps"]), columns)
