"""Numbers as people write them: decimal commas, grouped thousands, and words for "missing"."""

import datetime
import functools
import numbers
import re
import unicodedata
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
import pandas as pd

from jlpae._files.table import Sheet, place
from jlpae._support.errors import InputError

HEAD_ROWS = 200  # what a file or a column is like is judged on this many rows
_MISSING = {
    *("", "-", "--", "–", "—", "?", ".", "..", "\\n", "na", "n/a", "n.a.", "n.a", "<na>"),
    *("nan", "-nan", "nat", "null", "none", "nil", "missing", "#n/a", "#na", "#nv"),
    *("#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"),
}
DASHES = ("-", "--", "–", "—")
_TRUTH = {"true": 1.0, "false": 0.0}
_GROUPING = {".": ",", ",": "."}
_SPACED_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([ '’]\d{3})+([.,]\d*)?")
_ACCOUNTANTS_NEGATIVE = re.compile(r"\((\d[\d.,' ]*)\)|(\d[\d.,' ]*)-")  # (1.5) or 1.5-
_PATTERNS = {
    mark: re.compile(
        rf"[+-]?(([1-9]\d{{0,2}}([{group}]\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?"
        r"|[+-]?inf(inity)?"
    )
    for mark, group in _GROUPING.items()
}


def kind_of(cell: Any) -> Literal["missing", "number", "word"]:
    if isinstance(cell, str):
        text = _tidy(cell)
        if text in _MISSING:
            return "missing"
        return "number" if _marks(text) else "word"
    if pd.api.types.is_scalar(cell) and pd.isna(cell):
        return "missing"
    is_word = isinstance(cell, bool | complex | datetime.timedelta | np.timedelta64)
    return "number" if isinstance(cell, numbers.Number) and not is_word else "word"


def mostly_numbers(cells: Iterable[Any]) -> bool:
    """Whether this is a column of numbers, perhaps with stray words, rather than one of text."""
    kinds = [kind_of(cell) for cell in cells]
    return kinds.count("number") > kinds.count("word")


def decimal_mark(cells: Iterable[Any]) -> str | None:
    """The mark, if the cells prove one: 12,5 does, while 1,250 could be read either way."""
    proofs = _proofs(cells)
    return proofs[0] if len(set(proofs)) == 1 else None


def to_number(cell: Any, mark: str = ".") -> float | None:
    """The cell's value: NaN if it is missing, None if it is no number with this decimal mark."""
    kind = kind_of(cell)
    if kind == "missing":
        return np.nan
    if kind == "word":
        return _TRUTH.get(str(cell).strip().lower())
    if not isinstance(cell, str):
        return float(str(cell) if isinstance(cell, int) else cell)  # text cannot overflow
    text = _tidy(cell)
    if mark not in _marks(text):
        return None
    return float(text.replace(_GROUPING[mark], "").replace(mark, "."))


def parse_column(column: pd.Series, sheet: Sheet, decimal: str | None) -> np.ndarray:
    """A column of the sheet as floats. `decimal` is the mark that the user gave."""
    cells = column.tolist()
    proofs = _proofs(cells)
    mark = decimal or (max(".,", key=proofs.count) if proofs else sheet.decimal)
    doubted = "" if mark else ",." if sheet.is_european or _mixes_sizes(cells) else ","
    values = [to_number(cell, mark or ".") for cell in cells]
    for row, (cell, value) in enumerate(zip(cells, values, strict=True)):
        if problem := _problem(cell, value, mark, doubted):
            where = place(column.index, row, column.name)
            raise InputError(f"{where}: {str(cell)[:40]!r} {problem}")
    return np.array(values, float)


def _problem(cell: Any, value: float | None, mark: str | None, doubted: str) -> str | None:
    if value is None and kind_of(cell) == "number":
        return f"does not have the decimal mark {mark!r}. Correct it, or pass --decimal."
    if value is None:
        return "is not a number. Correct it, or leave the column out with --exclude."
    if isinstance(cell, str) and any(m in cell for m in doubted) and not np.isnan(value):
        return "may have a decimal or a thousands mark. Pass --decimal . or --decimal , to say."
    return None


def _mixes_sizes(cells: list[Any]) -> bool:
    """Whether a column is like 6.260 beside 620, which only thousands would bring into line."""
    texts = [cell.strip("+- ") for cell in cells if isinstance(cell, str)]
    whole = [int(text) for text in texts if text.isascii() and text.isdigit() and len(text) <= 3]
    return max(whole, default=0) >= 10


def _proofs(cells: Iterable[Any]) -> list[str]:
    possible = (_marks(_tidy(cell)) for cell in cells if isinstance(cell, str))
    return [marks for marks in possible if len(marks) == 1]


@functools.lru_cache(maxsize=2**16)
def _tidy(cell: str) -> str:
    text = unicodedata.normalize("NFKC", cell).strip().lower().replace("−", "-")
    if negative := _ACCOUNTANTS_NEGATIVE.fullmatch(text):
        text = "-" + (negative[1] or negative[2])
    return re.sub("[ '’]", "", text) if _SPACED_THOUSANDS.fullmatch(text) else text


@functools.lru_cache(maxsize=2**16)
def _marks(text: str) -> str:
    """The decimal marks under which `text` is a number."""
    return "".join(mark for mark, pattern in _PATTERNS.items() if pattern.fullmatch(text))
