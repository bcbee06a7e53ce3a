"""The default recipe with one ingredient changed at a time. One seed."""

from typing import Any

import pandas as pd

import jlpae
from experiments.autoencoder.common import QUICK_STEPS, SCORES, split, timed_fit

CHANGES: dict[str, dict[str, Any]] = {
    "default": {},
    "neighbor_emphasis=0": {"neighbor_emphasis": 0},
    "uniform batches": {"settings": jlpae.Settings(batches="uniform")},
    "no input noise": {"settings": jlpae.Settings(input_noise=0)},
    "no rank penalties": {"settings": jlpae.Settings(rank_weight=0)},
    "one kernel width": {"settings": jlpae.Settings(local_kernels=False)},
    "no exaggeration": {"settings": jlpae.Settings(exaggeration=1, early_exaggeration=1)},
}
TRIALS = [{"data": data, "change": change} for data in ("usps", "coil20") for change in CHANGES]
QUICK = [{"data": "digits", "change": "one kernel width", "n_steps": QUICK_STEPS}]


def trial(data: str, change: str, n_steps: int | str = "auto") -> dict[str, Any]:
    train, test = split(data)
    return timed_fit(train, random_state=0, n_steps=n_steps, **CHANGES[change])[0].evaluate(test)


def table(results: pd.DataFrame) -> pd.DataFrame:
    return results.set_index(["data", "change"])[SCORES]
