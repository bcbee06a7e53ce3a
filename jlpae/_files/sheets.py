"""Excel workbooks."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from jlpae._files.columns import table_from_frame
from jlpae._files.failures import opening
from jlpae._files.layout import HEAD_ROWS, filled_width, find_layout
from jlpae._files.numbers import mostly_numbers
from jlpae._files.streams import check_archive
from jlpae._files.summaries import trim
from jlpae._files.table import Request, Table, listing, located
from jlpae._support import limits
from jlpae._support.errors import InputError, import_extra

Sheet = dict[int, list[Any]]  # the rows that hold anything, by number; a blank cell is ""


def read_excel(path: Path, request: Request) -> Table:
    sheet = read_sheet(path, request)
    width = max(map(len, sheet.values()), default=0)
    first = min(sheet, default=1)
    numbers = [n for n in range(first, max(sheet, default=0) + 1) if n in sheet or n - 1 in sheet]
    rows = [sheet.get(n, []) + [""] * (width - len(sheet.get(n, []))) for n in numbers]
    header, start, decimal, flagged = find_layout(rows[:HEAD_ROWS], path, request, numbers)
    frame = pd.DataFrame(rows[start:], columns=header or [""] * width, dtype=object)
    frame = located(frame.mask(frame == ""), path, numbers[start:])
    frame = trim(frame, path, request, named=header is not None)
    frame = frame.loc[:, (frame.columns != "") | frame.notna().any().to_numpy()]
    return table_from_frame(
        frame.infer_objects(),
        path,
        request,
        named=header is not None,
        decimal=decimal,
        carry=flagged,
    )


def read_sheet(path: Path, request: Request) -> Sheet:
    is_old = path.suffix.lower() == ".xls"
    import_extra("xlrd" if is_old else "openpyxl", extra="excel", purpose="Reading Excel files")
    with opening(path, "an Excel workbook"):
        sheets = _old_sheets(path) if is_old else _sheets(path, request)
    return sheets[_choose_sheet(sheets, path, request)]


def _old_sheets(path: Path) -> dict[str, Sheet]:
    frames = pd.read_excel(path, None, header=None, dtype=object, na_filter=False, engine="xlrd")
    return {
        # pandas gives NaN for a cell that holds an error.
        name: dict(enumerate(cells.fillna("#N/A").to_numpy().tolist(), start=1))
        for name, cells in frames.items()
    }


def _sheets(path: Path, request: Request) -> dict[str, Sheet]:
    """Streamed, since a dense grid up to one stray, far cell would fill the memory."""
    check_archive(path, limits.WORKBOOK)
    sheets: dict[str, Sheet] = {}
    unvalued = set()
    for name, rows in _rows(path, data_only=True):
        sheets[name], width = {}, 0
        for number, cells in enumerate(rows if request.key in (None, name) else (), start=1):
            row = [_value(cell.value) for cell in cells]
            # A formula whose result is empty text has another type.
            unvalued |= {(name, c.coordinate) for c in cells if c.value is None and _is_unvalued(c)}
            if filled := filled_width(row):
                sheets[name][number], width = row[:filled], max(width, filled)
                reach = f"{path}: up to cell {cells[filled - 1].coordinate}, the sheet {name}"
                limits.SHEET_CELLS.check(reach, number * width)
    if unvalued:
        _put_formulas(sheets, unvalued, path, request)
    return sheets


def _put_formulas(
    sheets: dict[str, Sheet], unvalued: set[tuple[str, str]], path: Path, request: Request
) -> None:
    """A program that writes formulas stores no results. As text, they cannot pass for gaps."""
    for name, rows in _rows(path, data_only=False):
        found = [
            cell
            for cells in rows
            for cell in cells
            if cell.data_type == "f" and (name, cell.coordinate) in unvalued
        ]
        for cell in found:
            row = sheets[name].setdefault(cell.row, [])
            row += [""] * (cell.column - len(row))
            row[cell.column - 1] = str(getattr(cell.value, "text", cell.value))
        if found:
            request.say(
                f"warning: {path}: the formulas in {listing((c.coordinate for c in found), 6)} of "
                f"the sheet {name} have no stored values. Open the file in Excel and save it."
            )


def _rows(path: Path, *, data_only: bool) -> Iterator[tuple[str, Iterator[tuple[Any, ...]]]]:
    import openpyxl

    book = openpyxl.load_workbook(path, read_only=True, data_only=data_only, keep_links=False)
    with contextlib.closing(book):
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # the declared extent is often wrong
            yield sheet.title, sheet.iter_rows()


def _value(value: Any) -> Any:
    if isinstance(value, str):  # openpyxl leaves the format's escapes of control characters in
        return re.sub(r"_x(00[01][0-9A-F])_", lambda code: chr(int(code[1], 16)), value)
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return "" if value is None else int(value) if is_whole else value


def _is_unvalued(cell: Any) -> bool:
    return hasattr(cell, "coordinate") and cell.data_type == "n"


def _choose_sheet(sheets: dict[str, Sheet], path: Path, request: Request) -> str:
    if request.key is not None:
        if request.key not in sheets:
            raise InputError(f"{path} has no sheet {request.key}. It has {listing(sheets)}.")
        return request.key
    tables = [name for name, sheet in sheets.items() if _holds_numbers(sheet)]
    if len(tables) > 1:
        raise InputError(
            f"{path} has numbers in the sheets {listing(tables)}. Pick one with --key."
        )
    chosen = (tables or list(sheets))[0]
    if len(sheets) > 1:
        request.say(f"{path}: read the sheet {chosen}. For another, pass --key.")
    return chosen


def _holds_numbers(sheet: Sheet) -> bool:
    last = pd.DataFrame(list(sheet.values())[-HEAD_ROWS:], dtype=object)
    return any(mostly_numbers(column) for _, column in last.items())
