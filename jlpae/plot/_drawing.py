"""What the pictures of a map are made of: dots, axes and the names of classes."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cbook import normalize_kwargs
from matplotlib.collections import PathCollection
from matplotlib.colors import to_rgb
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke
from numpy.typing import ArrayLike
from scipy.ndimage import uniform_filter1d

from jlpae._support.errors import InputError
from jlpae.plot import _style

_NAME_SIZE, _LINE_HEIGHT, _LETTER_WIDTH = 6, 7.5, 3.7  # in points
_LEGEND_LINES = len(_style.PALETTE) + 1  # nobody can match more colours with a legend


def scatter(ax: Axes, plane: _style.Plane, **options: Any) -> Any:
    """Draw the rows. An option may hold a value for each of them."""
    points, n = plane.shown, len(plane.points)
    defaults = {"s": np.clip(15_000 / n, 0.5, 24), "rasterized": n > 5000}
    options = normalize_kwargs(options, PathCollection)
    if not {"edgecolor", "marker"} & set(options):
        defaults["linewidth"] = 0
    # In the file's order, the last class would hide the others.
    order = np.random.default_rng(0).permutation(n)
    for name, value in options.items():
        if not isinstance(value, tuple) and np.shape(value)[:1] == (n,):
            options[name] = np.asarray(value)[order]
    dots = ax.scatter(*points[order].T, **defaults | options)
    if len(wild := points[(points != plane.points).any(axis=1)]):
        ax.plot(*wild.T, "^", color="black", fillstyle="none", markersize=9, clip_on=False)
        ax.set_xlabel(f"{ax.get_xlabel()}\n△ far outside, and drawn at the edge: {len(wild):,}")
    return dots


def frame(ax: Any, z: ArrayLike, **rows: ArrayLike | None) -> tuple[Any, _style.Plane]:
    """Axes with names and one scale, and the map on them. `rows` hold a value for each row."""
    for name, values in rows.items():
        if values is not None and np.shape(values) != np.shape(z)[:1]:
            raise InputError(
                f"{name} must have one value for each row of z, so shape {np.shape(z)[:1]}, "
                f"not {np.shape(values)}."
            )
    plane = _style.plane(z, 3 if ax is None or ax.name == "3d" else 2)
    is_solid, has_wild_rows = len(plane.names) == 3, (plane.shown != plane.points).any()
    ax = _style.new_axes(ax, "3d" if is_solid else None)
    if not ax.get_xlabel():
        ax.set(**{f"{axis}label": name for axis, name in zip("xyz", plane.names, strict=False)})
    if is_solid:
        ax.auto_scale_xyz(*plane.shown.T)
    elif has_wild_rows:
        ax.set(xlim=plane.box[:, 0], ylim=plane.box[:, 1])
    if np.shape(z)[1] > 1:
        ax.set_aspect("equal", adjustable="box" if has_wild_rows or is_solid else "datalim")
    return ax, plane


def name_classes(ax: Any, points: np.ndarray, classes: _style.Classes, title: str) -> None:
    """A legend or, for many classes, each name in the nearest free space, with a line to it."""
    if len(classes.names) <= _LEGEND_LINES or ax.name == "3d":
        _legend(ax, classes, title)
        return
    ax.figure.figure.draw_without_rendering()  # settles the limits, and so the room a name takes
    size = ax.bbox.size * 72 / ax.figure.dpi
    shape = np.maximum(size // (_LETTER_WIDTH, _LINE_HEIGHT), 1).astype(int)
    limits = np.sort([ax.get_xlim(), ax.get_ylim()])
    # A grid with a cell for each letter. To hide a row of a small class costs most.
    weights = 1 / np.bincount(classes.codes)[classes.codes]
    cost, edges = np.histogramdd(points, shape, list(limits), weights=weights)
    spots = np.stack(np.meshgrid(*((e[1:] + e[:-1]) / 2 for e in edges), indexing="ij"), axis=-1)
    for code in pd.Series(classes.codes).value_counts().index:
        members, name = points[classes.codes == code], _cut(classes.names[code], 20)
        centre = members[np.linalg.norm(members - np.median(members, axis=0), axis=1).argmin()]
        width = len(name) + 2
        hidden = width * uniform_filter1d(cost, width, axis=0, mode="constant", cval=1)
        away = np.linalg.norm((spots - centre) / np.ptp(limits, axis=1), axis=-1)
        i, j = np.unravel_index((2 * hidden + away).argmin(), cost.shape)
        cost[max(i - width // 2, 0) : i + width // 2, j] += 1
        ax.plot(*np.transpose([centre, spots[i, j]]), color=classes.colors[code], lw=0.4, zorder=0)
        write(ax, spots[i, j], name, classes.colors[code], size=_NAME_SIZE)


def write(ax: Any, point: np.ndarray, text: str, color: str, **options: Any) -> None:
    dark = 0.6 * np.array(to_rgb(color))
    style = {"ha": "center", "va": "center", "color": dark, "parse_math": False, **options}
    ax.text(*point, text, path_effects=[withStroke(linewidth=1.5, foreground="white")], **style)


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
        ncols=math.ceil(len(handles) / _LEGEND_LINES),
    )
    # Set afterwards, since matplotlib hides names that start with _ and typesets those with $.
    for text, name in zip(legend.get_texts(), classes.names, strict=True):
        text.set(text=_cut(name, 32), parse_math=False)
    legend.get_title().set_parse_math(False)


def _cut(name: str, most: int) -> str:
    return name if len(name) <= most else f"{name[: most - 1]}…"
