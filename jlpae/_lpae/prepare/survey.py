"""A first look at the rows: whether they lie flat, on curves, or in many dimensions."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from jlpae._geometry.edges import choose_landmarks, connected_lengths, isomap, landmark_scaling
from jlpae._geometry.search import distances_between
from jlpae._lpae.prepare.pool import Pool
from jlpae._lpae.prepare.task import Task
from jlpae._math.search import Neighbors, doublings

_JUDGED_ROWS, _JUDGED_NEIGHBORS = 1000, 9
# Shares of the true neighbours that a start keeps.
_FLAT_RECALL, _UNFOLDED_RECALL, _CLEAR_GAIN = 0.9, 0.65, 0.03


class Survey(NamedTuple):
    start: str  # "pca" or "isomap"
    coordinates: np.ndarray  # (n, n_components) of that start, of unit spread
    recall: float  # the share of true neighbours that it keeps, among a sample of the rows
    dimension: float  # the intrinsic one


def survey(task: Task, pool: Pool) -> Survey:
    """PCA, unless Isomap is asked for or clearly keeps more neighbours, as on a rolled-up sheet."""
    points, metric, size = pool.points, pool.metric, task.parameters.n_components
    judged = np.random.default_rng(0).permutation(len(points))[:_JUDGED_ROWS]
    exact = float if metric == "euclidean" else points.dtype
    some = points[judged].astype(exact)
    among_judged = distances_between(some, some, metric).astype(float)
    true_neighbors = _neighbors(among_judged)
    dimension = _dimension(pool.neighbors.distances[judged])
    # Noise fills many dimensions close up, and curves fill more from afar. Points that were
    # placed by paths in a graph fill fewer than the rows do.
    if task.graph is None or task.graph.from_landmarks is not None:
        afar = np.sort(np.take_along_axis(among_judged, true_neighbors, axis=1), axis=1)
        dimension = min(dimension, _dimension(afar))

    def judge(name: str, coordinates: np.ndarray) -> Survey:
        coordinates = to_unit_spread(coordinates)
        # An eigenvector's sign is arbitrary; fixing it lets equal data give equal maps.
        coordinates *= np.where((coordinates**3).sum(axis=0) < 0, -1, 1)
        kept = neighbors_on_map(coordinates[judged])[:, :, None] == true_neighbors[:, None]
        return Survey(name, coordinates, float(kept.any(axis=2).mean()), dimension)

    # Classical scaling of Euclidean distances is PCA, and it works for any other metric too.
    landmarks = choose_landmarks(len(points), size)
    straight = distances_between(points[landmarks].astype(exact), points, metric).astype(float)
    flat = judge("pca", landmark_scaling(straight, landmarks, size))
    asked = task.parameters.init if isinstance(task.parameters.init, str) else None
    is_settled = flat.recall > _FLAT_RECALL or dimension > 2 * size + 1
    if asked in ("pca", "random") or (is_settled and asked != "isomap"):
        return flat
    nearest = Neighbors(*(part[:, : _JUDGED_NEIGHBORS + 1] for part in pool.neighbors))
    curved = judge("isomap", isomap(connected_lengths(nearest, points, metric), landmarks, size))
    # Paths help only where they unfold the data; elsewhere they add noise.
    unfolds = curved.recall > max(flat.recall + _CLEAR_GAIN, _UNFOLDED_RECALL)
    return curved if asked == "isomap" or unfolds else flat


def neighbors_on_map(z: np.ndarray) -> np.ndarray:
    """Of at most a few thousand points."""
    return _neighbors(cdist(z, z))


def to_unit_spread(z: np.ndarray) -> np.ndarray:
    z = z - z.mean(axis=0)
    return z / (np.sqrt((z**2).mean()) or 1)


def _dimension(distances: np.ndarray) -> float:
    growth = np.median(np.median(doublings(distances.T), axis=1))
    return np.log(2) / growth if growth > 0 else np.inf


def _neighbors(distances: np.ndarray) -> np.ndarray:
    unit = distances.mean() or 1
    np.fill_diagonal(distances, np.inf)
    k = max(min(_JUDGED_NEIGHBORS, len(distances) // 4), 1)
    # Rounding, and then a stable order, let rows on a grid tie alike in both spaces.
    rounded = np.round(distances / unit, 6)
    return np.argpartition(rounded + 1e-10 * np.arange(len(distances)), k - 1, axis=1)[:, :k]
