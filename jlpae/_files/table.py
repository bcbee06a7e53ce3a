"""What a caller asks of the readers, and what every reader returns."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd


@dataclasses.dataclass(frozen=True)
class Request:
    """How to read. The first seven fields are the command line's flags of the same names."""

    columns: Sequence[str] = ()
    exclude: Sequence[str] = ()
    label: str | None = None
    key: str | None = None
    header: bool | None = None
    decimal: str | None = None
    encoding: str | None = None
    names: Sequence[str] | None = None  # the features that a model or an earlier file has
    shape: tuple[int, ...] | None = None  # the shape of one of its rows
    allow_absent: bool = False  # some of `names` may be absent, and become missing cells
    say: Callable[[str], None] = lambda note: None  # told of every guess that a reader makes


@dataclasses.dataclass(frozen=True)
class Table:
    """Rows of numbers, and the columns that travel with them.

    Attributes
    ----------
    values : array (n, ...), which may be memory-mapped, sparse or an HDF5 data set
    names : the features' names, if the file has any
    carried : DataFrame of n rows, indexed by the file and the row in it (from 1)
    """

    values: Any
    names: tuple[str, ...] | None
    carried: pd.DataFrame

    def __len__(self) -> int:
        return self.values.shape[0]

    def take(self, rows: np.ndarray) -> "Table":
        """The given rows, which must be in rising order, in memory."""
        return Table(self.values[rows], self.names, self.carried.iloc[rows])

    def place(self, row: int) -> str:
        return "{}, row {}".format(*self.carried.index[row])


def located(frame: pd.DataFrame, source: object, rows: Iterable[int] | None = None) -> pd.DataFrame:
    """Index `frame` by where its rows came from, so that messages can point at them."""
    numbers = np.arange(1, len(frame) + 1) if rows is None else np.asarray(rows)
    return frame.set_axis(pd.MultiIndex.from_product([[str(source)], numbers]))


def listing(names: Iterable[object], limit: int = 12) -> str:
    """Names for a message: all of a few, or the first and last of many."""
    words = [str(name) for name in names]
    return ", ".join(words if len(words) <= limit else [*words[: limit - 2], "...", words[-1]])
