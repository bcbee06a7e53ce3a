"""How often the error ellipses hold the true coordinates, on data drawn from the model itself."""

import itertools
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, stats

import jlpae
from experiments.lllvm.sheet import knn
from experiments.pages import formatted

ALPHA, EPSILON, GAMMA = 1e-3, 1e-3, 50.0
LEVELS = (50, 95)
TRIALS = [
    {"n_features": n_features, "solver": solver, "start": start, "seed": seed, "n": 150}
    for n_features, solver, start, seed in itertools.product(
        (3, 20, 50),
        ("gibbs", "exact", "exact, not annealed", "sparse"),
        ["isomap"],
        range(10),
    )
]
QUICK = [{"n_features": 3, "solver": "sparse", "start": "truth", "seed": 0, "n": 40}]


def draw(n: int, n_features: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A 9-NN graph of points in a square, then x, C and Y from the model on that graph."""
    rng = np.random.default_rng(seed)
    graph = knn(rng.uniform(size=(n, 2))).astype(float)
    laplacian = np.diag(graph.sum(axis=1)) - graph

    def normal(precision: np.ndarray, n_columns: int) -> np.ndarray:
        return linalg.solve_triangular(linalg.cholesky(precision), rng.normal(size=(n, n_columns)))

    x = normal(ALPHA * np.eye(n) + 2 * laplacian, 2)
    maps = normal(EPSILON + 2 * laplacian, 2 * n_features).reshape(n, n_features, 2)
    e = np.einsum("ij,ijyr,ijr->iy", graph, maps[:, None] + maps, x[:, None] - x)
    precision = EPSILON + 2 * GAMMA * laplacian
    y = np.linalg.solve(precision, GAMMA * e) + normal(precision, n_features)
    return graph, x - x.mean(axis=0), y - y.mean(axis=0)


def trial(n_features: int, solver: str, start: str, seed: int, n: int) -> dict[str, Any]:
    graph, x, y = draw(n, n_features, seed)
    # This data_scale leaves Y as it was drawn, so the fitted model is the one that drew it.
    solver, _, is_plain = solver.partition(",")
    settings = jlpae.lllvm.Settings(
        data_scale=np.abs(y).max(), alpha=ALPHA, epsilon=EPSILON, anneal=not is_plain
    )
    init = x if start == "truth" else start
    model = jlpae.LLLVM(init=init, solver=solver, settings=settings, random_state=seed)
    model.fit(y, graph=graph)
    mean = model.embedding_ / model.embedding_scale_
    is_variational = solver in ("exact", "sparse")
    bars = (
        jlpae.lllvm.variational_covariance(model) if is_variational else model.embedding_covariance_
    )
    if bars is None:
        return {}
    covariance = bars / model.embedding_scale_**2
    errors = x @ linalg.orthogonal_procrustes(x, mean)[0] - mean  # the model ignores rotations
    squared = np.einsum("ir,irs,is->i", errors, np.linalg.inv(covariance), errors)
    return {
        **{f"inside_{p}": float((squared < stats.chi2.ppf(p / 100, 2)).mean()) for p in LEVELS},
        "widening_for_95": float(np.sqrt(np.quantile(squared, 0.95) / stats.chi2.ppf(0.95, 2))),
        "gamma": model.gamma_,
        "elbo": model.elbo_,
        "r_hat": getattr(model, "r_hat_", None),
    }


def table(results: pd.DataFrame) -> pd.DataFrame:
    groups = results.rename(columns={"n_features": "columns"}).groupby(["columns", "solver"])
    columns = {
        "n_given": ("draws with ellipses", "s"),
        "inside_95": ("truth inside the 95% ellipse", ".0%"),
        "widening_for_95": ("widening that would give 95%", ".1f"),
        "gamma": ("γ", ".0f"),
        "elbo": ("ELBO", ",.0f"),
        "r_hat": ("R-hat", ".2f"),
    }
    n_given = groups["inside_95"].agg(lambda shares: f"{shares.count()} of {len(shares)}")
    return formatted(groups.mean(numeric_only=True).assign(n_given=n_given), columns)
