"""Choosing the rows of a layout from more than it can take, in one pass over all of them.

A uniform sample would hold too few rows of a small population for them to find each other. So
thinly peopled regions are sampled more often, and weights undo that wherever density counts.
"""

from collections.abc import Callable

import numpy as np

from jlpae._data import hosts, rows
from jlpae._geometry.search import distances_between, nearest_centres
from jlpae._lpae.pools import Pools

LAYOUT_ROWS = 2**16
_LAYOUT_ENTRIES = 2**26
_N_CELLS = 256
# Shares of the layout's rows: for equal numbers from each cell, and for those far from all cells.
_CELL_SHARE, _FAR_SHARE = 1 / 4, 1 / 16


def select_rows(
    pools: Pools, seed: int, advance: Callable[[int], object]
) -> tuple[np.ndarray, np.ndarray]:
    """Sorted indices, and how many rows each stands for. `advance` is told of the rows read."""
    n = pools.source.shape[0]
    size = max(min(LAYOUT_ROWS, _LAYOUT_ENTRIES // pools.width), len(pools.first.rows))
    if n <= size:
        return np.arange(n), np.ones(n)
    sample = pools.first.x.reshape(len(pools.first.x), -1)
    cells, gaps = _scan(pools, _spread_out(sample), advance)
    chances = np.maximum(_CELL_SHARE * size / _N_CELLS / np.bincount(cells)[cells], size / n)
    # A population that the first pool missed altogether has no cell of its own.
    n_far = int(_FAR_SHARE * size)
    chances[np.argpartition(-gaps, n_far)[:n_far]] = np.inf
    # Priority sampling (Duffield, Lund and Thorup 2007) gives a fixed size and unbiased weights.
    keys = np.random.default_rng(seed).random(n) / chances
    order = np.argpartition(keys, size)
    chosen = np.sort(order[:size])
    return chosen, 1 / np.minimum(chances[chosen] * keys[order[size]], 1)


def _spread_out(sample: np.ndarray) -> np.ndarray:
    """Centres that are each as far as can be from those before, so that every island gets one."""
    chosen, gaps = [0], np.full(len(sample), np.inf)
    for _ in range(_N_CELLS - 1):
        gaps = np.minimum(gaps, distances_between(sample[chosen[-1:]], sample, "euclidean")[0])
        chosen.append(int(gaps.argmax()))
    return sample[chosen]


def _scan(
    pools: Pools, centres: np.ndarray, advance: Callable[[int], object]
) -> tuple[np.ndarray, np.ndarray]:
    """Every row's cell, and its distance from that centre. Each host reads its own share."""
    n = pools.source.shape[0]
    share, cells, gaps = hosts.my_share(n), np.empty(n, np.int16), np.empty(n, np.float32)
    for part in rows.block_slices(pools.source, share.start, share.stop):
        features = pools.features(rows.take(pools.source, part))
        cells[part], gaps[part] = nearest_centres(features, centres)
        advance(len(features))
    return hosts.join_shares(cells[share], n), hosts.join_shares(gaps[share], n)
