"""Default fits of CkNN with a prior. Trustworthiness is the mean over 50 posterior draws."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from scipy.stats import norm

from experiments.common import (
    QUICK_STEPS,
    SCORES,
    geodesic_figures,
    pca_error,
    split,
    timed_fit,
)
from experiments.pages import formatted
from jlpae import datasets

TRIALS = [{"data": "roll", "prior": prior} for prior in ("normal", "realnvp", "vamp", "vhp")]
TRIALS += [{"data": data, "prior": "realnvp"} for data in ("digits", "coil20", "mocap")]
QUICK = [{"data": "roll", "prior": "normal", "n_steps": QUICK_STEPS}]


def trial(data: str, prior: str, n_steps: int | str = "auto") -> dict[str, Any]:
    rolls = [datasets.swiss_roll(n, random_state=n) for n in (5000, 1024, 200_000)]
    train, test = (rolls[0].data, rolls[1].data) if data == "roll" else split(data)
    model, _ = timed_fit(train, prior=prior, random_state=0, n_steps=n_steps)
    draws = model.evaluate_draws(test, 50 if n_steps == "auto" else 2)
    mean, std = model.transform(test), model.posterior_std(test)
    z = np.random.default_rng(0).normal(mean, std)
    results = {
        "trustworthiness": draws["trustworthiness"][0],
        "continuity": draws["continuity"][0],
        "error_over_pca": draws["reconstruction"][0] / pca_error(train, test),
        "kl": float((norm.logpdf(z, mean, std).sum(axis=1) - model.latent_log_density(z)).mean()),
        "constraints_met": all(result.met for result in model.constraints_.values()),
    }
    if data == "roll":
        samples = model.sample(2000, random_state=0)
        results |= geodesic_figures(rolls[1].coordinates, mean) | {
            "samples_on_roll": float(np.mean(KDTree(rolls[2].data).query(samples)[0] < 0.5)),
            "roll_covered": float(np.mean(KDTree(samples).query(test)[0] < 0.5)),
        }
    return results


def table(results: pd.DataFrame) -> pd.DataFrame:
    columns = {
        "trustworthiness": SCORES["trustworthiness"],
        "geodesic_correlation": ("geodesic correlation", ".4f"),
        "error_over_pca": ("error over PCA's", ".3f"),
        "kl": ("held-out KL", ".2f"),
        "constraints_met": ("constraints met", ""),
        "samples_on_roll": ("samples on the roll", ".0%"),
        "roll_covered": ("roll covered", ".0%"),
    }
    return formatted(results.set_index(["data", "prior"]), columns)
