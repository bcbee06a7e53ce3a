"""Finding the table in a sheet of cells: past titles and notes, with or without a header."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jlpae._files.numbers import Kind, decimal_mark, kind_of, mostly_numbers, to_number
from jlpae._files.table import Request, listing
from jlpae._support.errors import InputError

Row = Sequence[Any]
HEAD_ROWS = 200  # the layout is judged on this many rows
_TOTALS = {"total", "totals", "grand total", "sum", "summe", "gesamt", "average", "mean"}


class Layout(NamedTuple):
    header: list[str] | None
    start: int  # the index of the first row of data
    decimal: str | None  # the mark that the numbers prove, if any


def find_layout(rows: Sequence[Row], source: object, request: Request) -> Layout:
    """Judge the first rows of a sheet. Blank cells are empty strings."""
    filled = [i for i, row in enumerate(rows) if filled_width(row)]
    if not filled:
        raise InputError(f"{source} is empty.")
    body = [rows[i] for i in filled[len(filled) // 2 :]]
    width = max(map(filled_width, body))
    numeric = [j for j in range(width) if mostly_numbers(_cells(body, [j]))]
    header_at, start = _find_header(rows, filled, numeric or list(range(width)), source, request)
    if skipped := [i + 1 for i in filled if i < start and i != header_at]:
        request.say(f"{source}: skipped as a title, notes or units: row {listing(skipped)}.")
    header = None if header_at is None else [_name(cell) for cell in rows[header_at]]
    return Layout(header, start, decimal_mark(_cells(rows[start:], numeric)))


def trim(frame: pd.DataFrame, source: object, request: Request) -> pd.DataFrame:
    """Drop a sheet's empty rows, its unnamed empty columns and a closing row of totals."""
    present = frame.notna().to_numpy()
    kept = present.any(axis=0) | (frame.columns != "")
    frame = frame.loc[present.any(axis=1), kept]
    if len(frame) > 2 and _is_totals(frame):
        request.say(f"{source}: skipped as totals: row {frame.index[-1][1]}.")
        return frame.iloc[:-1]
    return frame


def filled_width(row: Row) -> int:
    """The length of a row without its blank end."""
    return next((j for j in range(len(row), 0, -1) if str(row[j - 1]).strip()), 0)


def _find_header(
    rows: Sequence[Row], filled: list[int], numeric: list[int], source: object, request: Request
) -> tuple[int | None, int]:
    """The index of the header, if there is one, and that of the first row of data."""
    counts = {i: _count(rows[i], numeric) for i in filled}
    half = len(numeric) / 2
    first_data = next((i for i, (n, words) in counts.items() if n > words and n >= half), None)
    if first_data is None:  # no numbers at all, which the choice of columns will report
        return filled[0], filled[0] + 1
    above = [i for i in filled if i < first_data]
    if wordy := [i for i in above if counts[i][1] >= max(counts[i][0], half)]:
        # Names differ from each other more than the titles above or the units below them do.
        best = max(
            wordy, key=lambda i: (_distinct_words(rows[i]), _is_last_block(i, filled, wordy))
        )
        if request.header is False:
            return None, best
        return best, max(i for i in wordy if i == best or not counts[i][0]) + 1
    first = next((i for i in above if not _is_title(rows[i], rows[first_data])), first_data)
    has_header = request.header
    if has_header is None:
        below = [rows[i] for i in filled if i > first]
        has_header = _numbers_are_names(rows[first], below, numeric)
    if has_header is None:
        raise InputError(
            f"{source}, row {first + 1} ({listing(rows[first], 6)}) could be the columns' names "
            "or data. Pass --header or --no-header to say."
        )
    return (first, first + 1) if has_header else (None, first)


def _numbers_are_names(row: Row, below: list[Row], numeric: list[int]) -> bool | None:
    """Whether a row is a header such as 0, 1, 2, or years or wavelengths; None if in doubt."""
    columns = [j for j in numeric if j < len(row) and kind_of(row[j]) is Kind.NUMBER]
    has_words = _count(row, numeric)[1] > 0
    first, *rest = (_values(each, columns) for each in [row, *below])
    if not rest or not _is_series(first) or np.mean([_is_series(each) for each in rest]) > 0.2:
        return None if has_words else False
    others = np.array(rest)
    blends_in = (
        np.all(others % 1 == 0) and others.min() <= first.min() <= first.max() <= others.max()
    )
    if has_words or not str(row[0]).strip() or len(first) >= 6:
        return True
    if len(first) == 2 and first.tolist() != [0, 1]:
        return False
    return None if blends_in or (first[0] not in (0, 1) and first[0] < 100) else True


def _is_series(values: np.ndarray) -> bool:
    steps = np.diff(values)
    if len(values) >= 10:  # chance puts this many in order once in a million rows
        return bool(np.all(steps > 0) or np.all(steps < 0))
    even = len(steps) > 0 and steps[0] > 0 and np.all(steps == steps[0])
    return bool(even and np.all(values % 1 == 0))


def _values(row: Row, columns: list[int]) -> np.ndarray:
    cells = [row[j] if j < len(row) else "" for j in columns]
    values = np.array([to_number(cell, decimal_mark([cell]) or ".") for cell in cells], float)
    return np.where(np.isfinite(values), values, np.nan)


def _is_last_block(index: int, filled: list[int], wordy: list[int]) -> bool:
    """Whether no blank row parts this row from the last wordy one."""
    return all(i in filled for i in range(index, wordy[-1]))


def _is_title(row: Row, data: Row) -> bool:
    return _distinct_words(row) > 0 and filled_width(row) < filled_width(data) and _is_label(row)


def _is_label(row: Row) -> bool:
    """Whether a row is a line of text, or a key and its value."""
    return filled_width(row) <= 2 or str(row[0]).startswith("#") or not _count(row, None)[0]


def _is_totals(frame: pd.DataFrame) -> bool:
    for j, cell in enumerate(frame.iloc[-1].tolist()):
        if isinstance(cell, str) and cell.strip(" :").lower() in _TOTALS:
            return bool((frame.iloc[:, j] == cell).sum() == 1)  # else it is a category
    return False


def _count(row: Row, columns: list[int] | None) -> tuple[int, int]:
    """How many of a row's cells in `columns` are numbers, and how many are words."""
    kinds = [kind_of(cell) for cell in (row if columns is None else _cells([row], columns))]
    return kinds.count(Kind.NUMBER), kinds.count(Kind.WORD)


def _distinct_words(row: Row) -> int:
    return len({cell for cell in row if kind_of(cell) is Kind.WORD})


def _cells(rows: Sequence[Row], columns: list[int]) -> list[Any]:
    return [row[j] for row in rows for j in columns if j < len(row)]


def _name(cell: Any) -> str:
    return " ".join(str(cell).split())
