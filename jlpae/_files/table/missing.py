"""Missing cells: refusing them, dropping their rows or filling them in."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from jlpae._files.table import Table, place
from jlpae._support.errors import InputError

_BLOCK_CELLS = 2**22


def settle_missing(
    table: Table,
    policy: str,
    say: Callable[[str], None],
    means: np.ndarray | None = None,
    depth: float | None = None,
) -> Table:
    """Apply "error", "drop" or "mean". Infinity is always refused.

    `means` are those of a model's training rows, so that a filled row does not depend on the rows
    that come with it. With `depth`, they are those of counts that were scaled to that sum.
    """
    rows, columns = _find(table.values, lambda cells: ~np.isfinite(cells))
    if not len(rows):
        return table
    width = math.prod(table.values.shape[1:])
    names, index = table.names or range(1, width + 1), table.carried.index
    for row, column in _find(table.values, np.isinf).T:
        raise InputError(f"{place(index, row, names[column])} is infinite. Correct it.")
    if policy == "error":
        # A row with no number at all may be a remark, which means would turn into data.
        or_mean = ", or --missing mean to fill the cells in" * int(np.bincount(rows).max() < width)
        raise InputError(
            f"{place(index, rows[0], names[columns[0]])} is missing ({len(rows):,} missing in "
            f"all). Pass --missing drop to leave such rows out{or_mean}."
        )
    n_known = len(table) - np.bincount(columns, minlength=width)
    worst = f"column {names[n_known.argmin()]}"
    if policy == "drop":
        if not len(kept := table.without(rows)):
            raise InputError(f"Every row has a missing cell, most often in {worst}. See --exclude.")
        say(f"Rows left out for missing cells: {len(table) - len(kept):,} of {len(table):,}.")
        return kept
    if means is None and not n_known.all():
        raise InputError(f"There is no value in {worst}.")
    is_sparse = sparse.issparse(table.values)
    filled = table.values.copy() if is_sparse else np.array(table.values, order="C")
    flat = filled if is_sparse else filled.reshape(len(table), width)
    flat[rows, columns] = 0
    values = np.ravel(flat.sum(axis=0, dtype=float) / n_known if means is None else means)[columns]
    if depth:  # so that the cell has its mean once its row is scaled
        values = values * flat.sum(axis=1)[rows] / (depth - np.bincount(rows, values))[rows].clip(1)
    flat[rows, columns] = values
    say(f"Missing cells filled in with their column's mean: {len(rows):,}.")
    return dataclasses.replace(table, values=filled)


def _find(values: Any, test: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The rows and flat columns (2, m) of the cells that pass a test which 0 does not."""
    if sparse.issparse(values):
        at = np.flatnonzero(test(values.data))
        return np.array([np.searchsorted(values.indptr, at, "right") - 1, values.indices[at]])
    width = math.prod(values.shape[1:])
    step = max(_BLOCK_CELLS // max(width, 1), 1)
    starts = range(0, values.shape[0] if values.dtype.kind == "f" else 1, step)
    cells = [start * width + np.flatnonzero(test(values[start : start + step])) for start in starts]
    return np.array(np.divmod(np.concatenate(cells), width))
