"""What a caller asks of the readers, and what every reader returns."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse


@dataclasses.dataclass(frozen=True)
class Request:
    """How to read. The fields up to `labels` are the command line's flags of the same names."""

    columns: Sequence[str] = ()
    exclude: Sequence[str] = ()
    label: str | None = None
    key: str | None = None
    header: bool | None = None
    decimal: str | None = None
    encoding: str | None = None
    quotes: bool | None = None
    keep_summaries: bool = False
    transpose: bool = False
    labels: Path | None = None
    names: Sequence[str] | None = None  # the features that a model or an earlier file has
    ids: Mapping[str, str] = dataclasses.field(default_factory=dict)  # of those that are twins
    shape: tuple[int, ...] | None = None  # the shape of one of its rows
    names_optional: bool = False  # a file with none of `names` is taken in its own order
    allow_absent: bool = False  # some of `names` may be absent, and become missing cells
    say: Callable[[str], None] = lambda note: None  # told of every guess that a reader makes

    @property
    def excluded(self) -> list[str]:
        """The single names in `exclude`, whose entries may list several with commas."""
        return ",".join(self.exclude).split(",")


@dataclasses.dataclass(frozen=True)
class Table:
    """Rows of numbers, and the columns that travel with them.

    Attributes
    ----------
    values : array (n, ...), which may be memory-mapped, sparse or an HDF5 data set
    names : the features' names, if the file has any
    carried : DataFrame of n rows, indexed by the file and the row in it (from 1)
    ids : the IDs of the features that share a name, as some genes do
    of_cells : whether the rows are cells and the features their genes
    """

    values: Any
    names: tuple[str, ...] | None
    carried: pd.DataFrame
    ids: Mapping[str, str] = dataclasses.field(default_factory=dict)
    of_cells: bool = False

    def __len__(self) -> int:
        return self.values.shape[0]

    def take(self, rows: np.ndarray) -> "Table":
        """The given rows, which must be in rising order. What is on disk stays there."""
        if len(rows) == len(self):
            return self
        in_memory = type(self.values) is np.ndarray or sparse.issparse(self.values)
        values = self.values[rows] if in_memory else RowView(self.values, rows)
        return dataclasses.replace(self, values=values, carried=self.carried.iloc[rows])

    def split(self, rows: np.ndarray) -> tuple["Table", "Table"]:
        """The given rows, and the others."""
        return self.take(rows), self.take(np.setdiff1d(np.arange(len(self)), rows))

    def place(self, row: int) -> str:
        return "{}, row {}".format(*self.carried.index[row])


class RowView:
    """Some rows of an array on disk. Like an HDF5 data set, it reads when it is indexed."""

    chunks = attrs = None  # the marks by which the estimators know not to load it whole

    def __init__(self, values: Any, rows: np.ndarray) -> None:
        self._values, self._rows = values, rows
        self.shape, self.dtype = (len(rows), *values.shape[1:]), values.dtype
        self.ndim = len(self.shape)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int | slice | np.ndarray) -> np.ndarray:
        return np.asarray(self._values[self._rows[index]])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


def located(frame: pd.DataFrame, source: object, rows: Iterable[int] | None = None) -> pd.DataFrame:
    """Index `frame` by where its rows came from, so that messages can point at them."""
    numbers = np.arange(1, len(frame) + 1) if rows is None else np.asarray(rows)
    return frame.set_axis(pd.MultiIndex.from_product([[str(source)], numbers]))


def listing(names: Iterable[object], limit: int = 12) -> str:
    """Names for a message: all of a few, or the first and last of many."""
    words = [str(name) for name in names]
    return ", ".join(words if len(words) <= limit else [*words[: limit - 2], "...", words[-1]])
