"""NumPy's archives of arrays, and SciPy's of one sparse matrix."""

import io
from pathlib import Path

import numpy as np
from scipy import sparse

from jlpae._files.formats.arrays import from_arrays
from jlpae._files.streams import check_archive
from jlpae._files.table import Matrix, Request
from jlpae._files.table.results import Result
from jlpae._support import limits


def read(path: Path, request: Request) -> Matrix:
    check_archive(path, limits.PACKED_ARRAYS)
    arrays, unread = {}, {}
    with np.load(path) as archive:
        if {"format", "shape", "data"} <= set(archive):
            return Matrix(sparse.load_npz(path))
        for key in archive:
            try:
                arrays[key] = np.asarray(archive[key])
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise
                unread[key] = "made of pickled Python objects. Save rows as one array of numbers"
    return from_arrays(arrays, unread, path, request)


def encode(result: Result, path: Path) -> bytes:
    np.savez(buffer := io.BytesIO(), **result.arrays(reserved=["file", "allow_pickle"]))
    return buffer.getvalue()
