"""NumPy's single arrays, which stay on disk."""

import io
from pathlib import Path

import numpy as np
import pandas as pd

from jlpae._files.table import Matrix, Request, Sheet, located
from jlpae._files.table.results import Result


def read(path: Path, request: Request) -> Sheet | Matrix:
    values = np.lib.format.open_memmap(path, "r")
    if values.dtype.names and values.ndim == 1:
        return Sheet(located(pd.DataFrame(np.array(values)), path), values.dtype.names)
    return Matrix(values)


def encode(result: Result, path: Path) -> bytes:
    np.save(buffer := io.BytesIO(), result.array)
    return buffer.getvalue()
