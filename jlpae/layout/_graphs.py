"""The layout's two graphs: neighbours among all rows, and CkNN within random groups of rows."""

import math

import numpy as np
from scipy import sparse

from jlpae._geometry.edges import list_edges
from jlpae._geometry.search import Neighbors, distances_between
from jlpae._math.distances import Metric
from jlpae._math.graphs import cknn_joins, cknn_reach
from jlpae.layout._step import Edges

_N_SAMPLED = 16  # edges of each row
NEAR_SETS, COARSE_SETS = 4, 8
# The rows of a group. The edges of the smaller ones reach from cluster to cluster.
GROUP_ROWS, SMALL_GROUP_ROWS = 512, 48
# Of an edge to a near row that CkNN does not join. Such edges often cross into a denser region.
_UNJOINED_WEIGHT = 0.7


def near_graph(neighbors: Neighbors, k: int, delta: float | None) -> sparse.csr_array:
    """Symmetric weights that fall with a neighbour's rank. Without `delta`, kNN in CkNN's place."""
    n, n_listed = neighbors.indices.shape
    weights = np.tile(np.exp(-np.arange(n_listed) / k), (n, 1))
    if delta is not None:
        reach = cknn_reach(neighbors.distances[:, min(k, n_listed) - 1], delta)
        joined = cknn_joins(neighbors.distances, reach[:, None], reach[neighbors.indices])
        weights *= np.where(joined, 1, _UNJOINED_WEIGHT)
    return symmetric(list_edges(neighbors.indices), weights.ravel(), n)


def coarse_graph(
    rng: np.random.Generator,
    points: np.ndarray,
    metric: Metric,
    k: int,
    delta: float | None,
    group_rows: int,
) -> sparse.csr_array:
    """The lengths of the edges. A row's neighbours in a small group lie farther off than in all."""
    n, edges, lengths = len(points), [], []
    for group in np.array_split(rng.permutation(n), math.ceil(n / group_rows)):
        distances = distances_between(points[group], points[group], metric)
        np.fill_diagonal(distances, np.inf)
        rank = min(k, len(group) - 1) - 1
        radius = np.partition(distances, rank, axis=1)[:, rank]
        if delta is None:
            joined = distances <= radius[:, None]
        else:
            reach = cknn_reach(radius, delta)
            joined = cknn_joins(distances, reach[:, None], reach)
        joined &= distances > 0
        edges.append(group[np.argwhere(joined)])
        lengths.append(distances[joined])
    return symmetric(np.concatenate(edges), np.concatenate(lengths), n)


def symmetric(edges: np.ndarray, values: np.ndarray, n: int) -> sparse.csr_array:
    matrix = sparse.csr_array((values.astype(float), tuple(edges.T)), (n, n))
    return matrix.maximum(matrix.T).tocsr()


def sample_edges(rng: np.random.Generator, weights: sparse.csr_array, n_sets: int) -> Edges:
    """The same number of edges for every row, drawn by weight. A row with none gets itself."""
    n, degree = weights.shape[0], weights.sum(axis=1)
    shares = rng.permuted((np.arange(_N_SAMPLED) + rng.random((n, 1))) / _N_SAMPLED, axis=1)
    marks = (np.cumsum(degree) - degree)[:, None] + degree[:, None] * shares
    picks = np.searchsorted(np.cumsum(weights.data), marks)
    ends = np.where(
        degree[:, None] > 0, np.append(weights.indices, 0)[picks], np.arange(n)[:, None]
    )
    return Edges(ends.T.reshape(n_sets, -1, n), degree / (degree.mean() or 1))  # type: ignore[arg-type]


def lengths_of(edges: Edges, lengths: sparse.csr_array) -> np.ndarray:
    """Those of the sampled edges, with mean square 1."""
    ends = np.asarray(edges.ends)
    starts = np.broadcast_to(np.arange(ends.shape[2]), ends.shape)
    found = lengths[starts.ravel(), ends.ravel()].reshape(ends.shape)
    return found / (np.sqrt((found**2).mean()) or 1)
