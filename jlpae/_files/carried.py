"""Carried columns. Each gets a type only if that gives every cell back as it was."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from jlpae._files.names import unique


def tidy(carried: pd.DataFrame, *, exact: bool = False) -> pd.DataFrame:
    """Unless `exact`, the format has no whole numbers of its own, and whole floats become such."""
    columns = [_tidy_column(column, exact=exact) for _, column in carried.items()]
    return pd.concat(columns, axis=1, keys=unique(carried.columns)) if columns else carried


def typed_if_exact(column: pd.Series) -> pd.Series:
    """A column of text as numbers, if those are written in just the same way: not 007 or 1.50."""
    texts = column.dropna().tolist()
    for kind, dtype in [(int, "Int64"), (float, float)]:
        try:
            if texts and all(repr(kind(text)) == text != "nan" for text in texts):
                cells = [kind(cell) if isinstance(cell, str) else None for cell in column]
                return pd.Series(pd.array(cells, dtype), column.index, name=column.name).astype(
                    dtype
                )
        except (ValueError, OverflowError, TypeError):
            continue
    return column


def stacked(parts: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """One under the other. A column whose type differs between them becomes text."""
    kinds: dict[str, set[str]] = {}
    for part in parts:
        for name, dtype in part.dtypes.items():
            kinds.setdefault(name, set()).add(dtype.kind)
    mixed = {name: object for name, found in kinds.items() if len(found) > 1}
    return pd.concat([part.astype({n: object for n in part if n in mixed}) for part in parts])


def _tidy_column(column: pd.Series, *, exact: bool) -> pd.Series:
    if column.dtype.kind in "iu":  # nullable, so that a gap cannot make them floats later
        return column.astype("UInt64" if column.dtype.name.lower() == "uint64" else "Int64")
    if column.dtype.kind == "f" and not exact:
        numbers = column.dropna()
        is_whole = ((numbers.abs() < 2**53) & (numbers == numbers.round())).all()
        return column.astype("Int64") if is_whole else column
    if column.dtype.kind != "O" or isinstance(column.dtype, pd.CategoricalDtype):
        return column
    return column.astype(object).map(_as_text, na_action="ignore")


def _as_text(cell: Any) -> str:
    return cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)
