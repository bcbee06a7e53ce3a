"""Rows of a table that are not data: empty ones, totals and other summaries, and closing notes."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from jlpae._files.numbers import Kind, kind_of, to_number
from jlpae._files.table import Request, listing

Statistic = Callable[..., np.ndarray]

_SUMMARY = re.compile(
    r"(grand |sub)?totals?|sum|summe|gesamt|average|avg|mean|median|mittelwert|moyenne|"
    r"std?\.? ?dev(\.|iation)?|standard (deviation|error)|variance|minimum|maximum"
)
# These may also be a name or a code, so they count only after a plain word, or if they add up.
_SHORT_SUMMARY = re.compile(
    r"sd|std|se|sem|var|min|max|n|count|\d\d%|all|overall|.+ (average|mean|median)"
)
_LONG_SUMMARY = re.compile(r"(sub)?total\b.*|.*\b(sub)?total")
_NOTE = re.compile(r"[#*].*|\W+|.*:.*|(\S+\s+){3,}.*", re.DOTALL)
_STATISTICS: Sequence[Statistic] = (np.sum, np.mean, np.std, np.min, np.max)
_LEAST_SUMMED_ROWS = 3
_CHECKED_COLUMNS = 20
_CLOSING_ROWS = 6


def trim(frame: pd.DataFrame, source: object, request: Request, *, named: bool) -> pd.DataFrame:
    """Drop those rows of a located frame, and say which they were."""
    filled = frame.notna().to_numpy(bool, copy=True)
    texts = [j for j, dtype in enumerate(frame.dtypes) if dtype.kind == "O"]
    for j in texts:
        is_blank = [isinstance(cell, str) and not cell.strip() for cell in frame.iloc[:, j]]
        filled[np.flatnonzero(is_blank), j] = False
    frame = _without(frame, ~filled.any(axis=1), "empty", source, request)
    if request.keep_summaries:
        return frame
    frame = _without(frame, _closing_notes(frame), "notes", source, request)
    labels = [_labels(frame.iloc[:, j]) for j in texts[:_CHECKED_COLUMNS]]
    is_summary = np.zeros(len(frame), bool)
    for column in labels:
        is_summary |= _summaries(frame, column, anywhere=named)
    return _without(frame, is_summary, "totals or summaries", source, request)


def _without(
    frame: pd.DataFrame, dropped: np.ndarray, what: str, source: object, request: Request
) -> pd.DataFrame:
    if not dropped.any():
        return frame
    advice = "" if what == "empty" else " If they are data, pass --keep-summaries."
    numbers = listing(frame.index.get_level_values(1)[dropped])
    request.say(f"{source}: skipped as {what}: row {numbers}.{advice}")
    return frame[~dropped]


def _labels(column: pd.Series) -> list[str]:
    return [cell.strip(" :").lower() if isinstance(cell, str) else "" for cell in column]


def _closing_notes(frame: pd.DataFrame) -> np.ndarray:
    """Last rows that hold nothing but a remark, or a line of text after an empty row."""
    is_note, numbers = np.zeros(len(frame), bool), frame.index.get_level_values(1)
    for i in range(len(frame) - 1, 0, -1):
        cells = [cell for cell in frame.iloc[i].dropna() if str(cell).strip()]
        if frame.shape[1] < 2 or len(cells) > 1 or kind_of(cells[0]) is not Kind.WORD:
            break
        if _NOTE.fullmatch(str(cells[0])) or numbers[i] - numbers[i - 1] > 1:
            is_note[i:] = True
    return is_note


def _summaries(frame: pd.DataFrame, labels: list[str], *, anywhere: bool) -> np.ndarray:
    found, first = np.zeros(len(frame), bool), _first_proved_summary(frame, labels)
    while (
        first > 2 and _is_summary_word(labels[first - 1]) and labels.count(labels[first - 1]) == 1
    ):
        first -= 1
    for i in range(first, len(frame)):
        if _SUMMARY.fullmatch(labels[i]) or _adds_up(frame, i, np.arange(first), _STATISTICS):
            found[i:] = True
    # Elsewhere, a total must be the sum of the rows since the last one, or of all the others.
    totals = [i for i, label in enumerate(labels) if anywhere and _LONG_SUMMARY.fullmatch(label)]
    if anywhere and labels[-1:] == [""] and labels.count("") == 1:  # a total without a name
        totals.append(len(labels) - 1)
    others = np.setdiff1d(np.flatnonzero(~found), totals)
    for before, i in zip([-1, *totals], totals[: len(frame) // 3], strict=False):
        parts = [np.arange(before + 1, i), *([others] if i in (totals[0], totals[-1]) else [])]
        found[i] |= any(_adds_up(frame, i, part, [np.sum]) for part in parts)
    return found


def _first_proved_summary(frame: pd.DataFrame, labels: list[str]) -> int:
    """After a closing Total or Mean that adds up, rows of any name are summaries: CV, Range."""
    for i in range(max(len(frame) - _CLOSING_ROWS, 0), len(frame)):
        is_named = _SUMMARY.fullmatch(labels[i]) and all(labels.count(n) == 1 for n in labels[i:])
        is_subtotal = labels[i].startswith("sub")
        if is_named and not is_subtotal and _adds_up(frame, i, np.arange(i), (np.sum, np.mean)):
            return i
    return len(frame)


def _is_summary_word(label: str) -> bool:
    return any(pattern.fullmatch(label) for pattern in (_SUMMARY, _SHORT_SUMMARY))


def _adds_up(
    frame: pd.DataFrame, row: int, rows: np.ndarray, statistics: Sequence[Statistic]
) -> bool:
    """Whether most numbers of one row are, to a few percent, a statistic of some other rows."""
    cells = frame.iloc[:, :_CHECKED_COLUMNS]
    own, part = (
        np.array(each.map(to_number), float) for each in (cells.iloc[[row]], cells.iloc[rows])
    )
    columns = np.isfinite(own[0]) & np.isfinite(part).all(axis=0)
    if len(part) < _LEAST_SUMMED_ROWS or not columns.any():
        return False
    return any(
        np.isclose(own[0, columns], statistic(part[:, columns], axis=0), 0.02).mean() > 0.75
        for statistic in statistics
    )
