"""Graphs of any number of rows, as arrays (n_edges, 2): their paths, and maps that keep those."""

import math
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph
from scipy.spatial import KDTree
from sklearn.neighbors import NearestNeighbors

from jlpae._geometry.search import distances_between
from jlpae._math.distances import Metric
from jlpae._math.graphs import SLACK, cknn_reach
from jlpae._math.search import Neighbors
from jlpae._support.errors import InputError, check_integer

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


class NoPathError(InputError):
    def __init__(self, start: object, end: object) -> None:
        super().__init__(
            f"No path joins {start} and {end}: they lie in different parts of the latent CkNN "
            "graph. To cross the shortest gaps, pass cross_gaps=True (--cross-gaps); for the "
            "straight line, straight=True (--straight)."
        )


def find_row(name: str, end: Any, z: np.ndarray, row_names: Any, classes: Any) -> int:
    """An end of a path: the centre of one of the `classes`, or a row by its name or position."""
    if classes is not None:
        codes, labels = classes[0], classes[1].tolist()
        if end not in labels:
            raise InputError(f"{name}={end!r} is not among the labels, such as {labels[:5]}.")
        return central_row(z, codes == labels.index(end))
    if isinstance(end, str) and row_names is not None:
        matches = np.flatnonzero(np.asarray(row_names, object) == end)
        if len(matches) != 1:
            raise InputError(f"{name}={end!r} must name one row, but it names {len(matches)}.")
        return int(matches[0])
    check_integer(name, end, minimum=0)
    if end >= len(z):
        raise InputError(f"{name}={end}, but the rows go from 0 to {len(z) - 1}.")
    return int(end)


def central_row(z: np.ndarray, members: np.ndarray) -> int:
    """Of some rows, the one nearest to their middle on the map."""
    rows = np.flatnonzero(members)
    return int(rows[np.linalg.norm(z[rows] - np.median(z[rows], axis=0), axis=1).argmin()])


def shortest_path(
    z: np.ndarray, start: int, end: int, n_neighbors: int, delta: float
) -> tuple[np.ndarray, int]:
    """The rows on the shortest path in the CkNN graph of `z`, and how many gaps it crosses."""
    points, first, copies = np.unique(z, axis=0, return_index=True, return_inverse=True)
    source, target = copies[start], copies[end]
    if source == target:
        return np.array([start, end]), 0
    points = points / np.abs(points).max()  # so that their squares stay in range
    edges = cknn_edges(points, *nearest_others(points, min(n_neighbors, len(points) - 1)), delta)
    graph = length_matrix(edges, edge_lengths(points, edges), len(points))
    parts = csgraph.connected_components(graph, directed=False)[1]
    edges = np.vstack([edges, _gaps(points, parts, source, target)])
    graph = length_matrix(edges, edge_lengths(points, edges), len(points))
    previous = csgraph.dijkstra(graph, False, source, return_predecessors=True)[1]
    backwards = [target]
    while backwards[-1] != source:
        backwards.append(previous[backwards[-1]])
    n_gaps = int(np.count_nonzero(np.diff(parts[backwards])))
    return np.array([start, *first[backwards[-2:0:-1]], end]), n_gaps


def _gaps(points: np.ndarray, parts: np.ndarray, source: int, target: int) -> np.ndarray:
    """Edges that join the nearest part of the graph to those reached, until the target is."""
    gaps, nearest = np.full(len(points), np.inf), np.zeros(len(points), int)
    is_reached, newest, bridges = np.zeros(len(points), bool), source, []
    while parts[newest] != parts[target]:
        members = np.flatnonzero(parts == parts[newest])
        is_reached[members], gaps[members] = True, np.inf
        others = np.flatnonzero(~is_reached)
        distances, found = KDTree(points[members]).query(points[others])
        closer = distances < gaps[others]
        gaps[others[closer]], nearest[others[closer]] = distances[closer], members[found[closer]]
        newest = int(gaps.argmin())
        bridges.append([nearest[newest], newest])
    return np.array(bridges, int).reshape(-1, 2)


def spread_along(corners: np.ndarray, n_points: int) -> np.ndarray:
    """Equally spaced points on the line through `corners`."""
    travelled = np.append(0, np.linalg.norm(np.diff(corners, axis=0), axis=1).cumsum())
    stops = np.linspace(0, travelled[-1], n_points)
    return np.column_stack([np.interp(stops, travelled, column) for column in corners.T])
