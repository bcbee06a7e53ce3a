"""The published method: train from random weights, on uniform batches of all rows."""

from jlpae._lpae.methods.laying_out import first_map, lay_out
from jlpae._lpae.methods.network import taught
from jlpae._lpae.train.job import Job, Outcome
from jlpae._lpae.train.loop import train


def fit_paper(job: Job) -> Outcome:
    """Only `init`, or an update, gives it another start."""
    z = lay_out(job) if job.plan.start == "layout" else first_map(job)
    return train(job, job.pool, z, lambda params: taught(job, job.pool, z, params))
