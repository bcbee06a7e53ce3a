"""The scores of a map, from its rows and their places."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.stats import spearmanr

from jlpae._math.distances import Metric, check_metric
from jlpae._math.search import EXACT_ROWS
from jlpae._support.errors import InputError, check_integer
from jlpae.metrics._distances import distance_blocks, list_distances, nearest_rows

_GLOBAL_ROWS = 5000


class Distortion(NamedTuple):
    """Where a map is not to be trusted, row by row.

    Attributes
    ----------
    stretch : array (n,)
        The mean distance to the row's true neighbours on the map, over that in the data. 1 is
        faithful; far above 1, the map has torn the neighbourhood apart.
    false_neighbors : array (n,)
        The share of the row's neighbours on the map that are not its neighbours in the data.
    """

    stretch: np.ndarray
    false_neighbors: np.ndarray


def evaluate(
    x: ArrayLike,
    z: ArrayLike,
    *,
    n_neighbors: int = 9,
    metric: Metric = "euclidean",
    random_state: int = 0,
) -> dict[str, float]:
    """Score the map `z` of the rows `x`.

    Parameters
    ----------
    x : array or sparse matrix (n, ...)
    z : array (n, n_components)
    n_neighbors : int
        k, less than n / 2.
    metric : str or callable
        For `x`, as in `pairwise_distances`.
    random_state : int
        Above 5,000 rows, "global" uses a sample of 5,000, drawn with this seed. All other
        figures are exact, and take time in proportion to n².

    Returns
    -------
    dict
        ``trustworthiness``, ``continuity``: 1 if the map has no false, and no lost, neighbours.
        ``mrre_zx``, ``mrre_xz``: mean relative rank error of the neighbours on the map, and of
        those in the data; 0 is best.
        ``recall``: share of the true neighbours that the map keeps.
        ``local``: Pearson correlation of the lengths of the data's kNN edges in both spaces.
        ``density``: Pearson correlation of the log mean kNN distances.
        ``global``: Spearman correlation of every seventh pairwise distance.
        A correlation with a constant is undefined, and is NaN.

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(size=(50, 2))
    >>> evaluate(x, 3 * x)["trustworthiness"]
    1.0
    """
    rows, points = _checked(x, z, n_neighbors, metric)
    n, k = len(points), n_neighbors
    if n <= 2 * k:
        raise InputError(f"n_neighbors={k} needs at least {2 * k + 1} rows, but there are {n}.")
    found = _compare(rows, points, k, metric)
    places = np.arange(1, k + 1)
    worst_error = n * (np.abs(n + 1 - 2 * places) / places).sum()
    worst_excess = n * k * (2 * n - 3 * k - 1) / 2
    radii = (np.log(d.mean(axis=1) + _tiny(d)) for d in (found.x_edges, found.z_edges))
    scores = {
        "mrre_zx": (np.abs(found.x_ranks - places) / places).sum() / worst_error,
        "mrre_xz": (np.abs(found.z_ranks - places) / places).sum() / worst_error,
        "trustworthiness": 1 - (found.x_ranks - k).clip(0).sum() / worst_excess,
        "continuity": 1 - (found.z_ranks - k).clip(0).sum() / worst_excess,
        "recall": (found.x_ranks <= k).mean(),
        "local": _pearson(found.x_edges.ravel(), found.x_edges_in_z.ravel()),
        "density": _pearson(*radii),
        "global": _global_correlation(rows, points, metric, random_state),
    }
    return {name: float(value) for name, value in scores.items()}


def distortion(
    x: ArrayLike, z: ArrayLike, *, n_neighbors: int = 9, metric: Metric = "euclidean"
) -> Distortion:
    """Each row's local stretch and share of false neighbours. Arguments are as in `evaluate`.

    Past 16,384 rows the neighbours are approximate, as in `nearest_neighbors`.

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(size=(50, 2))
    >>> float(distortion(x, 2 * x).stretch[0])
    2.0
    """
    rows, points = _checked(x, z, n_neighbors, metric)
    if len(points) <= EXACT_ROWS:
        found = _compare(rows, points, n_neighbors, metric)
        x_edges, x_edges_in_z, outside = found.x_edges, found.x_edges_in_z, found.outside
    else:
        near_x, x_edges = nearest_rows(rows, n_neighbors, metric)
        x_edges_in_z = list_distances(points, near_x, "euclidean")
        near_z = nearest_rows(points, n_neighbors, "euclidean")[0]
        outside = list_distances(rows, near_z, metric) > x_edges[:, -1:]
    in_x, in_z = x_edges.mean(axis=1), x_edges_in_z.mean(axis=1)
    # A row whose neighbours are all copies of it has no length to stretch.
    stretch = np.divide(in_z, in_x, out=np.ones_like(in_x), where=in_x > 0)
    return Distortion(stretch, outside.mean(axis=1))


class _Comparison(NamedTuple):
    """Each field is (n, k), nearest neighbour first."""

    x_ranks: np.ndarray  # in x, of the neighbours in z
    z_ranks: np.ndarray  # in z, of the neighbours in x
    x_edges: np.ndarray
    z_edges: np.ndarray
    x_edges_in_z: np.ndarray
    outside: np.ndarray  # neighbours in z that lie beyond the k-th in x, ties forgiven


def _compare(x: Any, z: np.ndarray, k: int, metric: Metric) -> _Comparison:
    parts = []
    for (start, d_x), (_, d_z) in zip(
        distance_blocks(x, metric), distance_blocks(z, "euclidean"), strict=True
    ):
        own = np.arange(len(d_x))
        d_x[own, start + own] = d_z[own, start + own] = np.inf
        near_x, near_z = _nearest(d_x, k), _nearest(d_z, k)
        x_edges = np.take_along_axis(d_x, near_x, 1)
        parts.append(
            _Comparison(
                _ranks(d_x, near_z),
                _ranks(d_z, near_x),
                x_edges,
                np.take_along_axis(d_z, near_z, 1),
                np.take_along_axis(d_z, near_x, 1),
                np.take_along_axis(d_x, near_z, 1) > x_edges[:, -1:],
            )
        )
    return _Comparison(*map(np.concatenate, zip(*parts, strict=True)))


def _nearest(distances: np.ndarray, k: int) -> np.ndarray:
    limits = np.partition(distances, k - 1, axis=1)[:, k - 1]
    nearest = np.empty((len(distances), k), int)
    for i, (row, limit) in enumerate(zip(distances, limits, strict=True)):
        candidates = np.flatnonzero(row <= limit)
        nearest[i] = candidates[np.argsort(row[candidates], kind="stable")[:k]]
    return nearest


def _ranks(distances: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The places, from 1, that `columns` would take if each row were sorted stably."""
    ranks = np.empty_like(columns)
    for i, (row, wanted) in enumerate(zip(distances, columns, strict=True)):
        values = row[wanted]
        closer = np.sort(row[row <= values.max()])  # on a good map, a small part of the row
        before = np.searchsorted(closer, values)
        for tied in np.flatnonzero(np.searchsorted(closer, values, "right") > before + 1):
            before[tied] += np.count_nonzero(row[: wanted[tied]] == values[tied])
        ranks[i] = before + 1
    return ranks


