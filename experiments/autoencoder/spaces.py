"""Latent spaces of more dimensions than a picture's, and their samples. Medians of the seeds."""

from typing import Any

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.decomposition import PCA
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import NearestNeighbors

import jlpae
from experiments import uses
from experiments.common import QUICK_STEPS, SCORES, labelled, timed_fit
from experiments.pages import formatted
from experiments.records import pack, unpack

PCA_MIXTURE = "PCA, with a Gaussian mixture"
MODELS: dict[str, dict[str, Any]] = {
    "default": {},
    "encoder='network'": {"encoder": "network"},
    **{f"prior={prior!r}": {"prior": prior} for prior in ("vamp", "realnvp", "vhp", "normal")},
    "prior='vamp', encoder='network'": {"prior": "vamp", "encoder": "network"},
    "a plain VAE": {"prior": "normal", "graph": None},
    PCA_MIXTURE: {},
}
_REPEATED = ("default", "encoder='network'", "prior='vamp'")
_IN_PICTURES = ["prior='vamp'", "prior='vamp', encoder='network'"]
TRIALS = [
    {"data": data, "size": size, "model": model, "seed": seed}
    for data, size, models in [
        ("usps", 2, _IN_PICTURES),
        ("usps", 8, [model for model in MODELS if model != _IN_PICTURES[1]]),
        ("banking77", 5, ["default"]),
        ("banking77", 16, ["default"]),
    ]
    for model in models
    for seed in range(3 if model in _REPEATED and size > 2 else 1)
]
QUICK = [
    {"data": "digits", "size": 4, "model": model, "seed": 0, "n_steps": QUICK_STEPS}
    for model in ("prior='vamp'", PCA_MIXTURE)
]
_N_GAUSSIANS, _JACOBIAN_ROWS, _N_SHOWN = 30, 100, 12


def trial(data: str, size: int, model: str, seed: int, n_steps: Any = "auto") -> dict[str, Any]:
    train, test, labels, test_labels = labelled(data)
    results, samples, is_shown = {}, None, seed == 0 and size > 2
    if model == PCA_MIXTURE:
        fitted = PCA(size, random_state=seed).fit(train)
        mixture = GaussianMixture(_N_GAUSSIANS, random_state=seed).fit(fitted.transform(train))
        samples = fitted.inverse_transform(mixture.sample(len(test))[0])
        samples = np.random.default_rng(seed).permutation(samples)
    else:
        options = {"n_components": size, "random_state": seed, "n_steps": n_steps}
        fitted = timed_fit(train, **options, **MODELS[model])[0]
        results["cosine"] = _smoothness(fitted, test)
        samples = fitted.sample(len(test), seed) if fitted.prior else None
    z, z_new = fitted.transform(train), fitted.transform(test)
    errors = (fitted.inverse_transform(z_new) - test) ** 2
    results |= jlpae.metrics.evaluate(test, z_new) | uses.truth(train, z)
    results["error"] = float(errors.mean() / test.var(axis=0).mean())
    results["accuracy"] = uses.accuracy(z, labels, z_new, test_labels)
    results["clusters"] = uses.clusters(z, labels)
    if samples is not None:
        results["told_apart"] = told_apart(samples, test)
        results |= {"samples": pack(samples[:_N_SHOWN].clip(0), "u1")} if is_shown else {}
    if is_shown and model == "prior='vamp'":
        path = fitted.interpolate(train, 3, 7, labels=labels, n_points=_N_SHOWN, cross_gaps=True)
        results["path"] = pack(path.rows.clip(0), "u1")
    return results


def told_apart(samples: np.ndarray, rows: np.ndarray) -> float:
    """How often the nearest neighbour of a sample, or of a row, is of its own kind."""
    nearest = NearestNeighbors(n_neighbors=1).fit(np.vstack([samples, rows])).kneighbors()[1][:, 0]
    return float(np.mean((nearest < len(samples)) == (np.arange(len(nearest)) < len(samples))))


def _smoothness(model: Any, rows: np.ndarray) -> float:
    """The median cosine of the encoder's Jacobians at a row, and a tenth of the way to another."""
    starts, ends = rows[:_JACOBIAN_ROWS], rows[-_JACOBIAN_ROWS:]
    jacobians = jax.jit(jax.vmap(jax.jacrev(model.functions().encode)))
    a, b = (np.reshape(jacobians(x), (len(x), -1)) for x in (starts, 0.9 * starts + 0.1 * ends))
    return float(np.median((a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)))


def table(results: pd.DataFrame) -> pd.DataFrame:
    results = results.sort_values(["data", "size"], ascending=[False, True], kind="stable")
    results = results.assign(data=results["data"] + ", " + results["size"].astype(str))
    medians = results.groupby(["data", "model"], sort=False).median(numeric_only=True)
    columns = {
        "accuracy": ("accuracy", ".3f"),
        "recall": ("recall", ".2f"),
        "local": SCORES["local"],
    }
    columns |= {name: (name, ".2f") for name in ("order", "clusters", "error", "cosine")}
    return formatted(medians, columns | {"told_apart": ("told apart", ".0%")})


def figure(results: pd.DataFrame) -> Figure:
    lines = dict(results.set_index("model")["samples"].dropna())
    lines["from a 3 to a 7"] = results["path"].dropna().iloc[0]
    side = round(unpack(lines["from a 3 to a 7"]).shape[1] ** 0.5)
    images = {name: unpack(packed).reshape(-1, side, side) for name, packed in lines.items()}
    return jlpae.plot.images(images, figure=Figure())
