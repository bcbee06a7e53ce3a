"""A second file of labels, with one row for each row of the data."""

import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd

from jlpae._files.carried import tidy, typed_if_exact
from jlpae._files.dialects import Dialect, find_dialect, lines_of, records
from jlpae._files.failures import opening
from jlpae._files.formats import READERS, ending, refuse_other_formats
from jlpae._files.sheets import read_excel, read_sheet
from jlpae._files.streams import read_text
from jlpae._files.table import Request, Table
from jlpae._support.errors import InputError


def attach(table: Table, path: Path, request: Request) -> Table:
    """The file's columns come first among the carried ones, so that they colour the pictures."""
    labels = tidy(_read(path, len(table), Request(encoding=request.encoding, say=request.say)))
    for name, column in labels.items():
        theirs = column.astype(str).tolist()
        for own_name, own in table.carried.items():
            ours = own.astype(str).tolist()
            if theirs != ours and set(theirs) == set(ours) and len(set(ours)) == len(ours):
                raise InputError(
                    f"The column {name} of {path} has the values of the data's {own_name} in "
                    "another order. Labels are attached by row, so sort the file like the data."
                )
    labels = labels.set_axis(table.carried.index)
    repeated = [n for n in labels if n in table.carried and labels[n].equals(table.carried[n])]
    carried = pd.concat([labels.drop(columns=repeated), table.carried], axis=1)
    return dataclasses.replace(table, carried=tidy(carried, exact=True))


def _read(path: Path, n_rows: int, request: Request) -> pd.DataFrame:
    refuse_other_formats(path)
    if ending(path) in (".npy", ".parquet", ".pq"):
        with opening(path, "labels"):
            is_array = ending(path) == ".npy"
            frame = (
                pd.DataFrame(np.load(path))
                if is_array
                else pd.read_parquet(path, dtype_backend="numpy_nullable")
            )
        rows = [*([] if is_array else [list(frame)]), *frame.astype(object).to_numpy().tolist()]
        found = len(frame)
    else:
        rows = _rows(path, request)
        found = len(rows) - (len(rows) == n_rows + 1)
    if found != n_rows:
        raise InputError(f"{path} has {found:,} rows, but the data has {n_rows:,}.")
    width, header = max(map(len, rows)), rows.pop(0) if len(rows) > n_rows else []
    if header:
        request.say(f"{path}: row 1 is taken for the names of its columns.")
    names = [""] * (width - len(header)) + header if header else ["label"] * width
    frame = pd.DataFrame(rows, dtype=object).reindex(columns=range(width)).map(str, "ignore")
    return frame.mask(frame == "").apply(typed_if_exact).set_axis(names, axis=1)


def _rows(path: Path, request: Request) -> list[list[str]]:
    if READERS.get(ending(path)) is read_excel:
        sheet = read_sheet(path, request)
        return [sheet.get(n, []) for n in range(min(sheet, default=1), max(sheet, default=0) + 1)]
    text = read_text(path, request).rstrip("\r\n")
    rows = [row for row, _ in records(lines_of(text), find_dialect(text, path, request))]
    widths = {len(row) for row in rows[1:] if row}
    # One label a line may hold spaces and commas of its own.
    is_list = len(widths) > 1 or not any(mark in text for mark in ",;\t|")
    return [row for row, _ in records(lines_of(text), Dialect("\x1f", True))] if is_list else rows
