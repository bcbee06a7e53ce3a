"""Whether a fit's error bars hold on the user's own data, judged by refits on fewer rows."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, stats
from sklearn.base import clone

from jlpae.lllvm._fitting.graphs import neighbor_graph
from jlpae.lllvm._fitting.solve import solve
from jlpae.lllvm._graph import from_edges
from jlpae.lllvm._inputs import learns_graph, read_training_data
from jlpae.lllvm._model_file import FittedLLLVM
from jlpae.lllvm._settings import Settings

_LEVEL = 0.95
_KEPT_SHARE = 0.9


class Coverage(NamedTuple):
    coverage: float  # the share of the rows that a refit leaves within their 95% ellipses
    widening: float  # the factor on the ellipses' axes that would make it 95%


def check_error_bars(estimator: Any, fitted: FittedLLLVM, n_refits: int, seed: int) -> Coverage:
    """`estimator` has the parameters of the fit."""
    model, rng = fitted.model, np.random.default_rng(seed)
    n, d = model.embedding.shape
    graph = from_edges(model.edges, n)
    built_in = neighbor_graph(model.rows, estimator.graph, model.n_neighbors)
    is_built_in = not (graph + from_edges(fitted.removed.edges, n) != built_in).nnz
    settings = dataclasses.replace(estimator.settings or Settings(), data_scale=fitted.data_scale)
    refit = clone(estimator).set_params(
        settings=settings, solver="gibbs", standardize=False, normalize_counts=False
    )
    refit.set_params(random_state=seed)
    squares = []
    for _ in range(n_refits):
        kept = np.sort(rng.permutation(n)[: int(_KEPT_SHARE * n)])
        if not isinstance(estimator.init, str):
            first = np.unique(fitted.inverse, return_index=True)[1]
            refit.set_params(init=np.asarray(estimator.init)[first[kept]])
        plan = read_training_data(refit, model.rows[kept])[0]
        part = graph[kept][:, kept]
        if is_built_in:
            part = neighbor_graph(plan.rows, estimator.graph, model.n_neighbors)
        moved = solve(
            plan, part, learn_graph=learns_graph(estimator, is_given=not is_built_in)
        ).fit.posterior.embedding
        for piece in np.flatnonzero(np.bincount(model.pieces[kept]) > 1):
            inside = model.pieces[kept] == piece
            errors = _errors(moved[inside], model.embedding[kept[inside]])
            precision = np.linalg.pinv(model.covariance[kept[inside]])
            squares.append(np.einsum("ir,irs,is->i", errors, precision, errors))
    found, limit = np.concatenate(squares), stats.chi2.ppf(_LEVEL, d)
    return Coverage(
        float((found <= limit).mean()), float(np.sqrt(np.quantile(found, _LEVEL) / limit))
    )


def _errors(moved: np.ndarray, target: np.ndarray) -> np.ndarray:
    """What is left after the best shift, rotation and scaling, none of which a map promises."""
    moved, target = moved - moved.mean(axis=0), target - target.mean(axis=0)
    turn, agreement = linalg.orthogonal_procrustes(moved, target)
    return moved @ turn * agreement / ((moved**2).sum() or 1) - target
