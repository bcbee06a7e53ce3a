"""Pictures of a map."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from jlpae._support.errors import InputError, check_number
from jlpae.plot import _style
from jlpae.plot._style import frame, name_classes, scatter, write

_GRID = 120
_PALE, _BLUE = 0.25, _style.PALETTE[0]
_DENSITY_RANGE = 10  # nats under the peak that still get a shade
_MOST_ELLIPSES = 2000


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
    if labels is not None and {"c", "color"} & set(options):
        raise InputError("labels choose the colours: pass cmap, and not c or color.")
    ax, plane = frame(ax, z, labels=labels)
    if title:
        ax.set_title(title)
    options |= {} if s is None else {"s": s}
    name = str(getattr(labels, "name", None) or "")
    if labels is None:
        scatter(ax, plane, **({"cmap": cmap} if "c" in options else {"color": _BLUE}) | options)
    elif classes := _style.classes(labels, cmap):
        scatter(ax, plane, c=np.array(classes.colors)[classes.codes], **options)
        name_classes(ax, plane.shown, classes, name)
    else:
        values = _style.as_numbers(labels)
        finite = values[np.isfinite(values)]
        low, high = np.percentile(finite, [1, 99]) if len(finite) else (0, 1)
        if low < high and "norm" not in options:  # a few outliers should not stretch the scale
            options = {"vmin": low, "vmax": high} | options
        colors = colormaps.get_cmap(cmap or "viridis").with_extremes(bad=_style.GREY)
        dots = scatter(ax, plane, c=values, cmap=colors, plotnonfinite=True, **options)
        is_cut = (values < dots.norm.vmin).any() + 2 * (values > dots.norm.vmax).any()
        extend = ("neither", "min", "max", "both")[is_cut]
        ax.figure.colorbar(dots, ax=ax, shrink=0.8, extend=extend).set_label(name, parse_math=False)
    return ax


def trajectories(z: ArrayLike, runs: ArrayLike | None = None, *, ax: Axes | None = None) -> Axes:
    """Join the rows in their order, with a dot at the start of each run and a cross at its end.

    `runs` (n,) names each row's recording, which also sets its colour. By default, all are one.
    """
    ax, plane = frame(ax, z, runs=runs)
    points = plane.shown
    column = pd.Series(np.zeros(len(points), int) if runs is None else runs).reset_index(drop=True)
    classes = _style.classes(column.astype("category"))
    assert classes is not None
    for members in column.groupby(column, observed=True, dropna=False).indices.values():
        color = classes.colors[classes.codes[members[0]]]
        ax.plot(*points[members].T, color=color, linewidth=0.8)
        for row, marker in [(members[0], "o"), (members[-1], "x")]:
            ax.plot(*points[[row]].T, color=color, marker=marker, markersize=5)
    if runs is not None:
        name_classes(ax, points, classes, str(getattr(runs, "name", None) or ""))
    return ax


def path(
    z: ArrayLike, latents: ArrayLike, labels: ArrayLike | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw the points `latents` (m, dimensions) over `embedding`, joined in their order.

    For example, ``path(z, model.interpolate(x, 0, 1).latents)``.
    """
    ax = embedding(z, labels, ax=ax)
    points = _beside(ax, z, latents, "latents")
    ax.plot(*points.T, ".-", color="black", linewidth=1.2)
    for point, name in [(points[0], "start"), (points[-1], "end")]:
        write(ax, point, f" {name}", "black", ha="left")
    return ax


def query_over_reference(
    z: ArrayLike, labels: ArrayLike, z_query: ArrayLike, found: ArrayLike, *, ax: Any
) -> Axes:
    """The reference pale, and the query in the colour of its found labels, or as black crosses."""
    column = pd.Series(labels).astype("category")
    ax = embedding(z, column, ax=ax, alpha=_PALE)
    classes = _style.classes(column)
    assert classes is not None
    colors = dict(zip(column.astype(object), np.array(classes.colors)[classes.codes], strict=True))
    points, shades = _beside(ax, z, z_query, "query"), pd.Series(found).map(colors)
    size, is_known = np.clip(15_000 / len(points), 1, 24), shades.notna().to_numpy()
    ax.scatter(*points[is_known].T, s=size, c=shades[is_known].tolist(), ec="k", lw=size / 60)
    ax.scatter(*points[~is_known].T, s=size, color="black", marker="x", linewidths=0.8)
    ax.set_title("The query over the pale reference; × is unknown", fontsize="medium")
    return ax


def _beside(ax: Axes, z: ArrayLike, others: ArrayLike, name: str) -> np.ndarray:
    """The positions of further points on a drawn map, under the same projection."""
    own, more, plane = np.asarray(z, float), np.asarray(others, float), frame(ax, z)[1]
    if more.ndim != 2 or more.shape[1] != own.shape[1]:
        raise InputError(f"{name} must have shape (m, {own.shape[1]}), not {more.shape}.")
    if own.shape[1] == 1:
        return np.column_stack([more, np.linspace(1, len(own), len(more))])
    points = more @ plane.projection + (plane.points[0] - own[0] @ plane.projection)
    return points if ax.get_autoscalex_on() else points.clip(*plane.box)


