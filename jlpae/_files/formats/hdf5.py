"""HDF5 files, whose large arrays stay on disk."""

from pathlib import Path

import h5py

from jlpae._files.formats import cell_ranger
from jlpae._files.formats.arrays import from_arrays
from jlpae._files.table import Matrix, Request

_SPARSE_PARTS = {"data", "indices", "indptr", "shape"}


def read(path: Path, request: Request) -> Matrix:
    file = h5py.File(path, "r")  # stays open for as long as one of its data sets is in use
    keys: list[str] = []
    file.visit(keys.append)
    groups = [key.removesuffix("indptr") for key in keys if key.endswith("indptr")]
    if genomes := [group.strip("/") for group in groups if f"{group}barcodes" in keys]:
        request = request._replace(key=(request.key or "").strip("/"))
        key = request.part(path, "matrix of cells", genomes, genomes)
        return cell_ranger.read_group(file[f"/{key}"], path, request)
    parts = {group + part for group in groups for part in _SPARSE_PARTS}
    arrays = {
        key: file[key] for key in keys if getattr(file[key], "shape", ()) and key not in parts
    }
    unread = {g.strip("/") or "/": "a sparse matrix. Save it as .npz or .h5ad" for g in groups}
    return from_arrays(arrays, unread, path, request)
