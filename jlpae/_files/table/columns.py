"""Sorting a file's columns into features and carried ones: by a model, the flags or their cells."""

import dataclasses
import fnmatch
import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from jlpae._data.cells import as_known, twin_ids
from jlpae._data.rows import dense
from jlpae._files.table import Matrix, Request, Sheet, Table, cleaned, listing, located, tidy, whole
from jlpae._files.text import cells
from jlpae._support import limits

IN_MEMORY_BYTES = 2**28
_MAX_CARRIED_FROM_MATRIX = 20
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


def split(content: Sheet | Matrix, request: Request) -> Table:
    """Categories stay among the carried columns, which hold each cell as it was written."""
    request = request if content.names else request._replace(names=())
    if isinstance(content, Sheet):
        table, names = _split_sheet(content, request)
    else:
        table, names = _split_matrix(content, request)
    if picked := _pick(request.categories, names, request):
        chosen = list(table.names or ())
        order = dict.fromkeys(name for name in names if name in picked or name in chosen)
        is_as_in_file = [name for name in order if name in chosen] == chosen
        order = dict.fromkeys(order if is_as_in_file else [*chosen, *picked])
        table = dataclasses.replace(table, categories={n: n for n in picked}, order=tuple(order))
    return table if content.names else dataclasses.replace(table, names=None)


def split_transposed(content: Sheet | Matrix, request: Request) -> Table:
    """The file's header names the rows, and its first column of text the features."""
    # --exclude may name the file's own columns, besides the features in its rows.
    excluded = re.findall("[^,]+", ",".join(request.exclude or request.hints.get("exclude", ())))
    own = [name for name in excluded if name in (content.names or ())]
    plain = Request(exclude=own, decimal=request.decimal, transpose=True, source=request.source)
    table = split(content, plain)
    beside = table.carried.drop(columns=own, errors="ignore")
    if beside.shape[1] > 1:
        request.note(f"left out {listing(beside.columns[1:])}, which are no measurements.")
    turned = Matrix(
        table.values.T if sparse.issparse(table.values) else np.asarray(table.values).T,
        names=beside.iloc[:, 0].tolist() if beside.shape[1] else None,
        carried=pd.DataFrame({"id": table.names}) if table.names else None,
    )
    rest = [name for name in excluded if request.exclude and name not in own]
    source = Path(f"{request.source} (transposed)")  # whose rows are not those of the file
    return split(turned, request._replace(exclude=rest, transpose=False, source=source))


def _split_sheet(sheet: Sheet, request: Request) -> tuple[Table, list[str]]:
    """The table, and the names of all columns."""
    if not len(sheet.values):
        raise request.error("has no rows of data.")
    given = list(sheet.names or [""] * sheet.values.shape[1])
    if sheet.names and not given[0].strip():  # the row names of R and pandas
        given[0] = "id" if "id" not in given else "row"
    names = as_known(cleaned(given), None, request.names, request.ids, request.source)
    frame = located(sheet.values, request.source).set_axis(names, axis=1)
    measured = [n for n in frame if n not in sheet.carry and _is_measurement(frame[n], request)]
    vectors = cells.find_vectors(frame, len(measured), request)
    origins = {element: name for name in vectors for element in vectors[name]}
    spread = pd.concat([frame.drop(columns=origins, errors="ignore"), *vectors.values()], axis=1)
    # An embedding's small numbers would drown beside a count of its tokens.
    usual = {*origins, *(measured if len(measured) >= len(origins) else ())}
    chosen = _choose(list(spread), usual, request, sheet.aliases)
    chosen = list(dict.fromkeys(each for name in chosen for each in vectors.get(name, [name])))
    features = spread.reindex(columns=chosen)
    for name in features.columns[[dtype.kind not in "biuf" for dtype in features.dtypes]]:
        features[name] = cells.parse_column(features[name], sheet, request.decimal)
    dtype = np.float32 if (features.dtypes == np.float32).all() else float
    is_carried = ~frame.columns.isin([origins.get(name, name) for name in chosen])
    carried = frame.loc[:, is_carried]
    if sheet.as_written and is_carried.any():
        written = sheet.as_written(sheet.values.loc[:, is_carried])
        carried = written.set_axis(carried.columns, axis=1).set_axis(carried.index)
    values = np.require(features.to_numpy(dtype, na_value=np.nan), requirements="W")
    return Table(values, tuple(chosen), tidy(carried)), list(spread)


