"""A fitted LL-LVM in its own units, and its predictions, which treat each row by itself."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csgraph
from scipy.spatial import KDTree
from sklearn.utils.validation import check_is_fitted

from jlpae._data.preprocessing import DEPTH, NEGATIVE_COUNTS, log_counts
from jlpae._support.errors import InputError
from jlpae.lllvm._graph import Graph, from_edges, within_four_hops
from jlpae.lllvm._problem import edge_sums

# A point this much closer to one training row than to the next is that row, up to rounding.
_SAME = 1e-3
# Up to so many neighbours are a row's replicates, if the next one is so many times as far away.
MOST_REPLICATES, _REPLICATE_GAP = 7, 2
_FAR = 1e100  # squares of distances must stay finite


class Scaling(NamedTuple):
    """The model's rows are ``(X - shift) / scale``, which keeps their squares in range."""

    shift: np.ndarray  # (d_y,)
    scale: np.ndarray  # (d_y,)
    unit: float  # a distance of 1 between such rows, in the units of the data's distances
    counts: bool = False  # whether `log_counts` comes first

    def apply(self, x: np.ndarray) -> np.ndarray:
        if self.counts and (x < 0).any():
            raise InputError(NEGATIVE_COUNTS)
        return ((log_counts(x) if self.counts else x) - self.shift) / self.scale

    def undo(self, rows: np.ndarray) -> np.ndarray:
        x = rows * self.scale + self.shift
        return np.expm1(x.clip(0, np.log1p(DEPTH))) if self.counts else x


class LocalModel(NamedTuple):
    rows: np.ndarray  # (n, d_y)
    edges: np.ndarray  # (n_edges, 2)
    pieces: np.ndarray  # (n,)
    embedding: np.ndarray  # (n, d_x), centred on each piece
    covariance: np.ndarray  # (n, d_x, d_x)
    offsets: np.ndarray  # (n_pieces, d_x): where each piece is put
    maps: np.ndarray  # (n, d_y, d_x), to Y
    alpha: float
    gamma: float
    epsilon: float
    gain: float  # from rows to Y
    stretch: float  # from x to the distances between rows
    n_neighbors: int
    most_replicates: int = 0  # that `misfit` looks past; the first release did not

    @property
    def placed(self) -> np.ndarray:
        return self.embedding + self.offsets[self.pieces]

    @property
    def graph(self) -> Graph:
        return from_edges(self.edges, len(self.rows))

    @property
    def has_collapsed(self) -> bool:
        """Whether the map is lost in its own error bars."""
        noise = np.trace(self.covariance, axis1=1, axis2=2).sum()
        return bool((self.embedding**2).sum() < 0.25 * noise)


class Removed(NamedTuple):
    edges: np.ndarray = np.empty((0, 2), np.intp)
    gains: np.ndarray = np.empty(0)  # for each edge, the rise in the ELBO without them all


class FittedLLLVM(NamedTuple):
    model: LocalModel
    scaling: Scaling
    inverse: np.ndarray  # which of the model's distinct rows each training row is
    row_shape: tuple[int, ...]
    removed: Removed
    elbo_history: np.ndarray
    converged: bool  # with draws, whether the chains agree
    solver: str
    data_scale: float
    draws: np.ndarray | None = None  # (n_chains, n_draws, n, d_x), centred and aligned
    r_hat: float | None = None
    has_error_bars: bool = False

    @property
    def first(self) -> np.ndarray:
        """Where each of the model's rows first appears among the training rows."""
        return np.unique(self.inverse, return_index=True)[1]

    def covariances(self) -> np.ndarray:
        """Of each training row, in the units of the map. Nothing is known of a row on its own."""
        model = self.model
        is_alone = np.bincount(model.pieces)[model.pieces, None, None] == 1
        scale = model.stretch * self.scaling.unit
        return np.where(is_alone, np.nan, model.covariance)[self.inverse] * scale**2


def variational_covariance(model: Any) -> np.ndarray:
    """Each row's covariance (n, d, d) under the variational posterior of a fitted `jlpae.LLLVM`.

    It is in the units of `embedding_`, about the centre of each piece of the graph. The published
    method reports it, but it is far too narrow for an error bar.
    """
    check_is_fitted(model)
    if model.solver_ == "gibbs":
        raise InputError("This map was sampled. Fit with solver='exact' for the variational one.")
    return model._fitted.covariances()  # noqa: SLF001


def embed(model: LocalModel, rows: np.ndarray) -> np.ndarray:
    """Coordinates of new rows. A training row gets its own."""
    result = np.empty((len(rows), model.embedding.shape[1]))
    for block, nearest, distances in _search(model, model.rows, rows):
        known, piece = _is_known(distances), model.pieces[nearest[:, 0]]
        x, _ = _place(model, rows[block], nearest[:, :-1])
        result[block] = np.where(known, model.embedding[nearest[:, 0]], x) + model.offsets[piece]
    return result


