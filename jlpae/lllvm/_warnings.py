"""What an LL-LVM fit tells the user when it is not quite what was asked for."""

from typing import Any

import numpy as np

from jlpae._support.errors import warn
from jlpae.lllvm._fitting.data import DistinctRows
from jlpae.lllvm._fitting.loop import MAX_STEPS, EMPlan, GraphFit, has_collapsed
from jlpae.lllvm._graph import Graph, pieces_of

_FAR = 30
MOST_R_HAT = 1.1


def warn_about_outliers(data: DistinctRows) -> None:
    distances = np.linalg.norm(data.rows - np.median(data.rows, axis=0), axis=1)
    usual = np.quantile(distances[distances > 0], 0.9, method="lower")
    if distances.max() > _FAR * usual:
        warn(
            f"Row {data.first[distances.argmax()]} (counting from 0) lies "
            f"{distances.max() / usual:.3g} times as far out as most rows. It sets the scale of "
            "the model, and the others' layout suffers. Drop it."
        )


def warn_about_pieces(graph: Graph) -> None:
    sizes = np.bincount(pieces_of(graph))
    if len(sizes) > 1:
        warn(
            f"The graph is disconnected: it has {len(sizes)} components, of {sizes.min()} to "
            f"{sizes.max()} rows. Each is mapped by itself and then placed by PCA, so distances "
            "between them are rough and have no error bars. More neighbours would connect them."
        )


def warn_about_retry(plan: EMPlan) -> None:
    warn(
        "The map collapsed to zero at the default scale of the data, as it can with few rows. "
        f"Fitting again with data_scale={plan.data_scale:.2g}; ELBOs at different scales cannot "
        "be compared."
    )


def warn_about_fit(fit: GraphFit, plan: EMPlan) -> None:
    if has_collapsed(fit.posterior):
        fixed = " and α fixed" if plan.learn_alpha else ""
        warn(
            "The map collapsed to zero: its coordinates are smaller than their error bars, "
            "because the model explains the rows as noise. Try more rows, more neighbours, or "
            f"settings=jlpae.lllvm.Settings(data_scale={plan.data_scale / 5:.2g}){fixed}."
        )
    elif plan.n_steps is None and not fit.converged:
        warn(
            f"EM has not converged after {MAX_STEPS} steps: the last gained "
            f"{fit.history[-1] - fit.history[-2]:.2g} nats. Set a larger n_steps."
        )


def warn_about_chains(r_hat: float) -> None:
    if r_hat > MOST_R_HAT:
        warn(
            f"The chains disagree: R-hat is {r_hat:.2f}, and should be under {MOST_R_HAT}. The "
            "error bars include their differences, but may be too narrow. Set a larger n_steps."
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
