"""The method for pictures of data with many dimensions: lay out, place anchors, train."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jlpae import layout
from jlpae._lpae.methods.laying_out import lay_out
from jlpae._lpae.prepare.pool import Pool
from jlpae._lpae.train.job import Job, Outcome
from jlpae._lpae.train.loop import train
from jlpae._math.programs import is_real, padded, program
from jlpae._math.search import Neighbors
from jlpae._math.trees import Params

# A step of the decoder alone costs a tenth of one of training, so it gets several for each.
_TEACHING_STEPS, _MOST_TEACHING_STEPS = 5, 1500


def fit_anchors(job: Job) -> Outcome:
    z = lay_out(job)
    return train(job, job.pool, z, lambda params: anchored(job, job.pool, z, params))


def anchored(job: Job, pool: Pool, z: np.ndarray, params: Params) -> Params:
    """With anchors on the map `z` of the pool, and a decoder that has learnt that map."""
    key, is_used = jax.random.key(job.task.seed), is_real(len(z)) & padded(pool.weights > 0)
    n_inputs, n_outputs = job.model.encoder.n_inputs, job.model.encoder.n_outputs
    rows = jax.tree.map(padded, (pool.x[:, :n_inputs], z.astype(np.float32), pool.neighbors))
    params = {**params, "encoder": _place(key, *rows, is_used, n_outputs=n_outputs)}
    n_steps = min(_TEACHING_STEPS * job.plan.n_steps, _MOST_TEACHING_STEPS)
    fair = pool.typical(len(z))
    return layout.fit_networks(key, job.model, params, pool.x[fair], z[fair], n_steps=n_steps)


def _anchors(
    key: Array, x: Array, z: Array, neighbors: Neighbors, valid: Array, *, n_outputs: int
) -> Params:
    """With a prior, the further outputs are the posterior's widths."""
    params = layout.anchor_encoder(key, x, z, neighbors, valid=valid)[1]
    spare = ((0, 0), (0, n_outputs - z.shape[1]), (0, 0))
    wider = {n: jnp.pad(params[n], spare[: params[n].ndim]) for n in ("places", "slopes")}
    return {**params, **wider}


_place = program(_anchors, static=("n_outputs",), runs_once=True)
