"""A second file of labels, with one row for each row of the data."""

import dataclasses
from pathlib import Path

import pandas as pd

from jlpae._files.formats import ending, read_file
from jlpae._files.table import Request, Table
from jlpae._files.table.carried import tidy, typed_if_exact
from jlpae._files.text.headers import filled_width
from jlpae._support.errors import InputError


def attach(table: Table, path: Path, request: Request) -> Table:
    """The file's columns come first among the carried ones, so that they colour the pictures."""
    if not path.exists() and str(path) != "-":
        raise InputError(f"There is no file {path} for --labels. To name a column, pass --label.")
    labels = tidy(_read(path, len(table), Request(encoding=request.encoding, say=request.say)))
    if len(labels) != len(table):
        raise InputError(f"{path} has {len(labels):,} rows, but the data has {len(table):,}.")
    labels = labels.set_axis(table.carried.index)
    for name, theirs in labels.astype(str).items():
        for own_name, ours in table.carried.astype(str).items():
            if ours.is_unique and set(theirs) == set(ours) and not theirs.equals(ours):
                raise InputError(
                    f"The column {name} of {path} has the values of the data's {own_name} in "
                    "another order. Labels are attached by row, so sort the file like the data."
                )
    repeated = [n for n in labels if n in table.carried and labels[n].equals(table.carried[n])]
    carried = pd.concat([labels.drop(columns=repeated), table.carried], axis=1)
    return dataclasses.replace(table, carried=tidy(carried))


def _read(path: Path, n_rows: int, request: Request) -> pd.DataFrame:
    """Text has a header if it has one row more than the data."""
    if ending(path) in (".npy", ".parquet", ".pq"):
        content = read_file(path, request)
        frame = pd.DataFrame(content.values if content.names else content.values.tolist())
        return frame.set_axis(content.names or ["label"] * frame.shape[1], axis=1)
    rows = [row[: filled_width(row)] for row in read_file(path, request, "read_rows")]
    if sum(map(bool, rows)) == n_rows + 1:  # otherwise an empty row may be a missing label
        rows = list(filter(None, rows))
    width, header = max(map(len, rows), default=1), rows.pop(0) if len(rows) == n_rows + 1 else []
    if header:
        request.say(f"{path}: row 1 is taken for the names of its columns.")
    names = [""] * (width - len(header)) + header if header else ["label"] * width
    frame = pd.DataFrame(rows, dtype=object).reindex(columns=range(width)).map(str, "ignore")
    return frame.mask(frame == "").apply(typed_if_exact).set_axis(names, axis=1)
