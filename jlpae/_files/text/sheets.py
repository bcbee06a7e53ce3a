"""Finding the table in a sheet of cells: under titles and a header, and above totals and notes."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jlpae._files.table import Request, Sheet, listing
from jlpae._files.text.cells import HEAD_ROWS, decimal_mark, kind_of, to_number

_YEARS = (1800, 2100)
_LEAST_ROWS = 5  # under a row, for it to stand out from
_LONG_SERIES = 10  # chance puts this many numbers in order once in a million rows
_SHORT_SERIES = 5  # and this many in rising order once in 120
# The third row of Orange's tables says which columns are no features.
_ORANGE_FLAGS = {"class", "meta", "ignore", "weight", "c", "m", "i", "w"}
_NO_UNIT = ("-", "--", "–", "—")
_SUMMARY = re.compile(
    r"(grand |sub)?totals?|sum|summe|gesamt|average|avg|mean|median|mittelwert|moyenne|"
    r"std?\.? ?dev(\.|iation)?|standard (deviation|error)|variance|minimum|maximum"
)
# These may also be a name or a code, so they count only after a plain word, or if they add up.
_SHORT = r"sd|std|se|sem|var|min|max|n|count|\d\d%|all|overall|.+ (average|mean|median)"
_MAYBE = re.compile(f"{_SUMMARY.pattern}|{_SHORT}")
_TOTAL = re.compile(r"(sub)?total\b.*|.*\b(sub)?total")
_NOTE = re.compile(r"[#*].*|\W+|.*:.*|(\S+\s+){3,}.*", re.DOTALL)
_STATISTICS = ("sum", "mean", "median", "std", "min", "max", "count")
_LEAST_SUMMED_ROWS = 3
_CHECKED_COLUMNS = 20
_CLOSING_ROWS, _ANY_NAME_ROWS = 20, 6
_kinds = np.vectorize(kind_of, [object])


def find_table(rows: Sequence[list], read_body: Callable[..., Sheet], request: Request) -> Sheet:
    """Judge the first `rows`, whose blank cells are "", and drop what is no data, with a note.

    `read_body(header, start, decimal)` gives the rows from `start` on, under a name for each
    column. It is told the header, if there is one, and the mark that the numbers prove, if any.
    """
    filled = list(itertools.islice((i for i, r in enumerate(rows) if filled_width(r)), HEAD_ROWS))
    if not filled:
        raise request.error("is empty.")
    head = np.full((len(filled), max(len(rows[i]) for i in filled)), "", object)
    for cells, i in zip(head, filled, strict=True):
        cells[: len(rows[i])] = rows[i]
    n_numbers, n_words = _count(head[len(head) // 2 :], axis=0)
    numeric = n_numbers > n_words
    at, first = _header_and_first(head, filled, numeric if numeric.any() else ~numeric, request)
    header = None if at is None else [" ".join(str(cell).split()) for cell in rows[filled[at]]]
    start, flagged = filled[first - 1] + 1 if header else filled[first], []
    if header and numeric.any() and first < len(head) - 1 and start == filled[first]:
        words = [str(cell).strip() for cell in head[first]]
        if first - 2 == at and set(words) <= {"", *_ORANGE_FLAGS}:
            flagged = [name for name, word in zip(header, words, strict=False) if word]
        start += bool(flagged or _is_units(head[first], numeric))
    if skipped := [i + 1 for k, i in enumerate(filled) if i < start and k != at]:
        request.note(f"skipped as a title, notes or units: row {listing(skipped)}.")
    decimal = decimal_mark(head[np.array(filled) >= start][:, numeric].flat)
    sheet = read_body(header, start, decimal)
    frame, names = _data_rows(sheet.values, request, has_header=bool(header)), sheet.names or ()
    kept = [j for j, is_used in frame.notna().any().items() if is_used or names[j]]
    named = [names[j] for j in kept] if header else None
    return sheet._replace(values=frame[kept], names=named, carry=flagged, decimal=decimal)


def filled_width(row: Sequence[Any] | np.ndarray) -> int:
    """The length of a row without its blank end."""
    return next((j for j in range(len(row), 0, -1) if str(row[j - 1]).strip()), 0)


def _header_and_first(
    head: np.ndarray, filled: list[int], numeric: np.ndarray, request: Request
) -> tuple[int | None, int]:
    """Where in `head`, the sheet's rows `filled`, the header is, if any, and the data begins."""
    n_numbers, n_words = _count(head[:, numeric], axis=1)
    if not (is_data := (n_numbers > n_words) & (2 * n_numbers >= numeric.sum())).any():
        return 0, 1  # no numbers at all, which the choice of columns will report
    above = range(data := int(is_data.argmax()))
    if wordy := [i for i in above if n_words[i] >= max(n_numbers[i], numeric.sum() / 2)]:
        # Names differ from each other more than the titles above or the units below them do.
        words = {i: {cell for cell in head[i] if kind_of(cell) == "word"} for i in wordy}
        best = max(wordy, key=lambda i: (len(words[i]), filled[i] - i))  # or follow an empty row
        if request.header is False:
            return None, best
        return best, max(i for i in wordy if i == best or not n_numbers[i]) + 1
    first = next((i for i in above if not _is_title(head[i], head[data])), data)
    judged = _numbers_are_names(head[first:], numeric)
    for has_header in (request.header, judged, request.hints.get("header")):
        if has_header is not None:
            return (first, first + 1) if has_header else (None, first)
    raise request.error(
        f"is unclear: row {filled[first] + 1} ({listing(head[first], 6)}) could be the columns' "
        "names or data. Pass --header or --no-header to say."
    )


