"""What an LL-LVM fit tells the user when it is not quite what was asked for."""

from typing import Any

import numpy as np

from jlpae._geometry.edges import edge_lengths
from jlpae._support import limits
from jlpae._support.errors import warn
from jlpae.lllvm._fitting.data import DistinctRows, far_distance
from jlpae.lllvm._fitting.loop import MAX_STEPS, EMPlan, has_collapsed
from jlpae.lllvm._fitting.sampling import MOST_R_HAT
from jlpae.lllvm._fitting.solve import SAMPLED_UNKNOWNS, SHRINK, Solution
from jlpae.lllvm._graph import Graph, edges_of, pieces_of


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


def warn_about_fit(found: Solution, asked: EMPlan) -> None:
    plan, fit = found.plan, found.fit
    if has_collapsed(fit.posterior):
        fixed = " and α fixed" if plan.learn_alpha else ""
        warn(
            "The map collapsed to zero: its coordinates are smaller than their uncertainty, "
            "because the model explains the rows as noise. Try more rows, more neighbours, or "
            f"settings=jlpae.lllvm.Settings(data_scale={plan.data_scale / SHRINK:.2g}){fixed}."
        )
    elif plan.data_scale != asked.data_scale:
        warn(
            "The map collapsed at the default scale of the data, as it can with few rows, and was "
            f"fitted again with data_scale={plan.data_scale:.2g}. ELBOs at different scales "
            "cannot be compared."
        )
    if plan.n_steps is None and not (fit.converged or found.draws):
        warn(
            f"EM has not converged after {MAX_STEPS} steps: the last gained "
            f"{fit.history[-1] - fit.history[-2]:.2g} nats. Set a larger n_steps."
        )


def warn_about_error_bars(found: Solution) -> None:
    unknowns = found.fit.posterior.embedding.size
    longer = f"LLLVM(solver='gibbs', n_steps={5 * found.plan.n_sweeps})"
    if found.draws and not found.draws.have_mixed:
        warn(
            f"The chains disagree: R-hat is {found.draws.r_hat:.2f}, and should be under "
            f"{MOST_R_HAT}. So there are no error bars. Try {longer}."
        )
    elif found.why_unsampled:
        call = longer if unknowns <= SAMPLED_UNKNOWNS else "LLLVM(solver='gibbs')"
        if unknowns > limits.GIBBS_UNKNOWNS.most:
            call += f" on at most {limits.GIBBS_UNKNOWNS.most // found.plan.n_components:,} rows"
        warn(
            f"The map has no error bars, because {found.why_unsampled}. {call} gives them if its "
            f"chains agree, and solver={found.plan.solver!r} asks for the map alone."
        )


def warn_about_scores(table: Any) -> None:
    if len(apart := table.index[~table["comparable"]]):
        warn(
            f"The ELBO of {', '.join(apart)} cannot be compared with the others': the rows "
            "fall into other pieces. More neighbours would connect them."
        )
    if (table["best"] & table["collapsed"]).any():
        warn(
            "The best graph's map collapsed to zero, so the scores say little about the layout. "
            "Try a smaller data_scale in jlpae.lllvm.Settings."
        )
