"""Paths through the latent space that stay where the data is."""

import numpy as np
from scipy.sparse import csgraph

from jlpae._geometry.edges import cknn_edges, edge_lengths, length_matrix, nearest_others
from jlpae._support.errors import InputError


def shortest_path(
    z: np.ndarray, start: int, end: int, n_neighbors: int, delta: float
) -> np.ndarray:
    """The rows on the shortest path in the CkNN graph of `z`, both ends included."""
    points, first, copies = np.unique(z, axis=0, return_index=True, return_inverse=True)
    source, target = copies[start], copies[end]
    if source == target:
        return np.array([start, end])
    points = points / np.abs(points).max()  # so that their squares stay in range
    edges = cknn_edges(points, *nearest_others(points, min(n_neighbors, len(points) - 1)), delta)
    graph = length_matrix(edges, edge_lengths(points, edges), len(points))
    lengths, previous = csgraph.dijkstra(graph, False, source, return_predecessors=True)
    if np.isinf(lengths[target]):
        raise InputError(
            f"No path joins rows {start} and {end}: they lie in different parts of the latent CkNN "
            "graph. For the straight line between them, pass straight=True (--straight)."
        )
    backwards = [target]
    while backwards[-1] != source:
        backwards.append(previous[backwards[-1]])
    return np.array([start, *first[backwards[-2:0:-1]], end])


def spread_along(corners: np.ndarray, n_points: int) -> np.ndarray:
    """Equally spaced points on the line through `corners`."""
    travelled = np.append(0, np.linalg.norm(np.diff(corners, axis=0), axis=1).cumsum())
    stops = np.linspace(0, travelled[-1], n_points)
    return np.column_stack([np.interp(stops, travelled, column) for column in corners.T])