def _numbers_are_names(rows: np.ndarray, numeric: np.ndarray) -> bool | None:
    """Whether the first row is a header such as 0, 1, 2, years or wavelengths; None if in doubt."""
    cells = rows[:, numeric & (_kinds(rows[0]) == "number")]
    table = np.array([[to_number(c, decimal_mark([c]) or ".") for c in r] for r in cells], float)
    table[np.isinf(table)] = np.nan
    first, others, n = table[0], table[1:], table.shape[1]
    has_words = "word" in _kinds(rows[0, numeric])
    if not others.size or len(set(first)) < n:
        return None if has_words else False
    if not len(known := others[np.isfinite(others)]):
        return None
    steps, has_corner = np.diff(table), has_words or not str(rows[0, 0]).strip()
    rises, falls = ((sign * steps > 0).all(axis=1) & (n > 1) for sign in (1, -1))
    is_even = np.isclose(steps, steps[:, :1], atol=0).all(axis=1)
    is_series = rises | falls if n >= _LONG_SERIES else rises & is_even & (table % 1 == 0).all(1)
    is_grid = is_even & (n >= _SHORT_SERIES)  # which stands out also among curves that all rise
    if any(sign[0] and sign[1:].mean() <= 0.2 for sign in (is_series, is_grid)):
        if has_corner or (n >= _LONG_SERIES and first[0] == 0):
            return True
        blends_in = np.all((known.min() <= first) & (first <= known.max())) and not any(known % 1)
        if n > 2 or first[0] == 0:
            return None if blends_in or (n < 6 and 1 < first[0] < 100) else True
    is_whole = all(re.fullmatch(r"\d+", str(cell).strip()) for cell in cells[0])
    are_years = is_whole and _YEARS[0] <= first.min() and first.max() <= _YEARS[1]
    is_ordered = rises[0] or falls[0]
    if len(others) >= _LEAST_ROWS:
        low, high = np.fmin.reduce(others), np.fmax.reduce(others)
        is_outside = not np.any((2 * low - high <= first) & (first <= 2 * high - low))
        if is_whole and (is_outside or (np.mean(known % 1 == 0) < 0.1 and first.any())):
            return True if is_ordered and (are_years or any(known % 1)) else None
        if is_outside and is_ordered and n > 2:
            return True if has_corner else None
        if n >= _SHORT_SERIES and rises[0] and not rises[1:].any():
            return None
    are_rare_years = are_years and np.mean((_YEARS[0] <= known) & (known <= _YEARS[1])) < 0.3
    return None if has_words or (is_ordered and are_rare_years) else False


def _is_units(row: np.ndarray, numeric: np.ndarray) -> bool:
    """A row under the header with no number, and with no name that would make it a row of gaps."""
    names, units = ({str(c).strip().lower() for c in row[part]} for part in (~numeric, numeric))
    n_numbers, n_words = _count(row[numeric])
    has_units = n_words or units.intersection(_NO_UNIT)
    return bool(has_units and not n_numbers and names <= {"", "unit", "units", *_NO_UNIT})


def _is_title(row: np.ndarray, data: np.ndarray) -> bool:
    """Whether a row is a line of text, or a key and its value."""
    n_numbers, n_words = _count(row)
    is_label = filled_width(row) <= 2 or str(row[0]).startswith("#") or not n_numbers
    return n_words > 0 and filled_width(row) < filled_width(data) and is_label


