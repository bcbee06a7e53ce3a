"""A path over the map between two rows, or between the centres of two classes."""

from typing import Any

import numpy as np

from jlpae._data.categories import as_classes
from jlpae._geometry.paths import NoPathError, central_row, shortest_path
from jlpae._lpae.parameters import Parameters
from jlpae._support.errors import InputError, check_integer, warn


def find_path(
    z: np.ndarray,
    ends: dict[str, Any],
    labels: Any,
    row_names: Any,
    used: Parameters,
    *,
    straight: bool,
    cross_gaps: bool | None,
) -> np.ndarray:
    """The rows that it passes through. `ends` holds "start" and "end", as the user gave them."""
    if labels is None:
        start, end = (_named_row(name, row, len(z), row_names) for name, row in ends.items())
    else:
        start, end = (_class_centre(name, label, z, labels) for name, label in ends.items())
    if straight:
        return np.array([start, end])
    path, n_gaps = shortest_path(z, start, end, used.n_neighbors, used.settings.delta)
    first = f"{'rows' if labels is None else 'the classes'} {ends['start']}"
    if n_gaps and cross_gaps is None:
        warn(
            f"The path between {first} and {ends['end']} crosses {n_gaps} gap(s) of the map, where "
            "the decoder has seen no data."
        )
    elif n_gaps and not cross_gaps:
        raise NoPathError(first, ends["end"])
    return path


def _named_row(name: str, row: Any, n_rows: int, row_names: Any) -> int:
    if isinstance(row, str) and row_names is not None:
        matches = np.flatnonzero(np.asarray(row_names, object) == row)
        if len(matches) != 1:
            raise InputError(f"{name}={row!r} must name one row, but it names {len(matches)}.")
        return int(matches[0])
    check_integer(name, row, minimum=0)
    if row >= n_rows:
        raise InputError(f"{name}={row}, but the rows go from 0 to {n_rows - 1}.")
    return int(row)


def _class_centre(name: str, label: Any, z: np.ndarray, labels: Any) -> int:
    codes, names = as_classes(labels, len(z), "labels")
    if label not in names.tolist():
        raise InputError(f"{name}={label!r} is not among the labels, such as {names[:5].tolist()}.")
    return central_row(z, codes == names.tolist().index(label))
