"""The pool: the rows that a fit works on, as features, with their nearest neighbours.

It is all distinct rows or, of large data, a weighted sample. That bounds the memory and the search.
"""

import math
from typing import NamedTuple

import jax
import numpy as np

from jlpae._data import hosts, rows
from jlpae._data.preprocessing import Preprocessing, measured, tame_outliers, to_features
from jlpae._geometry.search import distances_between, nearest_centres, neighbors_of
from jlpae._lpae.prepare.features import SAMPLE_ROWS, count_signal_axes
from jlpae._lpae.prepare.given_graph import as_points
from jlpae._lpae.prepare.task import Task
from jlpae._math.distances import Metric
from jlpae._math.search import Neighbors

POOL_ROWS = 2**16
_POOL_ENTRIES, _LEAST_POOL_ROWS = 2**26, 512
# A row that is repeated more often than so many typical ones counts only that often.
_MOST_COPIES = 20
_N_CELLS = 256
# Shares of the pool's rows: for equal numbers from each cell, and for those far from all cells.
_CELL_SHARE, _FAR_SHARE = 1 / 4, 1 / 16


class Reader(NamedTuple):
    """Turns rows of the data into the networks' inputs."""

    source: rows.Source
    preprocessing: Preprocessing
    feature_shape: tuple[int, ...]
    own_metric: Metric | None

    @property
    def most_rows(self) -> int:
        """That may be held at once."""
        width = math.prod(self.feature_shape) + bool(self.own_metric) * rows.n_columns(self.source)
        return int(np.clip(_POOL_ENTRIES // width, _LEAST_POOL_ROWS, POOL_ROWS))

    def features(self, block: rows.Block) -> np.ndarray:
        features = to_features(self.preprocessing, block)
        return tame_outliers(self.preprocessing, features).astype(np.float32)

    def read(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The inputs and, under another metric, what it measures. Each host reads a share."""
        mine, pieces = indices[hosts.my_share(len(indices))], []
        for part in list(rows.block_slices(self.source, 0, len(mine))) or [slice(0, 0)]:
            block = rows.take(self.source, mine[part])
            pieces.append([self.features(block)])
            if self.own_metric:
                pieces[-1].append(rows.dense(measured(self.preprocessing, block)).astype("f4"))
        shares = (np.concatenate(column) for column in zip(*pieces, strict=True))
        x, *own = (hosts.join_shares(share, len(indices)) for share in shares)
        return x.reshape(-1, *self.feature_shape), own[0] if own else None


class Chosen(NamedTuple):
    rows: np.ndarray  # sorted indices into the data, with any copies
    weights: np.ndarray  # how many rows each stands for


class Pool(NamedTuple):
    rows: np.ndarray  # (m,), sorted indices into the data
    x: np.ndarray  # (m, ...), the networks' inputs
    own_points: np.ndarray | None  # (m, d), what `metric` measures, if not the inputs
    metric: Metric
    n_signal_axes: int  # the inputs after these hold only noise
    neighbors: Neighbors
    weights: np.ndarray  # (m,), how many rows each stands for; 0 for one that is held out
    originals: np.ndarray  # for each of the chosen rows, the place of its first copy
    chosen: Chosen
    reader: Reader

    @property
    def is_sampled(self) -> bool:
        return len(self.chosen.rows) < self.reader.source.shape[0]

    @property
    def signal(self) -> np.ndarray:
        return self.x.reshape(len(self.x), -1)[:, : self.n_signal_axes]

    @property
    def points(self) -> np.ndarray:
        return self.signal if self.own_points is None else self.own_points

    def typical(self, size: int) -> np.ndarray:
        """Sorted places in the pool of a fair sample of the data. Some may come twice."""
        return resample(self.weights, len(self.rows))[rows.sample_indices(len(self.rows), size, 0)]


def make_pool(task: Task, reader: Reader, chosen: Chosen | None = None) -> Pool:
    chosen = chosen or select_rows(task, reader)
    parameters, graph, (indices, weights) = task.parameters, task.graph, chosen
    own_metric = None if graph else reader.own_metric
    x, points = reader._replace(own_metric=own_metric).read(indices)
    n_axes = count_signal_axes(reader.source, reader.preprocessing, x, parameters.n_components)
    signal, metric = x.reshape(len(x), -1)[:, :n_axes], own_metric or "euclidean"
    if graph:
        points, neighbors = as_points(graph, signal), graph.neighbors
    else:
        searched, k = signal if points is None else points, min(parameters.n_listed, len(x) - 1)
        neighbors = neighbors_of(searched, k, metric, devices=task.devices)
    everyone = np.arange(len(x))
    pool = Pool(indices, x, points, metric, n_axes, neighbors, weights, everyone, chosen, reader)
    most_copies = _MOST_COPIES if parameters.recipe == "auto" else np.inf
    return pool if graph else _without_copies(pool, most_copies)


def resample(weights: np.ndarray, size: int) -> np.ndarray:
    """Sorted indices, each as often as its weight deserves."""
    totals = np.cumsum(weights, dtype=float)
    return np.searchsorted(totals, (np.arange(size) + 0.5) * totals[-1] / size)


def _without_copies(pool: Pool, most_copies: float) -> Pool:
    """The first copy stands for all. The search lists only that, and gives all the same list."""
    indices, distances = pool.neighbors
    lists = np.hstack([indices, distances.view(np.int32)])
    keys = lists @ np.random.default_rng(0).integers(2**62, size=lists.shape[1])
    _, firsts, kinds = np.unique(keys, return_index=True, return_inverse=True)
    everyone = np.arange(len(keys))
    firsts = np.where(np.isin(everyone, indices), everyone, firsts[kinds])
    kept, kinds, counts = np.unique(firsts, return_inverse=True, return_counts=True)
    weights = np.bincount(kinds, pool.weights)
    weights *= np.minimum(most_copies * np.median(counts) / counts, 1)
    neighbors = Neighbors(np.searchsorted(kept, indices[kept]).astype(np.int32), distances[kept])
    names, x, points = jax.tree.map(lambda field: field[kept], pool[:3])
    return Pool(names, x, points, *pool[3:5], neighbors, weights, kinds, pool.chosen, pool.reader)


def select_rows(task: Task, reader: Reader) -> Chosen:
    """A uniform sample would hold too few rows of a small population for them to find each other.

    So thinly peopled regions are sampled more often, and weights undo that wherever density counts.
    """
    n, size = reader.source.shape[0], reader.most_rows
    if n <= size or task.graph:
        return Chosen(np.arange(n), np.ones(n))
    sample = reader.read(rows.sample_indices(n, min(size, SAMPLE_ROWS), task.seed))[0]
    cells, gaps = _scan(reader, _spread_out(sample.reshape(len(sample), -1)), task)
    chances = np.maximum(_CELL_SHARE * size / _N_CELLS / np.bincount(cells)[cells], size / n)
    # A population that the sample missed altogether has no cell of its own.
    n_far = int(_FAR_SHARE * size)
    chances[np.argpartition(-gaps, n_far)[:n_far]] = np.inf
    # Priority sampling (Duffield, Lund and Thorup 2007) gives a fixed size and unbiased weights.
    keys = np.random.default_rng(task.seed).random(n) / chances
    order = np.argpartition(keys, size)
    chosen = np.sort(order[:size])
    return Chosen(chosen, 1 / np.minimum(chances[chosen] * keys[order[size]], 1))


def _spread_out(sample: np.ndarray) -> np.ndarray:
    """Centres that are each as far as can be from those before, so that every island gets one."""
    chosen, gaps = [0], np.full(len(sample), np.inf)
    for _ in range(_N_CELLS - 1):
        gaps = np.minimum(gaps, distances_between(sample[chosen[-1:]], sample, "euclidean")[0])
        chosen.append(int(gaps.argmax()))
    return sample[chosen]


def _scan(reader: Reader, centres: np.ndarray, task: Task) -> tuple[np.ndarray, np.ndarray]:
    """Every row's cell, and its distance from that centre. Each host reads its own share."""
    n = reader.source.shape[0]
    share, cells, gaps = hosts.my_share(n), np.empty(n, np.int16), np.empty(n, np.float32)
    with task.progress("Choosing rows", share.stop - share.start, "row") as bar:
        for part in rows.block_slices(reader.source, share.start, share.stop):
            features = reader.features(rows.take(reader.source, part))
            cells[part], gaps[part] = nearest_centres(features, centres)
            bar.update(len(features))
    return hosts.join_shares(cells[share], n), hosts.join_shares(gaps[share], n)
