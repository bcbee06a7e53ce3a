"""Choosing the pool's rows from more than it can take, in one pass over all of them.

A uniform sample would hold too few rows of a small population for them to find each other. So
thinly peopled regions are sampled more often, and weights undo that wherever density counts.
"""

import numpy as np

from jlpae._data import hosts, rows
from jlpae._geometry.search import distances_between, nearest_centres
from jlpae._lpae.prepare.features import SAMPLE_ROWS
from jlpae._lpae.prepare.pool import Chosen, Reader
from jlpae._lpae.prepare.task import Task

_N_CELLS = 256
# Shares of the pool's rows: for equal numbers from each cell, and for those far from all cells.
_CELL_SHARE, _FAR_SHARE = 1 / 4, 1 / 16


def select_rows(task: Task, reader: Reader) -> Chosen:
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
