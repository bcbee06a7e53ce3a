"""What the pictures of a map are made of: dots, axes and the names of classes."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke
from numpy.typing import ArrayLike

from jlpae._support.errors import InputError
from jlpae.plot import _style

_NAME_CELL = np.array([0.16, 0.018])  # the room of a name on the map, as shares of its extent


def dots(ax: Axes, points: np.ndarray, **options: Any) -> Any:
    """In two dimensions or three."""
    return ax.scatter(*points.T, **options)


def scatter(ax: Axes, z: ArrayLike, colors: np.ndarray | None, **options: Any) -> Any:
    points = frame(ax, z)
    # In the file's order, the last class would hide the others.
    order = np.random.default_rng(0).permutation(len(points))
    return dots(
        ax,
        points[order],
        c=None if colors is None else colors[order],
        s=np.clip(15_000 / len(points), 0.5, 24),
        linewidths=0,
        rasterized=len(points) > 5000,
        **options,
    )


def frame(ax: Any, z: ArrayLike) -> np.ndarray:
    """Name the axes and give them one scale. Returns the points' positions on them."""
    points, (x_name, y_name) = _style.plane(z)
    if ax.name == "3d" and np.shape(z)[1] == 3:
        points = np.asarray(z, float)
        ax.set(xlabel="z1", ylabel="z2", zlabel="z3")
        ax.auto_scale_xyz(*points.T)
        ax.set_aspect("equal")
        return points
    ax.set(xlabel=x_name, ylabel=y_name)
    ax.spines[["top", "right"]].set_visible(False)
    if np.shape(z)[1] > 1:
        ax.set_aspect("equal", adjustable="datalim")
    return points


def beside(ax: Axes, z: ArrayLike, others: ArrayLike, name: str) -> np.ndarray:
    """The positions of further points on a drawn map, under the same projection."""
    own, more = np.asarray(z, float), np.asarray(others, float)
    if more.ndim != 2 or more.shape[1] != own.shape[1]:
        raise InputError(f"{name} must have shape (m, {own.shape[1]}), not {more.shape}.")
    if own.shape[1] == 1:
        return np.column_stack([more, np.linspace(1, len(own), len(more))])
    centre, points = own.mean(axis=0), frame(ax, own)
    projection = np.linalg.lstsq(own - centre, points - points.mean(axis=0))[0]
    return more if points.shape == own.shape else (more - centre) @ projection


def name_classes(ax: Axes, z: ArrayLike, classes: _style.Classes, title: str) -> None:
    """Nobody can match more than about 20 colours with a legend."""
    if len(classes.names) <= len(_style.PALETTE) + 1:
        _legend(ax, classes, title)
        return
    points = frame(ax, z)
    # A name that would lie on that of a larger class moves up or down.
    cell, taken = np.ptp(points, axis=0)[:2].max() * _NAME_CELL, np.empty((0, 2))
    for code in pd.Series(classes.codes).value_counts().index:
        members = points[classes.codes == code]
        place = members[
            np.linalg.norm(members - np.median(members, axis=0), axis=1).argmin()
        ].copy()
        spots = [place[:2] + cell * (0, step) for step in (0, 1, -1, 2, -2, 3, -3)]
        place[:2] = next(
            (s for s in spots if (abs(taken - s) >= 0.99 * cell).any(axis=1).all()), spots[0]
        )
        taken = np.vstack([taken, place[:2]])
        name = classes.names[code]
        write(ax, place, name if len(name) <= 20 else f"{name[:19]}…", classes.colors[code], size=6)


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
    )
    # Set afterwards, since matplotlib hides names that start with _ and typesets those with $.
    for text, name in zip(legend.get_texts(), classes.names, strict=True):
        text.set(text=name if len(name) <= 32 else f"{name[:31]}…", parse_math=False)
    legend.get_title().set_parse_math(False)


def check_rows(name: str, values: ArrayLike, z: ArrayLike) -> None:
    if np.shape(values) != np.shape(z)[:1]:
        raise InputError(
            f"{name} must have one value for each row of z, so shape {np.shape(z)[:1]}, "
            f"not {np.shape(values)}."
        )
