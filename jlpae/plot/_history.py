"""Training curves."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from jlpae._support.errors import InputError
from jlpae.plot import _style

if TYPE_CHECKING:
    from jlpae._training.state import TrainInfo

_MULTIPLIER = "_multiplier"


def history(
    history: "Mapping[str, ArrayLike] | TrainInfo | Sequence[TrainInfo]",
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
    figure : matplotlib Figure, optional
    """
    if type(history) in (list, tuple) and len(history):
        join = np.concatenate if np.ndim(getattr(history[0], "loss", 0)) else np.stack  # type: ignore[index]
        history = jax.tree.map(lambda *steps: join(steps), *history)
    if not isinstance(history, Mapping):
        history = _from_info(history)
    curves = {name: np.asarray(values, float) for name, values in history.items()}
    steps = curves.pop("step", None)
    if steps is None or not curves:
        raise InputError('history must hold "step" and at least one quantity.')
    multipliers = {name: curves.pop(name) for name in list(curves) if name.endswith(_MULTIPLIER)}
    panels = {name: {name: values} for name, values in curves.items()}
    if multipliers:
        panels["multipliers"] = {
            name.removesuffix(_MULTIPLIER): v for name, v in multipliers.items()
        }
    n_columns = 2 if len(panels) == 4 else min(len(panels), 3)
    n_rows = math.ceil(len(panels) / n_columns)
    figure = _style.new_figure(figure, (4 * n_columns, 2.7 * n_rows))
    for position, (title, lines) in enumerate(panels.items(), start=1):
        ax = figure.add_subplot(n_rows, n_columns, position, title=title, xlabel="step")
        _draw(ax, steps, lines, (constraints or {}).get(title))
    return figure


def _from_info(info: Any) -> dict[str, ArrayLike]:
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
    ax.spines[["top", "right"]].set_visible(False)
