"""Distances between dense or sparse rows on the host. Named metrics are in float64."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import manhattan_distances

from jlpae._data.rows import dense
from jlpae._geometry.search import neighbors_of
from jlpae._math.distances import ANGULAR_METRICS, Metric, centred_rows, pairwise_distances
from jlpae._math.search import EXACT_ROWS
from jlpae._support.threads import FILTERS_LOCK

_BLOCK_ENTRIES = 2**21
# Up to this many columns, differences are about as fast as a matrix product.
_FEW_COLUMNS = 16
_SEARCH_AXES = 128
_EXTRA_CANDIDATES = 3  # for each neighbour, where the search is on principal axes


def comparable(x: Any, metric: Metric) -> Any:
    """The rows without what an angular metric ignores: their length, and perhaps their mean."""
    if metric not in ANGULAR_METRICS:
        return x
    x = centred_rows(dense(x)) if metric == "correlation" else x
    lengths = np.sqrt((x * x).sum(axis=1))[:, None]
    x = x * (1 / np.where(lengths > 0, lengths, 1))
    return sparse.csr_array(x) if sparse.issparse(x) else x


def pair_distances(x: Any, first: np.ndarray, second: np.ndarray, metric: Metric) -> np.ndarray:
    """The distance from each row in `first` to the row in `second` that goes with it."""
    stays_sparse = sparse.issparse(x) and not callable(metric) and metric != "correlation"
    width = x.nnz // x.shape[0] + 1 if stays_sparse else x.shape[1]
    parts = np.array_split(np.arange(len(first)), 1 + len(first) * width // _BLOCK_ENTRIES)
    return np.concatenate([_between(x[first[part]], x[second[part]], metric) for part in parts])


def nearest_rows(x: Any, k: int, metric: Metric) -> tuple[np.ndarray, np.ndarray]:
    """Each row's k nearest, and their exact distances. Wide rows are searched on principal axes."""
    points, searched, count = x, metric, k
    if metric in ("euclidean", *ANGULAR_METRICS):
        points, searched = comparable(x, metric), "euclidean"
        if min(x.shape) > 2 * _SEARCH_AXES:
            sample = points[:: x.shape[0] // EXACT_ROWS + 1]
            with FILTERS_LOCK:
                points = PCA(_SEARCH_AXES, random_state=0).fit(sample).transform(points)
            count = min(_EXTRA_CANDIDATES * k, x.shape[0] - 1)
        points = dense(points) - points.mean(axis=0)
        points = points / (np.abs(points).max() or 1)  # for float32
    candidates = neighbors_of(dense(points), count, searched, skip_copies=False).indices
    lengths = list_distances(x, candidates, metric)
    best = np.argsort(lengths, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(candidates, best, 1), np.take_along_axis(lengths, best, 1)


def list_distances(x: Any, ends: np.ndarray, metric: Metric) -> np.ndarray:
    starts = np.repeat(np.arange(len(ends)), ends.shape[1])
    return pair_distances(x, starts, ends.ravel(), metric).reshape(ends.shape)


def _between(a: Any, b: Any, metric: Metric) -> np.ndarray:
    if callable(metric):
        return np.array(jax.vmap(metric)(*jax.device_put((dense(a), dense(b)))), float)
    if metric == "jaccard":
        a, b = (a != 0) * 1.0, (b != 0) * 1.0
        return abs(a - b).sum(axis=1) / np.maximum(((a + b) != 0).sum(axis=1), 1)
    differences = comparable(a, metric) - comparable(b, metric)
    if metric == "manhattan":
        return abs(differences).sum(axis=1)
    if metric == "hamming":
        return (differences != 0).sum(axis=1) / a.shape[1]
    squares = (differences * differences).sum(axis=1)
    return squares / 2 if metric in ANGULAR_METRICS else np.sqrt(squares)


def distance_blocks(x: Any, metric: Metric) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the distance matrix in blocks of rows, each with the index of its first."""
    n = x.shape[0]
    size = max(_BLOCK_ENTRIES // n, 1)
    distances_fn = _distances_fn(x, metric)
    for start in range(0, n, size):
        yield start, distances_fn(slice(start, start + size))


def _distances_fn(x: Any, metric: Metric) -> Callable[[slice], np.ndarray]:
    if callable(metric):
        x = dense(x)
        return lambda rows: np.array(pairwise_distances(x[rows], x, metric=metric), float)
    if metric in ANGULAR_METRICS:
        chords = _distances_fn(comparable(x, metric), "euclidean")
        return lambda rows: chords(rows) ** 2 / 2
    if metric == "manhattan":
        return lambda rows: _manhattan_distances(x[rows], x)
    if metric == "jaccard":
        return _jaccard_distances_fn(sparse.csr_array(x != 0, dtype=float))
    if metric == "hamming":
        x = dense(x)
        return lambda rows: cdist(x[rows], x, "hamming")
    if sparse.issparse(x):
        return _product_distances_fn(sparse.csr_array(x), np.arange(x.shape[0]))
    if x.shape[1] <= _FEW_COLUMNS:
        return lambda rows: cdist(x[rows], x)
    # Copies must tie exactly, which a matrix product does not promise. Shifting by a median that
    # is itself a value avoids cancellation, and keeps whole numbers whole.
    _, first, copies = np.unique(x, axis=0, return_index=True, return_inverse=True)
    return _product_distances_fn(x - np.quantile(x, 0.5, axis=0, method="lower"), first[copies])


def _manhattan_distances(a: Any, b: Any) -> np.ndarray:
    with FILTERS_LOCK:
        return manhattan_distances(a, b)


def _product_distances_fn(x: Any, originals: np.ndarray) -> Callable[[slice], np.ndarray]:
    norms = (x * x).sum(axis=1)
    copies = np.flatnonzero(originals != np.arange(len(originals)))

    def distances(rows: slice) -> np.ndarray:
        products = x[rows] @ x.T
        sums = norms[rows, None] + norms
        squares = sums - 2 * (products.toarray() if sparse.issparse(products) else products)
        squares[squares <= 1e-14 * sums] = 0
        squares[:, copies] = squares[:, originals[copies]]
        return np.sqrt(squares, out=squares)

    return distances


def _jaccard_distances_fn(sets: sparse.csr_array) -> Callable[[slice], np.ndarray]:
    sizes = sets.sum(axis=1)

    def distances(rows: slice) -> np.ndarray:
        shared = (sets[rows] @ sets.T).toarray()
        either = sizes[rows, None] + sizes - shared
        return (either - shared) / np.maximum(either, 1)

    return distances
