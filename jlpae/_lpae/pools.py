"""Pools: random parts of the data, held on the device with their nearest neighbours.

Batches are drawn from one pool at a time. That bounds both memory and the neighbour search,
whatever the number of rows. Small data is a single pool.
"""

import functools
import math
from collections.abc import Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlpae._data import hosts, rows
from jlpae._data.preprocessing import Preprocessing, measured, tame_outliers, to_features
from jlpae._math.distances import Metric, pairwise_distances
from jlpae._math.padding import padded
from jlpae._support.errors import InputError

POOL_ROWS = 8192
_POOL_ENTRIES = 2**25
_RESIDENT_ENTRIES = 2**26
_SEARCH_ROWS = 256
_WIDEST_LOG_RATIO = 4  # of a row's radius to the typical one


class Pool(NamedTuple):
    """On the device, copies of the first rows fill each array up to `padded_size`."""

    x: Array  # (m, ...), the networks' inputs
    points: Array | None  # (m, d), the rows that a user's own metric measures
    neighbors: Array  # (m, k), nearest first; copies of a row are not its neighbours
    distances: Array  # (m, k)
    aux: dict[str, Array]  # what the trainer's terms are told of each row
    n_rows: int

    def on_host(self) -> Any:
        """The pool in NumPy, without the filling."""
        arrays = self._replace(n_rows=None)  # type: ignore[arg-type]
        real = jax.tree.map(lambda array: np.asarray(array)[: self.n_rows], arrays)
        return real._replace(n_rows=self.n_rows)


class Pools:
    """Splits the rows into pools of one size, and loads them ahead of their use."""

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
    ) -> None:
        self._source, self._preprocessing, self._feature_shape = (
            source,
            preprocessing,
            feature_shape,
        )
        self._own_metric, self._n_neighbors = own_metric, n_neighbors
        n = source.shape[0]
        width = int(np.prod(feature_shape)) + (rows.n_columns(source) if own_metric else 0)
        usual = max(min(POOL_ROWS, _POOL_ENTRIES // width), 2 * min_rows)
        # One pool that is a little too large keeps more true neighbours than two small ones.
        self.count = 1 if n <= 1.5 * usual else math.ceil(n / usual)
        self.size = math.ceil(n / self.count)
        self._order = np.random.default_rng(seed).permutation(n)
        self._fit_on_device = n * width <= _RESIDENT_ENTRIES
        self._loaded: dict[int, Pool] = {}

    def first(self) -> Pool:
        if 0 not in self._loaded:
            self._loaded[0] = self._assemble(self._read(0))
        return self._loaded[0]

    def indices(self, index: int) -> np.ndarray:
        """Which rows of the data a pool holds. The last is filled up with rows of the first."""
        places = np.arange(index * self.size, (index + 1) * self.size)
        return np.sort(self._order.take(places, mode="wrap"))

    def for_rounds(self, rounds: range) -> Generator[Pool]:
        """One pool for each round. Which one depends only on the round's number and the last."""
        keep = self._fit_on_device and 2 * self.count <= rounds.stop
        # A pool that will be dropped again is used for long enough to be worth loading.
        stay = 1 if keep else 3
        return self._stream([number // stay % self.count for number in rounds], keep=keep)

    def _stream(self, wanted: Sequence[int], *, keep: bool) -> Generator[Pool]:
        with ThreadPoolExecutor(1) as reader:
            reading: dict[int, Future[list[np.ndarray]]] = {}
            for position, index in enumerate(wanted):
                if index not in self._loaded:
                    parts = reading.pop(index).result() if index in reading else self._read(index)
                    if not keep:
                        self._loaded = {0: self.first()}
                    self._loaded[index] = self._assemble(parts)
                soon = [i for i in wanted[position : position + 4] if i not in self._loaded]
                if soon and not reading:
                    reading[soon[0]] = reader.submit(self._read, soon[0])
                yield self._loaded[index]

    def _read(self, index: int) -> list[np.ndarray]:
        """This host's share of a pool: its features and, for a user's metric, its points."""
        mine = self.indices(index)[hosts.my_share(self.size)]
        pieces = []
        for part in list(rows.block_slices(self._source, 0, len(mine))) or [slice(0, 0)]:
            block = rows.take(self._source, mine[part])
            piece = [tame_outliers(self._preprocessing, to_features(self._preprocessing, block))]
            if self._own_metric:
                piece.append(rows.dense(measured(self._preprocessing, block)))
            pieces.append([array.astype(np.float32) for array in piece])
        return [np.concatenate(column) for column in zip(*pieces, strict=True)]

    def _assemble(self, shares: list[np.ndarray]) -> Pool:
        arrays = [padded(hosts.join_shares(share, self.size)) for share in shares]
        x = jax.device_put(arrays[0].reshape(-1, *self._feature_shape))
        points = jax.device_put(arrays[1]) if self._own_metric else None
        neighbors, distances = _nearest(
            x if points is None else points,
            _first_copies(arrays[-1]),
            n_neighbors=min(self._n_neighbors, self.size - 1),
            metric=self._own_metric or "euclidean",
        )
        lengths = np.asarray(distances)[: self.size]
        if not np.isfinite(lengths).all() or (lengths < 0).any():
            raise InputError("metric must return finite distances that are not negative.")
        aux = jax.device_put(jax.tree.map(padded, _radii(lengths)))
        return Pool(x, points, neighbors, distances, aux, self.size)


def _radii(distances: np.ndarray) -> dict[str, np.ndarray]:
    """Each row's mean distance to its neighbours, as it is and over the typical one."""
    radius = distances.mean(axis=1)
    logs = np.log(np.maximum(radius, 1e-3 * radius.mean()) + 1e-30)
    ratio = np.exp((logs - logs.mean()).clip(-_WIDEST_LOG_RATIO, _WIDEST_LOG_RATIO))
    return {"radius": radius, "relative_radius": ratio}


def _first_copies(x: np.ndarray) -> np.ndarray:
    """For each row, the index of the first row that equals it."""
    seen: dict[bytes, int] = {}
    return np.array([seen.setdefault(row.tobytes(), i) for i, row in enumerate(x)], np.int32)


@functools.partial(jax.jit, static_argnames=("n_neighbors", "metric"))
def _nearest(
    x: Array, originals: Array, *, n_neighbors: int, metric: Metric
) -> tuple[Array, Array]:
    index = jnp.arange(len(x))

    def search(block: Array) -> tuple[Array, Array]:
        distances = pairwise_distances(x[block], x, metric=metric)
        allowed = (originals == index) & (originals[block, None] != index)
        distances = jnp.where(jnp.isnan(distances), -jnp.inf, distances)  # so that it is noticed
        closeness, neighbors = jax.lax.top_k(jnp.where(allowed, -distances, -jnp.inf), n_neighbors)
        return neighbors, -closeness

    size = min(_SEARCH_ROWS, len(x))
    blocks = jnp.arange(math.ceil(len(x) / size) * size).reshape(-1, size) % len(x)
    neighbors, distances = (
        a.reshape(-1, n_neighbors)[: len(x)] for a in jax.lax.map(search, blocks)
    )
    # With too few distinct rows, the nearest stands in for the rest, or else the row itself.
    missing = jnp.arange(n_neighbors) >= (originals == index).sum() - 1
    return (
        jnp.where(missing, jnp.where(missing[0], index, neighbors[:, 0])[:, None], neighbors),
        jnp.where(missing, jnp.where(missing[0], 0, distances[:, :1]), distances),
    )
