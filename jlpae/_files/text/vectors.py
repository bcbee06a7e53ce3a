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


def spread_vectors(
    frame: pd.DataFrame, n_others: int, request: Request
) -> tuple[pd.DataFrame, dict[str, str]]:
    """The frame with v_0, v_1, ... in place of a column v of vectors, and the v of each."""
    asked, excluded = (
        " ".join([*request.columns, *(request.names or ())]),
        ",".join(request.exclude),
    )
    parts, origins = {}, {}
    for name in frame.columns[[dtype.kind == "O" for dtype in frame.dtypes]]:
        # Beside more columns of plain numbers than it is long, text is a remark like any other.
        is_wanted = name in asked if asked else name not in excluded.split(",")
        vectors = _vectors(frame[name], 0 if asked else n_others + 1) if is_wanted else None
        if vectors is not None:
            parts[name] = pd.DataFrame(vectors, frame.index, copy=False).add_prefix(f"{name}_")
            origins |= dict.fromkeys(parts[name], name)
    others = frame.drop(columns=[*parts, *origins], errors="ignore")
    return pd.concat([others, *parts.values()], axis=1) if parts else frame, origins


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


def _vectors(column: pd.Series, least_text_length: int) -> np.ndarray | None:
    """The vectors (n, length) of a column, if it holds any. Gaps become NaN."""
    head = column.dropna().head(_JUDGED_CELLS).tolist()
    judged = [vector for cell in head if (vector := parse_vector(cell)) is not None]
    lengths = [len(vector) for vector in judged] or [0]
    length = statistics.mode(lengths)
    least = max(least_text_length, 2) if judged and isinstance(head[0], str) else 1
    if length < least or lengths.count(length) < 0.8 * len(head):
        return None
    vectors = np.full((len(column), length), np.nan, np.result_type(judged[0], np.float32))
    for i in np.flatnonzero(column.notna()):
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
