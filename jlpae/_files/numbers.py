"""Numbers as people write them: decimal commas, grouped thousands, and words for "missing"."""

import datetime
import enum
import functools
import numbers
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from jlpae._support.errors import InputError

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


class Kind(enum.Enum):
    MISSING = enum.auto()
    NUMBER = enum.auto()
    WORD = enum.auto()


def kind_of(cell: Any) -> Kind:
    if isinstance(cell, str):
        text = _tidy(cell)
        if text in _MISSING:
            return Kind.MISSING
        return Kind.NUMBER if _marks(text) else Kind.WORD
    if pd.api.types.is_scalar(cell) and pd.isna(cell):
        return Kind.MISSING
    is_word = isinstance(cell, bool | complex | datetime.timedelta | np.timedelta64)
    return Kind.NUMBER if isinstance(cell, numbers.Number) and not is_word else Kind.WORD


def mostly_numbers(cells: Iterable[Any]) -> bool:
    """Whether this is a column of numbers, perhaps with stray words, rather than one of text."""
    kinds = [kind_of(cell) for cell in cells]
    return kinds.count(Kind.NUMBER) > kinds.count(Kind.WORD)


def decimal_mark(cells: Iterable[Any]) -> str | None:
    """The mark, if the cells prove one: 12,5 does, while 1,250 could be read either way."""
    proofs = _proofs(cells)
    return proofs[0] if len(set(proofs)) == 1 else None


def to_number(cell: Any, mark: str = ".") -> float | None:
    """The cell's value: NaN if it is missing, None if it is no number with this decimal mark."""
    kind = kind_of(cell)
    if kind is Kind.MISSING:
        return np.nan
    if kind is Kind.WORD:
        return _TRUTH.get(str(cell).strip().lower())
    if not isinstance(cell, str):
        return float(str(cell) if isinstance(cell, int) else cell)  # text cannot overflow
    text = _tidy(cell)
    if mark not in _marks(text):
        return None
    return float(text.replace(_GROUPING[mark], "").replace(mark, "."))


def parse_column(
    column: pd.Series, *, decimal: str | None, usual: str | None, is_european: bool = False
) -> np.ndarray:
    """A column, indexed by file and row, as floats.

    `decimal` is the mark that the user gave, and `usual` the one that other columns prove. A file
    `is_european` if it looks as if it came from where a point groups thousands.
    """
    if column.dtype.kind in "biuf":
        return column.to_numpy(float, na_value=np.nan)
    cells = column.tolist()
    mark = decimal or _commonest(_proofs(cells)) or usual
    doubts_point = mark is None and (is_european or _mixes_sizes(cells))
    values = [to_number(cell, mark or ".") for cell in cells]
    for row, (cell, value) in enumerate(zip(cells, values, strict=True)):
        if problem := _problem(cell, value, mark, doubts_point=doubts_point):
            source, number = column.index[row]
            raise InputError(
                f"{source}, row {number}, column {column.name}: {str(cell)[:40]!r} {problem}"
            )
    return np.array(values, float)


def _problem(cell: Any, value: float | None, mark: str | None, *, doubts_point: bool) -> str | None:
    if value is None and kind_of(cell) is Kind.NUMBER:
        return f"does not have the decimal mark {mark!r}. Correct it, or pass --decimal."
    if value is None:
        return "is not a number. Correct it, or leave the column out with --exclude."
    if mark is None and isinstance(cell, str) and "," in cell:
        return "may have a decimal or a thousands comma. Pass --decimal , or --decimal . to say."
    if doubts_point and isinstance(cell, str) and "." in cell and kind_of(cell) is Kind.NUMBER:
        return "may have a decimal or a thousands point. Pass --decimal . or --decimal , to say."
    return None


def _mixes_sizes(cells: list[Any]) -> bool:
    """Whether a column is like 6.260 beside 620, which only thousands would bring into line."""
    texts = [cell.strip("+- ") for cell in cells if isinstance(cell, str)]
    whole = [int(text) for text in texts if text.isascii() and text.isdigit() and len(text) <= 3]
    return max(whole, default=0) >= 10


def _proofs(cells: Iterable[Any]) -> list[str]:
    possible = (_marks(_tidy(cell)) for cell in cells if isinstance(cell, str))
    return [marks for marks in possible if len(marks) == 1]


def _commonest(marks: list[str]) -> str | None:
    return max(".,", key=marks.count) if marks else None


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
