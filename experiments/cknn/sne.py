"""Choosing SNE's kernel length: short fits of AE-SNE, scored on training rows that they left out.

The score is the mean of trustworthiness and continuity. COIL-20 has no test rows, and is scored on
the rows of the fit.
"""

from typing import Any

import numpy as np
import pandas as pd

import jlpae
from experiments.cknn import cifar10, coil20, mocap, protocol, roll
from experiments.records import Record

_EXPERIMENTS = {"roll": roll, "mocap": mocap, "coil20": coil20, "cifar10": cifar10}
_STEPS = {"roll": 500, "mocap": 1000, "coil20": 1000, "cifar10": 300}
_LEFT_OUT = 1000

TRIALS = [
    {"data": data, "kernel_length": length, "n_steps": n_steps}
    for data, n_steps in _STEPS.items()
    for length in (0.1, 0.3, 1.0, 3.0)
]
QUICK = [{"data": "roll", "kernel_length": 1.0, "n_steps": 20, "batch_size": 16, "quick": True}]


def trial(data: str, quick: bool = False, **settings: Any) -> Record:
    experiment = _EXPERIMENTS[data]
    task = experiment.task("AE-SNE", quick)
    train = scored = task.train
    if data != "coil20":
        # The noisy copies of a frame lie a whole set of frames apart, and must stay together.
        n_copies = mocap.COPIES if data == "mocap" else 1
        copies = np.stack(np.split(task.train, n_copies))
        n_left_out = min(_LEFT_OUT, copies.shape[1] // 2)
        train, scored = np.concatenate(copies[:, n_left_out:]), copies[0, :n_left_out]
    chosen = experiment.settings("AE-SNE") | {"n_starts": 1} | settings
    chosen.pop("n_draws", None)
    model = protocol.fit(task._replace(train=train), "AE-SNE", 0, **chosen)
    scores = jlpae.metrics.evaluate(scored, model.transform(scored))
    return {"score": (scores["trustworthiness"] + scores["continuity"]) / 2}


def table(results: pd.DataFrame) -> pd.DataFrame:
    scores = results.pivot_table("score", "data", "kernel_length", sort=False)
    return scores.map("{:.4f}".format).rename(columns="length {:g}".format)
