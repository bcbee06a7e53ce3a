"""Distances between dense or sparse rows on the host. Named metrics are in float64."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA
from sklearn.metrics import pairwise

from jlpae._data.rows import dense
from jlpae._geometry.search import neighbors_of
from jlpae._math.distances import ANGULAR_METRICS, Metric, centred_rows, pairwise_distances
from jlpae._math.search import EXACT_ROWS
from jlpae._support.errors import FILTERS_LOCK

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


def principal_axes(x: Any, count: int) -> PCA:
    x = x if count < min(x.shape) else dense(x)  # as the sparse solver needs
    with FILTERS_LOCK:
        return PCA(min(count, *x.shape), random_state=0).fit(x)


def nearest_rows(x: Any, k: int, metric: Metric) -> tuple[np.ndarray, np.ndarray]:
    """Each row's k nearest, and their exact distances. Wide rows are searched on principal axes."""
    points, searched, count = x, metric, k
    if metric in ("euclidean", *ANGULAR_METRICS):
        points, searched = comparable(x, metric), "euclidean"
        if min(x.shape) > 2 * _SEARCH_AXES:
            pca = principal_axes(points[:: x.shape[0] // EXACT_ROWS + 1], _SEARCH_AXES)
            points = points @ pca.components_.T
            count = min(_EXTRA_CANDIDATES * k, x.shape[0] - 1)
        points = dense(points) - points.mean(axis=0)
        points = points / (np.abs(points).max() or 1)  # for float32
    candidates = neighbors_of(dense(points), count, searched, skip_copies=False).indices
    lengths = pair_distances(x, np.arange(len(candidates))[:, None], candidates, metric)
    best = np.argsort(lengths, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(candidates, best, 1), np.take_along_axis(lengths, best, 1)


def pair_distances(x: Any, first: np.ndarray, second: np.ndarray, metric: Metric) -> np.ndarray:
    """The distances between the rows of two arrays of positions, which are broadcast."""
    stays_sparse = sparse.issparse(x) and not callable(metric) and metric != "correlation"
    width = x.nnz // x.shape[0] + 1 if stays_sparse else x.shape[1]
    ends = np.stack(np.broadcast_arrays(first, second))
    parts = np.array_split(ends.reshape(2, -1), 1 + ends[0].size * width // _BLOCK_ENTRIES, axis=1)
    return np.concatenate([_between(x[i], x[j], metric) for i, j in parts]).reshape(ends[0].shape)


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
    size = max(_BLOCK_ENTRIES // x.shape[0], 1)
    parts = [slice(start, start + size) for start in range(0, x.shape[0], size)]
    if metric == "jaccard":  # between sets, the squared distance counts what only one has
        sizes = (sets := sparse.csr_array(x != 0, dtype=float)).sum(axis=1)
        for part, odd in _squares(sets, parts):
            yield part.start, 2 * odd / np.maximum(sizes[part, None] + sizes + odd, 1)
    elif metric in ("euclidean", *ANGULAR_METRICS):
        for part, squares in _squares(comparable(x, metric), parts):
            yield part.start, np.sqrt(squares) if metric == "euclidean" else squares / 2
    else:
        x = x if metric == "manhattan" else dense(x)
        distances_fn: Any = pairwise_distances if callable(metric) else pairwise.pairwise_distances
        for part in parts:
            with FILTERS_LOCK:
                block = distances_fn(x[part], x, metric=metric)
            yield part.start, np.array(block, float)


def _squares(x: Any, parts: list[slice]) -> Iterator[tuple[slice, np.ndarray]]:
    """Squared Euclidean distances from each part of the rows to all."""
    if not sparse.issparse(x) and x.shape[1] <= _FEW_COLUMNS:
        yield from ((part, cdist(x[part], x, "sqeuclidean")) for part in parts)
        return
    originals = np.arange(x.shape[0])
    if not sparse.issparse(x):
        # Copies must tie exactly, which a matrix product does not promise. Shifting by a median
        # that is itself a value avoids cancellation, and keeps whole numbers whole.
        _, first, inverse = np.unique(x, axis=0, return_index=True, return_inverse=True)
        x, originals = x - np.quantile(x, 0.5, axis=0, method="lower"), first[inverse]
    norms, copies = (x * x).sum(axis=1), np.flatnonzero(originals != np.arange(len(originals)))
    for part in parts:
        sums = norms[part, None] + norms
        squares = sums - 2 * dense(x[part] @ x.T)
        squares[squares <= 1e-14 * sums] = 0
        squares[:, copies] = squares[:, originals[copies]]
        yield part, squares