def _global_correlation(x: Any, z: np.ndarray, metric: Metric, seed: int) -> float:
    if len(z) > _GLOBAL_ROWS:
        chosen = np.sort(np.random.default_rng(seed).choice(len(z), _GLOBAL_ROWS, replace=False))
        x, z = x[chosen], z[chosen]
    a, b = _every_seventh_pair(x, metric), _every_seventh_pair(z, "euclidean")
    return spearmanr(a, b)[0] if np.ptp(a) and np.ptp(b) else np.nan


def _every_seventh_pair(x: Any, metric: Metric) -> np.ndarray:
    kept, seen = [], 0
    for start, block in distance_blocks(x, metric):
        above_diagonal = block[np.triu(np.ones(block.shape, bool), start + 1)]
        kept.append(above_diagonal[-seen % 7 :: 7].copy())
        seen += len(above_diagonal)
    return np.concatenate(kept)


def _pearson(a: np.ndarray, b: np.ndarray) -> float:
    return np.corrcoef(a / np.ptp(a), b / np.ptp(b))[0, 1] if np.ptp(a) and np.ptp(b) else np.nan


def _tiny(edges: np.ndarray) -> float:
    """What keeps the log of a zero radius finite: 1e-9, unless the edges are themselves tiny."""
    return min(1e-9, 1e-4 * edges.mean()) or 1e-9


def _checked(x: Any, z: Any, n_neighbors: int, metric: Metric) -> tuple[Any, np.ndarray]:
    check_integer("n_neighbors", n_neighbors)
    check_metric(metric)
    x = sparse.csr_array(x, dtype=float) if sparse.issparse(x) else np.asarray(x, float)
    z = np.asarray(z, float)
    if x.ndim < 2 or z.ndim != 2 or 0 in (*x.shape, *z.shape):
        raise InputError(f"x and z must be rows of numbers, not of shapes {x.shape} and {z.shape}.")
    if x.shape[0] != len(z):
        raise InputError(f"x has {x.shape[0]} rows, but z has {len(z)}.")
    if len(z) <= n_neighbors:
        raise InputError(f"n_neighbors={n_neighbors} needs more rows than the {len(z)} given.")
    for name, values in [("x", x.data if sparse.issparse(x) else x), ("z", z)]:
        if not np.isfinite(values).all():
            raise InputError(f"{name} holds NaN or infinity.")
    return x.reshape(len(z), -1), z
