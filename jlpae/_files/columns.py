"""Sorting a file's columns into features and those that are only carried along."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from jlpae._data.names import as_known, twin_ids
from jlpae._files.carried import tidy, typed_if_exact
from jlpae._files.layout import HEAD_ROWS
from jlpae._files.names import cleaned, find, match, pick, same_names
from jlpae._files.numbers import decimal_mark, mostly_numbers, parse_column, to_number
from jlpae._files.table import Request, Table, listing, located
from jlpae._files.vectors import vectors_in
from jlpae._support import limits
from jlpae._support.errors import InputError

_ID_WORDS = {"id", "uuid", "barcode", "date", "datetime", "timestamp"}
_ID_NAMES = {
    *("index", "idx", "row", "row names", "zip", "zip code", "postcode", "subject"),
    *("label", "labels", "class", "target", "cluster", "category"),
}
_CLOCK_WORDS = {"time", "t", "frame", "step", "tick", "elapsed"}
_GENE_ANNOTATIONS = {"geneid", "entrez", "entrezid", "chr", "start", "end", "length"}
_MIN_COUNTER_ROWS = 10
_ID_DIGITS = 16  # a float cannot hold so many
_MAX_CARRIED_FROM_MATRIX = 20


def table_from_frame(
    frame: pd.DataFrame,
    source: object,
    request: Request,
    *,
    named: bool = True,
    decimal: str | None = None,
    is_european: bool = False,
    carry: Sequence[str] = (),
    vectors: Mapping[str, np.ndarray] | None = None,
    as_written: Callable[[list[int]], pd.DataFrame] | None = None,
    exact: bool = False,
) -> Table:
    """Split a located frame. The columns in `carry` are features only on request.

    `vectors` are further columns with a vector in each cell, and `as_written` gives the columns at
    some positions as the file's own text. `exact` is as in `tidy`.
    """
    if not len(frame):
        raise InputError(f"{source} has no rows of data.")
    given = list(frame.columns)
    if named and given and not str(given[0]).strip():  # the row names of R and pandas
        given[0] = "id" if "id" not in given else "row"
    frame = frame.set_axis(_unique_names(given, None, source, request), axis=1)
    measured = [n for n in frame if n not in carry and _is_measurement(frame[n], request)]
    n_numbers = len(measured) + sum(matrix.shape[1] for matrix in (vectors or {}).values())
    in_text = _vectors_in_text(frame, n_numbers, request)
    vectors = {**(vectors or {}), **in_text}
    elements = {f"{n}_{j}": (n, j) for n, matrix in vectors.items() for j in range(matrix.shape[1])}
    # An embedding's small numbers would drown beside a count of its tokens.
    usual = {*elements, *(measured if len(measured) >= len(elements) else ())}
    chosen = _choose([*frame, *elements], source, request, named=named, usual=usual)

    def feature(name: str | None) -> np.ndarray:
        if name in elements:
            return vectors[elements[name][0]][:, elements[name][1]]
        if name is None:
            return np.full(len(frame), np.nan)
        options = {"decimal": request.decimal, "usual": decimal, "is_european": is_european}
        return parse_column(frame[name], **options)  # type: ignore[arg-type]

    if len(vectors) == 1 and chosen == list(elements):
        [values] = vectors.values()
    else:
        values = np.array([feature(name) for name in chosen], float).T
    used = {*chosen, *(elements[name][0] for name in chosen if name in elements)}
    kept = [j for j, name in enumerate(frame) if name not in used]
    carried = frame.iloc[:, kept]
    if as_written and kept:
        carried = as_written(kept).apply(typed_if_exact).set_axis(carried.columns, axis=1)
    if left_out := [n for n in elements if n not in used and elements[n][0] not in in_text]:
        spread = pd.DataFrame({name: feature(name) for name in left_out}, carried.index)
        carried = pd.concat([carried, spread], axis=1)
    names = _feature_names(chosen, request) if named else None
    return Table(values, names, tidy(carried, exact=exact or as_written is not None))


def table_from_matrix(
    values: Any,
    source: object,
    request: Request,
    *,
    names: Iterable[object] | None = None,
    ids: Sequence[str] | None = None,
    carried: pd.DataFrame | None = None,
    exact: bool = False,
    of_cells: bool = False,
) -> Table:
    """Wrap an array, all of whose columns are features unless the request says otherwise."""
    check_shape(source, values.shape, either_way=request.transpose)
    carried = located(
        pd.DataFrame(index=range(values.shape[0])) if carried is None else carried, source
    )
    if len(values.shape) > 2:
        if request.columns or request.exclude:
            raise InputError(f"{source} holds images, so --columns and --exclude do not apply.")
        return Table(values, None, tidy(carried))
    named = names is not None
    columns = _unique_names(
        [""] * values.shape[1] if names is None else names, ids, source, request
    )
    chosen = _choose(columns, source, request, named=named, usual=set(columns))
    if chosen != columns:
        position = {name: j for j, name in enumerate(columns)}
        left_out = sorted(position.keys() - set(chosen), key=position.__getitem__)
        if len(left_out) > _MAX_CARRIED_FROM_MATRIX:
            label = find(request.label or "", columns)
            left_out = [name for name in left_out if name == label]
        for name in left_out:
            column = values[:, [position[name]]]
            carried[name] = (column.toarray() if sparse.issparse(column) else column)[:, 0]
        values = _take_columns(values, [position.get(name or "", -1) for name in chosen])
    features = _feature_names(chosen, request) if named else None
    return Table(values, features, tidy(carried, exact=exact), twin_ids(columns, ids), of_cells)


def check_shape(source: object, shape: Sequence[int], *, either_way: bool = False) -> None:
    if 0 in shape:
        raise InputError(f"{source} has no data: its array has shape {tuple(shape)}.")
    sizes = int(shape[0]), math.prod(map(int, shape[1:]))
    limits.FILE_ROWS.check(source, max(sizes) if either_way else sizes[0])
    limits.COLUMNS.check(source, min(sizes) if either_way else sizes[1])


def is_identifier(name: str, cells: Iterable[Any]) -> bool:
    """Whether a column names rows, classes or dates, even if it does so with digits."""
    words = _words(name)
    if words and (words[-1] in _ID_WORDS or words[0] in _ID_WORDS or words[0] == "unnamed"):
        return True
    if " ".join(words) in _ID_NAMES:
        return True
    texts = [str(cell).strip() for cell in cells if not pd.isna(cell)]
    is_code = ((text[0] == "0" and len(text) > 2) or len(text) >= _ID_DIGITS for text in texts)
    return all(map(str.isdecimal, texts)) and any(is_code)


def _unique_names(
    given: Iterable[object], ids: Sequence[str] | None, source: object, request: Request
) -> list[str]:
    return as_known(cleaned(given), ids, request.names or (), request.ids, source)


def _vectors_in_text(frame: pd.DataFrame, n_others: int, request: Request) -> dict[str, np.ndarray]:
    """Beside more columns of plain numbers than it is long, a vector is a remark like any other."""
    asked = " ".join([*request.columns, *(request.names or ())])
    found = {}
    for name in frame.columns[[dtype.kind == "O" for dtype in frame.dtypes]]:
        is_wanted = name in asked if asked else name not in request.excluded
        vectors = vectors_in(frame[name], 0 if asked else n_others + 1) if is_wanted else None
        if vectors is not None:
            found[name] = vectors
    return found


def _choose(
    names: list[str],
    source: object,
    request: Request,
    *,
    named: bool,
    usual: Collection[str],
) -> Sequence[str | None]:
    is_foreign = request.names_optional and not any(find(n, names) for n in request.names or ())
    if named and request.names and not (request.columns or is_foreign):
        return match(names, source, request)
    aside = {*pick(request.exclude, names, source), find(request.label or "", names)}
    if request.columns:
        chosen = [name for name in pick(request.columns, names, source) if name not in aside]
        # A vector's name stands for its elements.
        chosen = [
            e
            for n in chosen
            for e in (
                pick([f"{n}_*"], names, source) if f"{n}_0" in usual and n not in usual else [n]
            )
        ]
    else:
        chosen = [name for name in names if name not in aside and name in usual]
    if not chosen:
        raise InputError(
            f"{source} has no columns of numbers to use. It has {listing(names)}; "
            "choose among them with --columns."
        )
    if request.names and same_names(chosen, request.names):
        return match(chosen, source, request)
    return chosen


def _feature_names(chosen: Sequence[str | None], request: Request) -> tuple[str, ...]:
    wanted = request.names or ()
    return tuple(name or wanted[j] for j, name in enumerate(chosen))


def _is_measurement(column: pd.Series, request: Request) -> bool:
    name = str(column.name)
    if request.transpose:  # the columns are rows, whose order says nothing
        is_annotation = name.lower() in _GENE_ANNOTATIONS or _words(name)[-1:] == ["id"]
        return not is_annotation and mostly_numbers(column.head(HEAD_ROWS))
    if column.dtype.kind in "iuf":
        values = column.to_numpy(float, na_value=np.nan)
        is_long = column.dtype.kind != "f" and (np.abs(values) >= 10 ** (_ID_DIGITS - 1)).any()
        is_name = is_long or is_identifier(name, ()) or _is_counter(name, values)
        return not (np.isnan(values).all() or is_name)
    if column.dtype.kind != "O" or isinstance(column.dtype, pd.CategoricalDtype):
        return False
    cells = column.tolist()
    if is_identifier(name, cells) or not mostly_numbers(cells):
        return False
    mark = request.decimal or decimal_mark(cells[:HEAD_ROWS]) or "."
    return not _is_counter(name, np.array([to_number(cell, mark) for cell in cells], float))


def _is_counter(name: str, values: np.ndarray) -> bool:
    """Whether a column numbers the rows, or is the clock of recordings. Both may start again."""
    if len(values) < _MIN_COUNTER_ROWS or not np.isfinite(values).any():
        return False
    with np.errstate(invalid="ignore"):
        steps = np.diff(values)
    rises = np.mean(steps >= 0) > 0.8 and (steps > 0).sum() > 3 * (steps < 0).sum()
    is_clock = bool(_CLOCK_WORDS.intersection(_words(name)[:1])) and rises
    return bool(is_clock or (np.all((steps == 1) | (steps < 0)) and np.mean(steps == 1) >= 0.8))


def _words(name: str) -> list[str]:
    """The lower-case words of sample_id, Sample ID or sampleID."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _take_columns(values: Any, positions: list[int]) -> Any:
    """The columns at `positions`; -1 gives a column of missing cells."""
    if not sparse.issparse(values):
        taken = np.asarray(values)[:, positions]
        return np.where(np.array(positions) < 0, np.nan, taken) if -1 in positions else taken
    if -1 in positions:
        gap = sparse.csr_array(np.full((values.shape[0], 1), np.nan, np.float32))
        values = sparse.hstack([values, gap], format="csr")
    return values[:, positions]