def _split_matrix(matrix: Matrix, request: Request) -> tuple[Table, list[str]]:
    values = _as_rows(matrix.values, request)
    carried = located(pd.DataFrame(matrix.carried, range(values.shape[0])), request.source)
    if len(values.shape) > 2:
        if request.columns or request.exclude or request.categories or request.transpose:
            raise request.error("holds images, so its columns cannot be chosen or transposed.")
        return Table(values, None, tidy(carried)), []
    given = cleaned(matrix.names or [""] * values.shape[1])
    names = as_known(given, matrix.ids, request.names, request.ids, request.source)
    chosen = _choose(names, {n for j, n in enumerate(names) if j not in matrix.carry}, request)
    if chosen != names:
        values = values if sparse.issparse(values) else np.asarray(values)
        left_out = pd.Index(names).difference(chosen, sort=False)
        if len(left_out) > _MAX_CARRIED_FROM_MATRIX:
            asked = [find(name or "", names) for name in (request.label, request.batch)]
            left_out = left_out.intersection(asked + _pick(request.categories, names, None))
        for name in left_out:
            column = dense(values[:, [names.index(name)]])[:, 0]
            carried[name] = whole(pd.Series(column, carried.index))
        if -1 in (positions := pd.Index(names).get_indexer(chosen)):  # absent, and so missing
            parts = [values, np.full((values.shape[0], 1), np.nan, np.float32)]
            values = sparse.hstack(parts, "csr") if sparse.issparse(values) else np.hstack(parts)
        values = values[:, positions]
    ids = twin_ids(names, matrix.ids)
    return Table(values, tuple(chosen), tidy(carried), ids, matrix.of_cells), [*names, *carried]


def _as_rows(values: Any, request: Request) -> Any:
    """Real numbers with an axis of rows and one of columns. A large array stays on disk."""
    if values.dtype.kind not in "biuf" or not values.shape or 0 in values.shape:
        raise request.error(f"must hold rows of real numbers, not {values.dtype} {values.shape}.")
    sizes = [int(values.shape[0]), math.prod(map(int, values.shape[1:]))]
    n_rows, n_columns = sizes[::-1] if request.transpose else sizes
    limits.FILE_ROWS.check(request.source, n_rows)
    limits.COLUMNS.check(request.source, n_columns)
    if sparse.issparse(values):
        return sparse.csr_array(values)
    if len(values.shape) == 1:
        return np.array(values)[:, None]
    is_small = n_rows * n_columns * values.dtype.itemsize <= IN_MEMORY_BYTES
    return np.array(values, values.dtype.newbyteorder("=")) if is_small else values


