"""MATLAB files. A struct's field is named struct/field."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
from scipy import sparse

from jlpae._files.formats.arrays import from_arrays
from jlpae._files.table import Matrix, Request
from jlpae._files.table.results import Result
from jlpae._support.errors import import_extra

_OBJECT = "a MATLAB {} object. In MATLAB, save its numbers with table2array, or use writetable"
_CELLS = "a cell or struct array. In MATLAB, join its numbers with cell2mat or vertcat"


def read(path: Path, request: Request) -> Matrix:
    if scipy.io.matlab.matfile_version(str(path))[0] < 2:
        entries = dict(_flattened("", scipy.io.loadmat(path, spmatrix=False)))
    else:
        purpose = "Reading MATLAB's -v7.3 files"
        h5py, v73 = (
            import_extra(m, extra="hdf5", purpose=purpose) for m in ("h5py", "pymatreader")
        )
        with h5py.File(path, "r") as file:
            found = _flattened("", v73.read_mat(path))
            entries = {name: _as_stored(entry, file.get(name)) for name, entry in found}
    unread = {name: entry for name, entry in entries.items() if isinstance(entry, str)}
    return from_arrays({n: entries[n] for n in entries if n not in unread}, unread, path, request)


def encode(result: Result, path: Path) -> bytes:
    # Text becomes a cell array.
    arrays = {n: a.astype(object) if a.dtype.kind == "U" else a for n, a in result.arrays().items()}
    scipy.io.savemat(buffer := io.BytesIO(), arrays, oned_as="column")
    return buffer.getvalue()


def _flattened(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Each variable or field as an array or, if it is none, as a sentence that says what it is."""
    if isinstance(value, scipy.io.matlab.MatlabOpaque):
        *own_name, _, kind = (np.array(text, str).item() for text in value.item()[:-1])
        yield "".join(own_name) or name, _OBJECT.format(kind)  # older SciPy calls it "None"
    elif isinstance(value, dict):
        for field in (field for field in value if field[0] not in "_#"):
            yield from _flattened(f"{name}/{field}".lstrip("/"), value[field])
    elif sparse.issparse(value):
        yield name, value
    elif getattr(value, "size", 0) == 1 and value.dtype.names:  # a struct, as SciPy gives it
        yield from _flattened(name, {field: value[field].item() for field in value.dtype.names})
    elif isinstance(value, list) or np.asarray(value).dtype.kind in "OV":
        cells = [np.ravel(cell) for cell in (value if isinstance(value, list) else np.ravel(value))]
        is_text = all(c.dtype.kind == "U" or (c.size <= 1 and not c.dtype.names) for c in cells)
        yield name, np.array([" ".join(map(str, c)) for c in cells], str) if is_text else _CELLS
    else:
        array = np.asarray(value)
        # The rows of a char array are filled up with spaces to one length.
        yield name, np.char.rstrip(array) if array.dtype.kind == "U" and array.ndim else array


def _as_stored(entry: Any, stored: Any) -> Any:
    """pymatreader gives an object's handle, drops axes of length 1, and joins rows of chars."""
    shape, marks = getattr(stored, "shape", ())[::-1], getattr(stored, "attrs", {})
    if "MATLAB_object_decode" in marks:
        return _OBJECT.format(marks["MATLAB_class"].decode())
    if shape and marks.get("MATLAB_class") == b"char" and "MATLAB_empty" not in marks:
        return np.array(["".join(map(chr, row)).rstrip() for row in stored[()].T])
    is_numbers = shape and isinstance(entry, np.ndarray) and entry.dtype.kind in "biuf"
    return entry.reshape(shape) if is_numbers and entry.size == stored.size else entry
