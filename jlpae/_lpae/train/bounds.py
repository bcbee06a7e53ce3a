"""Automatic bounds: a little above what these networks are known to reach on this data."""

from collections.abc import Callable

import numpy as np

from jlpae._lpae.prepare.pool import Pool
from jlpae._lpae.prepare.survey import neighbors_on_map
from jlpae._lpae.train.job import Job

# A bound is this factor over a value that is within reach, plus a floor for flat data.
_MARGIN = 1.1
_LEAST_BOUND = {"reconstruction": 0.002, "topology": 0.01}
_JUDGED_ROWS = 1000


def find_bounds(
    job: Job, z: np.ndarray, pilot_fn: Callable[[], dict[str, float]]
) -> dict[str, float]:
    """Each constraint's bound, as given or else found. Training starts at the map `z`."""
    parameters, plan = job.task.parameters, job.plan
    bounds = {name: getattr(parameters, f"{name}_bound") for name in parameters.constraints}
    if None not in bounds.values():
        return bounds
    if plan.architecture.is_projected and parameters.prior is None:
        reached = {"reconstruction": _reachable_error(job, z)}
    else:
        reached = pilot_fn()
        if plan.architecture.is_projected and plan.start == "layout" and not plan.is_held:
            # A decoder is slow to learn a layout's loops, so a short pilot would ask too little.
            reached["reconstruction"] = min(reached["reconstruction"], _reachable_error(job, z))
    return {name: bounds[name] or _above(name, value) for name, value in reached.items()}


def error_of_pca(pool: Pool, n_components: int) -> float:
    """As a share of the variance, for rows on their principal axes."""
    squares = pool.weights @ pool.x**2
    return float(squares[n_components:].sum() / (squares.sum() or 1))


def _above(name: str, value: float) -> float:
    bound = _MARGIN * value + _LEAST_BOUND[name]
    # Predicting the mean loses all the variance, so a higher bound would ask for nothing.
    return round(min(bound, 1.0) if name == "reconstruction" else bound, 4)


def _reachable_error(job: Job, z: np.ndarray) -> float:
    """That of predicting each row from its neighbours on the map, or that of PCA."""
    pool, architecture = job.pool, job.plan.architecture
    some = np.unique(pool.typical(_JUDGED_ROWS))
    x, nearest = pool.x[some].astype(float), neighbors_on_map(z[some])
    predicted = sum(x[column] for column in nearest.T) / nearest.shape[1]
    predicted[:, architecture.n_decoded_axes :] = 0  # type: ignore[index]
    error = float(((predicted - x) ** 2).sum() / ((x**2).sum() or 1))
    # PCA's error may be out of reach of a map that other distances, labels or a start decide.
    if pool.own_points is not None or job.plan.start == "given" or job.task.labels is not None:
        return error
    return min(error, error_of_pca(pool, architecture.n_components))
