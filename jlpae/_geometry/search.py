"""Nearest neighbours by matrix products: among all rows, or among those around each row's cell."""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.neighbors import NearestNeighbors

from jlpae._math.distances import Metric, check_metric, pairwise_distances
from jlpae._math.padding import padded
from jlpae._support.errors import InputError, check_integer
from jlpae._support.threads import FILTERS_LOCK

# Up to this many rows, each is compared with all the others.
EXACT_ROWS = 16_384
_CANDIDATES = 8192  # for each cell
_CELL_ROWS = 512
_LLOYD_PASSES = 2
_QUERY_ROWS = 256
_BLOCK_ENTRIES = 2**23
# Up to this many columns, a tree is exact and faster.
_TREE_COLUMNS = 6


class Neighbors(NamedTuple):
    """Each row's nearest other rows: `indices` and `distances`, both (n, k), nearest first."""

    indices: np.ndarray
    distances: np.ndarray


def nearest_neighbors(
    x: ArrayLike, n_neighbors: int = 15, *, metric: Metric = "euclidean"
) -> Neighbors:
    """Find each row's nearest neighbours. Copies of a row count once, and not as its neighbours.

    The search is exact up to 16,384 distinct rows. Past that, the rows are split into cells, and
    each row is compared with the 8,192 rows in and around its cell. The result depends only on the
    arguments. Call it outside `jax.jit`: it compiles its own inner loop.

    Parameters
    ----------
    x : array (n, ...)
        Dense rows. Project wide ones on about 100 principal axes first.
    n_neighbors : int
        With fewer other rows than this, the nearest stands in for the missing ones.
    metric : str or callable
        As in `pairwise_distances`.

    Examples
    --------
    >>> nearest_neighbors(np.array([[0.0], [1.0], [3.0]]), 1).indices.tolist()
    [[1], [0], [1]]
    """
    check_integer("n_neighbors", n_neighbors)
    check_metric(metric)
    points = as_points(x)
    originals, copies = np.unique(_first_copies(points), return_inverse=True)
    n_found = min(n_neighbors, len(originals) - 1)
    if n_found == 0:
        shape = (len(points), n_neighbors)
        return Neighbors(np.zeros(shape, np.int32), np.zeros(shape, np.float32))
    indices, distances = search(points[originals], n_found, metric)
    columns = np.sort(np.append(np.arange(n_found), np.zeros(n_neighbors - n_found, int)))
    return Neighbors(
        originals[indices][copies][:, columns].astype(np.int32), distances[copies][:, columns]
    )


def as_points(x: Any) -> np.ndarray:
    """Flat, finite rows in float32."""
    if sparse.issparse(x):
        raise InputError("x must be dense. Project it first, as with TruncatedSVD(100).")
    points = np.asarray(x, np.float32)
    if points.ndim < 2 or points.size == 0:
        raise InputError(f"x must be rows of numbers, not of shape {points.shape}.")
    if not np.isfinite(points).all():
        raise InputError("x holds NaN or infinity.")
    return points.reshape(len(points), -1)


def search(points: np.ndarray, k: int, metric: Metric) -> Neighbors:
    """The k nearest of each of more than k rows. Here, copies are neighbours like any other."""
    if metric == "euclidean" and points.shape[1] <= _TREE_COLUMNS:
        with FILTERS_LOCK:
            tree = NearestNeighbors(n_neighbors=k, algorithm="kd_tree").fit(points)
            lengths, ends = tree.kneighbors()
        return Neighbors(ends, lengths.astype(np.float32))
    on_device = jax.device_put(padded(points))
    indices, distances = (
        np.empty((len(points), k), np.int32),
        np.empty((len(points), k), np.float32),
    )
    for members, candidates in _cells(points, max(_CANDIDATES, 8 * k), metric):
        blocks = np.resize(members, (math.ceil(len(members) / _QUERY_ROWS), _QUERY_ROWS))
        found = [_nearest(on_device, block, candidates, k, metric) for block in blocks]
        indices[members], distances[members] = (
            np.concatenate(part)[: len(members)] for part in zip(*found, strict=True)
        )
    if not np.isfinite(distances).all() or (distances < 0).any():
        raise InputError("metric must return finite distances that are not negative.")
    order = np.argsort(distances, axis=1, kind="stable")
    return Neighbors(*(np.take_along_axis(part, order, axis=1) for part in (indices, distances)))


