"""Pictures of a map."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from jlpae._support.errors import InputError
from jlpae.plot import _style
from jlpae.plot._drawing import beside, check_rows, dots, frame, name_classes, scatter, write

_GRID = 120
_PALE = 0.25
_DENSITY_RANGE = 10  # nats under the peak that still get a shade


def embedding(z: ArrayLike, labels: ArrayLike | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw a map, with one scale on both axes so that its distances can be compared.

    Parameters
    ----------
    z : array (n, dimensions)
        Three dimensions are drawn in 3-D, unless `ax` is flat. More are projected on their two
        principal axes, and one dimension is drawn against the row's number.
    labels : array or Series (n,), optional
        Text, a few whole numbers, or numbers that count up from 0 or 1 are classes; other numbers
        get a colour bar. Up to 20 classes get a legend, and up to 200 their names on the map. To
        give two plots the same colours, pass categoricals with the same categories.
    ax : matplotlib Axes, optional
    """
    if labels is not None:
        check_rows("labels", labels, z)
    ax = _style.new_axes(ax, solid=np.shape(z)[1:] == (3,))
    if labels is None:
        scatter(ax, z, None, color=_style.PALETTE[0])
        return ax
    title = str(getattr(labels, "name", None) or "")
    classes = _style.classes(labels)
    if classes is None:
        values = _style.as_numbers(labels)
        low, high = _style.color_range(values)
        colors = colormaps["viridis"].with_extremes(bad=_style.GREY)
        dots = scatter(ax, z, values, cmap=colors, vmin=low, vmax=high, plotnonfinite=True)
        ax.figure.colorbar(dots, ax=ax, shrink=0.8).set_label(title, parse_math=False)
    else:
        scatter(ax, z, np.array(classes.colors)[classes.codes])
        name_classes(ax, z, classes, title)
    return ax


def trajectories(z: ArrayLike, runs: ArrayLike | None = None, *, ax: Axes | None = None) -> Axes:
    """Join the rows in their order, with a dot at the start of each run and a cross at its end.

    Parameters
    ----------
    z : array (n, dimensions)
    runs : array or Series (n,), optional
        The recording that each row belongs to, which also sets its colour. By default, all are one.
    ax : matplotlib Axes, optional
    """
    if runs is not None:
        check_rows("runs", runs, z)
    ax = _style.new_axes(ax, solid=np.shape(z)[1:] == (3,))
    points = frame(ax, z)
    column = pd.Series(np.zeros(len(points), int) if runs is None else runs).reset_index(drop=True)
    classes = _style.classes(column.astype("category"))
    assert classes is not None
    for members in column.groupby(column, observed=True, dropna=False).indices.values():
        color = classes.colors[classes.codes[members[0]]]
        ax.plot(*points[members].T, color=color, linewidth=0.8)
        for row, marker in [(members[0], "o"), (members[-1], "x")]:
            ax.plot(*points[[row]].T, color=color, marker=marker, markersize=5)
    if runs is not None:
        name_classes(ax, z, classes, str(getattr(runs, "name", None) or ""))
    return ax


def path(
    z: ArrayLike, latents: ArrayLike, labels: ArrayLike | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw a path over a map: ``path(z, model.interpolate(x, 0, 1).latents)``.

    Parameters
    ----------
    z : array (n, dimensions)
    latents : array (m, dimensions)
        The path's points, in order.
    labels, ax : as for `embedding`
    """
    ax = embedding(z, labels, ax=ax)
    points = beside(ax, z, latents, "latents")
    ax.plot(*points.T, ".-", color="black", linewidth=1.2)
    for point, name in [(points[0], "start"), (points[-1], "end")]:
        write(ax, point, f" {name}", "black", ha="left")
    return ax


def query_over_reference(
    z: ArrayLike, labels: ArrayLike, z_query: ArrayLike, found: ArrayLike, *, ax: Axes | None
) -> Axes:
    """The reference pale, and the query in the colour of its found labels, or as black crosses."""
    column = pd.Series(labels).astype("category")
    ax = embedding(z, column, ax=ax)
    ax.collections[-1].set_alpha(_PALE)
    classes = _style.classes(column)
    assert classes is not None
    colors = dict(zip(column.astype(object), np.array(classes.colors)[classes.codes], strict=True))
    points, shades = beside(ax, z, z_query, "query"), pd.Series(found).map(colors)
    size, is_known = np.clip(15_000 / len(points), 1, 24), shades.notna().to_numpy()
    dots(
        ax,
        points[is_known],
        c=shades[is_known].tolist(),
        s=size,
        edgecolors="black",
        linewidths=size / 60,
    )
    dots(ax, points[~is_known], color="black", marker="x", s=size, linewidths=0.8)
    ax.set_title("The query over the pale reference; × is unknown", fontsize="medium")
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
    check_rows("stretch", stretch, z)
    check_rows("false_neighbors", false_neighbors, z)
    figure = _style.new_figure(figure, (11, 4.8))
    left, right = figure.subplots(1, 2)
    dots = scatter(left, z, _style.log_stretch(stretch), cmap="coolwarm", vmin=-2, vmax=2)
    bar = figure.colorbar(dots, ax=left, shrink=0.8)
    bar.set_ticks(list(_style.STRETCH_TICKS.values()), labels=list(_style.STRETCH_TICKS))
    left.set_title("Stretch: map distance over data distance")
    dots = scatter(right, z, np.asarray(false_neighbors), cmap="viridis", vmin=0, vmax=1)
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
