"""Curves: of training, and of the LL-LVM's scores for graphs."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from jlpae._support.errors import InputError
from jlpae.plot import _style

_MULTIPLIER = "_multiplier"


def history(
    history: Mapping[str, ArrayLike] | Sequence[Any],
    constraints: Mapping[str, Any] | None = None,
    *,
    figure: Figure | None = None,
) -> Figure:
    """Draw each quantity over training: ``history(model.history_, model.constraints_)``.

    Parameters
    ----------
    history : mapping of names to arrays of one length, TrainInfo, or list of TrainInfo
        ``"step"`` is the horizontal axis. Names that end in ``_multiplier`` share one panel.
        A `TrainInfo` holds an entry for each step, as `jax.lax.scan` returns it. A list holds the
        infos of a loop of your own, each of one step or of many.
    constraints : mapping of names to bounds, or to records with a ``bound``, optional
        Each bound is drawn in the panel of its name.
    """
    curves = dict(history) if isinstance(history, Mapping) else _from_infos(history)
    if (steps := curves.pop("step", None)) is None or not curves:
        raise InputError('history must hold "step" and at least one quantity.')
    panels: dict[str, dict[str, np.ndarray]] = {}
    for name in sorted(curves, key=lambda name: name.endswith(_MULTIPLIER)):
        lines = panels.setdefault("multipliers" if name.endswith(_MULTIPLIER) else name, {})
        lines[name.removesuffix(_MULTIPLIER)] = np.asarray(curves[name], float)
    n_columns = 2 if len(panels) == 4 else min(len(panels), 3)
    n_rows = math.ceil(len(panels) / n_columns)
    figure = _style.new_figure(figure, (4 * n_columns, 2.7 * n_rows))
    for position, (title, lines) in enumerate(panels.items(), start=1):
        ax = figure.add_subplot(n_rows, n_columns, position, title=title, xlabel="step")
        _draw(_style.new_axes(ax), np.asarray(steps), lines, (constraints or {}).get(title))
    return figure


def _from_infos(info: Any) -> dict[str, Any]:
    if type(info) in (list, tuple) and len(info):
        join = np.concatenate if np.ndim(getattr(info[0], "loss", 0)) else np.stack
        info = jax.tree.map(lambda *steps: join(steps), *info)
    if np.ndim(getattr(info, "loss", 0)) != 1:
        raise InputError("history must be a mapping, or the infos of many steps, as in a list.")
    # A model without a graph or a prior reports that term as 0.
    optional = {name: getattr(info, name) for name in ("topology", "kl")}
    return {
        "step": np.arange(len(info.loss)) + 1,
        "loss": info.loss,
        "reconstruction": info.reconstruction,
        **{name: values for name, values in optional.items() if np.any(values)},
        **info.terms,
        **{name + _MULTIPLIER: values for name, values in info.multipliers.items()},
    }


def _draw(ax: Axes, steps: np.ndarray, lines: dict[str, np.ndarray], constraint: Any) -> None:
    for name, values in lines.items():
        label = None if name == ax.get_title() else name
        ax.plot(steps, values, label=label, linewidth=1.2, marker="." if len(steps) < 20 else "")
    if (bound := getattr(constraint, "bound", constraint)) is not None:
        style: dict[str, Any] = {"c": "black", "ls": "--", "lw": 1, "label": "bound"}
        if callable(bound):
            ax.plot(steps, np.broadcast_to(bound(steps - 1), steps.shape), **style)
        else:
            for level in np.ravel(bound):
                ax.axhline(level, **style)
    values = np.concatenate(list(lines.values()), axis=None)
    if len(values) and values.min() > 0 and values.max() > 10 * values.min():
        ax.set_yscale("log")
    if ax.get_legend_handles_labels()[1]:
        ax.legend(frameon=False, fontsize="small")


def graph_scores(table: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the ELBO of each graph: ``graph_scores(model.compare_graphs(x, range(5, 16)))``.

    `table` is that data frame, or a mapping of its columns. Built-in graphs give a curve for each
    kind; if any graph is your own, each gets a row. The best is ringed, and those that cannot be
    compared with it are crosses.
    """
    table, needed = pd.DataFrame(table), ["kind", "n_neighbors", "elbo", "comparable", "best"]
    if table.empty or not set(needed) <= set(table):
        raise InputError(f"table needs rows, and the columns {', '.join(needed)}.")
    ax = _style.new_axes(ax)
    elbo, k = (table[name].to_numpy(float, na_value=np.nan) for name in ("elbo", "n_neighbors"))
    comparable, best = (table[name].to_numpy(bool) for name in ("comparable", "best"))
    if np.isfinite(k).all():
        x, y, line = k, elbo, "o-"
        ax.set(xlabel="neighbours", ylabel="ELBO (nats)")
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    else:
        x, y, line = elbo, -np.arange(len(table), dtype=float), "o"
        ax.set_yticks(y, map(str, table.index), parse_math=False)
        ax.set(xlabel="ELBO (nats)", ylim=(y[-1] - 0.5, 0.5))
        ax.grid(axis="y", linewidth=0.4)
    for kind, color in zip(table["kind"].unique(), _style.PALETTE, strict=False):
        own = np.flatnonzero(table["kind"] == kind)
        own = own[np.argsort(k[own])]
        joined, apart = own[comparable[own]], own[~comparable[own]]
        ax.plot(x[joined], y[joined], line, color=color, label=kind)
        ax.plot(x[apart], y[apart], "x", color=color)
    ax.plot(x[best], y[best], "o", color="black", fillstyle="none", markersize=13, label="best")
    if not comparable.all():
        ax.plot([], [], "x", color="black", label="disconnected: not comparable")
    ax.legend(frameon=False)
    return ax
