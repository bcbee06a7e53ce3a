"""The layout that a fit starts from, and what it says about the data."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.spatial.distance import cdist

from jlpae._geometry.edges import length_matrix, list_edges
from jlpae._geometry.scaling import isomap, landmark_scaling
from jlpae._lpae.parameters import Parameters
from jlpae._lpae.pools import Pool
from jlpae._math.distances import Metric, pairwise_distances
from jlpae._models.architectures import Architecture

_LANDMARKS = 128
_JUDGED_ROWS = 1000
_JUDGED_NEIGHBORS = 9
# Shares of the true neighbours that a layout keeps.
_FLAT_RECALL, _UNFOLDED_RECALL, _CLEAR_GAIN = 0.9, 0.65, 0.03
_BRIDGE_ROWS = 1500


class StartLayout(NamedTuple):
    name: str  # "pca" or "isomap"
    coordinates: np.ndarray  # (m, n_components) for the pool's rows, of unit spread
    recall: float  # the share of true neighbours that it keeps, among a sample of the rows
    error: float  # of predicting each row from its neighbours in it, as a share of the variance


def choose_layout(pool: Pool, architecture: Architecture, parameters: Parameters) -> StartLayout:
    """PCA, unless Isomap is asked for or clearly keeps more neighbours, as on a rolled-up sheet."""
    pool, metric = pool.on_host(), parameters.own_metric or "euclidean"
    name = "pca" if parameters.settings.start == "random" else parameters.settings.start
    x = np.asarray(pool.x, float).reshape(len(pool.x), -1)
    n_components = architecture.n_components
    points = x if pool.points is None else np.asarray(pool.points)
    order = np.random.default_rng(0).permutation(len(x))
    judged, landmarks = order[:_JUDGED_ROWS], order[: max(_LANDMARKS, 3 * n_components)]
    true_neighbors = _neighbors(_distances(points[judged], points[judged], metric))

    def judge(name: str, coordinates: np.ndarray) -> StartLayout:
        coordinates = _to_unit_spread(coordinates)
        neighbors = _neighbors(cdist(coordinates[judged], coordinates[judged]))
        recall = (neighbors[:, :, None] == true_neighbors[:, None]).any(axis=2).mean()
        predicted: Any = sum(x[judged[column]] for column in neighbors.T) / neighbors.shape[1]
        predicted[:, architecture.n_axes :] = 0  # no decoder restores what the projection left out
        error = ((predicted - x[judged]) ** 2).sum() / ((x[judged] ** 2).sum() or 1)
        return StartLayout(name, coordinates, float(recall), float(error))

    # Classical scaling of Euclidean distances is PCA, and it works for any other metric too.
    straight = _distances(points[landmarks], points, metric)
    flat = judge("pca", landmark_scaling(straight, landmarks, n_components))
    if name == "pca" or (name is None and flat.recall > _FLAT_RECALL):
        return flat
    curved = judge(
        "isomap", isomap(_connected_graph(pool, points, metric), landmarks, n_components)
    )
    # Paths help only where they unfold the data; elsewhere they add noise.
    unfolds = curved.recall > max(flat.recall + _CLEAR_GAIN, _UNFOLDED_RECALL)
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


def _connected_graph(pool: Any, points: np.ndarray, metric: Metric) -> sparse.csr_array:
    edges, lengths = list_edges(pool.neighbors), pool.distances.astype(float).ravel()
    graph = length_matrix(edges, lengths, pool.n_rows)
    n_parts, parts = csgraph.connected_components(graph, directed=False)
    return graph + _bridges(parts, points, metric) if n_parts > 1 else graph


def _bridges(parts: np.ndarray, points: np.ndarray, metric: Metric) -> sparse.csr_array:
    """Short edges that join all parts of a graph, found among a sample of each part's rows."""
    chosen = np.union1d(
        np.unique(parts, return_index=True)[1],
        np.arange(0, len(parts), math.ceil(len(parts) / _BRIDGE_ROWS)),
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


def _to_unit_spread(coordinates: np.ndarray) -> np.ndarray:
    coordinates = coordinates - coordinates.mean(axis=0)
    # An eigenvector's sign is arbitrary; fixing it lets equal data give equal maps.
    coordinates *= np.where((coordinates**3).sum(axis=0) < 0, -1, 1)
    return coordinates / (np.sqrt((coordinates**2).mean()) or 1)