def distortion(
    z: ArrayLike, stretch: ArrayLike, false_neighbors: ArrayLike, *, figure: Figure | None = None
) -> Figure:
    """Show each row's stretch and trust: ``distortion(z, *model.distortion(x))``.

    `stretch` and `false_neighbors` are arrays (n,), as in `jlpae.metrics.Distortion`.
    """
    figure = _style.new_figure(figure, (11, 4.8))
    left, plane = frame(figure.add_subplot(121), z, stretch=stretch)
    right, _ = frame(figure.add_subplot(122), z, false_neighbors=false_neighbors)
    # On this scale, half and double are equally far from true.
    dots = scatter(left, plane, c=np.log2(np.clip(stretch, 0.25, 4)), cmap="coolwarm", clim=(-2, 2))
    ticks = ["≤ ¼", "½", "1", "2", "≥ 4"]
    figure.colorbar(dots, ax=left, shrink=0.8).set_ticks(range(-2, 3), labels=ticks)
    left.set_title("Stretch: map distance over data distance")
    dots = scatter(right, plane, c=1 - np.asarray(false_neighbors), vmin=0, vmax=1)
    figure.colorbar(dots, ax=right, shrink=0.8)
    right.set_title("Trust: how near the map's neighbours are in the data")
    return figure


def prior_density(
    log_density_fn: Callable[[np.ndarray], ArrayLike],
    z: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Draw a prior's density under `embedding`: ``prior_density(model.latent_log_density, z)``.

    `z` has shape (n, 2), and the function takes an array (m, 2) to an array (m,).
    """
    if np.shape(z)[1:] != (2,):
        raise InputError(f"A density can be drawn for z of shape (n, 2) only, not {np.shape(z)}.")
    ax, points = embedding(z, labels, ax=ax), _style.plane(z).shown
    margin = 0.15 * (np.ptp(points, axis=0).max() or 1)
    ticks = np.linspace(points.min(axis=0) - margin, points.max(axis=0) + margin, _GRID)
    grid = np.stack(np.meshgrid(*ticks.T), axis=-1)
    heights = np.reshape(log_density_fn(grid.reshape(-1, 2)), (_GRID, _GRID))
    levels = heights[np.isfinite(heights)].max() + np.linspace(-_DENSITY_RANGE, 0, 21)
    colors = colormaps["Greys"](np.linspace(0, 0.4, 20))  # lighter than the class "other"
    shades = ax.contourf(*ticks.T, np.fmax(heights, levels[0]), levels, colors=colors, zorder=0)
    ax.set_adjustable("box")
    bar = ax.figure.colorbar(shades, ax=ax, location="bottom", shrink=0.6, format="%.1f")
    bar.set_label("log density of the prior")
    return ax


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
    labels, ax : as for `jlpae.plot.embedding`
    n_std : float
        The ellipses' radius, in standard deviations.
    kind : str, optional
        What kind of error bars these are, for the title: pass the model's `error_bars_`.
    """
    check_number("n_std", n_std)
    z, plane = np.asarray(embedding, float), _style.plane(embedding)
    ax = _embedding(z, labels, ax=_style.new_axes(ax))
    if covariance is None:
        ax.set_title("No error bars: LLLVM(solver='gibbs') samples them", fontsize="medium")
        return ax
    spread, wanted = np.asarray(covariance, float), (*z.shape, z.shape[1])
    if spread.shape != wanted or np.isinf(spread).any():
        raise InputError(f"covariance must be finite and of shape {wanted}, not {spread.shape}.")
    if kind:
        ax.set_title(f"Error bars of {n_std:g} standard deviations:\n{kind}", fontsize="medium")
    shown = np.random.default_rng(0).permutation(len(z))[:_MOST_ELLIPSES]
    spread = n_std**2 * plane.projection.T @ spread[shown] @ plane.projection
    spread[np.isnan(spread).any(axis=(1, 2))] = 0
    points, reach = plane.points[shown], np.sqrt(spread.diagonal(0, 1, 2).clip(0))
    if z.shape[1] == 1:
        low, high = (points[:, :1] + reach * [-1, 1]).T
        ax.hlines(points[:, 1], low, high, color=_style.GREY, lw=0.6, zorder=0)
        return ax
    variances, directions = np.linalg.eigh(spread)
    short, long = 2 * np.sqrt(variances.clip(0)).T
    angles = np.degrees(np.arctan2(directions[:, 1, 1], directions[:, 0, 1]))
    ellipses = EllipseCollection(long, short, angles, units="xy", offsets=points, zorder=0, lw=0.5)
    ellipses.set(offset_transform=ax.transData, fc=(0.5, 0.5, 0.5, 0.08), ec=(0.3, 0.3, 0.3, 0.35))
    ax.add_collection(ellipses, autolim=False)
    ax.update_datalim(np.vstack([points - reach, points + reach]))
    ax.autoscale_view()
    return ax


_embedding = embedding  # an argument of `uncertainty` hides that name
