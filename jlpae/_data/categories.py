"""Text as numbers: the labels of rows, their batches, and a data frame's columns of categories."""

import numbers
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jlpae._data.cells import is_anndata
from jlpae._data.rows import Batched
from jlpae._math.correction import Correction, assign
from jlpae._support import limits
from jlpae._support.errors import InputError, warn

RANK = 16  # of a batch's offsets over all columns, which keeps the model file small


class Classes(NamedTuple):
    codes: np.ndarray  # (n,), places in `names`, or -1
    names: np.ndarray  # of objects, in the order in which they first come


class Categories(NamedTuple):
    columns: list[str]  # all of them, in the table's order
    levels: dict[str, list[str | None]]  # of each column of categories; None is a gap

    @property
    def numeric(self) -> list[str]:
        return [name for name in self.columns if name not in self.levels]

    @property
    def coded_names(self) -> list[str]:
        pairs = ((name, level) for name, levels in self.levels.items() for level in levels)
        return self.numeric + [f"{name}={level or ''}" for name, level in pairs]


class Coded:
    """A table's numbers, then a 0 or 1 for each category, written out only as rows are read."""

    def __init__(self, table: Any, categories: Categories) -> None:
        table, self.categories = table.set_axis(categories.columns, axis=1), categories
        check_numbers(table[categories.numeric])
        self.numbers = table[categories.numeric].to_numpy(float)
        self.shape, self.dtype = (len(table), len(categories.coded_names)), self.numbers.dtype
        self._codes = [_codes(table[name], levels) for name, levels in categories.levels.items()]
        if not len(table):
            raise InputError("X has no rows.")

    def __getitem__(self, index: slice | np.ndarray) -> np.ndarray:
        pairs = zip(self._codes, self.categories.levels.values(), strict=True)
        flags = [codes[index, None] == np.arange(len(levels)) for codes, levels in pairs]
        return np.hstack([self.numbers[index], *flags])


def find_categories(X: Any) -> Categories | None:
    """Those that occur in a data frame's `category` columns, unless these hold numbers."""
    levels = {}
    for j, dtype in enumerate(X.dtypes if hasattr(X, "iloc") and X.ndim == 2 else ()):
        if dtype == "category" and dtype.categories.dtype.kind not in "biuf":
            values, name = as_text(X.iloc[:, j]), str(X.columns[j])
            limits.CATEGORIES.check(f"The column {name}", len(values.categories))
            levels[name] = [*values.categories, *[None] * int(values.isna().any())]
    if levels and X.columns.has_duplicates:
        raise InputError(f"Several columns are named {X.columns[X.columns.duplicated()][0]}.")
    return Categories([str(name) for name in X.columns], levels) if levels else None


def as_table(categories: Categories, rows: np.ndarray) -> Any:
    """Decoded rows, each with its likeliest categories."""
    import pandas as pd  # slow to load

    start = len(categories.numeric)
    table = pd.DataFrame(rows[:, :start], columns=categories.numeric)
    for name, levels in categories.levels.items():
        best = np.array(levels, object)[rows[:, start : start + len(levels)].argmax(axis=1)]
        table[name] = pd.Categorical(best, [level for level in levels if level is not None])
        start += len(levels)
    return table[categories.columns]


def as_text(values: Any) -> Any:
    """A pandas Categorical of text, in which 3, 3.0 and "3" are the same."""
    import pandas as pd

    codes, found = pd.Series(values).factorize()
    names = [str(int(v) if isinstance(v, float | np.floating) and v % 1 == 0 else v) for v in found]
    return pd.Categorical(names).take(codes, allow_fill=True)


def as_classes(labels: Any, n_rows: int, name: str = "y") -> Classes:
    """-1, None and NaN mark rows that have no label. NumPy makes -1 into text among text."""
    import pandas as pd

    if (values := np.asarray(labels, object)).shape not in [(n_rows,), (n_rows, 1)]:
        raise InputError(
            f"{name} must hold a label for each of the {n_rows} rows, not shape {values.shape}."
        )
    is_missing = pd.Series(values.ravel(), dtype=object).isin([-1, "-1"])
    codes, names = pd.factorize(np.where(is_missing, np.array(None), values.ravel()))
    if len(names) > n_rows / 2 and any(isinstance(v, numbers.Real) and v % 1 for v in names):
        raise InputError(
            f"{name} must hold classes, but nearly every row has a number of its own. "
            "Cut it into bins first."
        )
    return Classes(codes, names)


