"""Labels of rows, as numbers or text. -1, None and NaN mark rows that have none."""

import numbers
from typing import Any, NamedTuple

import numpy as np

from jlpae._support.errors import InputError


class Classes(NamedTuple):
    codes: np.ndarray  # (n,), places in `names`, or -1
    names: np.ndarray  # of objects, in the order in which they first come


def as_classes(labels: Any, n_rows: int, name: str = "y") -> Classes:
    values = np.asarray(labels, object)
    if values.shape not in [(n_rows,), (n_rows, 1)]:
        raise InputError(
            f"{name} must hold a label for each of the {n_rows} rows, not shape {values.shape}."
        )
    known: dict[Any, int] = {}
    codes = [-1 if _is_missing(v) else known.setdefault(v, len(known)) for v in values.ravel()]
    is_continuous = any(isinstance(v, numbers.Real) and v % 1 for v in known)
    if is_continuous and len(known) > n_rows / 2:
        raise InputError(
            f"{name} must hold classes, but nearly every row has a number of its own. "
            "Cut it into bins first."
        )
    return Classes(np.array(codes), np.array(list(known), object))


def _is_missing(value: Any) -> bool:
    is_itself = value == value  # NaN is not, and pandas' NA does not say
    if value is None or not isinstance(is_itself, bool | np.bool_) or not is_itself:
        return True
    return value in (-1, "-1")  # NumPy makes -1 into text in an array of text
