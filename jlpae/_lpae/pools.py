"""Pools: parts of the data, with their nearest neighbours. Batches come from one at a time.

That bounds both memory and the neighbour search, whatever the number of rows. Small data is a
single pool, and so are the rows of a layout.
"""

import copy
import math
from collections.abc import Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, Self

import jax
import numpy as np
from jax import Array

from jlpae._data import hosts, rows
from jlpae._data.preprocessing import Preprocessing, measured, tame_outliers, to_features
from jlpae._geometry.search import neighbors_of
from jlpae._lpae.given_graph import GivenGraph, as_points
from jlpae._math.distances import Metric
from jlpae._math.padding import padded_size
from jlpae._math.search import Neighbors
from jlpae._math.trees import Aux

POOL_ROWS = 8192
_POOL_ENTRIES = 2**25
_RESIDENT_ENTRIES = 2**26
_WIDEST_LOG_RATIO = 4  # of a row's radius to the typical one
# Beyond the graph's k: how many neighbours training uses, and how many a layout does.
_MORE_FOR_TRAINING, MORE_FOR_LAYOUT = 1, 6


class Pool(NamedTuple):
    rows: np.ndarray  # (m,), sorted indices into the data
    x: np.ndarray  # (m, ...), the networks' inputs
    own_points: np.ndarray | None  # (m, d), what `metric` measures, if not the inputs
    metric: Metric
    neighbors: Neighbors
    weights: np.ndarray  # (m,), how many rows of the data each stands for
    aux: dict[str, Aux]  # what the trainer's terms are told of each row

    @property
    def points(self) -> np.ndarray:
        return self.x.reshape(len(self.x), -1) if self.own_points is None else self.own_points

    def typical(self, size: int) -> np.ndarray:
        """Sorted places in the pool of a fair sample of the data. Some may come twice."""
        return resample(self.weights)[rows.sample_indices(len(self.rows), size, 0)]


class DevicePool(NamedTuple):
    """What training reads. Copies of the first rows fill each array up to `padded_size`."""

    x: Array
    points: Array | None
    neighbors: Array
    draws: Array  # each row as often as its weight deserves
    aux: dict[str, Aux]
    n_rows: int


