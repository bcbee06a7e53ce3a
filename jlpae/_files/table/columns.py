"""Sorting a file's columns into features and those that are only carried along."""

import dataclasses
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from jlpae._data.names import as_known, twin_ids
from jlpae._files.table import Matrix, Request, Sheet, Table, listing, located
from jlpae._files.table.carried import tidy, whole
from jlpae._files.table.identifiers import is_measurement
from jlpae._files.table.names import choose, cleaned, find, pick_columns
from jlpae._files.text.numbers import parse_column
from jlpae._files.text.vectors import find_vectors
from jlpae._support import limits
from jlpae._support.errors import InputError

IN_MEMORY_BYTES = 2**28
_MAX_CARRIED_FROM_MATRIX = 20


def split(content: Sheet | Matrix, source: object, request: Request) -> Table:
    if isinstance(content, Sheet):
        return _split_sheet(content, source, request)
    return _split_matrix(content, source, request)


def split_transposed(content: Sheet | Matrix, source: object, request: Request) -> Table:
    """The file's header names the rows, and its first column of text the features."""
    # --exclude may name the file's own columns, besides the features in its rows.
    excluded = re.findall("[^,]+", ",".join(request.exclude or request.hints.get("exclude", ())))
    own = [name for name in excluded if name in (content.names or ())]
    table = split(content, source, Request(exclude=own, decimal=request.decimal, transpose=True))
    if len(table.values.shape) > 2:
        raise InputError(f"{source} holds images, so --transpose does not apply.")
    beside = table.carried.drop(columns=own, errors="ignore")
    if beside.shape[1] > 1:
        request.say(f"{source}: left out {listing(beside.columns[1:])}, which are no measurements.")
    turned = Matrix(
        table.values.T if sparse.issparse(table.values) else np.asarray(table.values).T,
        names=beside.iloc[:, 0].tolist() if beside.shape[1] else None,
        carried=pd.DataFrame({"id": table.names}) if table.names else None,
    )
    rest = [name for name in excluded if request.exclude and name not in own]
    return split(turned, source, request._replace(exclude=rest, transpose=False))


def _split_sheet(sheet: Sheet, source: object, request: Request) -> Table:
    if not len(sheet.values):
        raise InputError(f"{source} has no rows of data.")
    named, given = sheet.names is not None, list(sheet.names or [""] * sheet.values.shape[1])
    if sheet.names and not given[0].strip():  # the row names of R and pandas
        given[0] = "id" if "id" not in given else "row"
    frame = sheet.values.set_axis(_unique_names(given, None, source, request), axis=1)
    measured = [n for n in frame if n not in sheet.carry and is_measurement(frame[n], request)]
    vectors = find_vectors(frame, len(measured), request)
    origins = {element: name for name in vectors for element in vectors[name]}
    spread = pd.concat([frame.drop(columns=origins, errors="ignore"), *vectors.values()], axis=1)
    # An embedding's small numbers would drown beside a count of its tokens.
    usual = {*origins, *(measured if len(measured) >= len(origins) else ())}
    chosen = choose(list(spread), usual, source, request, named=named, aliases=sheet.aliases)
    chosen = list(dict.fromkeys(each for name in chosen for each in vectors.get(name, [name])))
    features = spread.reindex(columns=chosen)
    for name in features.columns[[dtype.kind not in "biuf" for dtype in features.dtypes]]:
        features[name] = parse_column(features[name], sheet, request.decimal)
    dtype = np.float32 if (features.dtypes == np.float32).all() else float
    is_carried = ~frame.columns.isin([origins.get(name, name) for name in chosen])
    carried = frame.loc[:, is_carried]
    if sheet.as_written and is_carried.any():
        written = sheet.as_written(sheet.values.columns[is_carried].tolist())
        carried = written.set_axis(carried.columns, axis=1)
    values = np.require(features.to_numpy(dtype, na_value=np.nan), requirements="W")
    table = Table(values, tuple(chosen) if named else None, tidy(carried))
    return _with_categories(table, chosen, list(spread), source, request)


def _split_matrix(matrix: Matrix, source: object, request: Request) -> Table:
    values, named = _as_rows(matrix.values, source, request), matrix.names is not None
    nothing = pd.DataFrame(index=range(values.shape[0]))
    carried = located(nothing if matrix.carried is None else matrix.carried, source)
    if len(values.shape) > 2:
        if request.columns or request.exclude:
            raise InputError(f"{source} holds images, so --columns and --exclude do not apply.")
        return Table(values, None, tidy(carried))
    names = _unique_names(matrix.names or [""] * values.shape[1], matrix.ids, source, request)
    usual = {name for j, name in enumerate(names) if j not in matrix.carry}
    chosen = choose(names, usual, source, request, named=named)
    if chosen != names:
        left_out = pd.Index(names).difference(chosen, sort=False)
        if len(left_out) > _MAX_CARRIED_FROM_MATRIX:
            asked = [find(name or "", names) for name in (request.label, request.batch)]
            asked += pick_columns(request.categories, names, source, strict=False)
            left_out = left_out.intersection(asked)
        for name in left_out:
            column = values[:, [names.index(name)]]
            column = column.toarray() if sparse.issparse(column) else column
            carried[name] = whole(pd.Series(column[:, 0], carried.index))
        values = _take_columns(values, pd.Index(names).get_indexer(chosen))
    features = tuple(chosen) if named else None
    table = Table(values, features, tidy(carried), twin_ids(names, matrix.ids), matrix.of_cells)
    return _with_categories(table, chosen, [*names, *table.carried], source, request)


def _with_categories(
    table: Table, chosen: list[str], names: list[str], source: object, request: Request
) -> Table:
    """They stay among the carried columns, which hold each cell as it was written."""
    if not request.categories:
        return table
    picked = {name: name for name in pick_columns(request.categories, names, source)}
    order = tuple(dict.fromkeys(name for name in names if name in picked or name in chosen))
    order = tuple(chosen) + tuple(picked) if [n for n in order if n in chosen] != chosen else order
    return dataclasses.replace(table, categories=picked, order=order)


def _as_rows(values: Any, source: object, request: Request) -> Any:
    """Real numbers with an axis of rows and one of columns. A large array stays on disk."""
    if values.dtype.kind not in "biuf" or not values.shape or 0 in values.shape:
        raise InputError(
            f"{source} must hold rows of real numbers, not {values.dtype} of shape {values.shape}."
        )
    sizes = [int(values.shape[0]), math.prod(map(int, values.shape[1:]))]
    n_rows, n_columns = sizes[::-1] if request.transpose else sizes
    limits.FILE_ROWS.check(source, n_rows)
    limits.COLUMNS.check(source, n_columns)
    if sparse.issparse(values):
        return sparse.csr_array(values)
    if len(values.shape) == 1:
        return np.array(values)[:, None]
    is_small = n_rows * n_columns * values.dtype.itemsize <= IN_MEMORY_BYTES
    return np.array(values, values.dtype.newbyteorder("=")) if is_small else values


def _unique_names(
    given: Sequence[str], ids: Sequence[str] | None, source: object, request: Request
) -> list[str]:
    return as_known(cleaned(given), ids, request.names or (), request.ids, source)


def _take_columns(values: Any, positions: np.ndarray) -> Any:
    """The columns at `positions`; -1 gives a column of missing cells."""
    values = values if sparse.issparse(values) else np.asarray(values)
    if -1 in positions:
        gap = np.full((values.shape[0], 1), np.nan, np.float32)
        is_sparse = sparse.issparse(values)
        values = sparse.hstack([values, gap], "csr") if is_sparse else np.hstack([values, gap])
    return values[:, positions]
