"""The user's own distances between rows: a sparse graph of neighbours, or a full matrix."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_array

from jlpae._geometry import edges
from jlpae._geometry.edges import choose_landmarks, isomap, landmark_scaling
from jlpae._geometry.search import agreement
from jlpae._math.search import Neighbors
from jlpae._support.errors import InputError, as_input_error

_N_COORDINATES = 32
_MEASURED_ROWS = 1000
_OWN_AGREEMENT = 0.95
_BLOCK_ENTRIES = 2**22


class GivenGraph(NamedTuple):
    neighbors: Neighbors
    from_landmarks: np.ndarray | None  # of a full matrix, the rows of `choose_landmarks`


def as_graph(graph: Any, n_rows: int, k: int) -> GivenGraph:
    """Check it, and list each row's k nearest. A distance of 0 counts as no edge."""
    if getattr(graph, "ndim", 2) != 2 or isinstance(graph, str) or callable(graph):
        raise InputError("fit's graph must be a matrix of distances between the rows of X.")
    with as_input_error():
        matrix = check_array(graph, accept_sparse="csr", input_name="graph")
    if matrix.shape != (n_rows, n_rows):
        raise InputError(
            f"graph has shape {matrix.shape}, but X has {n_rows} rows, so it must have shape "
            f"{(n_rows, n_rows)}, with the distance from row i to row j in [i, j]."
        )
    matrix = matrix.copy() if sparse.issparse(matrix) else matrix  # SciPy sorts it in place
    _check_distances(matrix)
    if sparse.issparse(matrix):
        return GivenGraph(_lists(sparse.csr_array(matrix), k), None)
    blocks = np.array_split(matrix, 1 + matrix.size // _BLOCK_ENTRIES)
    neighbors = _lists(sparse.vstack([_shortest(block, k + 1) for block in blocks], "csr"), k)
    if np.count_nonzero(matrix) < matrix.size / 2:  # a sparse graph that was made dense
        return GivenGraph(neighbors, None)
    return GivenGraph(neighbors, matrix[choose_landmarks(n_rows, _N_COORDINATES)].astype(float))


def as_points(graph: GivenGraph, x: np.ndarray) -> np.ndarray:
    """Coordinates with about the graph's distances, for the pairs of rows that it does not list.

    Paths in a graph of many dimensions say little of those, so the features `x` serve if the graph
    is theirs. Otherwise they only say where to join its parts.
    """
    landmarks = choose_landmarks(len(x), _N_COORDINATES)
    if graph.from_landmarks is not None:
        return landmark_scaling(graph.from_landmarks, landmarks, _N_COORDINATES).astype(np.float32)
    indices, distances = (part[:_MEASURED_ROWS] for part in graph.neighbors)
    scale = distances.mean() / (edges.edge_lengths(x, edges.list_edges(indices)).mean() or 1)
    if agreement(x, graph.neighbors) > _OWN_AGREEMENT:
        return (x * scale).astype(np.float32)
    paths = edges.connected_lengths(graph.neighbors, x * scale, "euclidean")
    return isomap(paths, landmarks, _N_COORDINATES).astype(np.float32)


def _check_distances(matrix: Any) -> None:
    values = matrix.data if sparse.issparse(matrix) else matrix
    if values.size == 0 or not values.any():
        raise InputError("graph has no edges.")
    if values.min() < 0:
        raise InputError(f"graph holds {values.min():g}, but a distance cannot be negative.")
    advice = (
        'Pass distances, such as obsp["distances"] or kneighbors_graph(X, 15, mode="distance").'
    )
    # Rounding leaves a little on the diagonal of a matrix that was made by a product.
    if matrix.diagonal().max() > 0.01 * values.max():
        raise InputError(f"graph's diagonal is not 0, so it seems to hold similarities. {advice}")
    largest = matrix.max(axis=1)
    largest = largest.toarray() if sparse.issparse(largest) else largest
    is_sparse = sparse.issparse(matrix) or np.count_nonzero(matrix) < matrix.size / 2
    if is_sparse and np.allclose(largest, 1):
        raise InputError(
            f"Every row of graph peaks at 1, so it seems to hold connectivities. {advice}"
        )


def _shortest(block: np.ndarray, count: int) -> sparse.csr_array:
    """Each row's smallest entries above 0."""
    lengths = np.where(block > 0, block, np.inf)
    rank = min(count, block.shape[1]) - 1
    ends = np.argpartition(lengths, rank, axis=1)[:, : rank + 1]
    values = np.take_along_axis(block, ends, axis=1).ravel()
    return sparse.csr_array((values, tuple(edges.list_edges(ends).T)), block.shape)


def _lists(matrix: sparse.csr_array, k: int) -> Neighbors:
    both_ways = matrix.maximum(matrix.T).tocoo()
    real = (both_ways.row != both_ways.col) & (both_ways.data > 0)
    starts, ends, lengths = (a[real] for a in (both_ways.row, both_ways.col, both_ways.data))
    counts = np.bincount(starts, minlength=matrix.shape[0])
    if not counts.all():
        raise InputError(
            f"In graph, row {counts.argmin()} has no neighbour at a distance above 0. "
            "Build it with more neighbours, or drop that row."
        )
    ranks = np.arange(min(k, int(np.median(counts))))
    # In a row with too few, the farthest stands in for the missing ones.
    places = (np.cumsum(counts) - counts)[:, None] + np.minimum(ranks, counts[:, None] - 1)
    chosen = np.lexsort((lengths, starts))[places]
    return Neighbors(ends[chosen].astype(np.int32), lengths[chosen].astype(np.float32))
