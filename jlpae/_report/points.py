"""The map's rows, as the page's script takes them. All colours are chosen here."""

import base64
import contextlib
import json
import zlib
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import to_hex

from jlpae._data.rows import affordable_rows, sample_indices
from jlpae._report.rows import Rows
from jlpae.metrics._scores import trust_groups
from jlpae.plot import _style

_MOST_ROWS, _MOST_VALUES, _MOST_BYTES = 200_000, 4_000_000, 49_000_000
_TOP_FEATURES = 10
_RAMPS, _SHADES = ("viridis", "coolwarm"), np.linspace(0, 1, 64)
_LEAST_CLASS = 5  # the means of fewer rows would give their values away


def describe_points(data: Rows, columns: pd.DataFrame, label: str | None, features: bool) -> str:
    """JSON of a seeded sample of the rows: all of them, if the page has room."""
    count = min(_MOST_ROWS, int(_MOST_VALUES / data.width)) if features else _MOST_ROWS
    index = sample_indices(len(data.all), count, 0)
    z, measures = _measure(data, index)
    while True:
        found = _describe(data, index, z, columns.iloc[index], features)
        found |= {"label": label, "measures": [_pack(values) for values in measures]}
        # Without a literal <, no text can close the script element.
        text = json.dumps(found, allow_nan=False).replace("<", "\\u003c")
        if len(text) <= _MOST_BYTES or len(index) == 1:
            return text
        kept = sample_indices(len(z), max(int(0.9 * len(z) * _MOST_BYTES / len(text)), 1), 0)
        index, z, measures = index[kept], z[kept], measures[:, kept]


def _measure(data: Rows, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows' places, and their trust, stretch and score. Few are held at a time."""
    z, measures = np.empty((len(index), data.model.n_components)), np.empty((3, len(index)), "f4")
    for group in trust_groups(len(index), most=affordable_rows(data.batched, len(index))):
        z[group], found = data.ask("transform", index[group]), data.ask("distortion", index[group])
        measures[:, group] = found.trust, found.stretch, data.ask("score_samples", index[group])
    return z, measures


def _describe(
    data: Rows, index: np.ndarray, z: np.ndarray, columns: pd.DataFrame, features: bool
) -> dict[str, Any]:
    plane, some = _style.plane(z), data.affordable(np.arange(len(index)))
    classes = {n: None if c.dtype.kind == "M" else _style.classes(c) for n, c in columns.items()}
    described = {name: _column(name, columns[name], classes[name]) for name in classes}
    if not features and (codes := {name: c.codes[some] for name, c in classes.items() if c}):
        tops = data.top_features(index[some], list(codes.values()), _TOP_FEATURES)
        for name, top in zip(codes, tops, strict=True):
            sizes = np.bincount(codes[name])
            is_large = np.minimum(sizes, len(some) - sizes) >= _LEAST_CLASS
            described[name]["top"] = [best if is_large[g] else [] for g, best in enumerate(top)]
    ids = columns.index.get_level_values(-1).to_series()
    axes = pd.DataFrame(plane.points, columns=plane.names)
    return {
        "totalRows": len(data.all),
        "contrastedRows": len(some),
        "dimensions": z.shape[1],
        "axes": [_column(name, axis, None) for name, axis in axes.items()],
        "box": plane.box.tolist(),
        "ids": _column(str(ids.name or "row"), ids, None),
        "columns": list(described.values()),
        "features": _features(data, index) if features else None,
        "byBatch": bool(np.ptp(data.batch)),
        "logCounts": bool(data.model.normalize_counts_),
        "ramps": {name: [*map(to_hex, colormaps[name](_SHADES))] for name in _RAMPS},
        "plain": _style.PALETTE[0],
    }


def _column(name: str, column: pd.Series, classes: _style.Classes | None) -> dict[str, Any]:
    """`values` are numbers, or the codes of classes. `texts` are what numbers cannot say."""
    found: dict[str, Any] = {"name": name}
    if column.dtype.kind == "M":
        found["values"] = _pack((column - column.min()).dt.total_seconds())
        found["ticks"] = [str(end)[:10] for end in (column.min(), column.max())]
    elif classes:
        found.update(values=_pack(classes.codes), classes=classes.names, colors=classes.colors)
    else:
        with contextlib.suppress(ValueError, TypeError):  # an index may hold anything
            found["values"] = _pack(_style.as_numbers(column))
    is_plain = column.dtype == float or (column.dtype == int and column.abs().max() < 2**53)
    if classes or not is_plain:
        codes, distinct = column.astype("string").factorize()
        found |= {"codes": _pack(codes, "<i4"), "texts": distinct.tolist()}
    return found


def _features(data: Rows, index: np.ndarray) -> dict[str, Any]:
    """Each feature's values other than 0 in rising order, from which the page reads their ranks."""
    values = data.features(index)
    order = np.lexsort((values.data, values.tocoo().col))
    starts, rows, cells = values.indptr, values.indices[order], values.data[order]
    arrays = {"starts": _pack(starts, "<i4"), "rows": _pack(rows, "<i4"), "values": _pack(cells)}
    return {"names": data.names, "batches": _pack(data.batch[index], "<i4"), **arrays}


def _pack(values: Any, dtype: str = "<f8") -> dict[str, str]:
    packed = zlib.compress(np.asarray(values, dtype).tobytes(), level=3)
    return {"dtype": dtype, "packed": base64.b64encode(packed).decode()}
