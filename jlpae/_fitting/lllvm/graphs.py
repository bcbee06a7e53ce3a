"""Building the neighbourhood graph of the distinct rows."""

from typing import Any

import jax
import numpy as np
from scipy import sparse
from scipy.spatial import KDTree, distance
from sklearn.neighbors import NearestNeighbors

from jlpae._fitting.lllvm.data import Data
from jlpae._math.graphs import cknn_graph
from jlpae.lllvm._device import float64
from jlpae.lllvm._graph import Graph, as_graph, edges_of, from_edges

GRAPHS = ("knn", "cknn")
_DENSE_ROWS = 2000
_TREE_COLUMNS = 15
_PAIRS_AT_ONCE = 2048


def neighbor_graph(rows: np.ndarray, kind: str, n_neighbors: int) -> Graph:
    """The kNN or CkNN graph. A row that CkNN would leave alone is joined to its nearest."""
    n, k = len(rows), min(n_neighbors, len(rows) - 1)
    distances, nearest = _nearest_others(rows, k)
    edges = np.column_stack([np.repeat(np.arange(n), k), nearest.ravel()])
    if kind == "knn":
        return from_edges(edges, n)
    if n <= _DENSE_ROWS:
        with float64():
            joined = cknn_graph(jax.device_put(distance.cdist(rows, rows)), n_neighbors=k)
            edges = np.argwhere(np.asarray(joined))
    else:  # every CkNN edge is a kNN edge, so the n × n distances are not needed
        radii = distances[:, -1]
        edges = edges[distances.ravel() ** 2 <= radii[edges].prod(axis=1) * (1 + 1e-6)]
    alone = np.setdiff1d(np.arange(n), edges)
    return from_edges(np.vstack([edges, np.column_stack([alone, nearest[alone, 0]])]), n)


def given_graph(adjacency: Any, data: Data) -> Graph:
    """The user's graph of all rows; a repeated row gets the edges of all its copies."""
    graph = from_edges(
        data.inverse[edges_of(as_graph(adjacency, len(data.inverse)))], len(data.rows)
    )
    if not graph.nnz:
        raise ValueError("graph joins only equal rows, so it says nothing about their layout.")
    return graph


def within_four_hops(graph: Graph, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Whether a path of at most four edges joins each pair of rows."""
    hop = graph + sparse.eye_array(graph.shape[0], format="csr")
    near = np.empty(len(first), bool)
    for start in range(0, len(first), _PAIRS_AT_ONCE):
        batch = slice(start, start + _PAIRS_AT_ONCE)
        near[batch] = ((hop[first[batch]] @ hop) * (hop[second[batch]] @ hop)).sum(axis=1) > 0
    return near


def edge_lengths(rows: np.ndarray, edges: np.ndarray) -> np.ndarray:
    blocks = np.array_split(edges, 1 + len(edges) * rows.shape[1] // 2**22)
    return np.concatenate([np.linalg.norm(rows[b[:, 0]] - rows[b[:, 1]], axis=1) for b in blocks])


def length_matrix(edges: np.ndarray, lengths: np.ndarray, n_rows: int) -> Graph:
    """The upper triangle of a weighted graph for SciPy, to which a weight of 0 is no edge."""
    return Graph((np.maximum(lengths, 1e-100), tuple(edges.T.astype(np.int32))), (n_rows, n_rows))


def _nearest_others(rows: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    if len(rows) > _DENSE_ROWS and rows.shape[1] > _TREE_COLUMNS:  # a tree no longer prunes
        return NearestNeighbors(n_neighbors=k, algorithm="brute").fit(rows).kneighbors()
    distances, nearest = KDTree(rows).query(rows, k + 1)
    return distances[:, 1:], nearest[:, 1:]
