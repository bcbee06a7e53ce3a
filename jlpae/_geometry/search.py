"""Neighbours and distances for rows on the host, whose number varies from call to call."""

from collections.abc import Sequence

import jax
import numpy as np

from jlpae._math.arguments import by_row
from jlpae._math.distances import Metric, pairwise_distances
from jlpae._math.meshes import on_each
from jlpae._math.programs import is_real, padded, program
from jlpae._math.search import Neighbors, search

_BLOCK_ENTRIES = 2**23
_COLUMNS_AT_A_TIME = 16
_JUDGED_ROWS, _LISTED_RANK, _NEAR_RANK = 256, 10, 30

_search = program(search, static=("k", "metric", "skip_copies"))


def neighbors_of(
    points: np.ndarray,
    k: int,
    metric: Metric,
    *,
    skip_copies: bool = True,
    devices: Sequence[jax.Device] = (),
) -> Neighbors:
    """`nearest_neighbors` as NumPy arrays. The rows are padded, so that few sizes are compiled."""
    rows = on_each(devices, (padded_points(points, metric), is_real(len(points))))
    found = jax.device_get(_search(*rows, k=k, metric=metric, skip_copies=skip_copies))
    by_row("The metric's distances", found.distances, found.indices.shape, low=0)
    return Neighbors(*(part[: len(points)] for part in found))


def padded_points(points: np.ndarray, metric: Metric) -> np.ndarray:
    """More rows and, where that changes no distance, more columns."""
    spare = -points.shape[1] % _COLUMNS_AT_A_TIME if metric == "euclidean" else 0
    return np.pad(padded(points).astype(np.float32, copy=False), ((0, 0), (0, spare)))


def agreement(x: np.ndarray, neighbors: Neighbors) -> float:
    """The share of the rows' nearest listed neighbours that are near in `x` too."""
    some = np.linspace(0, len(x) - 1, _JUDGED_ROWS).astype(int)
    distances = distances_between(x[some], x, "euclidean")
    rank = min(_NEAR_RANK, len(x) - 1)
    reach = np.partition(distances, rank, axis=1)[:, rank, None]
    listed = np.take_along_axis(distances, neighbors.indices[some, :_LISTED_RANK], axis=1)
    return float((listed <= reach).mean())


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


def nearest_centres(points: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's nearest centre, and how far that is."""
    cells, gaps = [], []
    for block in np.array_split(points, 1 + len(points) * len(centres) // _BLOCK_ENTRIES):
        distances = distances_between(block, centres, "euclidean")
        cells.append(distances.argmin(axis=1))
        gaps.append(distances[np.arange(len(block)), cells[-1]])
    return np.concatenate(cells), np.concatenate(gaps)
