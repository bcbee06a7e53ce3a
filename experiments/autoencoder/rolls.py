"""Default fits of both Swiss rolls (5,000 training rows, 1,024 new ones) and of two blobs."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import ortho_group

from experiments.common import QUICK_STEPS, geodesic_figures, timed_fit
from experiments.pages import formatted
from jlpae import datasets

TRIALS = [{"data": data, "seed": seed} for data in ("roll", "long roll") for seed in range(3)]
TRIALS += [{"data": f"{size}-D blobs", "seed": 0} for size in (2, 20)]
QUICK = [{"data": data, "seed": 0, "n_steps": QUICK_STEPS} for data in ("roll", "2-D blobs")]


def trial(data: str, seed: int, n_steps: int | str = "auto") -> dict[str, Any]:
    if data.endswith("blobs"):
        return _blobs(int(data.partition("-")[0]), seed, n_steps)
    train, test = (
        datasets.swiss_roll(n, long=data == "long roll", random_state=seed + offset)
        for n, offset in [(5000, 0), (1024, 100)]
    )
    model, _ = timed_fit(train.data, random_state=seed, n_steps=n_steps)
    return geodesic_figures(test.coordinates, model.transform(test.data))


def _blobs(size: int, seed: int, n_steps: int | str) -> dict[str, Any]:
    """Gaussians with spreads 1 and 5, in `size` of 20 rotated dimensions."""
    blobs = np.zeros((2, 1500, 20))
    blobs[..., :size] = np.random.default_rng(seed).normal(size=(2, 1500, size))
    blobs[1] = 5 * blobs[1] + 60 * np.eye(20)[0]
    blobs = blobs @ ortho_group.rvs(20, random_state=seed)
    model, _ = timed_fit(blobs[:, :1000].reshape(-1, 20), random_state=seed, n_steps=n_steps)
    tight, wide = (model.transform(blob[1000:]).var(axis=0).sum() for blob in blobs)
    return {"spread_ratio": float(np.sqrt(wide / tight))}


def table(results: pd.DataFrame) -> pd.DataFrame:
    """The worst seed."""
    columns = {
        "geodesic_correlation": ("geodesic correlation", ".4f"),
        "within_10_percent": ("distances within 10%", ".1%"),
        "spread_ratio": ("ratio of spreads", ".1f"),
    }
    return formatted(results.groupby("data", sort=False)[list(columns)].min(), columns)
