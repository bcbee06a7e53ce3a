"""Scores for what people do with a map: read classes off it, cluster it, and look closely."""

import numpy as np
from scipy.spatial import ConvexHull, procrustes
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr
from sklearn.cluster import HDBSCAN
from sklearn.metrics import adjusted_rand_score, silhouette_score
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

GAITS = ("walking", "jogging")
_CLUSTERED_ROWS, _WATCHED_ROWS = 15_000, 1000
_IN_DATA, _ON_MAP = 15, 100  # neighbours
_NEAREST, _SILHOUETTE_ROWS = 10, 3000
_PHASES = 24
# The columns of the right and the left leg's angles in `datasets.mocap`.
_THIGHS, _KNEES = (36, 43), (39, 46)


def accuracy(z: np.ndarray, labels: np.ndarray, z_new: np.ndarray, truth: np.ndarray) -> float:
    """Of new rows' labels, by a vote of their 10 nearest training rows on the map."""
    return float(KNeighborsClassifier(10).fit(z, labels).score(z_new, truth))


def clusters(z: np.ndarray, labels: np.ndarray) -> float:
    """The adjusted Rand index of HDBSCAN's clusters, at the best of three least sizes."""
    some = _shuffled(len(z))[:_CLUSTERED_ROWS]
    class_size, agreements = len(some) / len(np.unique(labels)), []
    for least in (max(5, int(share * class_size)) for share in (0.1, 0.2, 0.4)):
        found = HDBSCAN(least, min(least, 10), copy=True).fit(z[some]).labels_
        noise = np.flatnonzero(found < 0)
        found[noise] = -1 - np.arange(len(noise))  # each is a cluster of its own
        agreements.append(adjusted_rand_score(labels[some], found))
    return max(agreements)


def close_look(x: np.ndarray, z: np.ndarray) -> dict[str, float]:
    """Among all rows: whether neighbours stay near, and whether neighbourhoods keep their size."""
    watched = _shuffled(len(x))[:_WATCHED_ROWS]
    (d_x, in_x), (d_z, in_z) = (
        NearestNeighbors(n_neighbors=count + 1).fit(rows).kneighbors(rows[watched])
        for rows, count in [(x, _IN_DATA), (z, _ON_MAP)]
    )
    kept = [np.isin(true[1:], shown[1:]).mean() for true, shown in zip(in_x, in_z, strict=True)]
    sizes = np.log([d[:, 1 : _IN_DATA + 1].mean(axis=1) + 1e-9 for d in (d_x, d_z)])
    return {"close_up": float(np.mean(kept)), "spread": float(np.corrcoef(sizes)[0, 1])}


def truth(x: np.ndarray, z: np.ndarray) -> dict[str, float]:
    """Whether a row's very nearest stay so, and whether all distances come in the same order."""
    watched = _shuffled(len(x))[:_WATCHED_ROWS]
    in_x, in_z = (
        NearestNeighbors(n_neighbors=_NEAREST + 1).fit(rows).kneighbors(rows[watched])[1][:, 1:]
        for rows in (x, z)
    )
    kept = [np.isin(true, shown).mean() for true, shown in zip(in_x, in_z, strict=True)]
    order = spearmanr(pdist(x[watched]), pdist(z[watched])).statistic
    return {"nearest": float(np.mean(kept)), "order": float(order)}


def gaps(z: np.ndarray, labels: np.ndarray) -> float:
    """The classes' silhouette. It falls where they touch, and where one is torn."""
    some = _shuffled(len(z))[:_SILHOUETTE_ROWS]
    return float(silhouette_score(z[some], labels[some]))


def drift(z: np.ndarray, other: np.ndarray) -> tuple[float, np.ndarray]:
    """How far two maps differ after the best turn, mirroring and scale; and both, so turned."""
    *turned, squares = procrustes(z, other)
    return float(np.sqrt(squares)), np.array(turned)


def openness_of_gaits(frames: np.ndarray, movements: np.ndarray, z: np.ndarray) -> dict[str, float]:
    """The area inside each gait's mean loop, over that of its hull. A figure of eight has none."""
    found = {}
    for gait in GAITS:
        own = frames[movements == gait]
        swings = np.array([own[:, right] - own[:, left] for right, left in (_THIGHS, _KNEES)]).T
        phase = np.arctan2(*((swings - swings.mean(axis=0)) / swings.std(axis=0)).T)
        in_order = z[movements == gait][np.argsort(phase)]
        loop = np.array([np.median(part, axis=0) for part in np.array_split(in_order, _PHASES)])
        area = np.linalg.det(np.stack([loop, np.roll(loop, -1, axis=0)], axis=1)).sum() / 2
        found[f"openness_{gait}"] = float(abs(area) / ConvexHull(loop).volume)
    return found


def _shuffled(n: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(n)
