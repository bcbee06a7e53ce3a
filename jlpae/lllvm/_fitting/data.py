"""The distinct rows of the data, their graph, and the scale at which the model sees them."""

from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from jlpae._data.preprocessing import DEPTH, NEGATIVE_COUNTS, log_counts
from jlpae._data.units import Units
from jlpae._geometry.edges import cknn_edges, edge_lengths, list_edges, nearest_others
from jlpae._support.errors import InputError, check_choice, warn
from jlpae.lllvm._graph import Graph, as_graph, centred, edges_of, from_edges, pieces_of
from jlpae.lllvm._settings import AUTHORS_ROWS

GRAPHS = ("knn", "cknn")
# About the spacing of 400 points on a Swiss roll of magnitude 1, where the priors work well.
_SPACING = 0.25
_FAR = 30  # times the radius that holds nine tenths of the rows


class Scaling(NamedTuple):
    """The model's rows are ``(X - shift) / scale``, which keeps their squares in range."""

    shift: np.ndarray  # (d_y,)
    scale: np.ndarray  # (d_y,)
    unit: float  # a distance of 1 between such rows, in the units of the data's distances
    counts: bool = False  # whether `log_counts` comes first

    @property
    def units(self) -> Units:
        return Units(bool((self.scale != self.unit).any()), self.counts)

    def apply(self, x: np.ndarray) -> np.ndarray:
        return ((_logs(x) if self.counts else x) - self.shift) / self.scale

    def undo(self, rows: np.ndarray) -> np.ndarray:
        x = rows * self.scale + self.shift
        return np.expm1(x.clip(0, np.log1p(DEPTH))) if self.counts else x


class DistinctRows(NamedTuple):
    rows: np.ndarray  # distinct, scaled, in order of first appearance
    first: np.ndarray  # where each of them first appears in X
    inverse: np.ndarray  # which of them each row of X is
    scaling: Scaling


def prepare_data(x: np.ndarray, units: Units) -> DistinctRows:
    """Copies of a row count once, or they would be each other's only neighbours."""
    x = _logs(x) if units.normalize_counts else x
    shift = np.median(x, axis=0)
    reach = np.abs(x - shift).max(axis=0)
    if not reach.any():
        raise InputError(f"All {len(x)} rows of X are equal, so there is nothing to map.")
    if units.standardize:
        reach = np.where(reach > 0, reach, 1)
        spread = ((x - shift) / reach).std(axis=0)
        scaling = Scaling(shift, reach * np.where(spread > 0, spread, 1), 1.0)
    elif 1e-140 < reach.max() < 1e140:
        scaling = Scaling(shift, np.full_like(reach, reach.max()), float(reach.max()))
    else:
        raise InputError(
            f"X varies by {reach.max():.0e}, so the variances of its map would not fit into "
            "float64. Rescale it, or pass standardize=True."
        )
    rows = scaling.apply(x) + 0.0  # turns -0 into 0
    scaling = scaling._replace(counts=units.normalize_counts)
    seen: dict[bytes, int] = {}
    index = np.array([seen.setdefault(row.tobytes(), len(seen)) for row in rows])
    first = np.unique(index, return_index=True)[1]
    return DistinctRows(rows[first], first, index, scaling)


def _logs(counts: np.ndarray) -> np.ndarray:
    if (counts < 0).any():
        raise InputError(NEGATIVE_COUNTS)
    return log_counts(counts)


def make_graph(graph: Any, data: DistinctRows, k: int) -> Graph:
    """From the name of a kind, or the user's matrix, where a row gets the edges of its copies."""
    n = len(data.rows)
    if isinstance(graph, str):
        check_choice("graph", graph, GRAPHS)
        if k >= n:
            warn(f"n_neighbors={k}, but only {n} rows are distinct: using {n - 1} neighbours.")
        return neighbor_graph(data.rows, graph, int(k))
    graph = from_edges(data.inverse[edges_of(as_graph(graph, len(data.inverse)))], n)
    if not graph.nnz:
        raise InputError("graph joins only equal rows, so it says nothing about their layout.")
    return graph


def neighbor_graph(rows: np.ndarray, kind: str, n_neighbors: int) -> Graph:
    """A row that CkNN would leave alone is joined to its nearest. A wild row gets no edges."""
    n = len(rows)
    distances, nearest = nearest_others(rows, min(n_neighbors, n - 1))
    edges = list_edges(nearest) if kind == "knn" else cknn_edges(rows, distances, nearest)
    alone = np.setdiff1d(np.arange(n), edges)
    edges = np.vstack([edges, np.column_stack([alone, nearest[alone, 0]])])
    return from_edges(edges[edge_lengths(rows, edges) <= far_distance(rows)], n)


def default_scale(rows: np.ndarray) -> float:
    """The largest magnitude that the model sees. It never depends on the graph."""
    if len(rows) <= AUTHORS_ROWS:
        return 1.0
    # More rows on the same sheet lie closer, and the priors then bend the map. Magnify them.
    rows = rows[_radii(rows) <= far_distance(rows)]
    distances = KDTree(rows).query(rows[:: max(len(rows) // 200, 1)], 10)[0][:, 1:]
    spacing = np.median(distances.mean(axis=1)) / np.abs(rows - rows.mean(axis=0)).max()
    return float(np.clip(_SPACING / max(spacing, 1e-12), 1, len(rows) / AUTHORS_ROWS))


def far_distance(rows: np.ndarray) -> float:
    """An edge longer than this would set the scale of the model, and shrink all else to noise."""
    radii = _radii(rows)
    return _FAR * float(np.quantile(radii[radii > 0], 0.9, method="lower"))


def _radii(rows: np.ndarray) -> np.ndarray:
    return np.linalg.norm(rows - np.median(rows, axis=0), axis=1)


def observations(rows: np.ndarray, graph: Graph, magnitude: float) -> tuple[np.ndarray, float]:
    """Y, centred on each piece of the graph, and the factor that it was multiplied by."""
    y = centred(rows, pieces_of(graph))
    gain = magnitude / np.abs(y).max()
    return y * gain, float(gain)
