"""Rows that the networks never see. Only their scores say how ordinary new rows will score.

A smooth network spares some, which are still laid out. Anchors would place those less well, and
small data has none to spare, so there the model gets all rows, and `rehearsal.py` stands in.
"""

import numpy as np

from jlpae._lpae.pools import Pool, Pools
from jlpae._lpae.recipes import Plan
from jlpae._lpae.task import Task

MOST_SCORED = 1000
_ONE_IN, _LEAST_SPARED, _LEAST_SCORED = 10, 30, 5
# Up to so many neighbours are a row's replicates, if the next one is so many times as far away.
_MOST_REPLICATES, _JUMP = 7, 1.5


def hold_out(task: Task, plan: Plan, pools: Pools) -> Pools:
    count = min(task.source.shape[0] // _ONE_IN, MOST_SCORED // 2)
    if not task.holds_out or plan.architecture.n_anchors or count < _LEAST_SPARED:
        return pools
    fewer = without_groups(pools, np.unique(pools.first.typical(count)), plan.batch_size)
    # Evenly spaced rows look like chains of replicates, of which too few are drawn to be of use.
    return fewer if len(fewer.held_out) >= _LEAST_SCORED else pools


def without_groups(pools: Pools, drawn: np.ndarray, batch_size: int) -> Pools:
    """Copies and replicates go out with their row, or the one left in would stand for it."""
    first_copy, groups = _groups(pools.first)
    # A group is drawn by its first row alone, so that a large one is no likelier.
    scored = drawn[groups[drawn].min(axis=1) == drawn]
    dropped = np.flatnonzero(np.isin(first_copy, groups[scored]))
    if not 0 < len(dropped) <= len(first_copy) // 2:  # most rows may be copies of one
        return pools
    return pools.without(dropped, scored, batch_size)


def _groups(pool: Pool) -> tuple[np.ndarray, np.ndarray]:
    """Each row's first copy; and that, its replicates, and that again to fill up."""
    indices, distances = pool.neighbors
    # Copies are not each other's neighbours, but have the same ones.
    _, firsts, kinds = np.unique(indices, axis=0, return_index=True, return_inverse=True)
    own = firsts[kinds.reshape(-1, 1)]
    jumps = (_JUMP * distances[:, :-1] < distances[:, 1:])[:, :_MOST_REPLICATES]
    n_near = (jumps * np.arange(1, jumps.shape[1] + 1)).max(axis=1, keepdims=True, initial=0)
    is_replicate = np.arange(indices.shape[1]) < n_near
    return own[:, 0], np.hstack([own, np.where(is_replicate, own[indices, 0], own)])
