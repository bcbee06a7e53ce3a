"""A whole fit, what it tells the user when it is not what was asked for, and the check of it."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, stats

from jlpae._geometry.edges import edge_lengths, nearest_others
from jlpae._support import limits
from jlpae._support.errors import warn
from jlpae.lllvm._graph import far_distance, from_edges, neighbor_graph
from jlpae.lllvm._graph_choice import make_graph, remove_shortcuts
from jlpae.lllvm._model import FittedLLLVM, Removed
from jlpae.lllvm._plan import SHRINK, Plan
from jlpae.lllvm._problem import Settings
from jlpae.lllvm._sampling import MOST_R_HAT, sample_posterior
from jlpae.lllvm._variational import fit_graph, make_start
from jlpae.metrics import _judging as judging

SAMPLED_UNKNOWNS = 600  # rows × dimensions; the cost of a sweep is cubic in this
_NEARLY_ALL = 0.95
_TOLERATED_LOSS = 0.02  # of the map's score, between EM and the sampler
_LEVEL, _KEPT_SHARE = 0.95, 0.9  # of the ellipses, and of the rows in a refit


class Coverage(NamedTuple):
    coverage: float  # the share of the rows that a refit leaves within their 95% ellipses
    widening: float  # the factor on the ellipses' axes that would make it 95%


def fit_with_warnings(plan: Plan, graph: Any) -> FittedLLLVM:
    """`graph` is the name of a kind, or the user's matrix."""
    fit = variational_fit(plan, graph)
    _warn_about_graph(fit)
    more = f"n_steps={5 * plan.n_sweeps}"
    if plan.asked.solver == "gibbs":
        if not (fit := sample_posterior(plan, fit)).converged:
            warn(
                f"The chains disagree: R-hat is {fit.r_hat:.2f}, and should be under "
                f"{MOST_R_HAT}. So there are no error bars. Try LLLVM(solver='gibbs', {more})."
            )
    elif plan.asked.solver == "auto" and plan.n_steps is None and not plan.settings.learn_alpha:
        fit, flaw = _sampled_if_sound(plan, fit)
        if flaw:
            most = limits.GIBBS_UNKNOWNS.most // plan.asked.n_components
            warn(
                f"The map has no error bars, because {flaw}. LLLVM(solver='gibbs') gives them, on "
                f"up to {most:,} rows, if its chains agree, which may take {more}. "
                f"solver={plan.solver!r} asks for the map alone."
            )
    _warn_about_fit(plan, fit)
    return fit


def variational_fit(plan: Plan, given: Any) -> FittedLLLVM:
    graph, learn = make_graph(plan, given, plan.asked.n_neighbors), plan.asked.learn_graph
    learn = isinstance(given, str) if learn == "auto" else learn
    for scaled in plan.at_each_scale():
        cleared, removed = remove_shortcuts(scaled, graph) if learn else (graph, Removed())
        fit = fit_graph(scaled, cleared, make_start(scaled, cleared))
        if not fit.model.has_collapsed:
            break
    return fit._replace(removed=removed)


def _sampled_if_sound(plan: Plan, fit: FittedLLLVM) -> tuple[FittedLLLVM, str]:
    """Or else `fit`, with the reason."""
    if fit.model.embedding.size > SAMPLED_UNKNOWNS:
        return fit, "sampling so many rows is slow"
    if fit.model.has_collapsed:
        return fit, "the map collapsed"
    try:
        sampled = sample_posterior(plan, fit)
    except np.linalg.LinAlgError:
        return fit, "the sampler failed, as on rows without noise"
    if not sampled.converged:
        return fit, "the sampler's chains disagree"
    # The rows cannot judge the map of a graph that has its own idea of neighbours.
    nearest = nearest_others(plan.rows, 1)[1][:, 0]
    can_judge = fit.model.graph[np.arange(len(nearest)), nearest].mean() >= _NEARLY_ALL
    if can_judge and len(nearest) > 2 and _score(sampled) < _score(fit) - _TOLERATED_LOSS:
        return fit, "the sampler's map keeps neighbours less well"
    return sampled, ""


def _score(fit: FittedLLLVM) -> float:
    """The mean of trustworthiness and continuity. Pieces lie far apart, so each is judged alone."""
    x = fit.model.embedding
    x = np.column_stack([x, 4 * np.abs(x).max() * fit.model.pieces])
    return judging.one_score(judging.judge(fit.model.rows, x, 0.0, "euclidean"))


