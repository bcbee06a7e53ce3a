"""Neighbours and distances for rows on the host, whose number varies from call to call."""

import jax
import numpy as np

from jlpae._math.arguments import check_lengths
from jlpae._math.distances import Metric, pairwise_distances
from jlpae._math.padding import is_real, padded
from jlpae._math.search import BAD_METRIC, Neighbors, search

_BLOCK_ENTRIES = 2**23


def neighbors_of(
    points: np.ndarray, k: int, metric: Metric, *, skip_copies: bool = True
) -> Neighbors:
    """`nearest_neighbors` as NumPy arrays. The rows are padded, so that few sizes are compiled."""
    n, valid = len(points), is_real(len(points))
    found = search(
        padded(points).astype(np.float32), valid, k=k, metric=metric, skip_copies=skip_copies
    )
    check_lengths(found.distances, BAD_METRIC)
    return Neighbors(*(part[:n] for part in jax.device_get(found)))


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