def _count(cells: np.ndarray, axis: int = 0) -> list[Any]:
    """How many are numbers, and how many are words."""
    return [(_kinds(cells) == kind).sum(axis) for kind in ("number", "word")]


def _data_rows(frame: pd.DataFrame, request: Request, *, has_header: bool) -> pd.DataFrame:
    """Without empty rows, closing notes, and totals and other summaries."""
    texts, filled = frame.columns[[dtype.kind == "O" for dtype in frame.dtypes]], frame.notna()
    for j in texts:
        filled[j] &= np.array([not isinstance(c, str) or bool(c.strip()) for c in frame[j]], bool)
    span = range(frame.index[0], frame.index[-1] + 1) if len(frame) else []
    frame = frame[filled.to_numpy().any(axis=1)]
    if len(empty := pd.Index(span).difference(frame.index)):
        request.note(f"skipped as empty: row {listing(empty + 1)}.")
    if request.keep_summaries:
        return frame
    is_extra = np.arange(len(frame)) >= (end := _first_note(frame))
    for j in texts[:_CHECKED_COLUMNS]:
        labels = [c.strip(" :").lower() if isinstance(c, str) else "" for c in frame[j]][:end]
        is_extra[_first_summary(frame, labels) :] = True
        is_extra[list(_totals(frame, labels, is_extra[:end])) if has_header else []] = True
    if is_extra.any():
        request.note(
            f"skipped as {'totals or summaries' if is_extra[:end].any() else 'notes'}: row "
            f"{listing(frame.index[is_extra] + 1)}. If they are data, pass --keep-summaries."
        )
    return frame[~is_extra] if is_extra.any() else frame


def _first_note(frame: pd.DataFrame) -> int:
    """Last rows may hold nothing but a remark, or a line of text after an empty row."""
    first = len(frame)
    for i in range(len(frame) - 1, 0, -1):
        cells = [cell for cell in frame.iloc[i].dropna() if str(cell).strip()]
        if frame.shape[1] < 2 or len(cells) > 1 or kind_of(cells[0]) != "word":
            break
        if _NOTE.fullmatch(str(cells[0])) or frame.index[i] - frame.index[i - 1] > 1:
            first = i
    return first


def _first_summary(frame: pd.DataFrame, labels: list[str]) -> int:
    """Closing summaries begin at a row that has a plain word for one, or that adds up.

    After a Total or Mean that also adds up, a few rows may have any name: CV, Range.
    """
    closing, first = range(max(len(labels) - _CLOSING_ROWS, 2), len(labels)), len(labels)
    named = [i for i in closing if _MAYBE.fullmatch(labels[i])]
    for i in (i for i in reversed(named) if all(labels.count(name) == 1 for name in labels[i:])):
        is_plain, all_named = _SUMMARY.fullmatch(labels[i]), set(range(i, first)) <= set(named)
        may_lead = is_plain and len(labels) - i <= _ANY_NAME_ROWS and labels[i][:3] != "sub"
        above = np.setdiff1d(np.arange(i), named)
        if (is_plain and all_named) or ((may_lead or all_named) and _adds_up(frame, i, above)):
            first = i
    return first


def _totals(frame: pd.DataFrame, labels: list[str], is_extra: np.ndarray) -> Iterator[int]:
    """Elsewhere, a total must be the sum of the rows since the last one, or of all the others."""
    totals = [i for i, label in enumerate(labels) if _TOTAL.fullmatch(label)]
    if labels[-1:] == [""] and labels.count("") == 1:  # a total without a name
        totals.append(len(labels) - 1)
    others = np.setdiff1d(np.flatnonzero(~is_extra), totals)
    for before, i in zip([-1, *totals], totals[: len(labels) // 3], strict=False):
        parts = [np.arange(before + 1, i), *([others] if i in (totals[0], totals[-1]) else [])]
        if any(_adds_up(frame, i, part, as_sum=True) for part in parts):
            yield i


def _adds_up(frame: pd.DataFrame, row: int, rows: np.ndarray, *, as_sum: bool = False) -> bool:
    """Whether most numbers of one row are, to a few percent, a statistic of some other rows."""
    values = frame.iloc[[row, *rows], :_CHECKED_COLUMNS].map(to_number).astype(float)
    own, part = (values := values.loc[:, np.isfinite(values.iloc[0])]).iloc[0], values.iloc[1:]
    if len(rows) < _LEAST_SUMMED_ROWS or own.empty:
        return False
    found = [part.sum()] if as_sum else [part.std(ddof=0), *map(part.agg, _STATISTICS)]
    return bool(np.isclose(own, found, 0.02).mean(axis=1).max() > 0.75)
