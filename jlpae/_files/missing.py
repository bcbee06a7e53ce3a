"""Missing cells: refusing them, dropping their rows or filling them in."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from jlpae._files.table import Table
from jlpae._support.errors import InputError

_BLOCK_CELLS = 2**22


def settle_missing(
    table: Table,
    policy: str,
    *,
    means: np.ndarray | None = None,
    depth: float | None = None,
    say: Callable[[str], None],
) -> Table:
    """Apply "error", "drop" or "mean". Infinity is always refused.

    `means` are those of a model's training rows, so that a filled row does not depend on the rows
    that come with it. By default they are the table's own. With `depth`, they are those of counts
    that were scaled to that sum.
    """
    rows, columns, found = _non_finite(table.values)
    if not len(rows):
        return table
    if len(infinite := np.flatnonzero(np.isinf(found))):
        first = infinite[0]
        raise InputError(f"{_cell(table, rows[first], columns[first])} is infinite. Correct it.")
    if policy == "error":
        # A row with no number at all may be a remark, which means would turn into data.
        has_empty_row = np.bincount(rows).max() == math.prod(table.values.shape[1:])
        raise InputError(
            f"{_cell(table, rows[0], columns[0])} is missing ({len(rows):,} missing in all). "
            "Pass --missing drop to leave such rows out"
            + ("." if has_empty_row else ", or --missing mean to fill the cells in.")
        )
    if policy == "mean":
        say(f"Missing cells filled in with their column's mean: {len(rows):,}.")
        return dataclasses.replace(table, values=_fill(table, rows, columns, means, depth))
    kept = table.split(np.unique(rows))[1]
    if not len(kept):
        worst = _column(table, int(np.bincount(columns).argmax()))
        raise InputError(f"Every row has a missing cell, most often in {worst}. See --exclude.")
    say(f"Rows left out for missing cells: {len(table) - len(kept):,} of {len(table):,}.")
    return kept


def _non_finite(values: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows, flat columns and values of the cells that are NaN or infinite, row by row."""
    if values.dtype.kind != "f":
        return np.empty(0, int), np.empty(0, int), np.empty(0)
    if sparse.issparse(values):
        at = np.flatnonzero(~np.isfinite(values.data))
        return np.searchsorted(values.indptr, at, "right") - 1, values.indices[at], values.data[at]
    width = math.prod(values.shape[1:])
    step = max(_BLOCK_CELLS // width, 1)
    parts = []
    for start in range(0, values.shape[0], step):
        block = np.reshape(values[start : start + step], (-1, width))
        rows, columns = np.divmod(np.flatnonzero(~np.isfinite(block)), width)
        parts.append((rows + start, columns, block[rows, columns]))
    rows, columns, found = map(np.concatenate, zip(*parts, strict=True))
    return rows, columns, found


def _fill(
    table: Table,
    rows: np.ndarray,
    columns: np.ndarray,
    means: np.ndarray | None,
    depth: float | None,
) -> Any:
    is_sparse = sparse.issparse(table.values)
    filled = table.values.copy() if is_sparse else np.array(table.values, order="C")
    flat = filled if is_sparse else filled.reshape(len(table), -1)
    flat[rows, columns] = 0
    if means is None:
        counts = len(table) - np.bincount(columns, minlength=flat.shape[1])
        if not counts.all():
            raise InputError(f"There is no value in {_column(table, int(counts.argmin()))}.")
        means = flat.sum(axis=0, dtype=float) / counts
    values = np.ravel(means)[columns]
    if depth:  # so that the cell has its mean once its row is scaled
        values = (
            values
            * np.ravel(flat.sum(axis=1))[rows]
            / (depth - np.bincount(rows, values))[rows].clip(1)
        )
    flat[rows, columns] = values
    return filled


def _cell(table: Table, row: int, column: int) -> str:
    return f"{table.place(row)}, {_column(table, column)}"


def _column(table: Table, column: int) -> str:
    return f"column {table.names[column] if table.names else column + 1}"
