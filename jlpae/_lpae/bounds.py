"""Automatic bounds: a little above what these networks are known to reach on this data."""

import math

import numpy as np

from jlpae._lpae.loop import Outcome, Run, train
from jlpae._lpae.pools import Pool, Pools
from jlpae._lpae.problem import make_problem
from jlpae._lpae.recipes import Plan
from jlpae._lpae.survey import neighbors_on_map
from jlpae._lpae.task import Task

# A bound is this factor over a value that is within reach, plus a floor for flat data.
_MARGIN = 1.1
_LEAST_BOUND = {"reconstruction": 0.002, "topology": 0.01}
_PILOT_SHARE = 1 / 8  # of the fit's steps
_JUDGED_ROWS = 1000


def find_bounds(
    task: Task, plan: Plan, now: Outcome, pools: Pools, z: np.ndarray, run: Run
) -> dict[str, float]:
    """Each constraint's bound, as given or else found. Training starts at the layout `z`."""
    parameters = task.parameters
    bounds = {name: getattr(parameters, f"{name}_bound") for name in parameters.constraints}
    if None not in bounds.values():
        return bounds
    if plan.architecture.is_projected and parameters.prior is None:
        reached = {"reconstruction": _reachable_error(task, plan, pools.first, z)}
    else:
        reached = _pilot(task, plan, now, pools, run)
        if plan.architecture.is_projected and plan.settings.start == "layout":
            # A decoder is slow to learn a layout's loops, so a short pilot would ask too little.
            known = _reachable_error(task, plan, pools.first, z)
            reached["reconstruction"] = min(reached["reconstruction"], known)
    return {name: bounds[name] or _above(name, value) for name, value in reached.items()}


def error_of_pca(pool: Pool, n_components: int) -> float:
    """As a share of the variance, for rows on their principal axes."""
    squares = pool.weights @ pool.x**2
    return float(squares[n_components:].sum() / (squares.sum() or 1))


def _above(name: str, value: float) -> float:
    bound = _MARGIN * value + _LEAST_BOUND[name]
    # Predicting the mean loses all the variance, so a higher bound would ask for nothing.
    return round(min(bound, 1.0) if name == "reconstruction" else bound, 4)


def _reachable_error(task: Task, plan: Plan, pool: Pool, z: np.ndarray) -> float:
    """That of predicting each row from its neighbours in the layout, or that of PCA."""
    some = np.unique(pool.typical(_JUDGED_ROWS))
    x, nearest = pool.x[some].astype(float), neighbors_on_map(z[some])
    predicted = sum(x[column] for column in nearest.T) / nearest.shape[1]
    predicted[:, plan.architecture.n_decoded_axes :] = 0  # type: ignore[index]
    error = float(((predicted - x) ** 2).sum() / ((x**2).sum() or 1))
    # PCA's error may be out of reach of a map that other distances, labels or a start decide.
    is_steered = pool.own_points is not None or task.parameters.init is not None
    if is_steered or task.labels is not None:
        return error
    return min(error, error_of_pca(pool, plan.architecture.n_components))


def _pilot(task: Task, plan: Plan, now: Outcome, pools: Pools, run: Run) -> dict[str, float]:
    problem, until = make_problem(task.parameters, plan), math.ceil(plan.n_steps * _PILOT_SHARE)
    pilot = train(
        problem, now, pools, run._replace(callbacks=()), until=until, title="Finding bounds"
    )
    if pilot.stop_reason == "interrupted":
        raise KeyboardInterrupt
    # If the pilot broke down, so will the fit, and it will say why.
    return {name: float(min(pilot.history[name][-3:], default=1.0)) for name in problem.constraints}
