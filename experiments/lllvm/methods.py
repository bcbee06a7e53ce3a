"""The LL-LVM and its baselines behind one call. All graph methods get the same range of k."""

from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components
from sklearn.decomposition import PCA
from sklearn.manifold import Isomap, LocallyLinearEmbedding

import jlpae
from experiments.lllvm.gplvm import gplvm


def all_methods(neighbors: tuple[int, ...]) -> list[dict[str, Any]]:
    with_graph = ("LL-LVM", "Isomap", "LLE", "LTSA")
    return [{"method": method, "k": k} for method in with_graph for k in neighbors] + [
        {"method": method, "k": 0} for method in ("GP-LVM", "PCA")
    ]


def embed(method: str, data: np.ndarray, k: int) -> tuple[np.ndarray, dict[str, Any]]:
    """A map in two dimensions, and for the LL-LVM its ELBO and number of pieces."""
    if method == "LL-LVM":
        model = jlpae.LLLVM(n_neighbors=k).fit(data)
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
