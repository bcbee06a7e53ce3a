"""The method for flat data, curves and latent spaces: a smooth network, from a good start."""

import math

import jax
import numpy as np

from jlpae import layout
from jlpae._lpae.methods.held_out import hold_out
from jlpae._lpae.methods.laying_out import first_map, lay_out
from jlpae._lpae.prepare.pool import Pool
from jlpae._lpae.train.job import Job, Outcome
from jlpae._lpae.train.loop import train
from jlpae._math.trees import Params

_TEACHING_SHARE = 1 / 5  # of the steps
_TEACHING_RATE, _OWN_TEACHING_RATE = 4e-3, 1e-3


def fit_network(job: Job) -> Outcome:
    is_laid_out = job.plan.is_held or (job.plan.start == "layout" and not job.task.previous)
    z = lay_out(job) if is_laid_out else first_map(job)
    pool, held_out = hold_out(job)
    outcome = train(job, pool, z, lambda params: taught(job, pool, z, params))
    return outcome._replace(held_out=held_out)


def taught(job: Job, pool: Pool, z: np.ndarray, params: Params) -> Params:
    """Networks that give about the map `z`. New default ones give PCA's as they are."""
    plan, previous = job.plan, job.task.previous
    is_pca = plan.start == "pca" and plan.architecture.is_projected and pool.own_points is None
    is_there = job.task.keeps_axes if previous else is_pca or plan.start == "random"
    params = previous.params if previous and is_there else params
    if is_there and not plan.is_held:
        return params
    fair = pool.typical(len(z))
    with job.task.progress("Fitting the networks to the start"):
        return layout.fit_networks(
            jax.random.key(job.task.seed),
            job.model,
            params,
            pool.x[fair],
            z[fair],
            n_steps=math.ceil(plan.n_steps * _TEACHING_SHARE),
            learning_rate=_TEACHING_RATE if plan.architecture.is_projected else _OWN_TEACHING_RATE,
        )
