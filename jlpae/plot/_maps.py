"""Pictures of a map."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from jlpae._support.errors import InputError
from jlpae.plot import _style
from jlpae.plot._drawing import beside, check_rows, frame, name_classes, scatter, write

_GRID = 120
_PALE, _BLUE = 0.25, _style.PALETTE[0]
_DENSITY_RANGE = 10  # nats under the peak that still get a shade


def embedding(
    z: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    s: ArrayLike | None = None,
    cmap: Any = None,
    title: str | None = None,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Draw a map, with one scale on both axes so that its distances can be compared.

    Parameters
    ----------
    z : array (n, dimensions)
        Three dimensions are drawn in 3-D, unless `ax` is flat. More are projected on their two
        principal axes, and one dimension is drawn against the row's number. A row that lies far
        outside the others is marked at the edge.
    labels : array or Series (n,), optional
        Text, categoricals and whole numbers that number classes are classes; counts and other
        numbers get a colour bar. Up to 20 classes get a legend, and up to 200 their names on the
        map. To give two plots the same colours, pass categoricals with the same categories.
    s : float or array (n,), optional
        The area of a dot, in points². By default it shrinks with n.
    cmap : str or matplotlib Colormap, optional
    title : str, optional
    ax : matplotlib Axes, optional
    **options
        For `matplotlib.axes.Axes.scatter`, such as ``alpha``, ``marker`` or ``vmin``.
    """
    if labels is not None:
        check_rows("labels", labels, z)
        if {"c", "color"} & set(options):
            raise InputError("labels choose the colours: pass cmap, and not c or color.")
    ax = _style.new_axes(ax, solid=np.shape(z)[1:] == (3,))
    if title:
        ax.set_title(title)
    options |= {} if s is None else {"s": s}
    name = str(getattr(labels, "name", None) or "")
    if labels is None:
        scatter(ax, z, **({"cmap": cmap} if "c" in options else {"color": _BLUE}) | options)
    elif classes := _style.classes(labels, cmap):
        scatter(ax, z, c=np.array(classes.colors)[classes.codes], **options)
        name_classes(ax, z, classes, name)
    else:
        values = _style.as_numbers(labels)
        if "norm" not in options:
            options = dict(zip(("vmin", "vmax"), _style.color_range(values), strict=True)) | options
        colors = colormaps.get_cmap(cmap or "viridis").with_extremes(bad=_style.GREY)
        dots = scatter(ax, z, c=values, cmap=colors, plotnonfinite=True, **options)
        is_cut = (values < dots.norm.vmin).any() + 2 * (values > dots.norm.vmax).any()
        extend = ("neither", "min", "max", "both")[is_cut]
        ax.figure.colorbar(dots, ax=ax, shrink=0.8, extend=extend).set_label(name, parse_math=False)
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
    ax = embedding(z, column, ax=ax, alpha=_PALE)
    classes = _style.classes(column)
    assert classes is not None
    colors = dict(zip(column.astype(object), np.array(classes.colors)[classes.codes], strict=True))
    points, shades = beside(ax, z, z_query, "query"), pd.Series(found).map(colors)
    size, is_known = np.clip(15_000 / len(points), 1, 24), shades.notna().to_numpy()
    known = {"c": shades[is_known].tolist(), "edgecolors": "black", "linewidths": size / 60}
    unknown = {"color": "black", "marker": "x", "linewidths": 0.8}
    for rows, style in [(is_known, known), (~is_known, unknown)]:
        ax.scatter(*points[rows].T, **style | {"s": size})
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
        1 minus `metrics.trust`, which is what is drawn.
    figure : matplotlib Figure, optional
    """
    check_rows("stretch", stretch, z)
    check_rows("false_neighbors", false_neighbors, z)
    trust = 1 - np.asarray(false_neighbors)
    figure = _style.new_figure(figure, (11, 4.8))
    left, right = figure.subplots(1, 2)
    dots = scatter(left, z, c=_style.log_stretch(stretch), cmap="coolwarm", vmin=-2, vmax=2)
    figure.colorbar(dots, ax=left, shrink=0.8).set_ticks(range(-2, 3), labels=_style.STRETCH_TICKS)
    left.set_title("Stretch: map distance over data distance")
    figure.colorbar(scatter(right, z, c=trust, vmin=0, vmax=1), ax=right, shrink=0.8)
    right.set_title("Trust: how near the map's neighbours are in the data")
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
    points = frame(ax, points)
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
