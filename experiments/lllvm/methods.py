"""The LL-LVM and its baselines behind one call. All graph methods get the same range of k."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components
from sklearn.decomposition import PCA
from sklearn.manifold import Isomap, LocallyLinearEmbedding

import jlpae
from experiments.lllvm.gplvm import gplvm
from experiments.lllvm.sheet import PUBLISHED


def by_method_and_k(results: pd.DataFrame, score: str) -> pd.DataFrame:
    """The mean score, and under it the LL-LVM's ELBO."""
    scores = results.pivot_table(score, "method", "k", sort=False).sort_index(axis=1)
    scores = scores.map("{:.2f}".format, na_action="ignore")
    elbo = results.groupby("k")["elbo"].mean()
    scores.loc["ELBO of the LL-LVM"] = elbo.map("{:,.0f}".format, na_action="ignore")
    return scores.rename(columns=lambda k: f"k = {k}" if k else "no graph")


def all_methods(neighbors: tuple[int, ...]) -> list[dict[str, Any]]:
    with_graph = ("LL-LVM", "Isomap", "LLE", "LTSA")
    return [{"method": method, "k": k} for method in with_graph for k in neighbors] + [
        {"method": method, "k": 0} for method in ("GP-LVM", "PCA")
    ]


def embed(method: str, data: np.ndarray, k: int) -> tuple[np.ndarray, dict[str, Any]]:
    """A map in two dimensions, and for the LL-LVM its ELBO and number of pieces."""
    if method == "LL-LVM":
        model = jlpae.LLLVM(n_neighbors=k, **PUBLISHED).fit(data)
        pieces = int(connected_components(model.graph_)[0])
        return model.embedding_, {"elbo": model.elbo_, "n_pieces": pieces}
    if method == "GP-LVM":
        return gplvm(data), {}
    options = {"n_neighbors": k, "eigen_solver": "dense"}
    baseline = {
        "Isomap": Isomap(**options),
        "LLE": LocallyLinearEmbedding(**options),
        "LTSA": LocallyLinearEmbedding(method="ltsa", **options),
        "PCA": PCA(2, svd_solver="full"),
    }
    return baseline[method].fit_transform(data), {}
