"""Finding the table in a sheet of cells: past titles and notes, with or without a header."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jlpae._files.table import Request, listing
from jlpae._files.text.numbers import DASHES, decimal_mark, kind_of, mostly_numbers, to_number
from jlpae._support.errors import InputError

Row = Sequence[Any]
_YEARS = (1800, 2100)
_LEAST_ROWS = 5  # under a row, for it to stand out from
_LONG_SERIES = 10  # chance puts this many numbers in order once in a million rows
_SHORT_SERIES = 5  # and this many in rising order once in 120
# The third row of Orange's tables says which columns are no features.
_ORANGE_FLAGS = {"class", "meta", "ignore", "weight", "c", "m", "i", "w"}


class Header(NamedTuple):
    names: list[str] | None
    start: int  # the index of the first row of data
    decimal: str | None  # the mark that the numbers prove, if any
    flagged: list[str]  # the columns that the header says are no features


def find_header(
    rows: Sequence[Row], source: object, request: Request, numbers: Sequence[int] | None = None
) -> Header:
    """Judge the first rows of a sheet, which have these `numbers`. Blank cells are ""."""
    numbers = numbers or range(1, len(rows) + 1)
    filled = [i for i, row in enumerate(rows) if filled_width(row)]
    if not filled:
        raise InputError(f"{source} is empty.")
    body = [rows[i] for i in filled[len(filled) // 2 :]]
    width = max(map(filled_width, body))
    numeric = [j for j in range(width) if mostly_numbers(_cells(body, [j]))]
    header_at, start = _header_and_start(
        rows, filled, numeric or list(range(width)), source, request
    )
    header = None if header_at is None else [" ".join(str(c).split()) for c in rows[header_at]]
    flagged = []
    if header and header_at is not None and numeric and start < filled[-1]:
        words = [str(cell).strip() for cell in rows[start]]
        if start == header_at + 2 and any(words) and set(words) <= {"", *_ORANGE_FLAGS}:
            start, flagged = start + 1, [n for n, word in zip(header, words, strict=False) if word]
        elif _is_units(rows[start], numeric):
            start += 1
    if skipped := [numbers[i] for i in filled if i < start and i != header_at]:
        request.say(f"{source}: skipped as a title, notes or units: row {listing(skipped)}.")
    return Header(header, start, decimal_mark(_cells(rows[start:], numeric)), flagged)


def filled_width(row: Row) -> int:
    """The length of a row without its blank end."""
    return next((j for j in range(len(row), 0, -1) if str(row[j - 1]).strip()), 0)


def _header_and_start(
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
        last_blank = max(set(range(wordy[-1])).difference(filled), default=-1)
        words = {i: {cell for cell in rows[i] if kind_of(cell) == "word"} for i in wordy}
        best = max(wordy, key=lambda i: (len(words[i]), i > last_blank))
        if request.header is False:
            return None, best
        return best, max(i for i in wordy if i == best or not counts[i][0]) + 1
    first = next((i for i in above if not _is_title(rows[i], rows[first_data])), first_data)
    judged = _numbers_are_names(rows[first], [rows[i] for i in filled if i > first], numeric)
    answers = [request.header, judged, request.hints.get("header")]
    if (has_header := next((answer for answer in answers if answer is not None), None)) is None:
        raise InputError(
            f"{source}, row {first + 1} ({listing(rows[first], 6)}) could be the columns' names "
            "or data. Pass --header or --no-header to say."
        )
    return (first, first + 1) if has_header else (None, first)


def _numbers_are_names(row: Row, below: list[Row], numeric: list[int]) -> bool | None:
    """Whether a row is a header such as 0, 1, 2, or years or wavelengths; None if in doubt."""
    columns = [j for j in numeric if j < len(row) and kind_of(row[j]) == "number"]
    has_words = _count(row, numeric)[1] > 0
    first, *rest = (_values(each, columns) for each in [row, *below])
    if not rest or not columns or len(set(first)) < len(first):
        return None if has_words else False
    others = np.array(rest)
    known = others[np.isfinite(others)]
    if not len(known):
        return None
    blends_in = np.all(known % 1 == 0) and np.all(_is_within(first, others.ravel(), margin=0))
    has_corner = has_words or not str(row[0]).strip()
    if any(test(first) and np.mean([*map(test, rest)]) <= 0.2 for test in (_is_series, _is_grid)):
        if has_corner or (len(first) >= _LONG_SERIES and first[0] == 0):
            return True
        if len(first) > 2 or first[0] == 0:
            return None if blends_in or (len(first) < 6 and 1 < first[0] < 100) else True
    is_whole = all(re.fullmatch(r"\d+", str(row[j]).strip()) for j in columns)
    are_years = is_whole and _YEARS[0] <= first.min() and first.max() <= _YEARS[1]
    is_ordered = _rises(first) or _rises(-first)
    if len(rest) >= _LEAST_ROWS:
        is_outside = not _is_within(first, others, margin=1).any()
        if is_whole and (is_outside or (np.mean(known % 1 == 0) < 0.1 and first.any())):
            return True if is_ordered and (are_years or np.any(known % 1)) else None
        if is_outside and is_ordered and len(first) > 2:
            return True if has_corner else None
        if len(first) >= _SHORT_SERIES and _rises(first) and not any(map(_rises, rest)):
            return None
    are_rare_years = are_years and np.mean((_YEARS[0] <= known) & (known <= _YEARS[1])) < 0.3
    return None if has_words or (is_ordered and are_rare_years) else False


def _is_within(values: np.ndarray, others: np.ndarray, *, margin: float) -> np.ndarray:
    """Whether each lies in the range of `others`, or within `margin` times that range of it."""
    low, high = np.fmin.reduce(others), np.fmax.reduce(others)
    return (low - margin * (high - low) <= values) & (values <= high + margin * (high - low))


def _is_units(row: Row, numeric: list[int]) -> bool:
    """A row under the header with no number, and with no name that would make it a row of gaps."""
    cells = [str(cell).strip().lower() for cell in row]
    n_numbers, n_words = _count(row, numeric)
    is_nameless = all(
        j in numeric or cell in ("", *DASHES, "unit", "units") for j, cell in enumerate(cells)
    )
    has_dashes = any(cell in DASHES for cell in _cells([cells], numeric))
    return not n_numbers and (n_words > 0 or has_dashes) and is_nameless


def _is_series(values: np.ndarray) -> bool:
    if len(values) >= _LONG_SERIES:
        return _rises(values) or _rises(-values)
    steps = np.diff(values)
    even = len(steps) > 0 and steps[0] > 0 and np.all(steps == steps[0])
    return bool(even and np.all(values % 1 == 0))


def _is_grid(values: np.ndarray) -> bool:
    """Even steps, which stand out also among curves that all rise."""
    steps = np.diff(values)
    return len(values) >= _SHORT_SERIES and bool(np.allclose(steps, steps[0], atol=0))


def _rises(values: np.ndarray) -> bool:
    return len(values) > 1 and bool(np.all(np.diff(values) > 0))


def _values(row: Row, columns: list[int]) -> np.ndarray:
    cells = [row[j] if j < len(row) else "" for j in columns]
    values = np.array([to_number(cell, decimal_mark([cell]) or ".") for cell in cells], float)
    return np.where(np.isfinite(values), values, np.nan)


def _is_title(row: Row, data: Row) -> bool:
    """Whether a row is a line of text, or a key and its value."""
    n_numbers, n_words = _count(row, range(len(row)))
    is_label = filled_width(row) <= 2 or str(row[0]).startswith("#") or not n_numbers
    return n_words > 0 and filled_width(row) < filled_width(data) and is_label


def _count(row: Row, columns: Sequence[int]) -> tuple[int, int]:
    """How many of a row's cells in `columns` are numbers, and how many are words."""
    kinds = [kind_of(cell) for cell in _cells([row], columns)]
    return kinds.count("number"), kinds.count("word")


def _cells(rows: Sequence[Row], columns: Sequence[int]) -> list[Any]:
    return [row[j] for row in rows for j in columns if j < len(row)]
