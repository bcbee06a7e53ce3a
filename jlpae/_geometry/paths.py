"""Paths through the latent space that stay where the data is."""

from typing import Any

import numpy as np
from scipy.sparse import csgraph
from scipy.spatial import KDTree

from jlpae._geometry.edges import cknn_edges, edge_lengths, length_matrix, nearest_others
from jlpae._support.errors import InputError, check_integer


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
