"""Sheets of images."""

import math
from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from jlpae._support.errors import InputError, check_integer
from jlpae.plot import _style


def images(
    images: ArrayLike | Mapping[str, ArrayLike],
    *,
    n_columns: int = 16,
    figure: Figure | None = None,
) -> Figure:
    """Draw images side by side, such as samples, or data above its reconstructions.

    Parameters
    ----------
    images : array (n, height, width[, 1 or 3]), or a mapping of titles to such arrays
        Values run from 0 to 1, or to 255, unless the first array shows another range.
    n_columns : int
        Images in a line.
    """
    check_integer("n_columns", n_columns)
    given = images if isinstance(images, Mapping) else {"": images}
    groups = {title: np.asarray(group, float) for title, group in given.items()}
    for shape in [group.shape for group in groups.values()] or [(0,)]:
        if 0 in shape or len(shape) < 3 or shape[3:] not in ((), (1,), (3,)):
            raise InputError(f"images must have shape (n, height, width, 1 or 3), not {shape}.")
    low, high = _value_range(next(iter(groups.values())))
    sheets = [_tile((group - low) / (high - low), n_columns) for group in groups.values()]
    width = max(3, 0.7 * min(n_columns, max(map(len, groups.values()))))
    heights = [width * sheet.shape[0] / sheet.shape[1] for sheet in sheets]
    figure = _style.new_figure(figure, (width, sum(heights) + 0.35 * len(sheets)))
    axes = figure.subplots(len(sheets), squeeze=False, height_ratios=heights)[:, 0]
    for ax, title, sheet in zip(axes, groups, sheets, strict=True):
        ax.imshow(sheet, interpolation="nearest")
        ax.set_title(title, loc="left", fontsize="medium", parse_math=False)
        ax.set_axis_off()
    return figure


def _value_range(group: np.ndarray) -> tuple[float, float]:
    """The usual range that the pixels fill; decoders overshoot it a little."""
    low, high = np.nanpercentile(group, [1, 99])
    for top in (1, 255):
        if low >= -0.25 * top and 0.25 * top < high <= 1.25 * top:
            return 0, top
    low, high = np.nanmin(group), np.nanmax(group)
    return low, high if high > low else low + 1


def _tile(group: np.ndarray, n_columns: int) -> np.ndarray:
    n, height, width = group.shape[:3]
    n_columns = min(n_columns, n)
    gap = math.ceil(width / 16)
    sheet = np.ones((math.ceil(n / n_columns) * (height + gap), n_columns * (width + gap), 3))
    for index, image in enumerate(np.clip(group, 0, 1).reshape(n, height, width, -1)):
        top, left = np.multiply(divmod(index, n_columns), (height + gap, width + gap))
        sheet[top : top + height, left : left + width] = image
    return sheet[:-gap, :-gap]
