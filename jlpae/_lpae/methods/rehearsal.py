"""How new rows will score under a model that was trained on all rows.

The map stays as it is. Without a fold of the rows, new anchors are placed on it and a new decoder
is taught it, which is quick, and those score the fold.
"""

import jax
import numpy as np

from jlpae import layout
from jlpae._lpae.fitted.inference import FittedAutoEncoder
from jlpae._lpae.fitted.novelty import score_some
from jlpae._lpae.methods.anchors import anchored
from jlpae._lpae.methods.holding_out import without
from jlpae._lpae.train.first_state import blank_state
from jlpae._lpae.train.job import Job

_N_FOLDS, _MOST_ROWS, _LEAST_ROWS = 5, 5000, 20
_ENOUGH_SCORES = 700  # a rate of 5% is then 3.7 to 6.4%, nine times in ten


def rehearse(job: Job, fitted: FittedAutoEncoder, z: np.ndarray, n_steps: int) -> tuple[float, ...]:
    """`z` is the pool's map in the latent space, and the model has had `n_steps` of training."""
    pool, key = job.pool, jax.random.key(job.run.seed)
    scores: list[float] = []
    if len(pool.rows) < _LEAST_ROWS:
        return ()
    fresh = {**fitted.params, "decoder": blank_state(job).params.get("decoder", {})}
    fair = np.random.default_rng(job.run.seed).permutation(np.unique(pool.typical(_MOST_ROWS)))
    for fold in np.array_split(fair, _N_FOLDS):
        rest, scored = without(pool, np.sort(fold))
        if not len(scored):
            continue
        if job.plan.method == "anchors":
            params = anchored(job, rest, z, fresh)
        else:
            some = rest.typical(len(z))
            taught = layout.fit_networks(
                key, job.model, fresh, pool.x[some], z[some], n_steps=n_steps
            )
            params = {**fresh, "decoder": taught.get("decoder", {})}
        scores += score_some(fitted._replace(params=params), job.task.source, scored)
        if len(scores) >= _ENOUGH_SCORES:
            break
    return tuple(sorted(scores))
