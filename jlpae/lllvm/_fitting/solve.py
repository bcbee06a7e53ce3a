"""A whole fit on one graph, stage by stage. It warns of nothing: the estimator does."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jlpae import metrics
from jlpae._geometry.edges import nearest_others
from jlpae.lllvm._fitting.loop import EMPlan, GraphFit, anneal, fit_graph, has_collapsed, make_start
from jlpae.lllvm._fitting.sampling import Draws, sample_posterior
from jlpae.lllvm._fitting.shortcuts import NOTHING_REMOVED, Removed, remove_shortcuts
from jlpae.lllvm._graph import Graph, pieces_of
from jlpae.metrics import _judging as judging

SAMPLED_UNKNOWNS = 600  # rows × dimensions; the cost of a sweep is cubic in this
SHRINK = 5  # of the data's scale, after a collapse
_SCALES = 3
_NEARLY_ALL = 0.95
_TOLERATED_LOSS = 0.02  # of the map's score, between EM and the sampler


class Solution(NamedTuple):
    plan: EMPlan  # with the data's scale that was used
    fit: GraphFit
    removed: Removed
    draws: Draws | None = None
    why_unsampled: str | None = None  # if the default would have liked to


def solve(plan: EMPlan, graph: Graph, *, learn_graph: bool) -> Solution:
    for scaled in scales_to_try(plan):
        found = _variational(scaled, graph, learn_graph=learn_graph)
        if not has_collapsed(found.fit.posterior):
            break
    if plan.sampling == "always":
        return _sampled(found)
    return _sampled_if_sound(found) if plan.sampling == "if sound" else found


def scales_to_try(plan: EMPlan) -> Iterator[EMPlan]:
    """The map collapses at too large a scale of the data. One that the user set is kept."""
    for attempt in range(1 if plan.is_scale_given else _SCALES):
        yield plan._replace(data_scale=plan.data_scale / SHRINK**attempt)


def _variational(plan: EMPlan, graph: Graph, *, learn_graph: bool) -> Solution:
    graph, removed = remove_shortcuts(plan, graph) if learn_graph else (graph, NOTHING_REMOVED)
    start = make_start(plan, graph)
    fit = fit_graph(plan, graph, start)
    return Solution(plan, anneal(plan, fit, start) if plan.anneal else fit, removed)


def _sampled(found: Solution) -> Solution:
    posterior, draws = sample_posterior(found.plan, found.fit)
    fit = found.fit._replace(posterior=posterior, converged=draws.have_mixed)
    return found._replace(fit=fit, draws=draws)


def _sampled_if_sound(found: Solution) -> Solution:
    """The sampler's fit if it is quick, mixes and keeps the map as good; otherwise EM's."""
    if found.fit.posterior.embedding.size > SAMPLED_UNKNOWNS:
        return found._replace(why_unsampled="sampling so many rows is slow")
    if has_collapsed(found.fit.posterior):
        return found._replace(why_unsampled="the map collapsed")
    try:
        sampled = _sampled(found)
    except np.linalg.LinAlgError:
        return found._replace(why_unsampled="the sampler failed, as on rows without noise")
    if not sampled.fit.converged:
        return found._replace(why_unsampled="the sampler's chains disagree")
    if _joins_nearest_rows(found) and _score(sampled) < _score(found) - _TOLERATED_LOSS:
        return found._replace(why_unsampled="the sampler's map keeps neighbours less well")
    return sampled


def _joins_nearest_rows(found: Solution) -> bool:
    """A graph that does not has its own idea of neighbours, so the rows cannot judge its map."""
    nearest = nearest_others(found.plan.rows, 1)[1][:, 0]
    return bool(found.fit.graph[np.arange(len(nearest)), nearest].mean() >= _NEARLY_ALL)


def _score(found: Solution) -> float:
    """The mean of trustworthiness and continuity. Pieces lie far apart, so each is judged alone."""
    rows, x = found.plan.rows, found.fit.posterior.embedding
    x = np.column_stack([x, 4 * np.abs(x).max() * pieces_of(found.fit.graph)])
    k = min(judging.N_NEIGHBORS, (len(x) - 1) // 2)
    return judging.one_score(metrics.evaluate(rows, x, n_neighbors=k)) if k else 1.0