def _is_measurement(column: pd.Series, request: Request) -> bool:
    """As against text, and numbers that only name, count or time the rows."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(column.name))  # sampleID
    name, head = " ".join(re.findall(r"[^\W_]+", spaced.lower())), column.iloc[: cells.HEAD_ROWS]
    if request.transpose:  # the columns are rows, whose order says nothing
        return not _GENE_ANNOTATION.fullmatch(name) and cells.mostly_numbers(head)
    if _IDENTIFIER.fullmatch(name) or isinstance(column.dtype, pd.CategoricalDtype):
        return False
    if column.dtype.kind in "iuf":
        values = column.to_numpy(float, na_value=np.nan)
        is_code = column.dtype.kind != "f" and (np.abs(values) >= 10 ** (_ID_DIGITS - 1)).any()
    elif column.dtype.kind == "O" and cells.mostly_numbers(column):
        mark = request.decimal or cells.decimal_mark(head) or "."
        values = np.array([cells.to_number(cell, mark) for cell in column], float)
        texts = [str(cell).strip() for cell in column[~np.isnan(values)]]
        codes = ((text[0] == "0" and len(text) > 2) or len(text) >= _ID_DIGITS for text in texts)
        is_code = all(map(str.isdecimal, texts)) and any(codes)
    else:
        return False
    return not (is_code or column.isna().all() or _is_counter(name, values))


@np.errstate(invalid="ignore")
def _is_counter(name: str, values: np.ndarray) -> bool:
    """Whether a column numbers the rows, or is the clock of recordings. Both may start again."""
    if len(values) < _MIN_COUNTER_ROWS:
        return False
    steps = np.diff(values)
    rises = np.mean(steps >= 0) > 0.8 and (steps > 0).sum() > 3 * (steps < 0).sum()
    counts = np.all((steps == 1) | (steps < 0)) and np.mean(steps == 1) >= 0.8
    return bool(counts or (rises and _CLOCK.fullmatch(name)))


def find(wanted: str, names: Sequence[str]) -> str | None:
    """The column with this name, in any letter case, or at this position from 1."""
    if wanted in names:
        return wanted
    is_position = wanted.isdecimal() and 1 <= int(wanted) <= len(names)
    alike = (name for name in names if _fold(name) == _fold(wanted))
    return next(alike, names[int(wanted) - 1] if is_position else None)


def share_a_name(names: Iterable[str], others: Iterable[str]) -> bool:
    return not set(map(_fold, names)).isdisjoint(map(_fold, others))


def _pick(
    specs: Sequence[str], names: Sequence[str], request: Request | None, aliases: Sequence[str] = ()
) -> list[str]:
    """Those that a flag's values stand for. With a `request`, each value must stand for some."""
    picked = []
    for part in (p for spec in specs for p in ([spec] if spec in names else spec.split(","))):
        found = {j for naming in (names, aliases) for j in _expand(part.strip(), naming)}
        if request and not found:
            raise request.error(f"has no column {part!r}. It has {listing(names)}.")
        picked += [names[j] for j in sorted(found)]
    return list(dict.fromkeys(picked))


def _choose(
    names: Sequence[str], usual: Collection[str], request: Request, aliases: Sequence[str] = ()
) -> list[str]:
    """The features: those of the model, those of the flags, or else the `usual` ones."""
    is_foreign = request.names_optional and not share_a_name(request.names, names)
    if request.names and not (request.columns or is_foreign):
        chosen = _match(names, request)
        if needed := set(_pick(request.exclude, names, None, aliases)).intersection(chosen):
            raise request.error(f"is read with --exclude, but the model needs: {listing(needed)}.")
        return chosen
    if request.shape == (0,):  # the model has only categories
        return []
    aside = {find(name or "", names) for name in (request.label, request.batch)}
    aside.update(_pick(request.exclude, names, request, aliases))
    aside.update(_pick(request.categories, names, None))
    asked = _pick(request.columns, names, request, aliases)
    chosen = [name for name in asked or (n for n in names if n in usual) if name not in aside]
    if request.shape == (len(chosen) - 1,):  # the fit took its label from among such columns
        chosen = [name for name in chosen if name != request.hints.get("label")]
    if not (chosen or request.categories):
        raise request.error(f"has no columns of numbers. Pick with --columns: {listing(names)}.")
    is_reordered = sorted(map(_fold, chosen)) == sorted(map(_fold, request.names))
    return _match(chosen, request) if is_reordered else chosen


def _match(names: Sequence[str], request: Request) -> list[str]:
    """`request.names` as they are spelled in `names`. Means may stand in for absent ones."""
    wanted, exact = request.names, set(names)
    folded = {_fold(name): name for name in exact - set(wanted)}
    found = [name if name in exact else folded.get(_fold(name), name) for name in wanted]
    if absent := [name for name in found if name not in exact]:
        lack = f"lacks {len(absent)} of the {len(wanted)} columns needed: {listing(absent)}."
        if 2 * len(absent) > len(wanted):
            raise request.error(f"{lack} List others, in order, with --columns: {listing(names)}.")
        if request.missing != "mean" or request.means is None:
            raise request.error(f"{lack} Add them or, if none were measured, pass --missing mean.")
        request.note(lack)
    return found


def _expand(part: str, names: Sequence[str]) -> Iterable[int]:
    """The positions that a name, a position, a range (a:b) or a pattern (a*) stands for."""
    if name := find(part, names):
        return [names.index(name)]
    first, colon, last = part.partition(":")
    if colon and (start := find(first or "1", names)) and (end := find(last or names[-1], names)):
        return range(names.index(start), names.index(end) + 1)
    found = set(fnmatch.filter(names, part) or fnmatch.filter(names, f"{part}_[0-9]*"))  # a joint
    return [j for j, name in enumerate(names) if name in found]


def _fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
