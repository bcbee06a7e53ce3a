"""Files of arrays: .npy, .npz, MATLAB and HDF5. Large arrays stay on disk, sparse ones sparse."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from jlpae._files import cell_ranger
from jlpae._files.columns import check_shape, table_from_frame, table_from_matrix
from jlpae._files.failures import opening
from jlpae._files.matlab import matlab_arrays
from jlpae._files.streams import check_archive
from jlpae._files.table import Request, Table, listing, located
from jlpae._support import limits
from jlpae._support.errors import InputError, import_extra

IN_MEMORY_BYTES = 2**28
_USUAL_KEYS = ("X", "x", "data")
_SPARSE_PARTS = ("data", "indices", "indptr", "shape")


def read_npy(path: Path, request: Request) -> Table:
    with opening(path, "a NumPy array"), path.open("rb") as file:
        np.lib.format.read_magic(file)  # np.load would take any other file for a pickle
        values = np.load(path, mmap_mode="r", allow_pickle=False)
    if values.dtype.names and values.ndim == 1:
        with opening(path, "a table"):
            frame = pd.DataFrame(np.array(values))
        return table_from_frame(located(frame, path), path, request)
    return table_from_matrix(as_rows(values, path), path, request)


def read_npz(path: Path, request: Request) -> Table:
    with opening(path, "a NumPy archive"), path.open("rb") as file:
        check_archive(path, limits.PACKED_ARRAYS)
        archive = np.lib.npyio.NpzFile(file)
        if {"format", "shape", "data"} <= set(archive.files):
            arrays, has_unread = {"X": sparse.load_npz(path)}, False
        else:
            arrays = _without_pickles(archive, path, request)
            has_unread = len(arrays) < len(archive.files)
    return _from_arrays(arrays, path, request, has_unread=has_unread)


def read_mat(path: Path, request: Request) -> Table:
    with opening(path, "a MATLAB file"):
        arrays = matlab_arrays(path)
    has_unread = any(array.dtype.kind in "OV" for array in arrays.values())  # cells and structs
    return _from_arrays(arrays, path, request, has_unread=has_unread)


def read_hdf5(path: Path, request: Request) -> Table:
    h5py = import_extra("h5py", extra="hdf5", purpose="Reading HDF5 files")
    with opening(path, "an HDF5 file"):
        file = h5py.File(path, "r")  # stays open for as long as one of its data sets is in use
        if cell_ranger.matrix_groups(file):
            return cell_ranger.read_group(file, path, request)
        keys: list[str] = []
        file.visit(keys.append)
        arrays = {k: file[k] for k in keys if isinstance(file[k], h5py.Dataset) and file[k].shape}
    # The parts of a sparse matrix are no rows.
    groups = [key.removesuffix("indptr") for key in keys if key.endswith("indptr")]
    for group in groups:
        arrays = {k: a for k, a in arrays.items() if k.removeprefix(group) not in _SPARSE_PARTS}
        request.say(f"{path}: skipped the sparse matrix /{group}. Save it as .npz or .h5ad.")
    return _from_arrays(arrays, path, request, has_unread=bool(groups))


def as_rows(values: Any, source: object) -> Any:
    """Check that an array holds real numbers, and give it an axis of rows and one of columns."""
    if values.dtype.kind not in "biuf" or not values.shape:
        raise InputError(
            f"{source} must hold rows of real numbers, not {values.dtype} of shape {values.shape}."
        )
    check_shape(source, values.shape, either_way=True)
    if sparse.issparse(values):
        return sparse.csr_array(values)
    if len(values.shape) == 1:
        return np.array(values)[:, None]
    is_small = math.prod(values.shape) * values.dtype.itemsize <= IN_MEMORY_BYTES
    return np.array(values, values.dtype.newbyteorder("=")) if is_small else values


def _from_arrays(
    arrays: Mapping[str, Any], path: Path, request: Request, *, has_unread: bool
) -> Table:
    """One array holds the features. Vectors beside it with a value for each row are carried."""
    key = _choose_array(arrays, path, request)
    if has_unread and request.key is None and not _is_matrix(arrays[key]):
        raise InputError(
            f"{path} has no plain matrix of numbers, and the vector {key} may be only the labels. "
            "Save the rows as one dense matrix, or a sparse one with scipy.sparse.save_npz."
        )
    values = as_rows(arrays[key], f"{path} ({key})")
    n, group = values.shape[0], key.rpartition("/")[0]
    vectors = {
        name.rpartition("/")[2]: pd.Series(
            np.ravel(array).tolist(), dtype=object if array.dtype.kind in "SUO" else None
        )
        for name, array in arrays.items()
        if name != key
        and name.rpartition("/")[0] == group
        and array.shape in [(n,), (n, 1), (1, n)]
        and array.dtype.kind in "biufSUO"
        and not sparse.issparse(array)
    }
    return table_from_matrix(values, path, request, carried=pd.DataFrame(vectors, index=range(n)))


def _choose_array(arrays: Mapping[str, Any], path: Path, request: Request) -> str:
    shapes = listing(f"{key} {array.shape}" for key, array in arrays.items()) or "nothing"
    if request.key is not None:
        key = request.key.lstrip("/")
        if (key := key if key in arrays else key.replace(".", "/")) not in arrays:
            raise InputError(f"{path} has no array {request.key}. It has {shapes}.")
        return key
    numeric = [key for key, array in arrays.items() if array.dtype.kind in "biuf"]
    matrices = [key for key in numeric if _is_matrix(arrays[key])]
    usual = [
        key
        for key in numeric
        if key.rpartition("/")[2] in _USUAL_KEYS and key in (matrices or numeric)
    ]
    for candidates in (matrices, usual, numeric):
        if len(candidates) == 1:
            if len(arrays) > 1:
                request.say(f"{path}: read the array {candidates[0]}. For another, pass --key.")
            return candidates[0]
    raise InputError(f"{path} has {shapes}. Pick an array of numbers with --key.")


def _is_matrix(array: Any) -> bool:
    return sum(size > 1 for size in array.shape) > 1


def _without_pickles(archive: Any, path: Path, request: Request) -> dict[str, np.ndarray]:
    arrays = {}
    for key in archive.files:
        try:
            arrays[key] = np.asarray(archive[key])
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
            request.say(f"{path}: skipped {key}, which holds pickled Python objects.")
    return arrays
