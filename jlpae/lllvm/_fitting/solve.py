"""A whole fit on one graph, and what it tells the user when it is not what was asked for."""

import numpy as np

from jlpae._geometry.edges import edge_lengths, nearest_others
from jlpae._support import limits
from jlpae._support.errors import warn
from jlpae.lllvm._fitting.data import DistinctRows, far_distance
from jlpae.lllvm._fitting.loop import GraphFit, fit_graph
from jlpae.lllvm._fitting.plan import SHRINK, Plan
from jlpae.lllvm._fitting.sampling import MOST_R_HAT, sample_posterior
from jlpae.lllvm._fitting.shortcuts import NOTHING_REMOVED, Removed, remove_shortcuts
from jlpae.lllvm._fitting.start import make_start
from jlpae.lllvm._graph import Graph, edges_of, pieces_of
from jlpae.metrics import _judging as judging

SAMPLED_UNKNOWNS = 600  # rows × dimensions; the cost of a sweep is cubic in this
_NEARLY_ALL = 0.95
_TOLERATED_LOSS = 0.02  # of the map's score, between EM and the sampler


def variational_fit(plan: Plan, graph: Graph, *, learn: bool) -> tuple[GraphFit, Removed]:
    for scaled in plan.at_each_scale():
        cleared, removed = remove_shortcuts(scaled, graph) if learn else (graph, NOTHING_REMOVED)
        fit = fit_graph(scaled, cleared, make_start(scaled, cleared))
        if not fit.has_collapsed:
            break
    return fit, removed


def with_error_bars(fit: GraphFit) -> GraphFit:
    """The sampler's fit, where the plan asks for it or it proves sound; otherwise EM's."""
    plan, unknowns = fit.plan, fit.posterior.embedding.size
    call = f"LLLVM(solver='gibbs', n_steps={5 * plan.n_sweeps})"
    if plan.sampling == "always":
        fit = sample_posterior(fit)
    if fit.draws and not fit.converged:
        warn(
            f"The chains disagree: R-hat is {fit.draws.r_hat:.2f}, and should be under "
            f"{MOST_R_HAT}. So there are no error bars. Try {call}."
        )
    if plan.sampling != "if sound":
        return fit
    if not isinstance(outcome := _sampled_if_sound(fit), str):
        return outcome
    if unknowns > SAMPLED_UNKNOWNS:
        call = "LLLVM(solver='gibbs')"
    if unknowns > limits.GIBBS_UNKNOWNS.most:
        call += f" on at most {limits.GIBBS_UNKNOWNS.most // plan.n_components:,} rows"
    warn(
        f"The map has no error bars, because {outcome}. {call} gives them if its chains agree, "
        f"and solver={plan.solver!r} asks for the map alone."
    )
    return fit


def _sampled_if_sound(fit: GraphFit) -> GraphFit | str:
    """Or the reason why it is not."""
    if fit.posterior.embedding.size > SAMPLED_UNKNOWNS:
        return "sampling so many rows is slow"
    if fit.has_collapsed:
        return "the map collapsed"
    try:
        sampled = sample_posterior(fit)
    except np.linalg.LinAlgError:
        return "the sampler failed, as on rows without noise"
    if not sampled.converged:
        return "the sampler's chains disagree"
    # The rows cannot judge the map of a graph that has its own idea of neighbours.
    nearest = nearest_others(fit.plan.rows, 1)[1][:, 0]
    can_judge = fit.graph[np.arange(len(nearest)), nearest].mean() >= _NEARLY_ALL
    if can_judge and len(nearest) > 2 and _score(sampled) < _score(fit) - _TOLERATED_LOSS:
        return "the sampler's map keeps neighbours less well"
    return sampled


def _score(fit: GraphFit) -> float:
    """The mean of trustworthiness and continuity. Pieces lie far apart, so each is judged alone."""
    x = fit.posterior.embedding
    x = np.column_stack([x, 4 * np.abs(x).max() * pieces_of(fit.graph)])
    return judging.one_score(judging.judge(fit.plan.rows, x, 0.0, "euclidean"))


def warn_about_graph(graph: Graph, data: DistinctRows) -> None:
    edges, sizes = edges_of(graph), np.bincount(pieces_of(graph))
    lengths = edge_lengths(data.rows, edges)
    if lengths.max() > far_distance(data.rows):  # which only the user's own graph can have
        i, j = data.first[edges[lengths.argmax()]]
        warn(
            f"The graph joins rows {i} and {j} (counting from 0), which lie far further apart than "
            "the others. That sets the scale of the model, and the layout suffers. Drop the edge."
        )
    if len(alone := data.first[graph.sum(axis=1) == 0]):
        warn(
            f"Row {alone[0]} (counting from 0) has no neighbours near it; rows like that: "
            f"{len(alone)}. They are placed by PCA, and take no part in the others' layout."
        )
    if len(sizes := sizes[sizes > 1]) > 1:
        warn(
            f"The graph is disconnected: it has {len(sizes)} components, of {sizes.min()} to "
            f"{sizes.max()} rows. Each is mapped by itself and then placed by PCA, so distances "
            "between them are rough and have no error bars. More neighbours may connect them."
        )


def warn_about_fit(fit: GraphFit, asked: Plan) -> None:
    scale = fit.plan.data_scale
    if fit.has_collapsed:
        fixed = " and α fixed" if asked.settings.learn_alpha else ""
        warn(
            "The map collapsed to zero: its coordinates are smaller than their uncertainty, "
            "because the model explains the rows as noise. Try more rows, more neighbours, or "
            f"settings=jlpae.lllvm.Settings(data_scale={scale / SHRINK:.2g}){fixed}."
        )
    elif scale != asked.data_scale:
        warn(
            "The map collapsed at the default scale of the data, as it can with few rows, and was "
            f"fitted again with data_scale={scale:.2g}. ELBOs at different scales cannot be "
            "compared."
        )
    if asked.n_steps is None and not (fit.converged or fit.draws):
        warn(
            f"EM has not converged after {len(fit.history)} steps: the last gained "
            f"{fit.history[-1] - fit.history[-2]:.2g} nats. Set a larger n_steps."
        )
