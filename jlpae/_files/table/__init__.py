"""What a caller asks for, what a file is found to hold, and the table that this becomes."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from jlpae._data.categories import as_text
from jlpae._data.names import numbered
from jlpae._data.rows import Batched, OnDisk, dense
from jlpae._support.errors import InputError


class Request(NamedTuple):
    """How to read. The fields up to `arcsinh` are the command line's flags of the same names."""

    columns: Sequence[str] = ()
    exclude: Sequence[str] = ()
    categories: Sequence[str] = ()
    label: str | None = None
    batch: str | None = None
    key: str | None = None
    header: bool | None = None
    decimal: str | None = None
    encoding: str | None = None
    quotes: bool | None = None
    keep_summaries: bool = False
    transpose: bool | None = None
    missing: str = "error"
    compensate: bool | None = None
    arcsinh: float | None = None
    names: Sequence[str] = ()  # the features that a model or an earlier file has
    ids: Mapping[str, str] = {}  # of those that are twins
    shape: tuple[int, ...] | None = None  # of one of its rows
    hints: Mapping[str, Any] = {}  # the flags of its fit, for a file that they suit
    names_optional: bool = False  # a file with none of `names` is taken in its own order
    means: Any = None  # of a model's training rows, so that a filled cell depends on no other row
    depth: float | None = None  # the sum that those rows were scaled to, if they were counts
    say: Callable[[str], None] = lambda note: None  # told of every guess that a reader makes
    source: Path = Path()  # the file that is being read

    def note(self, text: str) -> None:
        self.say(f"{self.source}: {text}")

    def error(self, text: str) -> InputError:
        return InputError(f"{self.source} {text}")

    def part(self, what: str, keys: Collection[str], usual: Sequence[str]) -> str:
        """The sheet or array to read: that of --key, that of the fit, or the one `usual` one."""
        hinted = [key for key in keys if key == self.hints.get("key")]
        wanted = [self.key] if self.key else hinted or usual
        if len(wanted) != 1 or wanted[0] not in keys:
            problem = f"no {what} {wanted[0]}" if len(wanted) == 1 else f"no one {what} of numbers"
            raise self.error(f"has {problem}. Pick one with --key: {listing(keys)}.")
        if len(keys) > 1 and not self.key:
            self.note(f"read the {what} {wanted[0]}. For another, pass --key.")
        return wanted[0]


class Matrix(NamedTuple):
    """A file's array (n, ...), all of whose columns are features, and what lies beside it."""

    values: Any
    names: Sequence[str] | None = None
    carried: pd.DataFrame | None = None
    ids: Sequence[str] | None = None
    of_cells: bool = False
    carry: Collection[int] = ()  # the columns that are features only on request


class Sheet(NamedTuple):
    """A file's columns of all kinds, in a frame whose index counts the file's rows from 0."""

    values: pd.DataFrame
    names: Sequence[str] | None
    carry: Collection[str] = ()  # the columns that are features only on request
    decimal: str | None = None  # the mark that the numbers prove
    is_european: bool = False  # it looks as if it came from where a point groups thousands
    as_written: Callable[[pd.DataFrame], pd.DataFrame] | None = None  # a part, as in the file
    aliases: Sequence[str] = ()  # a second name for each column
    is_raw: bool = False  # a cytometer's events, which are compensated unless the request says no


@dataclasses.dataclass(frozen=True)
class Table:
    """Rows of numbers, and the columns that travel with them."""

    values: Any  # (n, ...), which may be memory-mapped, sparse or an HDF5 data set
    names: tuple[str, ...] | None
    carried: pd.DataFrame  # indexed by the file and the row in it, from 1
    ids: Mapping[str, str] = dataclasses.field(default_factory=dict)  # of features of one name
    of_cells: bool = False  # the rows are cells, and the features their genes
    label: str | None = None  # the carried column that colours pictures
    compensated: bool = False
    cofactor: float = 0.0  # of the arcsinh that was taken, if any
    batch: str | None = None  # the carried column of the rows' batches
    one_batch: str | None = None  # or else that of them all
    # Features that are categories, with the carried column of each, and their order among `names`.
    categories: Mapping[str, str] = dataclasses.field(default_factory=dict)
    order: tuple[str, ...] = ()

    def __len__(self) -> int:
        return self.values.shape[0]

    @property
    def X(self) -> Any:
        """The rows as an estimator takes them."""
        X = self.values
        if self.categories:
            numbers = [name for name in self.order if name not in self.categories]
            X = pd.DataFrame(dense(X[:]), columns=numbers).reindex(columns=self.order)
            for name, column in self.categories.items():
                X[name] = as_text(self.carried[column])
        if not (self.batch or self.one_batch):
            return X
        batch = self.carried[self.batch] if self.batch else [self.one_batch] * len(self)
        return Batched(X, as_text(batch), self.batch)

    def take(self, rows: np.ndarray) -> "Table":
        """The given rows, which must be in rising order. What is on disk stays there."""
        if len(rows) == len(self):
            return self
        in_memory = type(self.values) is np.ndarray or sparse.issparse(self.values)
        values = self.values[rows] if in_memory else OnDisk(self.values, rows)
        return dataclasses.replace(self, values=values, carried=self.carried.iloc[rows])


def unique(names: Iterable[object]) -> list[str]:
    """Name the unnamed by position, and number repeats as pandas does: a, a.1, a.2."""
    return numbered(cleaned(names))


def cleaned(names: Iterable[object]) -> list[str]:
    return [str(name).strip() or f"column{j}" for j, name in enumerate(names, start=1)]


def located(frame: pd.DataFrame, source: object) -> pd.DataFrame:
    """Index `frame` by where its rows came from, so that messages can point at them."""
    return frame.set_axis(pd.MultiIndex.from_product([[str(source)], frame.index + 1]))


def place(index: pd.Index, row: int, column: object) -> str:
    return "{}, row {}, column {}".format(*index[row], column)


def listing(names: Iterable[object], limit: int = 12) -> str:
    """Names for a message: all of a few, or the first and last of many."""
    words = [str(name) for name in names] or ["none"]
    return ", ".join(words if len(words) <= limit else [*words[: limit - 2], "...", words[-1]])
