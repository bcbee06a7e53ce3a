"""Files of arrays: NumPy, HDF5, MATLAB, Matrix Market, and those of 10x Genomics' Cell Ranger."""

import io
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy.io
from scipy import sparse

from jlpae._files.sources import check_archive, lists_beside, read_bytes, read_text
from jlpae._files.table import Matrix, Request, Result, Sheet, listing, whole
from jlpae._support import limits
from jlpae._support.errors import import_extra

_USUAL_KEYS = ("X", "x", "data")
_SPARSE_PARTS = {"data", "indices", "indptr", "shape"}
_OBJECT = "a MATLAB {} object. In MATLAB, save its numbers with table2array, or use writetable"
_CELLS = "a cell or struct array. In MATLAB, join its numbers with cell2mat or vertcat"
_GENES = "Gene Expression"


def read_npy(request: Request) -> Sheet | Matrix:
    values = np.lib.format.open_memmap(request.source, "r")
    names = values.ndim == 1 and values.dtype.names
    return Sheet(pd.DataFrame(np.array(values)), names) if names else Matrix(values)


def read_hdf5(request: Request) -> Matrix:
    import h5py  # an extra

    file = h5py.File(request.source, "r")  # stays open while one of its data sets is in use
    keys: list[str] = []
    file.visit(keys.append)
    groups = [key.removesuffix("indptr") for key in keys if key.endswith("indptr")]
    if genomes := [group.strip("/") for group in groups if f"{group}barcodes" in keys]:
        request = request._replace(key=(request.key or "").strip("/"))
        key = request.part("matrix of cells", genomes, genomes)
        return _read_cell_ranger(file[f"/{key}"], request)
    parts = {group + part for group in groups for part in _SPARSE_PARTS}
    arrays = {k: file[k] for k in keys if getattr(file[k], "shape", ()) and k not in parts}
    unread = {g.strip("/") or "/": "a sparse matrix. Save it as .npz or .h5ad" for g in groups}
    return _from_arrays(arrays | unread, request)


def read_npz(request: Request) -> Matrix:
    check_archive(request.source, limits.PACKED_ARRAYS)
    entries: dict[str, Any] = {}
    with np.load(request.source) as archive:
        if {"format", "shape", "data"} <= set(archive):
            return Matrix(sparse.load_npz(request.source))
        for key in archive:
            try:
                entries[key] = np.asarray(archive[key])
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise
                entries[key] = "made of pickled Python objects. Save rows as one array of numbers"
    return _from_arrays(entries, request)


def encode(result: Result, ending: str) -> bytes:
    if ending == ".npy":
        np.save(buffer := io.BytesIO(), result.array)
    elif ending == ".mat":  # in which text is a cell array
        cells = {n: a.astype("O") if a.dtype.kind == "U" else a for n, a in result.arrays().items()}
        scipy.io.savemat(buffer := io.BytesIO(), cells, oned_as="column")
    else:
        np.savez(buffer := io.BytesIO(), **result.arrays(reserved=["file", "allow_pickle"]))
    return buffer.getvalue()


def _from_arrays(entries: Mapping[str, Any], request: Request) -> Matrix:
    """One holds the features, and vectors are carried. A sentence stands for what is no array."""
    arrays = {name: entry for name, entry in entries.items() if not isinstance(entry, str)}
    key = (request.key or "").lstrip("/")
    key = key if key in arrays else key.replace(".", "/")
    numeric = [name for name, array in arrays.items() if array.dtype.kind in "biuf"]
    matrices = [name for name in numeric if sum(size > 1 for size in arrays[name].shape) > 1]
    for name in (name for name in entries if name not in arrays):
        # Without a matrix, a vector would be mapped that may be only the labels.
        if key == name or not (key or matrices):
            raise request.error(f"has no plain matrix to read: {name} is {entries[name]}.")
        request.note(f"skipped {name}, which is {entries[name]}.")
    usual = [name for name in matrices or numeric if name.rpartition("/")[2] in _USUAL_KEYS]
    usual = usual if len(usual) == 1 else matrices or numeric
    key = request._replace(key=key).part("array", arrays, usual)
    n, group = (arrays[key].shape or [0])[0], key.rpartition("/")[0]
    vectors = {
        name.rpartition("/")[2]: whole(pd.Series(np.ravel(array).tolist()))
        for name, array in arrays.items()
        if name != key
        and name.rpartition("/")[0] == group
        and array.shape in [(n,), (n, 1), (1, n)]
        and array.dtype.kind in "biufSUO"
        and not sparse.issparse(array)
    }
    return Matrix(arrays[key], carried=pd.DataFrame(vectors, index=range(n)))


def read_matlab(request: Request) -> Matrix:
    """A struct's field is named struct/field."""
    if scipy.io.matlab.matfile_version(path := str(request.source))[0] < 2:
        return _from_arrays(dict(_flattened("", scipy.io.loadmat(path, spmatrix=False))), request)
    h5py, v73 = (import_extra(m, extra="hdf5", purpose=path) for m in ("h5py", "pymatreader"))
    with h5py.File(path, "r") as file:
        found = _flattened("", v73.read_mat(path))
        return _from_arrays({name: _as_stored(x, file.get(name)) for name, x in found}, request)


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


def read_mtx(request: Request) -> Matrix:
    """With Cell Ranger's lists beside it, its columns are the cells."""
    matrix = scipy.io.mmread(io.BytesIO(read_bytes(request.source)), spmatrix=False)
    if not (lists := lists_beside(request.source)):
        request.note("its rows are taken as rows. If they are genes, pass --transpose.")
        return Matrix(matrix)
    if len(lists) == 1:
        raise request.error("needs barcodes.tsv and features.tsv (or genes.tsv) beside it.")
    texts = (read_text(request._replace(source=file)).splitlines() for file in lists)
    barcodes, features = ([line.split("\t") for line in lines if line] for lines in texts)
    ids, names = [row[0] for row in features], [row[:2][-1] for row in features]
    found = Matrix(sparse.coo_array(matrix).T, names, ids=ids)
    kinds = [row[2] if len(row) > 2 else _GENES for row in features]
    return _of_cells(found, [row[0] for row in barcodes], kinds, request)


def _read_cell_ranger(group: Any, request: Request) -> Matrix:
    """A group of its HDF5 file: "matrix" or, before version 3, one for each genome."""

    def texts(*keys: str) -> list[str]:
        return next((group[key].asstr("utf-8")[()].tolist() for key in keys if key in group), [])

    parts = tuple(group[key][()] for key in ("data", "indices", "indptr"))
    matrix = sparse.csr_array(parts, tuple(group["shape"][()][::-1]))
    matrix.check_format()
    names, ids = texts("features/name", "gene_names"), texts("features/id", "genes")
    found = Matrix(matrix, names, ids=ids or None)
    return _of_cells(found, texts("barcodes"), texts("features/feature_type"), request)


def _of_cells(found: Matrix, barcodes: list[str], kinds: list[str], request: Request) -> Matrix:
    if found.values.shape != (listed := (len(barcodes), len(found.names or ()))):
        raise request.error(f"has {found.values.shape} cells and genes, but lists {listed}.")
    others = {j: kind for j, kind in enumerate(kinds) if kind != _GENES} if _GENES in kinds else {}
    if others and not (request.columns or request.names):
        left_out = listing(sorted(set(others.values())))
        request.note(f"left out {left_out}. To use all features, pass --columns '*'.")
    return found._replace(carried=pd.DataFrame({"barcode": barcodes}), of_cells=True, carry=others)
