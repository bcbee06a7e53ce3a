"""Matrix Market files, and the folders and .h5 files of 10x Genomics' Cell Ranger."""

import io
from typing import Any

import pandas as pd
import scipy.io
from scipy import sparse

from jlpae._files.sources import lists_beside, read_bytes, read_text
from jlpae._files.table import Matrix, Request, listing

_GENES = "Gene Expression"


def read(request: Request) -> Matrix:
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


def read_group(group: Any, request: Request) -> Matrix:
    """That of an HDF5 file: "matrix" or, before version 3, one for each genome."""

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
