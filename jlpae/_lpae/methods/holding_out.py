"""Rows that the networks never see. Only their scores say how ordinary new rows will score.

A smooth network spares some, which are still laid out. Anchors would place those less well, and
small data has none to spare, so there the model gets all rows, and spare networks stand in.
"""

import numpy as np

from jlpae._lpae.prepare.pool import Pool
from jlpae._lpae.train.job import Job
from jlpae._math.search import Neighbors

_ONE_IN, _LEAST_SPARED, _MOST_SPARED, _LEAST_SCORED = 10, 30, 500, 5
# Up to so many neighbours are a row's replicates, if the next one is so many times as far away.
_MOST_REPLICATES, _JUMP = 7, 1.5


def hold_out(job: Job) -> tuple[Pool, np.ndarray]:
    """The pool to train on, and the rows of the data to score."""
    pool, count = job.pool, min(len(job.pool.rows) // _ONE_IN, _MOST_SPARED)
    if job.task.habits.holds_out and not job.task.previous and count >= _LEAST_SPARED:
        rest, scored = without(pool, np.unique(pool.typical(count)))
        # Evenly spaced rows look like chains of replicates, of which too few are drawn.
        if len(scored) >= _LEAST_SCORED:
            return rest, scored
    return pool, pool.rows[:0]


def without(pool: Pool, drawn: np.ndarray) -> tuple[Pool, np.ndarray]:
    """Replicates go out with their row, or the one left in would stand for it."""
    indices, distances = (part[drawn] for part in pool.neighbors)
    jumps = (_JUMP * distances[:, :-1] < distances[:, 1:])[:, :_MOST_REPLICATES]
    n_near = (jumps * np.arange(1, jumps.shape[1] + 1)).max(axis=1, keepdims=True, initial=0)
    groups = np.where(np.arange(indices.shape[1]) < n_near, indices, drawn[:, None])
    # A group is drawn by its first row alone, so that a large one is no likelier.
    is_first = groups.min(axis=1) == drawn
    weights = pool.weights.copy()
    weights[groups[is_first]] = 0
    rest = pool._replace(weights=weights, neighbors=_among(pool.neighbors, weights > 0))
    return rest, pool.rows[drawn[is_first]]


def _among(neighbors: Neighbors, is_kept: np.ndarray) -> Neighbors:
    """Each list's last kept neighbour fills it up, or else the row itself."""
    kept = is_kept[neighbors.indices]
    last = kept.sum(axis=1, keepdims=True) - 1
    ranks = np.minimum(np.arange(kept.shape[1]), last)
    columns = np.take_along_axis(np.argsort(~kept, axis=1, kind="stable"), ranks, axis=1)
    indices, distances = (np.take_along_axis(part, columns, axis=1) for part in neighbors)
    everyone = np.arange(len(kept), dtype=indices.dtype)
    return Neighbors(np.where(last < 0, everyone[:, None], indices), distances)
