"""What is written: results, and carried columns, which are typed only if no cell changes by it."""

import contextlib
import re
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from jlpae._files.table import unique

MAP_KEY = "X_jlpae"  # in an AnnData, which scanpy plots as basis="jlpae"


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
        return column.astype("UInt64" if column.dtype.name.lower() == "uint64" else "Int64")
    is_plain = column.dtype.kind != "O" or isinstance(column.dtype, pd.CategoricalDtype)
    return column if is_plain else column.astype(object).map(_as_text, na_action="ignore")


def _as_text(cell: Any) -> str:
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return str(cell.tolist() if isinstance(cell, np.ndarray) else cell)
