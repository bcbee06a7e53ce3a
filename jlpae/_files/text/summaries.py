"""Rows of a table that are not data: empty ones, totals and other summaries, and closing notes."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from jlpae._files.table import Request, listing
from jlpae._files.text.numbers import kind_of, to_number

Statistic = Callable[..., np.ndarray]

_SUMMARY = re.compile(
    r"(grand |sub)?totals?|sum|summe|gesamt|average|avg|mean|median|mittelwert|moyenne|"
    r"std?\.? ?dev(\.|iation)?|standard (deviation|error)|variance|minimum|maximum"
)
# These may also be a name or a code, so they count only after a plain word, or if they add up.
_SHORT = r"sd|std|se|sem|var|min|max|n|count|\d\d%|all|overall|.+ (average|mean|median)"
_MAYBE = re.compile(f"{_SUMMARY.pattern}|{_SHORT}")
_LONG_SUMMARY = re.compile(r"(sub)?total\b.*|.*\b(sub)?total")
_NOTE = re.compile(r"[#*].*|\W+|.*:.*|(\S+\s+){3,}.*", re.DOTALL)
_STATISTICS: Sequence[Statistic] = (np.sum, np.mean, np.std, np.min, np.max)
_LEAST_SUMMED_ROWS = 3
_CHECKED_COLUMNS = 20
_CLOSING_ROWS = 6


def trim(
    frame: pd.DataFrame, names: list[str] | None, request: Request
) -> tuple[pd.DataFrame, list[str] | None]:
    """Drop those rows of a located frame, with a note, and columns with no name and no cell."""
    texts = frame.columns[[dtype.kind == "O" for dtype in frame.dtypes]]
    filled = frame.notna()
    for j in texts:
        filled[j] &= np.array([not isinstance(c, str) or bool(c.strip()) for c in frame[j]], bool)
    frame = _without(frame, ~filled.to_numpy().any(axis=1), "empty", request)
    if not request.keep_summaries:
        frame = _without(frame, _closing_notes(frame), "notes", request)
        is_summary = np.zeros(len(frame), bool)
        for j in texts[:_CHECKED_COLUMNS]:
            labels = [c.strip(" :").lower() if isinstance(c, str) else "" for c in frame[j]]
            is_summary |= _summaries(frame, labels, anywhere=names is not None)
        frame = _without(frame, is_summary, "totals or summaries", request)
    kept = [j for j, is_used in frame.notna().any().items() if is_used or (names and names[j])]
    return frame[kept], names and [names[j] for j in kept]


def _without(frame: pd.DataFrame, dropped: np.ndarray, what: str, request: Request) -> pd.DataFrame:
    if not dropped.any():
        return frame
    advice = "" if what == "empty" else " If they are data, pass --keep-summaries."
    numbers = listing(frame.index.get_level_values(1)[dropped])
    request.say(f"{frame.index[0][0]}: skipped as {what}: row {numbers}.{advice}")
    return frame[~dropped]


def _closing_notes(frame: pd.DataFrame) -> np.ndarray:
    """Last rows that hold nothing but a remark, or a line of text after an empty row."""
    is_note, numbers = np.zeros(len(frame), bool), frame.index.get_level_values(1)
    for i in range(len(frame) - 1, 0, -1):
        cells = [cell for cell in frame.iloc[i].dropna() if str(cell).strip()]
        if frame.shape[1] < 2 or len(cells) > 1 or kind_of(cells[0]) != "word":
            break
        if _NOTE.fullmatch(str(cells[0])) or numbers[i] - numbers[i - 1] > 1:
            is_note[i:] = True
    return is_note


def _summaries(frame: pd.DataFrame, labels: list[str], *, anywhere: bool) -> np.ndarray:
    found, first = np.zeros(len(frame), bool), _first_proved_summary(frame, labels)
    while first > 2 and _MAYBE.fullmatch(word := labels[first - 1]) and labels.count(word) == 1:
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
