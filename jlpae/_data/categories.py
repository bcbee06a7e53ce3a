"""Text as numbers: the labels of rows, and the columns of categories in a data frame."""

import numbers
from typing import Any, NamedTuple

import numpy as np

from jlpae._support import limits
from jlpae._support.errors import InputError, warn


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
