"""The tightly wound Swiss roll of these experiments, its graphs, and how a map of it is scored."""

from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist
from sklearn.decomposition import KernelPCA
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.neighbors import kneighbors_graph

from jlpae.lllvm import Settings

# The published method takes the graph as it is, and neither anneals nor samples.
PUBLISHED = {"learn_graph": False, "solver": "exact", "settings": Settings(anneal=False)}


class Roll(NamedTuple):
    data: np.ndarray
    angle: np.ndarray
    truth: np.ndarray  # arc length and height

    def across_layers(self) -> np.ndarray:
        """The pairs that an edge would be a shortcut between."""
        return np.abs(self.angle[:, None] - self.angle) > 3


def draw_roll(n: int, seed: int | list[int]) -> Roll:
    rng = np.random.default_rng(seed)
    t, height = 1.25 * np.pi * (1 + 2 * rng.uniform(size=n)), 10 * rng.uniform(size=n)
    arc_length = 0.35 * (t * np.sqrt(1 + t**2) + np.arcsinh(t)) / 2
    data = np.column_stack([0.35 * t * np.cos(t), height, 0.35 * t * np.sin(t)])
    return Roll(data, t, np.column_stack([arc_length, height]))


def knn(data: np.ndarray, k: int = 9) -> np.ndarray:
    directed = kneighbors_graph(data, k).toarray() > 0
    return directed | directed.T


def isomap(data: np.ndarray, graph: np.ndarray) -> np.ndarray:
    """scikit-learn's Isomap, step by step, since its class cannot be given a graph."""
    paths = shortest_path(graph * cdist(data, data), directed=False)
    scaling = KernelPCA(2, kernel="precomputed", eigen_solver="dense")
    return scaling.fit_transform(-(paths**2) / 2)


def r2(embedding: np.ndarray, truth: np.ndarray) -> list[float]:
    """R² of each true coordinate, after an affine fit."""
    fitted = LinearRegression().fit(embedding, truth).predict(embedding)
    return r2_score(truth, fitted, multioutput="raw_values").tolist()
