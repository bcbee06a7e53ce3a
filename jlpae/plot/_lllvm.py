"""Pictures of the LL-LVM's error bars and of its scores for graphs."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from jlpae._support.errors import InputError, check_number
from jlpae.plot import _maps, _style

_MAX_ELLIPSES = 2000


def uncertainty(
    embedding: ArrayLike,
    covariance: ArrayLike | None,
    labels: ArrayLike | None = None,
    *,
    n_std: float = 2.0,
    kind: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a map with error ellipses: ``uncertainty(m.embedding_, m.embedding_covariance_)``.

    Parameters
    ----------
    embedding : array (n, d)
        More than two dimensions are projected on their two principal axes; one dimension gets
        error bars. Beyond 2,000 rows, a random 2,000 get an ellipse.
    covariance : array (n, d, d) or None
        None, as from a model without error bars, draws the plain map. A row of NaN gets no ellipse.
    labels : array or Series (n,), optional
        As for `embedding`.
    n_std : float
        The ellipses' radius, in standard deviations.
    kind : str, optional
        What kind of error bars these are, for the title: pass the model's `error_bars_`.
    ax : matplotlib Axes, optional
    """
    check_number("n_std", n_std)
    if covariance is None:
        ax = _maps.embedding(embedding, labels, ax=_style.new_axes(ax))
        ax.set_title("No error bars: LLLVM(solver='gibbs') samples them", fontsize="medium")
        return ax
    points, _, _, projection = _style.plane(embedding)
    z, spread = np.asarray(embedding, float), np.asarray(covariance, float)
    wanted = (*z.shape, z.shape[1])
    if spread.shape != wanted or np.isinf(spread).any():
        raise InputError(f"covariance must be finite and of shape {wanted}, not {spread.shape}.")
    spread = np.where(np.isnan(spread).any(axis=(1, 2), keepdims=True), 0, spread)
    ax = _maps.embedding(z, labels, ax=_style.new_axes(ax))
    if kind:
        ax.set_title(f"Error bars of {n_std:g} standard deviations:\n{kind}", fontsize="medium")
    shown = np.random.default_rng(0).permutation(len(z))[:_MAX_ELLIPSES]
    if z.shape[1] == 1:
        reach = n_std * np.sqrt(spread[shown, 0, 0].clip(0))
        middle, row = points[shown].T
        ax.hlines(row, middle - reach, middle + reach, color=_style.GREY, lw=0.6, zorder=0)
        return ax
    variances, directions = np.linalg.eigh(projection.T @ spread[shown] @ projection)
    short, long = 2 * n_std * np.sqrt(variances.clip(0)).T
    ellipses = EllipseCollection(
        long,
        short,
        np.degrees(np.arctan2(directions[:, 1, 1], directions[:, 0, 1])),
        units="xy",
        offsets=points[shown],
        offset_transform=ax.transData,
        facecolors=(0.5, 0.5, 0.5, 0.08),
        edgecolors=(0.3, 0.3, 0.3, 0.35),
        linewidths=0.5,
        zorder=0,
    )
    ax.add_collection(ellipses, autolim=False)
    reach = n_std * np.sqrt(np.einsum("ia,nij,ja->na", projection, spread, projection).clip(0))
    ax.update_datalim(np.vstack([points - reach, points + reach]))
    ax.autoscale_view()
    return ax


def graph_scores(table: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the ELBO of each graph: ``graph_scores(model.compare_graphs(x, range(5, 16)))``.

    Built-in graphs give a curve for each kind; if any graph is your own, each gets a row. The
    best is ringed, and those that cannot be compared with it are crosses.

    Parameters
    ----------
    table : DataFrame, or mapping of its columns
        As `jlpae.LLLVM.compare_graphs` returns it.
    ax : matplotlib Axes, optional
    """
    table = pd.DataFrame(table)
    needed = ["kind", "n_neighbors", "elbo", "comparable", "best"]
    if table.empty or not set(needed) <= set(table):
        raise InputError(f"table needs rows, and the columns {', '.join(needed)}.")
    ax = _style.new_axes(ax)
    elbo, k = (table[name].to_numpy(float, na_value=np.nan) for name in ("elbo", "n_neighbors"))
    comparable, best = (table[name].to_numpy(bool) for name in ("comparable", "best"))
    if np.isfinite(k).all():
        x, y = k, elbo
        for kind, color in zip(table["kind"].unique(), _style.PALETTE, strict=False):
            own = np.flatnonzero(table["kind"] == kind)
            own = own[np.argsort(k[own])]
            joined, apart = own[comparable[own]], own[~comparable[own]]
            ax.plot(x[joined], y[joined], "o-", color=color, label=kind)
            ax.plot(x[apart], y[apart], "x", color=color)
        ax.set(xlabel="neighbours", ylabel="ELBO (nats)")
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    else:
        x, y = elbo, -np.arange(len(table), dtype=float)
        ax.plot(x[comparable], y[comparable], "o", color=_style.PALETTE[0])
        ax.plot(x[~comparable], y[~comparable], "x", color=_style.PALETTE[0])
        ax.set_yticks(y, map(str, table.index), parse_math=False)
        ax.set(xlabel="ELBO (nats)", ylim=(y[-1] - 0.5, 0.5))
        ax.grid(axis="y", linewidth=0.4)
    ax.plot(x[best], y[best], "o", color="black", fillstyle="none", markersize=13, label="best")
    if not comparable.all():
        ax.plot([], [], "x", color="black", label="disconnected: not comparable")
    ax.legend(frameon=False)
    ax.spines[["top", "right"]].set_visible(False)
    return ax
