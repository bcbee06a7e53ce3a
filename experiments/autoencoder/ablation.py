"""The default recipe with one ingredient changed at a time. One seed."""

from typing import Any

import pandas as pd

import jlpae
from experiments.common import QUICK_STEPS, SCORES, split, timed_fit
from experiments.pages import formatted

CHANGES: dict[str, dict[str, Any]] = {
    "default": {},
    "neighbor_emphasis=0": {"neighbor_emphasis": 0},
    "uniform batches": {"settings": jlpae.Settings(batches="uniform")},
    "no input noise": {"settings": jlpae.Settings(input_noise=0)},
    "no rank penalties": {"settings": jlpae.Settings(omit=("rank_penalties",))},
    "one kernel width": {"settings": jlpae.Settings(omit=("local_kernels",))},
    "no exaggeration": {"settings": jlpae.Settings(omit=("exaggeration",))},
}
TRIALS = [{"data": data, "change": change} for data in ("usps", "coil20") for change in CHANGES]
QUICK = [{"data": "digits", "change": "one kernel width", "n_steps": QUICK_STEPS}]


def trial(data: str, change: str, n_steps: int | str = "auto") -> dict[str, Any]:
    train, test = split(data)
    return timed_fit(train, random_state=0, n_steps=n_steps, **CHANGES[change])[0].evaluate(test)


def table(results: pd.DataFrame) -> pd.DataFrame:
    results = results.assign(place=results["change"].map(list(CHANGES).index))
    return formatted(results.sort_values(["data", "place"]).set_index(["data", "change"]), SCORES)
