"""Whether a fit's error bars hold on the user's own data, judged by refits on fewer rows."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, stats

from jlpae.lllvm._fitting.data import neighbor_graph
from jlpae.lllvm._fitting.plan import make_plan
from jlpae.lllvm._fitting.sampling import sample_posterior
from jlpae.lllvm._fitting.solve import variational_fit
from jlpae.lllvm._graph import from_edges, pieces_of
from jlpae.lllvm._model_file import FittedLLLVM
from jlpae.lllvm._settings import Settings

_LEVEL = 0.95
_KEPT_SHARE = 0.9


class Coverage(NamedTuple):
    coverage: float  # the share of the rows that a refit leaves within their 95% ellipses
    widening: float  # the factor on the ellipses' axes that would make it 95%


def check_error_bars(refit: Any, fitted: FittedLLLVM, n_refits: int, seed: int) -> Coverage:
    """`refit` is a new estimator with the parameters of the fit."""
    model, rng = fitted.model, np.random.default_rng(seed)
    (n, d), first = model.embedding.shape, np.unique(fitted.inverse, return_index=True)[1]
    graph = from_edges(model.edges, n)
    built_in = neighbor_graph(model.rows, refit.graph, model.n_neighbors)
    is_built_in = not (graph + from_edges(fitted.removed.edges, n) != built_in).nnz
    learn = is_built_in if refit.learn_graph == "auto" else bool(refit.learn_graph)
    settings = dataclasses.replace(refit.settings or Settings(), data_scale=fitted.data_scale)
    refit.set_params(settings=settings, solver="gibbs", random_state=seed)
    squares = []
    for _ in range(n_refits):
        kept = np.sort(rng.permutation(n)[: int(_KEPT_SHARE * n)])
        plan = make_plan(refit, model.rows[kept], first[kept], len(fitted.inverse))
        part = graph[kept][:, kept]
        if is_built_in:
            part = neighbor_graph(plan.rows, refit.graph, model.n_neighbors)
        fit = sample_posterior(variational_fit(plan, part, learn=learn)[0])
        fragments = pieces_of(part)
        for piece in np.flatnonzero(np.bincount(model.pieces[kept]) > 1):
            # Without some rows a piece may fall apart, and its fragments' places say nothing.
            inside = model.pieces[kept] == piece
            inside &= fragments == np.bincount(fragments[inside]).argmax()
            errors = _errors(fit.posterior.embedding[inside], model.embedding[kept[inside]])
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
