"""The neighbourhood graph on the host: a sparse, symmetric 0/1 matrix with an empty diagonal."""

from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from jlpae._geometry.edges import cknn_edges, edge_lengths, list_edges, nearest_others
from jlpae._support.errors import InputError

Graph: TypeAlias = sparse.csr_array
GRAPHS = ("knn", "cknn")
_PAIRS_AT_ONCE = 2048
_FAR = 30  # times the radius that holds nine tenths of the rows


def as_graph(adjacency: Any, n_rows: int) -> Graph:
    """Check a user's dense or sparse adjacency matrix. Its diagonal is ignored."""
    try:
        entries = sparse.coo_array(adjacency, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"graph must be an adjacency matrix of 0 and 1: {error}") from error
    if entries.shape != (n_rows, n_rows):
        raise InputError(f"graph has shape {entries.shape}, but the data has {n_rows} rows.")
    directed = Graph(sparse.triu(entries, 1) + sparse.tril(entries, -1))  # the sum holds no zeros
    if len(weights := directed.data[directed.data != 1]):
        raise InputError(f"graph must hold only 0 and 1, not {weights[0]:g}. Pass graph > 0.")
    i, j = (directed > directed.T).nonzero()
    if len(i):
        raise InputError(
            f"graph is not symmetric: it joins row {i[0]} to row {j[0]}, but not {j[0]} to {i[0]}. "
            "Pass (graph + graph.T) > 0."
        )
    return from_edges(edges_of(directed), n_rows)


def neighbor_graph(rows: np.ndarray, kind: str, n_neighbors: int) -> Graph:
    """A row that CkNN would leave alone is joined to its nearest. A wild row gets no edges."""
    n = len(rows)
    distances, nearest = nearest_others(rows, min(n_neighbors, n - 1))
    edges = list_edges(nearest) if kind == "knn" else cknn_edges(rows, distances, nearest)
    alone = np.setdiff1d(np.arange(n), edges)
    edges = np.vstack([edges, np.column_stack([alone, nearest[alone, 0]])])
    return from_edges(edges[edge_lengths(rows, edges) <= far_distance(rows)], n)


def far_distance(rows: np.ndarray) -> float:
    """An edge longer than this would set the scale of the model, and shrink all else to noise."""
    radii = np.linalg.norm(rows - np.median(rows, axis=0), axis=1)
    return _FAR * float(np.quantile(radii[radii > 0], 0.9, method="lower"))


def from_edges(edges: np.ndarray, n_rows: int) -> Graph:
    """The graph of (n_edges, 2) pairs in any order. Repeats and loops are dropped."""
    i, j = edges[edges[:, 0] != edges[:, 1]].T.astype(np.int32)
    graph = Graph((np.ones(2 * len(i)), (np.r_[i, j], np.r_[j, i])), (n_rows, n_rows))
    graph.sum_duplicates()
    graph.data[:] = 1
    return graph


def edges_of(graph: Graph) -> np.ndarray:
    """Each edge once, as (n_edges, 2) with the lower row first."""
    i, j = graph.nonzero()
    return np.column_stack([i, j])[i < j].astype(np.intp)


def pieces_of(graph: Graph) -> np.ndarray:
    """The number of each row's connected component, from 0 up."""
    return csgraph.connected_components(graph, directed=False)[1]


def within_four_hops(graph: Graph, pairs: np.ndarray) -> np.ndarray:
    """Whether a path of at most four edges joins each pair of rows."""
    hop = graph + sparse.eye_array(graph.shape[0], format="csr")
    batches = np.array_split(pairs, 1 + len(pairs) // _PAIRS_AT_ONCE)
    return np.hstack([((hop[p[:, 0]] @ hop) * (hop[p[:, 1]] @ hop)).sum(1) > 0 for p in batches])


def piece_means(values: np.ndarray, pieces: np.ndarray) -> np.ndarray:
    """The mean of (n, d) `values` over each piece, as (n_pieces, d)."""
    sizes = np.bincount(pieces)
    return sparse.csr_array((1 / sizes[pieces], (pieces, np.arange(len(pieces))))) @ values


def centred(values: np.ndarray, pieces: np.ndarray) -> np.ndarray:
    return values - piece_means(values, pieces)[pieces]