def misfit(model: LocalModel, rows: np.ndarray) -> np.ndarray:
    """The energy per edge that is left at each row's best place.

    A training row is scored as if it were new: neither it nor a replicate is its neighbour.
    """
    result, k = np.empty(len(rows)), model.n_neighbors
    spare = model.most_replicates
    for block, nearest, distances in _search(model, model.rows, rows, spare):
        gaps = distances[:, : spare + 1] * _REPLICATE_GAP < distances[:, 1 : spare + 2]
        n_skipped = (gaps * _is_known(distances) * np.arange(1, spare + 2)).max(axis=1)[:, None]
        others = np.take_along_axis(nearest, n_skipped + np.arange(k), axis=1)
        result[block] = _place(model, rows[block], others)[1]
    return result


def decode(model: LocalModel, points: np.ndarray) -> np.ndarray:
    """The average of the rows that each point's neighbours on the map predict for it."""
    result, placed = np.empty((len(points), model.rows.shape[1])), model.placed
    for block, nearest, _ in _search(model, placed, points):
        j = nearest[:, :-1]
        weights, maps = _edge_maps(model, j)
        steps = np.einsum("mkyr,mkr->mky", maps, points[block, None] - placed[j])
        result[block] = np.einsum("mk,mky->my", weights, model.rows[j] + steps / model.gain)
        result[block] /= weights.sum(axis=1, keepdims=True)
    return result


def conditionals(model: LocalModel) -> tuple[np.ndarray, np.ndarray]:
    """Mean (n, d_y) and standard deviation (n,) of p(y_i | C, x, the other y) at q's means."""
    graph = model.graph
    push, _ = edge_sums(csgraph.laplacian(graph), model.maps.transpose(2, 0, 1))
    e = push(model.embedding.T[..., None])
    precision = 2 * model.gamma * graph.sum(axis=1)[:, None] + model.epsilon
    # The other rows of a centred piece sum to minus this one.
    pull = model.gamma * (2 * (graph @ model.rows) + e / model.gain) + model.epsilon * model.rows
    return pull / precision, precision[:, 0] ** -0.5 / model.gain


def _place(model: LocalModel, rows: np.ndarray, j: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The x that best explains each row from its neighbours `j`, and the energy per edge there."""
    weights, maps = _edge_maps(model, j)
    x_j, count = model.embedding[j], weights.sum(axis=1)
    maps = maps * weights[..., None, None]
    differences = model.gain * (rows[:, None] - model.rows[j]) * weights[..., None]
    targets = differences + np.einsum("mkyr,mkr->mky", maps, x_j)
    precision = 2 * model.gamma * np.einsum("mkyr,mkys->mrs", maps, maps)
    precision += (model.alpha + 2 * count)[:, None, None] * np.eye(x_j.shape[2])
    right = 2 * np.einsum("mk,mkr->mr", weights, x_j)
    right += 2 * model.gamma * np.einsum("mkyr,mky->mr", maps, targets)
    x = np.linalg.solve(precision, right[..., None])[..., 0]
    residuals = targets - np.einsum("mkyr,mr->mky", maps, x)
    energy = model.gamma * (residuals**2).sum(axis=2) + ((x[:, None] - x_j) ** 2).sum(axis=2)
    return x, (weights * energy).sum(axis=1) / count


def _edge_maps(model: LocalModel, j: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which neighbours count, and W_j = (C* + C_j) / 2 for each.

    One that the graph keeps far from the nearest lies on another layer or piece. Joining the
    point to both would be a shortcut, and would put it halfway between them.
    """
    pairs = np.column_stack([np.repeat(j[:, 0], j.shape[1]), j.ravel()])
    weights = within_four_hops(model.graph, pairs).reshape(j.shape).astype(np.float64)
    maps = model.maps[j]
    own = np.einsum("mk,mkyr->myr", weights / weights.sum(axis=1, keepdims=True), maps)
    return weights, (own[:, None] + maps) / 2


def _search(
    model: LocalModel, known: np.ndarray, points: np.ndarray, spare: int = 0
) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Blocks of points, their k + 1 + `spare` nearest in `known`, and the distances to those."""
    if (far := np.abs(points).max(axis=1) > _FAR).any():
        raise InputError(f"Row {far.argmax()} lies too far from the training data for float64.")
    tree, size = KDTree(known), max(1, 2**21 // (model.n_neighbors * model.maps[0].size))
    for start in range(0, len(points), size):
        block = slice(start, start + size)
        distances, nearest = tree.query(points[block], model.n_neighbors + 1 + spare)
        yield block, nearest, distances


def _is_known(distances: np.ndarray) -> np.ndarray:
    return distances[:, :1] <= _SAME * distances[:, 1:2]
