"""Paths through the latent space that stay where the data is."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.spatial import KDTree


def shortest_path(
    z: np.ndarray, start: int, end: int, n_neighbors: int, delta: float
) -> np.ndarray:
    """The rows on the shortest path in the CkNN graph of `z`, both ends included."""
    points, first, copies = np.unique(z, axis=0, return_index=True, return_inverse=True)
    source, target = copies[start], copies[end]
    if source == target:
        return np.array([start, end])
    graph = sparse_cknn_graph(points / np.abs(points).max(), n_neighbors, delta)
    lengths, previous = csgraph.dijkstra(graph, False, source, return_predecessors=True)
    if np.isinf(lengths[target]):
        raise ValueError(
            f"No path joins rows {start} and {end}: they lie in different parts of the latent CkNN "
            "graph. For the straight line between them, pass straight=True (--straight)."
        )
    backwards = [target]
    while backwards[-1] != source:
        backwards.append(previous[backwards[-1]])
    return np.array([start, *first[backwards[-2:0:-1]], end])


def sparse_cknn_graph(points: np.ndarray, n_neighbors: int, delta: float) -> sparse.csr_array:
    """The edges of `cknn_graph` with their lengths, each in at least one direction, for any n."""
    tree = KDTree(points)
    radius = tree.query(points, [min(n_neighbors, len(points) - 1) + 1])[0][:, 0]
    # Every edge lies within δ times the larger radius of its two ends.
    reach = delta * (1 + 1e-6)
    candidates = tree.query_ball_point(points, reach * radius)
    i = np.repeat(np.arange(len(points)), [len(found) for found in candidates])
    j = np.concatenate(candidates)
    lengths = np.linalg.norm(points[i] - points[j], axis=1)
    joined = (i != j) & (lengths <= reach * np.sqrt(radius[i] * radius[j]))
    return sparse.csr_array((lengths[joined], (i[joined], j[joined])), (len(points), len(points)))


def spread_along(corners: np.ndarray, n_points: int) -> np.ndarray:
    """Equally spaced points on the line through `corners`."""
    travelled = np.append(0, np.linalg.norm(np.diff(corners, axis=0), axis=1).cumsum())
    stops = np.linspace(0, travelled[-1], n_points)
    return np.column_stack([np.interp(stops, travelled, column) for column in corners.T])
