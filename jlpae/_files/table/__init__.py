"""What a caller asks for, what a file holds, the table that this becomes, and what is written."""

import contextlib
import dataclasses
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from jlpae._data.categories import as_text
from jlpae._data.cells import numbered
from jlpae._data.rows import Batched, OnDisk, dense
from jlpae._support.errors import InputError

MAP_KEY = "X_jlpae"  # in an AnnData, which scanpy plots as basis="jlpae"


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


class Result(NamedTuple):
    """Formats without named columns hold `array` alone."""

    role: Literal["map", "scores", "data"]
    columns: pd.DataFrame
    array: np.ndarray
    carried: pd.DataFrame

    def frame(self, escape: Callable[[str], str] | None = None) -> pd.DataFrame:
        """The carried columns, then the results, which keep their names where the two clash."""
        names = unique([*self.columns, *self.carried])[self.columns.shape[1] :]
        carried = self.carried.set_axis(names, axis=1).reset_index(drop=True)
        frame = pd.concat([carried, self.columns], axis=1)
        if escape is None:
            return frame
        for name in frame.columns[[dtype.kind == "O" for dtype in frame.dtypes]]:
            frame[name] = frame[name].astype(object).map(lambda cell: escape(str(cell)), "ignore")
        return frame.rename(columns=escape)

    def arrays(self, reserved: Sequence[str] = ()) -> dict[str, Any]:
        """The result as X, or scores by name, and each other column under a variable's name."""
        arrays = {} if self.role == "scores" else {"X": self.array}
        beside = self.columns.iloc[:, self.array[0].size if arrays else 0 :]
        for name, column in [*beside.items(), *self.carried.items()]:
            key = re.sub(r"^(?![A-Za-z])", "x", re.sub(r"\W", "_", str(name), flags=re.ASCII))[:60]
            while key in arrays or key in reserved:
                key += "_"
            # An array of whole numbers has no gaps, and one of floats too few digits for a long ID.
            is_gappy = column.dtype.kind in "iu" and column.hasnans
            if column.dtype.kind not in "biuf" or (is_gappy and (column.abs() > 2**53).any()):
                arrays[key] = column.astype(object).where(column.notna(), "").to_numpy().astype(str)
            else:
                arrays[key] = np.array(column.astype(float) if column.hasnans else column.tolist())
        return arrays


def map_result(latents: np.ndarray, carried: Any, **more: Any) -> Result:
    columns = pd.DataFrame(latents, columns=[f"z{j + 1}" for j in range(latents.shape[1])])
    return Result("map", columns.assign(**more), latents, carried)


def data_result(rows: Any, names: Sequence[str] | None, carried: pd.DataFrame | None) -> Result:
    """Rows with categories are a data frame, which has the names already."""
    flat = rows if isinstance(rows, pd.DataFrame) else rows.reshape(len(rows), -1)
    columns = pd.DataFrame(flat, columns=names or [f"x{j + 1}" for j in range(flat.shape[1])])
    return Result("data", columns, rows, columns[[]] if carried is None else carried)


def tidy(*frames: pd.DataFrame) -> pd.DataFrame:
    """Side by side, with unique names, text for any object, and integers that can hold a gap."""
    columns = [_tidy_column(column) for frame in frames for _, column in frame.items()]
    names = unique(column.name for column in columns)
    return pd.concat(columns, axis=1, keys=names) if columns else frames[0]


def whole(column: pd.Series) -> pd.Series:
    """For formats that have no integers of their own: floats become such if all are whole."""
    numbers = column.dropna()
    is_whole = column.dtype.kind == "f" and ((numbers.abs() < 2**53) & (numbers % 1 == 0)).all()
    return column.astype("Int64") if is_whole else column


def typed_if_exact(column: pd.Series) -> pd.Series:
    """A column of text as numbers, if those are written in just the same way: not 007 or 1.50."""
    texts = column.dropna().tolist()
    for kind, dtype in [(int, "Int64"), (float, float)]:
        with contextlib.suppress(ValueError, OverflowError, TypeError):
            if texts and all(repr(kind(text)) == text != "nan" for text in texts):
                cells = [kind(cell) if isinstance(cell, str) else None for cell in column]
                return pd.Series(cells, column.index, dtype, column.name)
    return column


def _tidy_column(column: pd.Series) -> pd.Series:
    if column.dtype.kind in "iu":
        return column.astype("UInt64" if "uint64" in column.dtype.name.lower() else "Int64")
    is_plain = column.dtype.kind != "O" or isinstance(column.dtype, pd.CategoricalDtype)
    return column if is_plain else column.astype(object).map(_as_text, na_action="ignore")


def _as_text(cell: Any) -> str:
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return str(cell.tolist() if isinstance(cell, np.ndarray) else cell)
