"""Rows that the networks never see. Only their scores say how ordinary new rows will score.

A smooth network spares some, which are still laid out. Anchors would place those less well, and
small data has none to spare, so there the model gets all rows, and a rehearsal stands in: without
a fold of the rows, new anchors are placed on the map and a new decoder is taught it.
"""

import jax
import numpy as np

from jlpae import layout
from jlpae._lpae.fitted.calibration import score_some
from jlpae._lpae.fitted.inference import FittedAutoEncoder
from jlpae._lpae.methods.anchors import anchored
from jlpae._lpae.prepare.pool import Pool
from jlpae._lpae.train.job import Job, Outcome
from jlpae._lpae.train.loop import blank_state
from jlpae._math.search import Neighbors

_ONE_IN, _LEAST_SPARED, _MOST_SPARED, _LEAST_SCORED = 10, 30, 500, 5
_N_FOLDS, _LEAST_REHEARSED, _MOST_REHEARSED = 5, 20, 5000
_ENOUGH_SCORES = 700  # a rate of 5% is then 3.7 to 6.4%, nine times in ten
# Up to so many neighbours are a row's replicates, if the next one is so many times as far away.
_MOST_REPLICATES, _JUMP = 7, 1.5


def hold_out(job: Job) -> tuple[Pool, np.ndarray]:
    """The pool to train on, and the rows of the data to score."""
    pool, count = job.pool, min(len(job.pool.rows) // _ONE_IN, _MOST_SPARED)
    if job.task.refines_rows and not job.task.previous and count >= _LEAST_SPARED:
        rest, scored = _without(pool, np.unique(pool.typical(count)))
        # Evenly spaced rows look like chains of replicates, of which too few are drawn.
        if len(scored) >= _LEAST_SCORED:
            return rest, scored
    return pool, pool.rows[:0]


def held_out_scores(job: Job, outcome: Outcome, fitted: FittedAutoEncoder, z: np.ndarray) -> tuple:
    """`z` is the pool's map in the latent space."""
    task, pool = job.task, job.pool
    if len(outcome.held_out):
        return score_some(fitted, task.source, outcome.held_out)
    if task.previous and job.plan.method != "anchors":
        # No old row is new to an updated network. Scores are relative to the training rows'.
        return task.previous.held_out_scores
    is_wanted = task.refines_rows and outcome.stop_reason in ("finished", "callback")
    # A spare decoder would have no state of its own.
    has_state = any("decoder" in collection for collection in fitted.model_state.values())
    if not is_wanted or has_state or len(pool.rows) < _LEAST_REHEARSED:
        return ()
    return _rehearse(job, fitted, z, outcome.step)


def _rehearse(job: Job, fitted: FittedAutoEncoder, z: np.ndarray, n_steps: int) -> tuple:
    pool, seed = job.pool, job.task.seed
    scores: list[float] = []
    fresh = {**fitted.params, "decoder": blank_state(job).params.get("decoder", {})}
    fair = np.random.default_rng(seed).permutation(np.unique(pool.typical(_MOST_REHEARSED)))
    for fold in np.array_split(fair, _N_FOLDS):
        rest, scored = _without(pool, np.sort(fold))
        if not len(scored) or len(scores) >= _ENOUGH_SCORES:
            continue
        if job.plan.method == "anchors":
            params = anchored(job, rest, z, fresh)
        else:
            key, some = jax.random.key(seed), rest.typical(len(z))
            new = layout.fit_networks(key, job.model, fresh, pool.x[some], z[some], n_steps=n_steps)
            params = {**fresh, "decoder": new.get("decoder", {})}
        scores += score_some(fitted._replace(params=params), job.task.source, scored)
    return tuple(sorted(scores))


def _without(pool: Pool, drawn: np.ndarray) -> tuple[Pool, np.ndarray]:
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
