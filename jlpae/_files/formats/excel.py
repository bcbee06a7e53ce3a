"""Excel workbooks."""

import functools
import io
import re
from itertools import zip_longest
from typing import Any

import numpy as np
import openpyxl
import pandas as pd

from jlpae._files.sources import check_archive
from jlpae._files.table import Request, Result, Sheet, listing, whole
from jlpae._files.text.cells import HEAD_ROWS, mostly_numbers
from jlpae._files.text.sheets import filled_width, find_table
from jlpae._support import limits
from jlpae._support.errors import InputError

Rows = list[list[Any]]  # a blank cell is ""
_MAX_SHAPE, _MAX_DIGITS, _MAX_CHARACTERS = (1_048_575, 16_384), 15, 32_767
# The format writes a control character as _x0007_, and so the _ of such a text as _x005F_.
_ESCAPE = re.compile(r"_x(00[01][0-9A-F]|005F|FFF[EF])_")
_UNWRITABLE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")


def read(request: Request) -> Sheet:
    rows = _chosen_sheet(request)

    def read_body(header: list[str] | None, start: int, decimal: str | None) -> Sheet:
        index = [i for i in range(start, len(rows)) if rows[i]]  # a stray cell may lie far down
        width, names = max(map(len, rows)), header or []
        frame = pd.DataFrame([rows[i] for i in index], index, dtype=object)
        frame = frame.mask(frame.isna() | (frame == "")).reindex(columns=range(width))
        return Sheet(frame, names + [""] * (width - len(names)))

    sheet = find_table(rows, read_body, request)
    return sheet._replace(values=sheet.values.infer_objects().apply(whole))


def read_rows(request: Request) -> Rows:
    rows = _chosen_sheet(request)
    filled = [i for i, row in enumerate(rows) if filled_width(row)] or [0]
    return rows[filled[0] : filled[-1] + 1]


def encode(result: Result, ending: str) -> bytes:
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


def _chosen_sheet(request: Request) -> Rows:
    if (path := request.source).suffix.lower() == ".xls":
        frames = pd.read_excel(path, None, header=None, dtype=object, na_filter=False)
        # pandas gives NaN for a cell that holds an error.
        sheets = {name: frame.fillna("#N/A").to_numpy().tolist() for name, frame in frames.items()}
    else:
        check_archive(path, limits.WORKBOOK)
        load = functools.partial(openpyxl.load_workbook, read_only=True, keep_links=False)
        written, valued = (load(io.BytesIO(path.read_bytes()), data_only=d) for d in (False, True))
        sheets = {s.title: _rows(s, valued[s.title], request) for s in written.worksheets}
    ends = {name: list(filter(None, rows))[-HEAD_ROWS:] for name, rows in sheets.items()}
    tables = [name for name in ends if any(map(mostly_numbers, zip_longest(*ends[name])))]
    return sheets[request.part("sheet", sheets, tables or list(sheets)[:1])]


def _rows(written: Any, valued: Any, request: Request) -> Rows:
    """Streamed, since a dense grid up to one stray, far cell would fill the memory."""
    rows, formulas, width, sheet = [], dict[str, None](), 0, f"the sheet {written.title}"
    for each in (written, valued):
        each.reset_dimensions()  # the declared extent is often wrong
    for cells in written.iter_rows() if request.key in (None, written.title) else ():
        row = [_value(cell.value) for cell in cells]
        rows.append(row[: (filled := filled_width(row))])
        formulas |= {cell.coordinate: None for cell in cells if cell.data_type == "f"}
        if filled:
            reach = f"{request.source}: up to cell {cells[filled - 1].coordinate}, {sheet}"
            limits.SHEET_CELLS.check(reach, len(rows) * (width := max(width, filled)))
    for cell in (cell for cells in valued.iter_rows() for cell in cells) if formulas else ():
        # A formula whose result is empty text has another type than one with no result.
        if (cell.value is not None or cell.data_type != "n") and cell.coordinate in formulas:
            rows[cell.row - 1][cell.column - 1] = _value(cell.value)
            del formulas[cell.coordinate]
    if formulas:  # as a program writes them. They stay as text, which cannot pass for gaps
        lack = f"the formulas in {listing(formulas, 6)} of {sheet} have no stored values"
        request.say(f"warning: {request.source}: {lack}. Open the file in Excel and save it.")
    return [row[: filled_width(row)] for row in rows]


def _value(value: Any) -> Any:
    if isinstance(value, str):
        return _ESCAPE.sub(lambda code: chr(int(code[1], 16)), value)
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return "" if value is None else int(value) if is_whole else getattr(value, "text", value)