def _warn_about_graph(fit: FittedLLLVM) -> None:
    model, sizes = fit.model, np.bincount(fit.model.pieces)
    lengths = edge_lengths(model.rows, model.edges)
    if lengths.max() > far_distance(model.rows):  # which only the user's own graph can have
        i, j = fit.first[model.edges[lengths.argmax()]]
        warn(
            f"The graph joins rows {i} and {j} (counting from 0), which lie far further apart than "
            "the others. That sets the scale of the model, and the map suffers. Drop the edge."
        )
    if len(alone := fit.first[sizes[model.pieces] == 1]):
        warn(
            f"Row {alone[0]} (counting from 0) has no neighbours near it; rows like that: "
            f"{len(alone)}. They are placed by PCA, and take no part in the others' map."
        )
    if len(sizes := sizes[sizes > 1]) > 1:
        warn(
            f"The graph is disconnected: it has {len(sizes)} components, of {sizes.min()} to "
            f"{sizes.max()} rows. Each is mapped by itself and then placed by PCA, so distances "
            "between them are rough and have no error bars. More neighbours may connect them."
        )


def _warn_about_fit(plan: Plan, fit: FittedLLLVM) -> None:
    scale, history = fit.data_scale, fit.elbo_history
    if fit.model.has_collapsed:
        fixed = " and α fixed" if plan.settings.learn_alpha else ""
        warn(
            "The map collapsed to zero: its coordinates are smaller than their uncertainty, "
            "because the model explains the rows as noise. Try more rows, more neighbours, or "
            f"settings=jlpae.lllvm.Settings(data_scale={scale / SHRINK:.2g}){fixed}."
        )
    elif scale != plan.data_scale:
        warn(
            "The map collapsed at the default scale of the data, as it can with few rows, and was "
            f"fitted again with data_scale={scale:.2g}. ELBOs compare only at one scale."
        )
    if plan.n_steps is None and fit.draws is None and not fit.converged:
        warn(
            f"EM has not converged after {len(history)} steps: the last gained "
            f"{history[-1] - history[-2]:.2g} nats. Set a larger n_steps."
        )


def check_error_bars(refit: Any, fit: FittedLLLVM, n_refits: int, seed: int) -> Coverage:
    """`refit` is a new estimator with the parameters of the fit."""
    model, rng, start, squares = fit.model, np.random.default_rng(seed), refit.init, []
    n, d = model.embedding.shape
    built_in = neighbor_graph(model.rows, refit.graph, model.n_neighbors)
    is_built_in = not (model.graph + from_edges(fit.removed.edges, n) != built_in).nnz
    settings = dataclasses.replace(refit.settings or Settings(), data_scale=fit.data_scale)
    refit.set_params(settings=settings, solver="gibbs", standardize=False, normalize_counts=False)
    for _ in range(n_refits):
        kept = np.sort(rng.permutation(n)[: int(_KEPT_SHARE * n)])
        init = start if isinstance(start, str) else np.asarray(start)[fit.first[kept]]
        plan = Plan(refit.set_params(init=init, random_state=seed), model.rows[kept])
        graph = refit.graph if is_built_in else model.graph[kept][:, kept]
        moved = sample_posterior(plan, variational_fit(plan, graph)).model
        for piece in np.flatnonzero(np.bincount(model.pieces[kept]) > 1):
            # Without some rows a piece may fall apart, and its fragments' places say nothing.
            inside = model.pieces[kept] == piece
            inside &= moved.pieces == np.bincount(moved.pieces[inside]).argmax()
            errors = _errors(moved.embedding[inside], model.embedding[kept[inside]])
            precision = np.linalg.pinv(model.covariance[kept[inside]])
            squares.append(np.einsum("ir,irs,is->i", errors, precision, errors))
    shares = np.concatenate(squares) / stats.chi2.ppf(_LEVEL, d)
    return Coverage(float((shares <= 1).mean()), float(np.sqrt(np.quantile(shares, _LEVEL))))


def _errors(moved: np.ndarray, target: np.ndarray) -> np.ndarray:
    """What is left after the best shift, rotation and scaling, none of which a map promises."""
    moved, target = moved - moved.mean(axis=0), target - target.mean(axis=0)
    turn, agreement = linalg.orthogonal_procrustes(moved, target)
    return moved @ turn * agreement / ((moved**2).sum() or 1) - target
