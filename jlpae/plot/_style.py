"""What all plots and the report are made of: positions, colours, axes, dots and names."""

import colorsys
import contextlib
import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cbook import normalize_kwargs
from matplotlib.collections import PathCollection
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke
from numpy.typing import ArrayLike
from scipy.ndimage import uniform_filter1d

from jlpae._support.errors import InputError

GREY = "#858585"
_TAB20 = [to_hex(colormaps["tab20"](i)) for i in [*range(0, 20, 2), *range(1, 20, 2)]]
PALETTE = [*_TAB20[:7], "#f2c500", *_TAB20[8:17], "#00a383", *_TAB20[18:]]  # grey means "other"
MOST_CLASSES = 200
_ROWS_OF_A_CLASS = 3  # with fewer on average, they are names of rows
_WILD = 5  # times as far from the middle of the map as 99% of the rows
_NAME_SIZE, _LINE_HEIGHT, _LETTER_WIDTH = 6, 7.5, 3.7  # in points
_LEGEND_LINES = len(PALETTE) + 1  # nobody can match more colours with a legend


class Plane(NamedTuple):
    """A map of any dimension as it is drawn."""

    points: np.ndarray
    names: list[str]  # of the axes
    box: np.ndarray  # two corners around all rows but the wild ones, which are drawn on its edge
    projection: np.ndarray  # takes a step on the map to a step on the plane

    @property
    def shown(self) -> np.ndarray:
        return self.points.clip(*self.box)


class Classes(NamedTuple):
    codes: np.ndarray
    names: list[str]
    colors: list[str]


def new_figure(figure: Figure | None, size: tuple[float, float]) -> Figure:
    """A pyplot figure, which notebooks and `show` know of, unless the caller brings one."""
    if figure is None:
        from matplotlib import pyplot

        return pyplot.figure(figsize=size, layout="constrained")
    figure.set_size_inches(size)
    figure.set_layout_engine("constrained")
    return figure


def new_axes(ax: Axes | None, projection: str | None = None) -> Axes:
    if ax is None:
        ax = new_figure(None, (7, 5.5)).add_subplot(projection=projection)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def plane(z: ArrayLike, most: int = 2) -> Plane:
    """More than `most` dimensions are projected, and one is drawn against the row's number."""
    points = np.asarray(z, float)
    if points.ndim != 2 or not points.size or not np.isfinite(points).all():
        raise InputError(f"z must be a finite array (rows, dimensions). It has {points.shape}.")
    n, dimensions = points.shape
    names, projection = [f"z{i + 1}" for i in range(dimensions)], np.eye(dimensions)
    if dimensions > most:
        projection = np.linalg.eigh(np.cov(points[_are_tame(points)].T, ddof=0))[1][:, [-1, -2]]
        points = (points - points[_are_tame(points)].mean(axis=0)) @ projection
        names = [f"principal axis {i} of {dimensions}" for i in (1, 2)]
    tame = _are_tame(points)
    if dimensions == 1:
        points, names = np.column_stack([points, np.arange(1, n + 1)]), ["z1", "row"]
    low, high = points[tame].min(axis=0), points[tame].max(axis=0)
    margin = 0.05 * (high - low) + (high == low)
    return Plane(points, names, np.array([low - margin, high + margin]), projection)


def _are_tame(points: np.ndarray) -> np.ndarray:
    distances = np.linalg.norm(points - np.median(points, axis=0), axis=1)
    reach = np.quantile(distances, 0.99, method="lower")
    return (distances <= _WILD * reach) | (reach == 0)