def check_numbers(table: Any) -> None:
    """Name the first column that holds something else, or has a gap."""
    for j in np.flatnonzero([dtype.kind not in "biufc" for dtype in table.dtypes]):
        try:
            table.iloc[:, j].dropna().astype(float)
        except (TypeError, ValueError):
            name = table.columns[j]
            raise InputError(
                f"The column {name} holds text or dates, not numbers. Drop it or, for LPAE.fit to "
                f"map its values, set X[{name!r}] = X[{name!r}].astype('category')."
            ) from None
    if (gaps := np.asarray(table.isna())).any():
        row, j = np.unravel_index(gaps.argmax(), gaps.shape)
        raise InputError(
            f"X contains NaN in row {row} (counting from 0) of the column {table.columns[j]}. "
            "Drop such rows (dropna), or fill the gaps in (fillna)."
        )


def _codes(column: Any, levels: list[str | None]) -> np.ndarray:
    values, places = as_text(column), {level: j for j, level in enumerate(levels)}
    names = [*values.categories, None]  # a gap has the code -1
    codes = np.array([places.get(name, -1) for name in names])[values.codes]
    if unseen := [repr(names[code]) for code in np.unique(values.codes[codes < 0])]:
        warn(
            f"The column {column.name} has categories that the fit did not see, such as "
            f"{', '.join(unseen[:3])}. Those {(codes < 0).sum()} rows count as of no known one."
        )
    return codes


class Offsets(NamedTuple):
    """Of one batch. A row's is ``(its shares of the clusters) @ mix @ directions``."""

    correction: Correction  # of this batch alone, on the axes
    mix: np.ndarray  # (N_CLUSTERS, RANK)
    directions: np.ndarray  # (RANK, d)


class Batches(NamedTuple):
    column: str | None  # of the table or of `obs`, if they were given by name
    n_fitted: int  # how many the fit was given; `adapt` added the rest
    axes: np.ndarray  # (d, a), on which measured rows are given to clusters
    origin: np.ndarray  # (a,)
    offsets: dict[str, Offsets]


def offsets_of(
    batches: Batches | None, batch: Any, project: Callable[[np.ndarray], np.ndarray]
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For each known batch: a mask of its rows, and two matrices whose product is their offsets."""
    if batches is None:
        return
    points = project(batches.axes) - batches.origin
    for name in sorted(batches.offsets.keys() & set(batch.unique())):
        own, (correction, mix, directions) = batch == name, batches.offsets[name]
        yield own, assign(correction, points[own], np.ones((own.sum(), 1)))[0] @ mix, directions


def split_off_batch(
    X: Any, batch: Any, known: Batches | None, *, learns: bool, adds: bool
) -> tuple[Any, Any, str | None]:
    """`X` without its column of batches, each row's batch as text, and that column's name.

    Text that names no column is the batch of all rows. A caller that `learns` takes unknown ones,
    and `adds` them to a model that is fitted.
    """
    was_given, own_column = batch is not None, None
    if isinstance(X, Batched):  # by us, from a column of the user's
        X, batch, own_column = X.values, X.batch, X.column
    table: Any = getattr(X, "obs", None) if is_anndata(X) else X
    columns = table.columns if hasattr(table, "iloc") and table.ndim == 2 else []
    n_fitted = known.n_fitted if known else 0
    remembered = known.column if known and known.column in columns else None
    batch = remembered if batch is None else batch
    column = batch if isinstance(batch, str) and batch in columns else None
    if table is X and len(columns):
        X = X.drop(columns=list({column, remembered, own_column} - {None}), errors="ignore")
    if batch is None:
        if known and n_fitted > 1:
            hint = f", or give X the column {known.column}" if known.column else ""
            raise InputError(
                f"The model corrects for batches. Pass each row's as batch= (--batch){hint}."
            )
        return X, None, None
    names = known.offsets if known else {}
    if column is None and np.ndim(batch) == 0:
        # To `adapt`, text may name a new batch, unless it may be a mistyped column.
        is_doubtful = isinstance(batch, str) and batch not in names and len(columns)
        if learns and (is_doubtful or not adds):
            raise InputError(f"X has no column {batch}. Pass its name as text, or all batches.")
        batch = [batch] * np.shape(getattr(X, "X", X) if is_anndata(X) else X)[0]
    if np.ndim(values := batch if column is None else table[column]) != 1:
        raise InputError("batch must be the name of one column, or hold one value for each row.")
    if (batch := as_text(values)).isna().any():
        raise InputError(
            f"Row {batch.isna().argmax()} (counting from 0) has a gap for its batch. Drop such "
            "rows, or give them a batch."
        )
    # A fit without batches did not learn what its own rows' batch is called.
    unknown = [name for name in batch.categories if name not in names]
    if unknown and not learns and (was_given or n_fitted):
        raise InputError(
            f"The model does not know the batch {unknown[0]}. Learn its correction with "
            "model.adapt(X, batch=...) (transform --adapt)."
            + ("" if n_fitted else " Rows of the fit's own batch need no batch=.")
        )
    return X, batch, column or own_column
