"""Rows to write, in the forms that the formats take."""

import re
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from jlpae._files.table.names import unique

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


def map_result(latents: np.ndarray, carried: pd.DataFrame) -> Result:
    columns = pd.DataFrame(latents, columns=latent_names(latents.shape[1]))
    return Result("map", columns, latents, carried)


def data_result(rows: np.ndarray, names: Sequence[str] | None, carried: pd.DataFrame) -> Result:
    flat = rows.reshape(len(rows), -1)
    columns = pd.DataFrame(flat, columns=names or [f"x{j + 1}" for j in range(flat.shape[1])])
    return Result("data", columns, rows, carried)


def latent_names(n_components: int) -> list[str]:
    return [f"z{j + 1}" for j in range(n_components)]
