"""What a cell holds: a number as people write it, a whole vector, a word, or nothing."""

import contextlib
import functools
import numbers
import re
import statistics
import unicodedata
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
import pandas as pd

from jlpae._files.table import Request, Sheet, place
from jlpae._support.errors import InputError

HEAD_ROWS = 200  # what a file or a column is like is judged on this many rows
_MISSING = {
    *("", "-", "--", "–", "—", "?", ".", "..", "\\n", "na", "n/a", "n.a.", "n.a", "<na>"),
    *("nan", "-nan", "nat", "null", "none", "nil", "missing", "#n/a", "#na", "#nv"),
    *("#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"),
}
_TRUTH = {"true": 1.0, "false": 0.0}
_SPACED_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([ '’]\d{3})+([.,]\d*)?")
_TENS_OR_HUNDREDS = re.compile(r"[+\- ]*(0?[1-9][0-9]|[1-9][0-9]{2})[+\- ]*")
_ACCOUNTANTS_NEGATIVE = re.compile(r"\((\d[\d.,' ]*)\)|(\d[\d.,' ]*)-")  # (1.5) or 1.5-
_NUMBER = r"[+-]?((([1-9]\d{0,2}(,\d{3})+|\d+)(\.\d*)?|\.\d+)(e[+-]?\d+)?|inf(inity)?)"
_AS_POINT = {".": {}, ",": str.maketrans(",.", ".,")}  # for each decimal mark
_WRAPPING = re.compile(r"(?s)\s*(?:(?:array|tensor)\()?\s*[\[({]+(.*?)[\])}]+(?:, *dtype=.*\))?\s*")
_NUMPY_SCALAR = re.compile(r"np\.\w+\(|\)")
_LEAST_BARE_LENGTH = 4  # without brackets, fewer numbers may be a date or a phone number
_JUDGED_CELLS = 50


def kind_of(cell: Any) -> Literal["missing", "number", "word"]:
    if isinstance(cell, str):
        text = _tidy(cell)
        if text in _MISSING:
            return "missing"
        return "number" if _marks(text) else "word"
    if pd.api.types.is_scalar(cell) and pd.isna(cell):
        return "missing"
    is_word = isinstance(cell, bool | complex | np.timedelta64)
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
    if (kind := kind_of(cell)) != "number":
        return np.nan if kind == "missing" else _TRUTH.get(str(cell).strip().lower())
    if not isinstance(cell, str):
        return float(str(cell) if isinstance(cell, int) else cell)  # text cannot overflow
    text = _tidy(cell)
    return float(text.translate(_AS_POINT[mark]).replace(",", "")) if mark in _marks(text) else None


def parse_column(column: pd.Series, sheet: Sheet, decimal: str | None) -> np.ndarray:
    """A column of the sheet as floats. `decimal` is the mark that the user gave."""
    cells = column.tolist()
    proofs = _proofs(cells)
    mark = decimal or (max(".,", key=proofs.count) if proofs else sheet.decimal)
    # Only thousands would bring 6.260 into line with a 620 beside it.
    is_mixed = any(_TENS_OR_HUNDREDS.fullmatch(cell) for cell in cells if isinstance(cell, str))
    doubted = "" if mark else ",." if sheet.is_european or is_mixed else ","
    values = [to_number(cell, mark or ".") for cell in cells]
    for row, (cell, value) in enumerate(zip(cells, values, strict=True)):
        if value is None and kind_of(cell) == "number":
            problem = f"does not have the decimal mark {mark!r}. Correct it, or pass --decimal."
        elif value is None:
            problem = "is not a number. Correct it, or leave the column out with --exclude."
        elif isinstance(cell, str) and any(m in cell for m in doubted) and not np.isnan(value):
            problem = "may have a decimal or a thousands mark. Pass --decimal . or --decimal ,"
        else:
            continue
        raise _refused(column, row, problem)
    return np.array(values, float)


def find_vectors(frame: pd.DataFrame, n_others: int, request: Request) -> dict[str, pd.DataFrame]:
    """For each column v of vectors, the columns v_0, v_1, ..."""
    asked, found = " ".join([*request.columns, *request.names]), {}
    texts = frame.columns[[dtype.kind == "O" for dtype in frame.dtypes]]
    for name in texts.difference(",".join(request.exclude).split(","), sort=False):
        head = frame[name].dropna().head(_JUDGED_CELLS).tolist()
        judged = [vector for cell in head if (vector := parse_vector(cell)) is not None]
        length = statistics.mode(lengths := list(map(len, judged)) or [0])
        # Beside more columns of plain numbers than it is long, text is a remark like any other.
        least = 2 if name in asked else np.inf if asked else max(n_others + 1, 2)
        is_long = length and length >= (least if isinstance(head[0], str) else 1)
        if is_long and lengths.count(length) >= 0.8 * len(head):
            vectors = _vectors(frame[name], length, np.result_type(judged[0], np.float32))
            found[name] = pd.DataFrame(vectors, frame.index, copy=False).add_prefix(f"{name}_")
    return found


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


def _vectors(column: pd.Series, length: int, dtype: np.dtype) -> np.ndarray:
    vectors = np.full((len(column), length), np.nan, dtype)
    for i in np.flatnonzero(column.notna()).tolist():
        vector = parse_vector(cell := column.array[i])
        is_cut = isinstance(cell, str) and "..." in cell
        if vector is not None and len(vector) == length and not is_cut:
            vectors[i] = vector
        elif str(cell).strip() not in ("", "[]"):
            problem = "was cut short" if is_cut else f"is not a vector of {length} numbers"
            raise _refused(column, i, f"{problem}. Save it whole, or pass --exclude.")
    return vectors


def _refused(column: pd.Series, row: int, problem: str) -> InputError:
    cell = str(column.array[row])[:40]
    return InputError(f"{place(column.index, row, column.name)}: {cell!r} {problem}")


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
    return "".join(mark for mark in ".," if re.fullmatch(_NUMBER, text.translate(_AS_POINT[mark])))
