"""Telling measurements from the numbers that only name, count or time the rows."""

import re

import numpy as np
import pandas as pd

from jlpae._files.table import Request
from jlpae._files.text.numbers import HEAD_ROWS, decimal_mark, mostly_numbers, to_number

# Of a name's lower-case words, joined by spaces.
_WORD = "(id|uuid|barcode|date|datetime|timestamp)"
_IDENTIFIER = re.compile(
    rf"({_WORD}|unnamed)( .*)?|.* {_WORD}|(.* )?metadata .*|(image|object|table) number|index|idx"
    r"|row( names)?|zip( code)?|postcode|subject|labels?|class|target|cluster|category"
)
_CLOCK = re.compile(r"(time|t|frame|step|tick|elapsed)( .*)?")
_GENE_ANNOTATION = re.compile(r"geneid|entrez(id)?|chr|start|end|length|(.* )?id")
_MIN_COUNTER_ROWS = 10
_ID_DIGITS = 16  # a float cannot hold so many


def is_measurement(column: pd.Series, request: Request) -> bool:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(column.name))  # sampleID
    name = " ".join(re.findall(r"[^\W_]+", spaced.lower()))
    if request.transpose:  # the columns are rows, whose order says nothing
        return not _GENE_ANNOTATION.fullmatch(name) and mostly_numbers(column.head(HEAD_ROWS))
    if _IDENTIFIER.fullmatch(name) or isinstance(column.dtype, pd.CategoricalDtype):
        return False
    if column.dtype.kind in "iuf":
        values = column.to_numpy(float, na_value=np.nan)
        is_code = column.dtype.kind != "f" and (np.abs(values) >= 10 ** (_ID_DIGITS - 1)).any()
    elif column.dtype.kind == "O" and mostly_numbers(cells := column.tolist()):
        mark = request.decimal or decimal_mark(cells[:HEAD_ROWS]) or "."
        values = np.array([to_number(cell, mark) for cell in cells], float)
        texts = [str(cell).strip() for cell in column.dropna()]
        codes = ((text[0] == "0" and len(text) > 2) or len(text) >= _ID_DIGITS for text in texts)
        is_code = all(map(str.isdecimal, texts)) and any(codes)
    else:
        return False
    return not (is_code or column.isna().all() or _is_counter(name, values))


def _is_counter(name: str, values: np.ndarray) -> bool:
    """Whether a column numbers the rows, or is the clock of recordings. Both may start again."""
    if len(values) < _MIN_COUNTER_ROWS:
        return False
    with np.errstate(invalid="ignore"):
        steps = np.diff(values)
    rises = np.mean(steps >= 0) > 0.8 and (steps > 0).sum() > 3 * (steps < 0).sum()
    counts = np.all((steps == 1) | (steps < 0)) and np.mean(steps == 1) >= 0.8
    return bool(counts or (rises and _CLOCK.fullmatch(name)))
