"""The map's data, as the page's script takes it. All colours are chosen here."""

import base64
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import to_hex

from jlpae._report.content import Report
from jlpae.plot import _style

_SHADES = 24


def describe_points(report: Report) -> dict[str, Any]:
    points, axes = _style.plane(report.z)
    columns = {str(name): column for name, column in report.carried.items()}
    stretch = _style.log_stretch(report.stretch)
    colorings = [
        {
            "name": "nothing",
            "codes": _pack(np.zeros(len(points)), "u1"),
            "colors": _style.PALETTE[:1],
        },
        *(_by_column(name, column) for name, column in columns.items()),
        _ramp("distortion: stretch", stretch, "coolwarm", (-2, 2), list(_style.STRETCH_TICKS)),
        _ramp("distortion: false neighbours", report.false_neighbors, "viridis", (0, 1)),
    ]
    details = [*columns.items(), ("stretch", report.stretch.round(2))]
    details.append(("false neighbours", report.false_neighbors.round(2)))
    limits = _style.color_range(report.scores)
    colorings.append(_ramp("novelty", report.scores, "viridis_r", limits, ["novel", "typical"]))
    details.append(("score", report.scores))
    return {
        "x": _pack(points[:, 0], "<f8"),
        "y": _pack(points[:, 1], "<f8"),
        "axes": axes,
        "equalAxes": report.z.shape[1] > 1,
        "rows": _pack(report.carried.index.get_level_values(-1), "<i4"),
        "colorings": colorings,
        "first": _first_coloring(colorings, report.label),
        "details": [_detail(name, values) for name, values in details],
    }


def _first_coloring(colorings: list[dict[str, Any]], label: str | None) -> int:
    names = [coloring["name"] for coloring in colorings]
    return names.index(label, 1) if label in names[1:] else 0


def _by_column(name: str, column: pd.Series) -> dict[str, Any]:
    if column.dtype.kind == "M" and column.notna().any():
        days = ((column - column.min()) / pd.Timedelta(days=1)).to_numpy(float)
        ends = [str(column.min().date()), str(column.max().date())]
        return _ramp(name, days, "viridis", (0, np.nanmax(days)), ends)
    if (classes := _style.classes(column)) is None:
        values = _style.as_numbers(column)
        return _ramp(name, values, "viridis", _style.color_range(values))
    codes = _pack(classes.codes, "u1")
    return {"name": name, "codes": codes, "colors": classes.colors, "classes": classes.names}


def _ramp(
    name: str,
    values: np.ndarray,
    colormap: str,
    limits: tuple[float, float],
    ticks: list[str] | None = None,
) -> dict[str, Any]:
    """Numbers in a few shades, since a few groups draw much faster than a colour a point."""
    shades = np.digitize(values, np.linspace(*limits, _SHADES + 1)[1:-1])
    colors = [to_hex(color) for color in colormaps[colormap](np.linspace(0, 1, _SHADES))]
    return {
        "name": name,
        "codes": _pack(np.where(np.isnan(values), _SHADES, shades), "u1"),
        "colors": [*colors, "#ececec"],
        "ticks": ticks or [f"{tick:.4g}" for tick in np.linspace(*limits, 3)],
    }


def _detail(name: str, values: Any) -> dict[str, Any]:
    """A column for the tooltip: its distinct texts, and which of them each row has (-1: none)."""
    codes, distinct = pd.Series(values).factorize()
    texts = [f"{v:.6g}" if isinstance(v, float) else str(v) for v in distinct.tolist()]
    return {"name": name, "codes": _pack(codes, "<i4"), "texts": texts}


def _pack(values: Any, dtype: str) -> str:
    return base64.b64encode(np.asarray(values).astype(dtype).tobytes()).decode()
