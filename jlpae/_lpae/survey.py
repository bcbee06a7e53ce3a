"""A first look at the rows: how many dimensions they fill, and whether they lie flat."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from jlpae._geometry.edges import connected_lengths
from jlpae._geometry.scaling import isomap, landmark_scaling
from jlpae._geometry.search import distances_between
from jlpae._math.distances import Metric
from jlpae._math.search import Neighbors

_LANDMARKS = 128
_JUDGED_ROWS = 1000
_JUDGED_NEIGHBORS = 9
# Shares of the true neighbours that a start keeps.
_FLAT_RECALL, _UNFOLDED_RECALL, _CLEAR_GAIN = 0.9, 0.65, 0.03
_NEARLY_FLAT_RECALLS = (0.7, 0.85)
# With more dimensions than this around a row, no smooth map keeps clusters apart.
_FEW_DIMENSIONS = 4.0
CURVES, CLUSTERS = 0.5, 0.75  # the `neighbor_emphasis` that each needs


class Survey(NamedTuple):
    start: str  # "pca" or "isomap"
    coordinates: np.ndarray  # (n, n_components) of that start, of unit spread
    recall: float  # the share of true neighbours that it keeps, among a sample of the rows
    dimension: float  # the intrinsic one

    @property
    def emphasis(self) -> float:
        """Data that lies flat needs no help: equation 1 alone keeps it, and exactly."""
        need = round(float(np.interp(self.recall, _NEARLY_FLAT_RECALLS, [CURVES, 0])), 1)
        return CLUSTERS if need == CURVES and self.dimension > _FEW_DIMENSIONS else need


def survey(
    points: np.ndarray,
    neighbors: Neighbors,
    metric: Metric,
    n_components: int,
    start: str | None = None,
    *,
    by_paths: bool = False,
) -> Survey:
    """PCA, unless Isomap is asked for or clearly keeps more neighbours, as on a rolled-up sheet.

    Points that were placed `by_paths` in a graph fill fewer dimensions than the rows do.
    """
    points = points.astype(float) if metric == "euclidean" else points
    judged, landmarks = judged_rows(len(points)), choose_landmarks(len(points), n_components)
    among_judged = distances_between(points[judged], points[judged], metric).astype(float)
    true_neighbors = _neighbors(among_judged)
    # Noise fills many dimensions close up, and curves fill more from afar.
    close_up = _dimension(neighbors.distances[:, : _JUDGED_NEIGHBORS + 1])
    from_afar = _dimension(np.take_along_axis(among_judged, true_neighbors, axis=1))
    dimension = close_up if by_paths else min(close_up, from_afar)

    def judge(name: str, coordinates: np.ndarray) -> Survey:
        coordinates = _to_unit_spread(coordinates)
        kept = neighbors_on_map(coordinates[judged])[:, :, None] == true_neighbors[:, None]
        return Survey(name, coordinates, float(kept.any(axis=2).mean()), dimension)

    # Classical scaling of Euclidean distances is PCA, and it works for any other metric too.
    straight = distances_between(points[landmarks], points, metric).astype(float)
    flat = judge("pca", landmark_scaling(straight, landmarks, n_components))
    cannot_unfold = dimension > 2 * n_components + 1
    if start == "pca" or (start is None and (flat.recall > _FLAT_RECALL or cannot_unfold)):
        return flat
    nearest = Neighbors(*(part[:, : _JUDGED_NEIGHBORS + 1] for part in neighbors))
    paths = connected_lengths(nearest, points, metric)
    curved = judge("isomap", isomap(paths, landmarks, n_components))
    # Paths help only where they unfold the data; elsewhere they add noise.
    unfolds = curved.recall > max(flat.recall + _CLEAR_GAIN, _UNFOLDED_RECALL)
    return curved if start == "isomap" or unfolds else flat


def judged_rows(n: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(n)[:_JUDGED_ROWS]


def choose_landmarks(n: int, n_components: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(n)[: max(_LANDMARKS, 3 * n_components)]


def neighbors_on_map(z: np.ndarray) -> np.ndarray:
    """Of at most a few thousand points."""
    return _neighbors(cdist(z, z))


def _dimension(distances: np.ndarray) -> float:
    """The maximum-likelihood estimate of Levina and Bickel (2004). Copies have no say."""
    distances = np.sort(distances, axis=1)
    distinct = distances[distances[:, 0] > 1e-6 * distances[:, -1]]
    growth = np.log(distinct[:, -1:] / distinct[:, :-1])
    return float(growth.size / growth.sum()) if growth.any() else np.inf


def _neighbors(distances: np.ndarray) -> np.ndarray:
    np.fill_diagonal(distances, np.inf)
    k = max(min(_JUDGED_NEIGHBORS, len(distances) // 4), 1)
    # Rounding, and then a stable order, let copies of a row tie alike in both spaces.
    rounded = np.round(distances / (distances[np.isfinite(distances)].mean() or 1), 6)
    return np.argpartition(rounded + 1e-10 * np.arange(len(distances)), k - 1, axis=1)[:, :k]


def _to_unit_spread(coordinates: np.ndarray) -> np.ndarray:
    coordinates = coordinates - coordinates.mean(axis=0)
    # An eigenvector's sign is arbitrary; fixing it lets equal data give equal maps.
    coordinates *= np.where((coordinates**3).sum(axis=0) < 0, -1, 1)
    return coordinates / (np.sqrt((coordinates**2).mean()) or 1)
