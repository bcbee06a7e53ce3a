"""Columns that hold a whole vector in each cell, the usual home of embeddings."""

import re
import statistics

import numpy as np
import pandas as pd

from jlpae._support.errors import InputError

_WRAPPING = re.compile(
    r"\s*(?:(?:array|tensor)\()?\s*[\[({]+(.*?)[\])}]+(?:, *dtype=.*\))?\s*", re.S
)
_NUMPY_SCALAR = re.compile(r"np\.\w+\(|\)")
_LEAST_BARE_LENGTH = 4  # without brackets, fewer numbers may be a date or a phone number
_JUDGED_CELLS = 50


def vectors_in(column: pd.Series, least_length: int) -> np.ndarray | None:
    """The vectors (n, length) of a located column of text, if it holds any. Gaps become NaN."""
    judged = [_parse(cell) for cell in column.dropna().head(_JUDGED_CELLS)]
    lengths = [0 if vector is None else len(vector) for vector in judged]
    length = statistics.mode(lengths) if lengths else 0
    if length < max(least_length, 2) or lengths.count(length) < 0.8 * len(lengths):
        return None
    vectors = np.full((len(column), length), np.nan)
    for i, cell in enumerate(column):
        if not isinstance(cell, str) or cell.strip() in ("", "[]"):
            continue
        vector = _parse(cell)
        place = "{}, row {}, column {}".format(*column.index[i], column.name)
        if "..." in cell:
            raise InputError(f"{place}: the vector was cut short with '...'. Save it whole.")
        if vector is None or len(vector) != length:
            raise InputError(
                f"{place}: {cell[:40]!r} is not a vector of {length} numbers, as the others are. "
                "Correct it, or leave the column out with --exclude."
            )
        vectors[i] = vector
    return vectors


def is_vector(cell: str) -> bool:
    return _parse(cell) is not None


def _parse(cell: object) -> np.ndarray | None:
    if not isinstance(cell, str):
        return None
    wrapped = _WRAPPING.fullmatch(cell)
    inside = _NUMPY_SCALAR.sub("", wrapped[1]).replace("...", "") if wrapped else cell
    words = re.sub("[,;|]", " ", inside).split()
    if not wrapped and (len(words) < _LEAST_BARE_LENGTH or "." not in cell):
        return None
    try:
        return np.array(words, float)
    except ValueError:
        return None