def distances_between(a: np.ndarray, b: np.ndarray, metric: Metric) -> np.ndarray:
    """`pairwise_distances` on the host, where Euclidean ones of any shape need no compilation."""
    if metric != "euclidean":
        return np.array(pairwise_distances(padded(a), padded(b), metric=metric))[: len(a), : len(b)]
    centre = a.mean(axis=0)  # the product cancels badly far from the origin
    a, b = a - centre, b - centre
    squares = a @ (-2 * b.T)
    squares += (a**2).sum(axis=1)[:, None]
    squares += (b**2).sum(axis=1)
    return np.sqrt(squares.clip(0, out=squares), out=squares)


def nearest_centres(
    points: np.ndarray, centres: np.ndarray, metric: Metric = "euclidean"
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's nearest centre, and how far that is."""
    cells, gaps = [], []
    for block in np.array_split(points, 1 + len(points) * len(centres) // _BLOCK_ENTRIES):
        distances = distances_between(block, centres, metric)
        cells.append(distances.argmin(axis=1))
        gaps.append(distances[np.arange(len(block)), cells[-1]])
    return np.concatenate(cells), np.concatenate(gaps)


def _cells(
    points: np.ndarray, n_candidates: int, metric: Metric
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Groups of rows, each with the rows that it is to be compared with. -1 is no row."""
    n = len(points)
    everyone = np.arange(n, dtype=np.int32)
    if n <= max(EXACT_ROWS, n_candidates):
        candidates = padded(everyone)
        candidates[n:] = -1
        yield everyone, candidates
        return
    centres = _centres(points, metric)
    cells, gaps = nearest_centres(points, centres, metric)
    for some in np.array_split(np.arange(len(centres)), 1 + n * len(centres) // _BLOCK_ENTRIES):
        # What counts is how nearly a row belongs to the cell. The distance from its centre would
        # miss the rows of a small population that lies far from all centres.
        margins = distances_between(centres[some], points, metric) - gaps
        for cell, margin in zip(some, margins, strict=True):
            if len(members := everyone[cells == cell]):
                yield members, np.argpartition(margin, n_candidates)[:n_candidates].astype(np.int32)


def _centres(points: np.ndarray, metric: Metric) -> np.ndarray:
    """Random rows, moved to the middle of their cells where the metric has one."""
    n_cells = len(points) // _CELL_ROWS
    sample = points[np.random.default_rng(0).permutation(len(points))[: 32 * n_cells]]
    centres = sample[:n_cells]
    for _ in range(_LLOYD_PASSES if metric == "euclidean" else 0):
        cells = nearest_centres(sample, centres)[0]
        members = sparse.csr_array((np.ones(len(sample)), (cells, np.arange(len(sample)))))
        counts = members.sum(axis=1)
        centres = ((members @ sample)[counts > 0] / counts[counts > 0, None]).astype(np.float32)
    return centres


@functools.partial(jax.jit, static_argnames=("k", "metric"))
def _nearest(
    points: Array, queries: Array, candidates: Array, k: int, metric: Metric
) -> tuple[Array, Array]:
    a, b = points[queries], points[candidates]
    if metric == "euclidean":
        centre = a.mean(axis=0)
        products = jnp.matmul(a - centre, (b - centre).T, precision="highest")
        closeness = products - ((b - centre) ** 2).sum(axis=1) / 2
    else:
        # NaN comes first, so that it is noticed.
        closeness = jnp.nan_to_num(-pairwise_distances(a, b, metric=metric), nan=jnp.inf)
    allowed = (candidates >= 0) & (candidates != queries[:, None])
    closeness, places = jax.lax.top_k(jnp.where(allowed, closeness, -jnp.inf), k)
    if metric != "euclidean":
        return candidates[places], -closeness
    return candidates[places], jnp.linalg.norm(a[:, None] - b[places], axis=2)


def _first_copies(points: np.ndarray) -> np.ndarray:
    """For each row, the index of the first row that equals it."""
    seen: dict[bytes, int] = {}
    # Adding 0 turns -0.0 into 0.0.
    return np.array([seen.setdefault((row + 0).tobytes(), i) for i, row in enumerate(points)])
