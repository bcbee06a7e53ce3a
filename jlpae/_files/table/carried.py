"""Carried columns. Each gets a type only if that gives every cell back as it was."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jlpae._files.table.names import unique


def tidy(carried: pd.DataFrame) -> pd.DataFrame:
    """With unique names, text in place of any object, and integers that can hold a gap."""
    columns = [_tidy_column(column) for _, column in carried.items()]
    return pd.concat(columns, axis=1, keys=unique(carried.columns)) if columns else carried


def whole(column: pd.Series) -> pd.Series:
    """For formats that have no integers of their own: floats become such if all are whole."""
    numbers = column.dropna()
    is_whole = column.dtype.kind == "f" and ((numbers.abs() < 2**53) & (numbers % 1 == 0)).all()
    return column.astype("Int64") if is_whole else column


def typed_if_exact(column: pd.Series) -> pd.Series:
    """A column of text as numbers, if those are written in just the same way: not 007 or 1.50."""
    texts = column.dropna().tolist()
    for kind, dtype in [(int, "Int64"), (float, float)]:
        with contextlib.suppress(ValueError, OverflowError, TypeError):
            if texts and all(repr(kind(text)) == text != "nan" for text in texts):
                cells = [kind(cell) if isinstance(cell, str) else None for cell in column]
                return pd.Series(cells, column.index, dtype, column.name)
    return column


def stacked(parts: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """One under the other. A column whose type differs between them becomes text."""
    kinds = pd.DataFrame([{name: t.kind for name, t in part.dtypes.items()} for part in parts])
    mixed = kinds.columns[kinds.nunique() > 1]
    return pd.concat([part.astype({n: object for n in part if n in mixed}) for part in parts])


def _tidy_column(column: pd.Series) -> pd.Series:
    if column.dtype.kind in "iu":
        return column.astype("UInt64" if column.dtype.name.lower() == "uint64" else "Int64")
    if column.dtype.kind != "O" or isinstance(column.dtype, pd.CategoricalDtype):
        return column
    return column.astype(object).map(_as_text, na_action="ignore")


def _as_text(cell: Any) -> str:
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return str(cell.tolist() if isinstance(cell, np.ndarray) else cell)
