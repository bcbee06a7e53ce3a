"""MATLAB files as arrays by name. A struct's field is named struct/field."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
from scipy import sparse

from jlpae._support.errors import import_extra


def matlab_arrays(path: Path) -> dict[str, Any]:
    if scipy.io.matlab.matfile_version(str(path))[0] < 2:
        content = scipy.io.loadmat(path, spmatrix=False)
        return dict(_flattened("", {k: v for k, v in content.items() if k[0] != "_"}))
    purpose = "Reading MATLAB's -v7.3 files"
    h5py, reader = (import_extra(m, extra="hdf5", purpose=purpose) for m in ("h5py", "pymatreader"))
    with h5py.File(path, "r") as file:
        arrays = _flattened("", reader.read_mat(path))
        return {name: _as_stored(array, file.get(name)) for name, array in arrays}


def _flattened(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if getattr(value, "size", 0) == 1 and value.dtype.names:  # a struct, as SciPy gives it
        value = {field: value[field].item() for field in value.dtype.names}
    if isinstance(value, dict):
        for field, inner in value.items():
            yield from _flattened(f"{name}/{field}".lstrip("/"), inner)
    elif sparse.issparse(value):
        yield name, value
    elif isinstance(value, list) or getattr(value, "dtype", None) == np.dtype(object):
        cells = [np.ravel(cell) for cell in (value if isinstance(value, list) else value.flat)]
        is_text = all(cell.size <= 1 or cell.dtype.kind == "U" for cell in cells)
        texts = [" ".join(map(str, cell)) for cell in cells]
        yield name, np.array(texts, str if is_text else object)
    else:
        array = np.asarray(value)
        # The rows of a char array are filled up with spaces to one length.
        yield name, np.char.rstrip(array) if array.dtype.kind == "U" and array.ndim else array


def _as_stored(array: Any, stored: Any) -> Any:
    """pymatreader drops axes of length 1, and runs the rows of a char array together."""
    shape = getattr(stored, "shape", ())[::-1]
    if shape and stored.attrs.get("MATLAB_class") == b"char" and "MATLAB_empty" not in stored.attrs:
        return np.array(["".join(map(chr, row)).rstrip() for row in stored[()].T])
    is_numbers = shape and array.dtype.kind in "biuf" and array.size == stored.size
    return array.reshape(shape) if is_numbers else array
