"""Sorting a file's columns into features and those that are only carried along."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from jlpae._files.names import find, match, pick, same_names, unguard, unique
from jlpae._files.numbers import mostly_numbers, parse_column
from jlpae._files.table import Request, Table, listing, located
from jlpae._support.errors import InputError

_ID_WORDS = {"id", "uuid", "barcode", "date", "datetime", "timestamp"}
_ID_NAMES = {
    *("index", "idx", "row", "row names", "zip", "zip code", "postcode", "subject"),
    *("label", "labels", "class", "target", "cluster", "category"),
}
_CLOCK_WORDS = {"time", "t", "frame"}
_MIN_COUNTER_ROWS = 10
_MAX_CARRIED_FROM_MATRIX = 20


def table_from_frame(
    frame: pd.DataFrame,
    source: object,
    request: Request,
    *,
    named: bool = True,
    decimal: str | None = None,
    carry: Sequence[str] = (),
) -> Table:
    """Split a located frame. The columns in `carry` are features only on request."""
    if frame.empty:
        raise InputError(f"{source} has no rows of data.")
    names = unique(frame.columns)
    if named and not str(frame.columns[0]).strip():  # the row names of R and pandas
        names = unique(["id" if "id" not in names else "row", *frame.columns[1:]])
    frame = frame.set_axis(names, axis=1)

    def is_feature(name: str) -> bool:
        return name not in carry and _is_measurement(frame[name])

    chosen = _choose(names, source, request, named=named, is_feature=is_feature)
    values = np.full((len(frame), len(chosen)), np.nan)
    for j, name in enumerate(chosen):
        if name is not None:
            values[:, j] = parse_column(frame[name], decimal=request.decimal, usual=decimal)
    carried = frame.drop(columns=[name for name in chosen if name is not None])
    return Table(values, _feature_names(chosen, request) if named else None, tidy(carried))


def table_from_matrix(
    values: Any,
    source: object,
    request: Request,
    *,
    names: Iterable[object] | None = None,
    carried: pd.DataFrame | None = None,
) -> Table:
    """Wrap an array, all of whose columns are features unless the request says otherwise."""
    if 0 in values.shape:
        raise InputError(f"{source} has no data: its array has shape {values.shape}.")
    carried = located(
        pd.DataFrame(index=range(values.shape[0])) if carried is None else carried, source
    )
    if len(values.shape) > 2:
        if request.columns or request.exclude:
            raise InputError(f"{source} holds images, so --columns and --exclude do not apply.")
        return Table(values, None, tidy(carried))
    named = names is not None
    columns = unique([""] * values.shape[1] if names is None else names)
    chosen = _choose(columns, source, request, named=named, is_feature=lambda name: True)
    if chosen != columns:
        position = {name: j for j, name in enumerate(columns)}
        left_out = sorted(position.keys() - set(chosen), key=position.__getitem__)
        if len(left_out) > _MAX_CARRIED_FROM_MATRIX:
            left_out = [name for name in left_out if name == find(request.label or "", columns)]
        for name in left_out:
            column = values[:, [position[name]]]
            carried[name] = (column.toarray() if sparse.issparse(column) else column)[:, 0]
        values = _take_columns(values, [position.get(name or "", -1) for name in chosen])
    return Table(values, _feature_names(chosen, request) if named else None, tidy(carried))


def is_identifier(name: str, cells: Iterable[Any]) -> bool:
    """Whether a column names rows, classes or dates, even if it does so with digits."""
    words = _words(name)
    if words and (words[-1] in _ID_WORDS or words[0] in _ID_WORDS or words[0] == "unnamed"):
        return True
    if " ".join(words) in _ID_NAMES:
        return True
    texts = [cell for cell in cells if isinstance(cell, str) and cell]
    return all(map(str.isdecimal, texts)) and any(t[0] == "0" and len(t) > 2 for t in texts)


def tidy(carried: pd.DataFrame) -> pd.DataFrame:
    """Give carried columns one form, whichever way the file was saved."""
    names = unique(carried.columns)
    columns = [_tidy_column(column) for _, column in carried.items()]
    return pd.concat(columns, axis=1, keys=names) if columns else carried


def _choose(
    names: list[str],
    source: object,
    request: Request,
    *,
    named: bool,
    is_feature: Callable[[str], bool],
) -> Sequence[str | None]:
    is_foreign = request.names_optional and not any(find(n, names) for n in request.names or ())
    if named and request.names and not (request.columns or is_foreign):
        return match(names, source, request)
    aside = {*pick(request.exclude, names, source), find(request.label or "", names)}
    if request.columns:
        chosen = [name for name in pick(request.columns, names, source) if name not in aside]
    else:
        chosen = [name for name in names if name not in aside and is_feature(name)]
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


def _is_measurement(column: pd.Series) -> bool:
    name = str(column.name)
    if column.dtype.kind in "iuf":
        values = column.to_numpy(float, na_value=np.nan)
        return not (np.isnan(values).all() or is_identifier(name, ()) or _is_counter(name, values))
    if column.dtype.kind != "O" or isinstance(column.dtype, pd.CategoricalDtype):
        return False
    cells = column.tolist()
    return not is_identifier(name, cells) and mostly_numbers(cells)


def _is_counter(name: str, values: np.ndarray) -> bool:
    """Whether a column numbers the rows, or is the clock of a recording."""
    if len(values) < _MIN_COUNTER_ROWS:
        return False
    steps = np.diff(values)
    is_clock = bool(_CLOCK_WORDS.intersection(_words(name)[:1])) and np.mean(steps > 0) > 0.9
    return bool(is_clock or np.all(steps == 1))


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


def _tidy_column(column: pd.Series) -> pd.Series:
    if column.dtype.kind == "f":
        numbers = column.dropna()
        is_whole = ((numbers.abs() < 2**53) & (numbers == numbers.round())).all()
        return column.astype("Int64") if is_whole else column
    if column.dtype.kind != "O" or isinstance(column.dtype, pd.CategoricalDtype):
        return column
    return column.astype(object).map(_tidy_text, na_action="ignore")


def _tidy_text(cell: Any) -> str:
    text = cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)
    return unguard(unicodedata.normalize("NFC", text).strip())
