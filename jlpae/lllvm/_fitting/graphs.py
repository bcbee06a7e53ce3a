"""Building the neighbourhood graph of the distinct rows."""

from typing import Any

import numpy as np
from scipy import sparse

from jlpae._geometry.edges import cknn_edges, edge_lengths, list_edges, nearest_others
from jlpae._support.errors import InputError
from jlpae.lllvm._fitting.data import DistinctRows, far_distance
from jlpae.lllvm._graph import Graph, as_graph, edges_of, from_edges

GRAPHS = ("knn", "cknn")
_PAIRS_AT_ONCE = 2048


def neighbor_graph(rows: np.ndarray, kind: str, n_neighbors: int) -> Graph:
    """The kNN or CkNN graph. A row that CkNN would leave alone is joined to its nearest.

    A wild row gets no edges, and is then placed as any other piece is.
    """
    n = len(rows)
    distances, nearest = nearest_others(rows, min(n_neighbors, n - 1))
    if kind == "knn":
        edges = list_edges(nearest)
    else:
        edges = cknn_edges(rows, distances, nearest)
        alone = np.setdiff1d(np.arange(n), edges)
        edges = np.vstack([edges, np.column_stack([alone, nearest[alone, 0]])])
    return from_edges(edges[edge_lengths(rows, edges) <= far_distance(rows)], n)


def given_graph(adjacency: Any, data: DistinctRows) -> Graph:
    """The user's graph of all rows; a repeated row gets the edges of all its copies."""
    graph = from_edges(
        data.inverse[edges_of(as_graph(adjacency, len(data.inverse)))], len(data.rows)
    )
    if not graph.nnz:
        raise InputError("graph joins only equal rows, so it says nothing about their layout.")
    return graph


def within_four_hops(graph: Graph, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Whether a path of at most four edges joins each pair of rows."""
    hop = graph + sparse.eye_array(graph.shape[0], format="csr")
    near = np.empty(len(first), bool)
    for start in range(0, len(first), _PAIRS_AT_ONCE):
        batch = slice(start, start + _PAIRS_AT_ONCE)
        near[batch] = ((hop[first[batch]] @ hop) * (hop[second[batch]] @ hop)).sum(axis=1) > 0
    return near
