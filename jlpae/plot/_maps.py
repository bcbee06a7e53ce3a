"""Pictures of a map."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from jlpae._support.errors import InputError
from jlpae.plot import _style

_GRID = 120
_DENSITY_RANGE = 10  # nats under the peak that still get a shade


def embedding(z: ArrayLike, labels: ArrayLike | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw a map, with one scale on both axes so that its distances can be compared.

    Parameters
    ----------
    z : array (n, dimensions)
        More than two dimensions are projected on their two principal axes, and one dimension is
        drawn against the row's number.
    labels : array or Series (n,), optional
        Text and up to 20 distinct whole numbers get a legend; other numbers get a colour bar.
    ax : matplotlib Axes, optional
    """
    if labels is None:
        ax = _style.new_axes(ax)
        _scatter(ax, z, None, color=_style.PALETTE[0])
        return ax
    _check_rows("labels", labels, z)
    ax = _style.new_axes(ax)
    title = str(getattr(labels, "name", None) or "")
    classes = _style.classes(labels)
    if classes is None:
        values = pd.Series(labels).to_numpy(float, na_value=np.nan)
        low, high = _style.color_range(values)
        colors = colormaps["viridis"].with_extremes(bad=_style.GREY)
        dots = _scatter(ax, z, values, cmap=colors, vmin=low, vmax=high, plotnonfinite=True)
        ax.figure.colorbar(dots, ax=ax, shrink=0.8).set_label(title, parse_math=False)
    else:
        _scatter(ax, z, np.array(classes.colors)[classes.codes])
        _legend(ax, classes, title)
    return ax


def distortion(
    z: ArrayLike, stretch: ArrayLike, false_neighbors: ArrayLike, *, figure: Figure | None = None
) -> Figure:
    """Show where a map is not to be trusted: ``distortion(z, *model.distortion(x))``.

    Parameters
    ----------
    z : array (n, dimensions)
    stretch : array (n,)
        Map distance over data distance around each row; 1 is true.
    false_neighbors : array (n,)
        The share of each row's neighbours on the map that are not its neighbours in the data.
    figure : matplotlib Figure, optional
    """
    _check_rows("stretch", stretch, z)
    _check_rows("false_neighbors", false_neighbors, z)
    figure = _style.new_figure(figure, (11, 4.8))
    left, right = figure.subplots(1, 2)
    dots = _scatter(left, z, _style.log_stretch(stretch), cmap="coolwarm", vmin=-2, vmax=2)
    bar = figure.colorbar(dots, ax=left, shrink=0.8)
    bar.set_ticks(list(_style.STRETCH_TICKS.values()), labels=list(_style.STRETCH_TICKS))
    left.set_title("Stretch: map distance over data distance")
    dots = _scatter(right, z, np.asarray(false_neighbors), cmap="viridis", vmin=0, vmax=1)
    figure.colorbar(dots, ax=right, shrink=0.8)
    right.set_title("Share of false neighbours")
    return figure


def prior_density(
    log_density_fn: Callable[[np.ndarray], ArrayLike],
    z: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Draw a prior's density under the encodings: ``prior_density(model.latent_log_density, z)``.

    Parameters
    ----------
    log_density_fn : function from an array (m, 2) to an array (m,)
    z : array (n, 2)
    labels, ax : as for `embedding`
    """
    points = np.asarray(z, float)
    if points.shape[1:] != (2,):
        raise InputError(f"A density can be drawn for z of shape (n, 2) only, not {points.shape}.")
    ax = embedding(points, labels, ax=ax)
    margin = 0.15 * (np.ptp(points, axis=0).max() or 1)
    ticks = np.linspace(points.min(axis=0) - margin, points.max(axis=0) + margin, _GRID)
    grid = np.stack(np.meshgrid(*ticks.T), axis=-1)
    heights = np.reshape(log_density_fn(grid.reshape(-1, 2)), (_GRID, _GRID))
    peak = heights[np.isfinite(heights)].max()
    floor = peak - _DENSITY_RANGE
    colors = colormaps["Greys"](np.linspace(0, 0.4, 20))  # lighter than the class "other"
    shades = ax.contourf(
        *ticks.T, np.fmax(heights, floor), np.linspace(floor, peak, 21), colors=colors, zorder=0
    )
    ax.set_adjustable("box")
    ax.figure.colorbar(
        shades,
        ax=ax,
        label="log density of the prior",
        location="bottom",
        shrink=0.6,
        format="%.1f",
    )
    return ax


def _scatter(ax: Axes, z: ArrayLike, colors: np.ndarray | None, **options: Any) -> Any:
    points, (x_name, y_name) = _style.plane(z)
    # In the file's order, the last class would hide the others.
    order = np.random.default_rng(0).permutation(len(points))
    size = np.clip(15_000 / len(points), 0.5, 24)
    dots = ax.scatter(
        points[order, 0],
        points[order, 1],
        c=None if colors is None else colors[order],
        s=size,
        linewidths=0,
        rasterized=len(points) > 5000,
        **options,
    )
    ax.set(xlabel=x_name, ylabel=y_name)
    ax.spines[["top", "right"]].set_visible(False)
    if np.shape(z)[1] > 1:
        ax.set_aspect("equal", adjustable="datalim")
    return dots


def _legend(ax: Axes, classes: _style.Classes, title: str) -> None:
    handles = [Line2D([], [], color=color, marker="o", linestyle="") for color in classes.colors]
    legend = ax.legend(
        handles,
        ["name"] * len(handles),
        title=title,
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        fontsize="small",
    )
    # Set afterwards, since matplotlib hides names that start with _ and typesets those with $.
    for text, name in zip(legend.get_texts(), classes.names, strict=True):
        text.set(text=name if len(name) <= 32 else f"{name[:31]}…", parse_math=False)
    legend.get_title().set_parse_math(False)


def _check_rows(name: str, values: ArrayLike, z: ArrayLike) -> None:
    if np.shape(values) != np.shape(z)[:1]:
        raise InputError(
            f"{name} must have one value for each row of z, so shape {np.shape(z)[:1]}, "
            f"not {np.shape(values)}."
        )
