"""Graphs of any number of rows, as arrays (n_edges, 2), and coordinates that keep their paths."""

import math

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph
from scipy.spatial import KDTree
from sklearn.neighbors import NearestNeighbors

from jlpae._geometry.search import distances_between
from jlpae._math.distances import Metric
from jlpae._math.graphs import SLACK, cknn_reach
from jlpae._math.search import Neighbors

# With more rows and more columns than these, a tree no longer prunes, and a full search is faster.
_TREE_ROWS = 2000
_TREE_COLUMNS = 15
_BLOCK_ENTRIES = 2**22
_BRIDGE_ROWS = 1500
_LANDMARKS = 64


def nearest_others(points: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The distances to, and the indices of, the k nearest of each of some distinct points."""
    if not _suits_tree(points):
        return NearestNeighbors(n_neighbors=k, algorithm="brute").fit(points).kneighbors()
    distances, nearest = KDTree(points).query(points, k + 1)
    return distances[:, 1:], nearest[:, 1:]


def list_edges(nearest: np.ndarray) -> np.ndarray:
    """An edge from each row to each of its listed neighbours."""
    n, k = nearest.shape
    return np.column_stack([np.repeat(np.arange(n), k), nearest.ravel()])


def cknn_edges(
    points: np.ndarray, distances: np.ndarray, nearest: np.ndarray, delta: float = 1.0
) -> np.ndarray:
    """The edges of `cknn_graph`, each in at least one direction, given `nearest_others`."""
    radius = distances[:, -1]
    # No edge is longer than δ times the larger radius of its two ends.
    if delta <= 1 and not _suits_tree(points):
        candidates, lengths = list_edges(nearest), distances.ravel()
    else:
        within = KDTree(points).query_ball_point(points, SLACK * delta * radius)
        starts = np.repeat(np.arange(len(points)), [len(found) for found in within])
        candidates = np.column_stack([starts, np.concatenate(within)])
        candidates = candidates[candidates[:, 0] != candidates[:, 1]]
        lengths = edge_lengths(points, candidates)
    reach = cknn_reach(radius, delta)
    return candidates[lengths <= reach[candidates].prod(axis=1)]


def edge_lengths(points: np.ndarray, edges: np.ndarray) -> np.ndarray:
    blocks = np.array_split(edges, 1 + len(edges) * points.shape[1] // _BLOCK_ENTRIES)
    differences = (points[block[:, 0]] - points[block[:, 1]] for block in blocks)
    return np.concatenate([np.linalg.norm(block, axis=1) for block in differences])


def length_matrix(edges: np.ndarray, lengths: np.ndarray, n_rows: int) -> sparse.csr_array:
    """A weighted graph for SciPy, to which a weight of 0 would be no edge."""
    ends = tuple(edges.T.astype(np.int32))
    return sparse.csr_array((np.maximum(lengths, 1e-100), ends), (n_rows, n_rows))


def connected_lengths(neighbors: Neighbors, points: np.ndarray, metric: Metric) -> sparse.csr_array:
    """The graph of the neighbours, with short further edges that join all its parts."""
    lengths = neighbors.distances.astype(float).ravel()
    graph = length_matrix(list_edges(neighbors.indices), lengths, len(points))
    n_parts, parts = csgraph.connected_components(graph, directed=False)
    return graph + _bridges(parts, points, metric) if n_parts > 1 else graph


def _bridges(parts: np.ndarray, points: np.ndarray, metric: Metric) -> sparse.csr_array:
    """They are found among a sample of each part's rows."""
    chosen = np.union1d(
        np.unique(parts, return_index=True)[1],
        np.arange(0, len(parts), math.ceil(len(parts) / _BRIDGE_ROWS)),
    )
    gaps = distances_between(points[chosen], points[chosen], metric).astype(float)
    apart = parts[chosen, None] != parts[chosen]
    # The tree crosses each part for next to nothing, so all its other edges are bridges.
    step = 1e-6 * (gaps.max() or 1)
    tree = csgraph.minimum_spanning_tree(
        sparse.csr_array(np.where(apart, gaps + 2 * step, step))
    ).tocoo()
    crossing = apart[tree.row, tree.col]
    ends = chosen[tree.row[crossing]], chosen[tree.col[crossing]]
    return sparse.csr_array((tree.data[crossing], ends), (len(parts), len(parts)))


def _suits_tree(points: np.ndarray) -> bool:
    return len(points) <= _TREE_ROWS or points.shape[1] <= _TREE_COLUMNS


def choose_landmarks(n: int, size: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(n)[: max(_LANDMARKS, 4 * size)]


def isomap(lengths: sparse.csr_array, landmarks: np.ndarray, size: int) -> np.ndarray:
    """Coordinates (rows, size) that keep the shortest paths of a connected, weighted graph."""
    distances = csgraph.dijkstra(lengths, directed=False, indices=landmarks)
    return landmark_scaling(distances, landmarks, size)


def landmark_scaling(distances: np.ndarray, landmarks: np.ndarray, size: int) -> np.ndarray:
    """Of distances (landmarks, rows), by de Silva and Tenenbaum (2004). Needless axes are 0."""
    unit = distances.mean() or 1
    squares = (distances / unit) ** 2
    squares -= squares[:, landmarks].mean(axis=1, keepdims=True)
    squares -= squares.mean(axis=0)
    values, vectors = linalg.eigh(-squares[:, landmarks] / 2)
    values, vectors = values[::-1][:size], vectors[:, ::-1][:, :size]
    real = values > 1e-9 * max(values[0], 1e-9)
    coordinates = np.zeros((distances.shape[1], size))
    coordinates[:, : real.sum()] = -squares.T @ vectors[:, real] / (2 * np.sqrt(values[real]))
    return coordinates * unit
