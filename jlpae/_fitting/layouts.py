"""The layout that a fit starts from, and what it says about the data."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.spatial.distance import cdist

from jlpae._fitting.pools import Pool
from jlpae._math.distances import Metric, pairwise_distances
from jlpae._math.landmarks import landmark_scaling
from jlpae._models.architectures import Architecture

_LANDMARKS = 128
_JUDGED_ROWS = 1000
_JUDGED_NEIGHBORS = 9


class Layout(NamedTuple):
    name: str  # "pca" or "isomap"
    coordinates: np.ndarray  # (m, n_components) for the pool's rows, of unit spread
    recall: float  # the share of true neighbours that it keeps, among a sample of the rows
    error: float  # of predicting each row from its neighbours in it, as a share of the variance


def choose_layout(pool: Pool, sizes: Architecture, metric: Metric, name: str | None) -> Layout:
    """PCA, unless Isomap is asked for or clearly keeps more neighbours, as on a rolled-up sheet."""
    x = np.asarray(pool.x, float).reshape(len(pool.x), -1)
    n_components = sizes.n_components
    points = x if pool.points is None else np.asarray(pool.points)
    order = np.random.default_rng(0).permutation(len(x))
    judged, landmarks = order[:_JUDGED_ROWS], order[: max(_LANDMARKS, 3 * n_components)]
    true_neighbors = _neighbors(_distances(points[judged], points[judged], metric))

    def judge(name: str, distances: np.ndarray) -> Layout:
        coordinates = _unit_layout(distances, landmarks, n_components)
        neighbors = _neighbors(cdist(coordinates[judged], coordinates[judged]))
        recall = (neighbors[:, :, None] == true_neighbors[:, None]).any(axis=2).mean()
        predicted: Any = sum(x[judged[column]] for column in neighbors.T) / neighbors.shape[1]
        predicted[:, sizes.n_axes :] = 0  # no decoder restores what the projection left out
        error = ((predicted - x[judged]) ** 2).sum() / ((x[judged] ** 2).sum() or 1)
        return Layout(name, coordinates, float(recall), float(error))

    # Classical scaling of Euclidean distances is PCA, and it works for any other metric too.
    flat = judge("pca", _distances(points[landmarks], points, metric))
    if name == "pca" or (name is None and flat.recall > 0.9):
        return flat
    curved = judge("isomap", _geodesics(pool, landmarks, points, metric))
    # Paths help only where they unfold the data; elsewhere they add noise.
    unfolds = curved.recall > max(flat.recall + 0.03, 0.65)
    return curved if name == "isomap" or unfolds else flat


def _distances(a: np.ndarray, b: np.ndarray, metric: Metric) -> np.ndarray:
    if callable(metric):
        return np.array(pairwise_distances(a, b, metric=metric), float)
    return np.sqrt(((a**2).sum(axis=1)[:, None] + (b**2).sum(axis=1) - 2 * a @ b.T).clip(0))


def _neighbors(distances: np.ndarray) -> np.ndarray:
    np.fill_diagonal(distances, np.inf)
    k = max(min(_JUDGED_NEIGHBORS, len(distances) // 4), 1)
    # Rounding, and then a stable order, let copies of a row tie alike in both spaces.
    rounded = np.round(distances / (distances[np.isfinite(distances)].mean() or 1), 6)
    return np.argpartition(rounded + 1e-10 * np.arange(len(distances)), k - 1, axis=1)[:, :k]


def _geodesics(pool: Pool, landmarks: np.ndarray, points: np.ndarray, metric: Metric) -> np.ndarray:
    """The lengths of the shortest paths from each landmark to every row."""
    neighbors, lengths = np.asarray(pool.neighbors), np.asarray(pool.distances, float)
    m, k = neighbors.shape
    graph = sparse.csr_array(
        (lengths.ravel() + 1e-12, neighbors.ravel(), np.arange(m + 1) * k), (m, m)
    )
    n_parts, parts = csgraph.connected_components(graph, directed=False)
    if n_parts > 1:
        graph = graph + _bridges(parts, points, metric)
    return csgraph.dijkstra(graph, directed=False, indices=landmarks)


def _bridges(parts: np.ndarray, points: np.ndarray, metric: Metric) -> sparse.csr_array:
    """Short edges that join all parts of a graph, found among a sample of each part's rows."""
    chosen = np.union1d(
        np.unique(parts, return_index=True)[1], np.arange(0, len(parts), -(-len(parts) // 1500))
    )
    gaps = _distances(points[chosen], points[chosen], metric)
    apart = parts[chosen, None] != parts[chosen]
    # The tree crosses each part for next to nothing, so all its other edges are bridges.
    step = 1e-6 * (gaps.max() or 1)
    tree = csgraph.minimum_spanning_tree(
        sparse.csr_array(np.where(apart, gaps + 2 * step, step))
    ).tocoo()
    crossing = apart[tree.row, tree.col]
    ends = chosen[tree.row[crossing]], chosen[tree.col[crossing]]
    return sparse.csr_array((tree.data[crossing], ends), (len(parts), len(parts)))


def _unit_layout(distances: np.ndarray, landmarks: np.ndarray, size: int) -> np.ndarray:
    """Centred, and of unit spread."""
    coordinates = landmark_scaling(distances, landmarks, size)
    coordinates -= coordinates.mean(axis=0)
    # An eigenvector's sign is arbitrary; fixing it lets equal data give equal maps.
    coordinates *= np.where((coordinates**3).sum(axis=0) < 0, -1, 1)
    return coordinates / (np.sqrt((coordinates**2).mean()) or 1)