class Pools:
    """Splits the rows into random pools of one size, and loads them ahead of their use."""

    def __init__(
        self,
        source: rows.Source,
        preprocessing: Preprocessing,
        *,
        feature_shape: tuple[int, ...],
        own_metric: Metric | None,
        n_neighbors: int,
        min_rows: int,
        seed: int,
        graph: GivenGraph | None = None,
    ) -> None:
        self.source, self._preprocessing, self._feature_shape = source, preprocessing, feature_shape
        self._own_metric, self._graph = own_metric if graph is None else None, graph
        self._n_neighbors = n_neighbors
        n = source.shape[0]
        self.width = math.prod(feature_shape) + (rows.n_columns(source) if own_metric else 0)
        usual = max(min(POOL_ROWS, _POOL_ENTRIES // self.width), 2 * min_rows)
        # One pool that is a little too large keeps more true neighbours than two small ones.
        self.count = 1 if n <= 1.5 * usual or graph else math.ceil(n / usual)
        self._order = np.random.default_rng(seed).permutation(n)
        self._fit_on_device = n * self.width <= _RESIDENT_ENTRIES
        self._loaded: dict[int, DevicePool] = {}
        self.first = self.load(self.indices(0))
        # After `without`: the first pool's remaining places, and the data's rows to be scored.
        self.kept: np.ndarray | slice = slice(None)
        self.held_out = np.zeros(0, int)
        self._least_rows = self._least_room = 0

    def indices(self, index: int) -> np.ndarray:
        """Which rows of the data a pool holds. The last is filled up with rows of the first."""
        size = math.ceil(len(self._order) / self.count)
        return np.sort(self._order.take(np.arange(index * size, (index + 1) * size), mode="wrap"))

    def only(self, pool: Pool) -> Self:
        """All batches from this one pool."""
        single = copy.copy(self)
        vars(single).update(count=1, first=pool, _loaded={})
        return single

    def without(self, dropped: np.ndarray, scored: np.ndarray, batch_size: int) -> Self:
        """Without some places of the first pool. The device's shapes stay, so nothing compiles."""
        pool, smaller = self.first, copy.copy(self)
        kept = np.setdiff1d(np.arange(len(pool.rows)), dropped)
        first = jax.tree.map(lambda field: field[kept], pool._replace(metric=None))  # type: ignore[arg-type]
        first = first._replace(metric=pool.metric, neighbors=_among(first.neighbors, kept))
        vars(smaller).update(first=first, kept=kept, held_out=pool.rows[scored], _loaded={})
        vars(smaller).update(_least_rows=batch_size, _least_room=len(pool.rows))
        return smaller

    def load(self, indices: np.ndarray, n_axes: int | None = None) -> Pool:
        """With `n_axes`, neighbours are sought in only so many of the inputs."""
        return self._assemble(indices, self._read(indices), n_axes)

    def features(self, block: rows.Block) -> np.ndarray:
        features = to_features(self._preprocessing, block)
        return tame_outliers(self._preprocessing, features).astype(np.float32)

    def first_on_device(self) -> DevicePool:
        if 0 not in self._loaded:
            self._loaded[0] = self._to_device(self.first)
        return self._loaded[0]

    def for_rounds(self, rounds: range) -> Generator[DevicePool]:
        """One pool for each round. Which one depends only on the round's number and the last."""
        keep = self._fit_on_device and 2 * self.count <= rounds.stop
        # A pool that will be dropped again is used for long enough to be worth loading.
        stay = 1 if keep else 3
        return self._stream([number // stay % self.count for number in rounds], keep=keep)

    def _stream(self, wanted: Sequence[int], *, keep: bool) -> Generator[DevicePool]:
        first = self.first_on_device()
        with ThreadPoolExecutor(1) as reader:
            reading: dict[int, Future[list[np.ndarray]]] = {}
            for position, index in enumerate(wanted):
                if index not in self._loaded:
                    indices = self.indices(index)
                    shares = (
                        reading.pop(index).result() if index in reading else self._read(indices)
                    )
                    if not keep:
                        self._loaded = {0: first}
                    self._loaded[index] = self._to_device(self._assemble(indices, shares))
                soon = [i for i in wanted[position : position + 4] if i not in self._loaded]
                if soon and not reading:
                    reading[soon[0]] = reader.submit(self._read, self.indices(soon[0]))
                yield self._loaded[index]

    def _read(self, indices: np.ndarray) -> list[np.ndarray]:
        """This host's share of a pool: its features and, for another metric, its points."""
        mine, pieces = indices[hosts.my_share(len(indices))], []
        for part in list(rows.block_slices(self.source, 0, len(mine))) or [slice(0, 0)]:
            block = rows.take(self.source, mine[part])
            pieces.append([self.features(block)])
            if self._own_metric:
                points = rows.dense(measured(self._preprocessing, block))
                pieces[-1].append(points.astype(np.float32))
        return [np.concatenate(column) for column in zip(*pieces, strict=True)]

    def _assemble(
        self, indices: np.ndarray, shares: list[np.ndarray], n_axes: int | None = None
    ) -> Pool:
        x, *own = (hosts.join_shares(share, len(indices)) for share in shares)
        points, metric = own[0] if own else None, self._own_metric or "euclidean"
        if self._graph is not None:
            points, neighbors = as_points(self._graph, x), self._graph.neighbors
        else:
            k = min(self._n_neighbors + MORE_FOR_LAYOUT, len(x) - 1)
            searched = x[:, :n_axes] if points is None else points
            neighbors = neighbors_of(searched, k, metric)
        aux = _radii(neighbors.distances[:, : self._n_neighbors + _MORE_FOR_TRAINING])
        x = x.reshape(-1, *self._feature_shape)
        return Pool(indices, x, points, metric, neighbors, np.ones(len(x)), aux)

    def _to_device(self, pool: Pool) -> DevicePool:
        nearest = pool.neighbors.indices[:, : self._n_neighbors + _MORE_FOR_TRAINING]
        draws = resample(pool.weights).astype(np.int32)
        again = np.arange(padded_size(max(len(pool.x), self._least_room))) % len(pool.x)
        arrays = (pool.x, pool.own_points, nearest, draws, pool.aux)
        arrays = jax.tree.map(lambda array: array[again], arrays)
        x, points, nearest, draws, aux = jax.device_put(arrays)
        return DevicePool(x, points, nearest, draws, aux, max(len(pool.x), self._least_rows))


def _among(neighbors: Neighbors, kept: np.ndarray) -> Neighbors:
    """The kept rows' lists, renumbered. Each list's last kept neighbour fills it up."""
    is_kept = np.isin(neighbors.indices, kept)
    last = is_kept.sum(axis=1, keepdims=True) - 1
    ranks = np.minimum(np.arange(is_kept.shape[1]), last)
    columns = np.take_along_axis(np.argsort(~is_kept, axis=1, kind="stable"), ranks, axis=1)
    indices, distances = (np.take_along_axis(part, columns, axis=1) for part in neighbors)
    indices = np.searchsorted(kept, np.where(last < 0, kept[:, None], indices))
    return Neighbors(indices.astype(neighbors.indices.dtype), distances)


def resample(weights: np.ndarray) -> np.ndarray:
    """As many indices as weights, each as often as its weight deserves."""
    totals = np.cumsum(weights, dtype=float)
    return np.searchsorted(totals, (np.arange(len(totals)) + 0.5) * totals[-1] / len(totals))


def _radii(distances: np.ndarray) -> dict[str, np.ndarray]:
    """Each row's mean distance to its neighbours, as it is and over the typical one."""
    radius = distances.mean(axis=1)
    logs = np.log(np.maximum(radius, 1e-3 * radius.mean()) + 1e-30)
    ratio = np.exp((logs - logs.mean()).clip(-_WIDEST_LOG_RATIO, _WIDEST_LOG_RATIO))
    return {"radius": radius, "relative_radius": ratio}
