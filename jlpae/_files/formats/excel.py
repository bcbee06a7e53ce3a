"""Excel workbooks."""

import io
import re
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import openpyxl
import pandas as pd

from jlpae._files.streams import check_archive
from jlpae._files.table import Request, Sheet, listing, located
from jlpae._files.table.carried import whole
from jlpae._files.table.results import Result
from jlpae._files.text.headers import filled_width, find_header
from jlpae._files.text.numbers import HEAD_ROWS, mostly_numbers
from jlpae._files.text.summaries import trim
from jlpae._support import limits
from jlpae._support.errors import InputError

Rows = dict[int, list[Any]]  # those that hold anything, by number; a blank cell is ""
_MAX_SHAPE, _MAX_DIGITS, _MAX_CHARACTERS = (1_048_575, 16_384), 15, 32_767
# The format writes a control character as _x0007_, and so the _ of such a text as _x005F_.
_ESCAPE = re.compile(r"_x(00[01][0-9A-F]|005F|FFF[EF])_")
_UNWRITABLE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")


def read(path: Path, request: Request) -> Sheet:
    filled = _chosen_sheet(path, request)
    width = max(map(len, filled.values()), default=0)
    numbers = sorted({*filled, *(n + 1 for n in list(filled)[:-1])})  # one empty row for each gap
    rows = [filled.get(n, []) + [""] * (width - len(filled.get(n, []))) for n in numbers]
    names, start, decimal, flagged = find_header(rows[:HEAD_ROWS], path, request, numbers)
    frame = pd.DataFrame(rows[start:], columns=range(width), dtype=object)
    frame, names = trim(located(frame.mask(frame == ""), path, numbers[start:]), names, request)
    return Sheet(frame.infer_objects().apply(whole), names, flagged, decimal)


def read_rows(path: Path, request: Request) -> list[list[Any]]:
    filled = _chosen_sheet(path, request)
    return [filled.get(n, []) for n in range(min(filled, default=1), max(filled, default=0) + 1)]


def encode(result: Result, path: Path) -> bytes:
    frame = result.frame(lambda text: _UNWRITABLE.sub(lambda c: f"_x{ord(c[0]):04X}_", text))
    if np.greater(frame.shape, _MAX_SHAPE).any():
        raise InputError(f"A table of shape {frame.shape} is too large for Excel. Write .csv.")
    for name, column in frame.items():
        is_long = column.dtype.kind in "iu" and (column.dropna().abs() >= 10**_MAX_DIGITS).any()
        if is_long or isinstance(column.dtype, pd.DatetimeTZDtype):  # Excel has no time zones
            frame[name] = column.astype(object).map(str, na_action="ignore")
        elif column.dtype.kind == "O" and any(len(c) > _MAX_CHARACTERS for c in column.dropna()):
            raise InputError(f"The column {name} has text that is too long for Excel. Write .csv.")
    with pd.ExcelWriter(buffer := io.BytesIO(), engine="openpyxl") as writer:
        frame.to_excel(writer, index=False)
        for cell in (cell for row in writer.book.active.iter_rows() for cell in row):
            if cell.data_type in ("f", "e"):  # text that openpyxl took for a formula or error
                cell.data_type = "s"
    return buffer.getvalue()


def _chosen_sheet(path: Path, request: Request) -> Rows:
    sheets = _old_sheets(path) if path.suffix.lower() == ".xls" else _sheets(path, request)
    ends = {name: list(rows.values())[-HEAD_ROWS:] for name, rows in sheets.items()}
    tables = [name for name in ends if any(map(mostly_numbers, zip_longest(*ends[name])))]
    return sheets[request.part(path, "sheet", sheets, tables or list(sheets)[:1])]


def _old_sheets(path: Path) -> dict[str, Rows]:
    frames = pd.read_excel(path, None, header=None, dtype=object, na_filter=False)
    # pandas gives NaN for a cell that holds an error.
    return {n: dict(enumerate(f.fillna("#N/A").to_numpy().tolist(), 1)) for n, f in frames.items()}


def _sheets(path: Path, request: Request) -> dict[str, Rows]:
    check_archive(path, limits.WORKBOOK)
    written, valued = (
        openpyxl.load_workbook(
            io.BytesIO(path.read_bytes()), True, data_only=flag, keep_links=False
        )
        for flag in (False, True)
    )
    return {
        s.title: _rows(s, valued[s.title], path, request) if request.key in (None, s.title) else {}
        for s in written.worksheets
    }


def _rows(written: Any, valued: Any, path: Path, request: Request) -> Rows:
    """Streamed, since a dense grid up to one stray, far cell would fill the memory."""
    rows, formulas, width = {}, dict[str, None](), 0
    for number, cells in _cells(written):
        row = [_value(cell.value) for cell in cells]
        formulas |= {cell.coordinate: None for cell in cells if cell.data_type == "f"}
        if filled := filled_width(row):
            rows[number], width = row[:filled], max(width, filled)
            reach = f"{path}: up to cell {cells[filled - 1].coordinate}, the sheet {written.title}"
            limits.SHEET_CELLS.check(reach, number * width)
    for cell in (cell for _, cells in _cells(valued) for cell in cells) if formulas else ():
        # A formula whose result is empty text has another type than one with no result.
        if (cell.value is not None or cell.data_type != "n") and cell.coordinate in formulas:
            rows[cell.row][cell.column - 1] = _value(cell.value)
            del formulas[cell.coordinate]
    if formulas:  # as a program writes them. They stay as text, which cannot pass for gaps
        request.say(
            f"warning: {path}: the formulas in {listing(formulas, 6)} of the sheet "
            f"{written.title} have no stored values. Open the file in Excel and save it."
        )
    return {number: row[:filled] for number, row in rows.items() if (filled := filled_width(row))}


def _cells(sheet: Any) -> Iterator[tuple[int, Any]]:
    sheet.reset_dimensions()  # the declared extent is often wrong
    return enumerate(sheet.iter_rows(), start=1)


def _value(value: Any) -> Any:
    if isinstance(value, str):
        return _ESCAPE.sub(lambda code: chr(int(code[1], 16)), value)
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return "" if value is None else int(value) if is_whole else getattr(value, "text", value)