def classes(labels: ArrayLike, cmap: Any = None) -> Classes | None:
    """Labels as coloured classes, or None if they are numbers that want a colour scale.

    A categorical's unused categories keep their colours, so that two plots can share them.
    """
    column = pd.Series(labels)
    if column.dtype.kind == "O" and not isinstance(column.dtype, pd.CategoricalDtype):
        with contextlib.suppress(ValueError, TypeError):  # a file's numbers may come as text
            numbers = pd.Series(as_numbers(column), column.index)
            column = numbers if numbers.nunique() > len(PALETTE) else column
    counts = column.value_counts()
    if column.dtype.kind in "iuf" and not _are_codes(counts):
        return None
    common = counts.index[: MOST_CLASSES if counts.mean() >= _ROWS_OF_A_CLASS else len(PALETTE)]
    is_ordered = column.dtype.kind in "iuf" or getattr(column.dtype, "ordered", False)
    common = common.sort_values().tolist() if is_ordered else sorted(common.tolist(), key=_natural)
    codes = pd.Index(common, dtype=object).get_indexer(column.astype(object))
    names = [f"{c:.0f}" if isinstance(c, float) and c.is_integer() else str(c) for c in common]
    if (codes < 0).any():
        names.append("other" if len(counts) > len(common) else "missing")
    colors = [*(_color(i, len(common), cmap) for i in range(len(common))), GREY][: len(names)]
    return Classes(np.where(codes < 0, len(common), codes), names, colors)


def as_numbers(labels: ArrayLike) -> np.ndarray:
    """Labels that `classes` turned down."""
    # Not `pd.to_numeric`, which crashes on a hash like 81e3104049863b72.
    return pd.Series(labels).astype(object).to_numpy(na_value=np.nan).astype(float)


def _are_codes(counts: pd.Series) -> bool:
    """A few whole numbers, or more that count up from 0 or 1 without a gap. Not so counts of
    something, which thin out until the largest occurs in just a few rows.
    """
    values, sizes = np.sort(np.asarray(counts.index, float)), counts.sort_index().to_numpy()
    if len(values) > 2 and sizes[-1] <= min(max(5, sizes.sum() / 500), sizes.max() / 4):
        return False
    if len(values) <= len(PALETTE):
        return bool(np.all(values.round() == values))
    is_numbering = values[0] in (-1, 0, 1) and np.all(np.diff(values) == 1)
    return bool(is_numbering and len(values) <= MOST_CLASSES and counts.mean() >= _ROWS_OF_A_CLASS)


def _color(index: int, count: int, cmap: Any) -> str:
    """Past the palette, hues a golden angle apart in three shades."""
    if cmap is not None:
        cmap = colormaps.get_cmap(cmap)
        is_palette = count <= cmap.N <= len(PALETTE)
        return to_hex(cmap(index if is_palette else (index + 0.5) / count))
    if index < len(PALETTE):
        return PALETTE[index]
    return to_hex(colorsys.hls_to_rgb(index * 0.618034 % 1, (0.43, 0.56, 0.7)[index % 3], 0.7))


def _natural(name: object) -> tuple[float, str]:
    return (int(text) if (text := str(name)).isdecimal() else np.inf, text)


def scatter(ax: Axes, plane: Plane, **options: Any) -> Any:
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


def frame(ax: Any, z: ArrayLike, **rows: ArrayLike | None) -> tuple[Any, Plane]:
    """Axes with names and one scale, and the map on them. `rows` hold a value for each row."""
    for name, values in rows.items():
        if values is not None and np.shape(values) != np.shape(z)[:1]:
            raise InputError(
                f"{name} must have one value for each row of z, so shape {np.shape(z)[:1]}, "
                f"not {np.shape(values)}."
            )
    drawn = plane(z, 3 if ax is None or ax.name == "3d" else 2)
    is_solid, has_wild_rows = len(drawn.names) == 3, (drawn.shown != drawn.points).any()
    ax = new_axes(ax, "3d" if is_solid else None)
    if not ax.get_xlabel():
        ax.set(**{f"{axis}label": name for axis, name in zip("xyz", drawn.names, strict=False)})
    if is_solid:
        ax.auto_scale_xyz(*drawn.shown.T)
    elif has_wild_rows:
        ax.set(xlim=drawn.box[:, 0], ylim=drawn.box[:, 1])
    if np.shape(z)[1] > 1:
        ax.set_aspect("equal", adjustable="box" if has_wild_rows or is_solid else "datalim")
    return ax, drawn


def name_classes(ax: Any, points: np.ndarray, classes: Classes, title: str) -> None:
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


def _legend(ax: Axes, classes: Classes, title: str) -> None:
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
