"""Matrix Market files, and the folders and .h5 files of 10x Genomics' Cell Ranger."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
import scipy.io
from scipy import sparse

from jlpae._files.streams import read_bytes, read_text
from jlpae._files.table import Matrix, Request, listing
from jlpae._support.errors import InputError

_GENES = "Gene Expression"


def read(path: Path, request: Request) -> Matrix:
    """With Cell Ranger's lists beside it, its columns are the cells."""
    matrix = scipy.io.mmread(io.BytesIO(read_bytes(path)), spmatrix=False)
    if not (lists := _lists_beside(path)):
        request.say(f"{path}: its rows are taken as rows. If they are genes, pass --transpose.")
        return Matrix(matrix)
    if len(lists) == 1:
        raise InputError(f"{path} needs barcodes.tsv and features.tsv (or genes.tsv) beside it.")
    barcodes, features = (
        [line.split("\t") for line in read_text(file, request).splitlines() if line]
        for file in lists
    )
    ids, names = [row[0] for row in features], [row[:2][-1] for row in features]
    found = Matrix(sparse.coo_array(matrix).T, names, ids=ids)
    kinds = [row[2] if len(row) > 2 else _GENES for row in features]
    return _of_cells(found, [row[0] for row in barcodes], kinds, path, request)


def read_group(group: Any, path: Path, request: Request) -> Matrix:
    """That of an HDF5 file: "matrix" or, before version 3, one for each genome."""

    def texts(*keys: str) -> list[str]:
        return next((group[key].asstr("utf-8")[()].tolist() for key in keys if key in group), [])

    parts = tuple(group[key][()] for key in ("data", "indices", "indptr"))
    matrix = sparse.csr_array(parts, tuple(group["shape"][()][::-1]))
    matrix.check_format()
    names, ids = texts("features/name", "gene_names"), texts("features/id", "genes")
    found = Matrix(matrix, names, ids=ids or None)
    return _of_cells(found, texts("barcodes"), texts("features/feature_type"), path, request)


def count_matrices(mtx: list[Path], h5: list[Path], say: Callable[[str], None]) -> list[Path]:
    """Those among a folder's files. A raw one has the filtered one's cells again, and droplets."""
    found = mtx if any(map(_lists_beside, mtx)) else [p for p in h5 if "_bc_matri" in p.name]
    twins = {"raw".join(str(p).rsplit("filtered", 1)) for p in found if "filtered" in str(p)}
    if raw := [path for path in found if str(path) in twins]:
        say(f"Read the filtered cells, and not {listing(raw, 6)}.")
    return [path for path in found if path not in raw]


def _lists_beside(path: Path) -> list[Path]:
    """The barcodes and the features of a matrix.mtx. All three may share a prefix."""
    prefix, found, _ = path.name.rpartition("matrix.mtx")
    lists = []
    for stems in (["barcodes"], ["features", "genes"]) if found else ():
        names = [f"{prefix}{stem}.tsv{packing}" for stem in stems for packing in ("", ".gz")]
        lists += [path.with_name(name) for name in names if path.with_name(name).is_file()][:1]
    return lists


def _of_cells(
    found: Matrix, barcodes: list[str], kinds: list[str], path: Path, request: Request
) -> Matrix:
    if found.values.shape != (len(barcodes), n_features := len(found.names or ())):
        raise InputError(
            f"{path} has counts of shape {found.values.shape[::-1]}, but comes with "
            f"{n_features:,} features and {len(barcodes):,} barcodes. Are they of one run?"
        )
    others = {j: kind for j, kind in enumerate(kinds) if kind != _GENES} if _GENES in kinds else {}
    if others and not (request.columns or request.names):
        left_out = listing(sorted(set(others.values())))
        request.say(f"{path}: left out {left_out}. To use all features, pass --columns '*'.")
    return found._replace(carried=pd.DataFrame({"barcode": barcodes}), of_cells=True, carry=others)
