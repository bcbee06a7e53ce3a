"""Columns that hold a whole vector in each cell, the usual home of embeddings."""

import contextlib
import re
import statistics
from typing import Any

import numpy as np
import pandas as pd

from jlpae._files.table import Request, place
from jlpae._support.errors import InputError

_WRAPPING = re.compile(r"(?s)\s*(?:(?:array|tensor)\()?\s*[\[({]+(.*?)[\])}]+(?:, *dtype=.*\))?\s*")
_NUMPY_SCALAR = re.compile(r"np\.\w+\(|\)")
_LEAST_BARE_LENGTH = 4  # without brackets, fewer numbers may be a date or a phone number
_JUDGED_CELLS = 50


def find_vectors(frame: pd.DataFrame, n_others: int, request: Request) -> dict[str, pd.DataFrame]:
    """For each column v of vectors, the columns v_0, v_1, ..."""
    asked, found = " ".join([*request.columns, *(request.names or ())]), {}
    for name in frame.columns[[dtype.kind == "O" for dtype in frame.dtypes]]:
        # Beside more columns of plain numbers than it is long, text is a remark like any other.
        least = 0 if name in asked else np.inf if asked else n_others + 1
        is_excluded = name in ",".join(request.exclude).split(",")
        if not is_excluded and (vectors := _vectors(frame[name], least)) is not None:
            found[name] = pd.DataFrame(vectors, frame.index, copy=False).add_prefix(f"{name}_")
    return found


def parse_vector(cell: Any) -> np.ndarray | None:
    with contextlib.suppress(ValueError, TypeError):
        if isinstance(cell, np.ndarray):  # Parquet's lists and tensors
            flat = np.concatenate(cell) if cell.dtype == object else cell.ravel()
            return flat if flat.dtype.kind in "iuf" else None
        wrapped = _WRAPPING.fullmatch(cell)
        inside = _NUMPY_SCALAR.sub("", wrapped[1]).replace("...", "") if wrapped else cell
        words = re.sub("[,;|]", " ", inside).split()
        if wrapped or (len(words) >= _LEAST_BARE_LENGTH and "." in cell):
            return np.array(words, float)
    return None


def _vectors(column: pd.Series, least_text_length: float) -> np.ndarray | None:
    """The vectors (n, length) of a column, if it holds any. Gaps become NaN."""
    head = column.dropna().head(_JUDGED_CELLS).tolist()
    judged = [vector for cell in head if (vector := parse_vector(cell)) is not None]
    lengths = [len(vector) for vector in judged] or [0]
    length = statistics.mode(lengths)
    least = max(least_text_length, 2) if judged and isinstance(head[0], str) else 1
    if length < least or lengths.count(length) < 0.8 * len(head):
        return None
    vectors = np.full((len(column), length), np.nan, np.result_type(judged[0], np.float32))
    for i in np.flatnonzero(column.notna()).tolist():
        vector = parse_vector(cell := column.array[i])
        is_cut = isinstance(cell, str) and "..." in cell
        if vector is not None and len(vector) == length and not is_cut:
            vectors[i] = vector
        elif str(cell).strip() not in ("", "[]"):
            raise InputError(
                f"{place(column.index, i, column.name)}: {str(cell)[:40]!r} "
                + ("was cut short with '...'" if is_cut else f"is not a vector of {length} numbers")
                + ". Save it whole, or leave the column out with --exclude."
            )
    return vectors
