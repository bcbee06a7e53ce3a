"""Matrix Market files, and the folders and .h5 files of 10x Genomics' Cell Ranger."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.io
from scipy import sparse

from jlpae._files.columns import check_shape, table_from_matrix
from jlpae._files.failures import opening
from jlpae._files.streams import read_bytes, read_text
from jlpae._files.table import Request, Table, listing
from jlpae._support.errors import InputError

_GENES = "Gene Expression"


def read_mtx(path: Path, request: Request) -> Table:
    """With Cell Ranger's lists beside it, its columns are the cells."""
    content = read_bytes(path)
    with opening(path, "a Matrix Market file"):
        check_shape(path, scipy.io.mminfo(io.BytesIO(content))[:2], either_way=True)
        matrix = scipy.io.mmread(io.BytesIO(content), spmatrix=False)
    if matrix.dtype.kind == "c":
        raise InputError(f"{path} holds complex numbers.")
    lists = lists_beside(path)
    if not lists:
        request.say(f"{path}: its rows are taken as rows. If they are genes, pass --transpose.")
        values = sparse.csr_array(matrix) if sparse.issparse(matrix) else matrix
        return table_from_matrix(values, path, request)
    if len(lists) == 1:
        raise InputError(
            f"{path} needs both barcodes.tsv and features.tsv (or genes.tsv) beside it."
        )
    barcodes, features = (
        [line.split("\t") for line in read_text(file, request).splitlines() if line]
        for file in lists
    )
    ids, names = [row[0] for row in features], [row[:2][-1] for row in features]
    kinds = [row[2] if len(row) > 2 else _GENES for row in features]
    return _cells(matrix, [row[0] for row in barcodes], names, ids, kinds, path, request)


def lists_beside(path: Path) -> list[Path]:
    """The barcodes and the features of a matrix.mtx. All three may share a prefix."""
    prefix, found, _ = path.name.rpartition("matrix.mtx")
    lists = []
    for stems in (["barcodes"], ["features", "genes"]) if found else ():
        names = [f"{prefix}{stem}.tsv{packing}" for stem in stems for packing in ("", ".gz")]
        lists += [path.with_name(name) for name in names if path.with_name(name).is_file()][:1]
    return lists


def matrix_groups(file: Any) -> list[str]:
    """Those of an HDF5 file that hold cells: "matrix" or, before version 3, one for each genome."""
    wanted = {"barcodes", "data", "indices", "indptr", "shape"}
    return [name for name, group in file.items() if hasattr(group, "keys") and wanted <= set(group)]


def read_group(file: Any, path: Path, request: Request) -> Table:
    groups = matrix_groups(file)
    key = (request.key or "").strip("/") or (groups[0] if len(groups) == 1 else None)
    if key not in groups:
        raise InputError(f"{path} is Cell Ranger's. Its --key may only be {listing(groups)}.")
    with opening(path, "Cell Ranger's .h5"):
        group = file[key]

        def texts(*keys: str) -> list[str]:
            return next((group[k][()].astype(str).tolist() for k in keys if k in group), [])

        shape = tuple(group["shape"][()])
        check_shape(path, shape[::-1])
        matrix = sparse.csc_array(tuple(group[k][()] for k in ("data", "indices", "indptr")), shape)
        matrix.check_format()
        names, ids = texts("features/name", "gene_names"), texts("features/id", "genes")
        barcodes, kinds = texts("barcodes"), texts("features/feature_type")
    return _cells(
        matrix, barcodes, names, ids or None, kinds or [_GENES] * len(names), path, request
    )


def _cells(
    matrix: Any,
    barcodes: list[str],
    names: list[str],
    ids: list[str] | None,
    kinds: Sequence[str],
    path: Path,
    request: Request,
) -> Table:
    if matrix.shape != (len(names), len(barcodes)):
        raise InputError(
            f"{path} has {matrix.shape[0]:,} x {matrix.shape[1]:,} counts, but comes with "
            f"{len(names):,} features and {len(barcodes):,} barcodes. Are they of one run?"
        )
    values, kept = sparse.csr_array(matrix.T), np.flatnonzero(np.array(kinds) == _GENES)
    if 0 < len(kept) < len(names) and not request.columns:
        others = listing(sorted(set(kinds) - {_GENES}))
        request.say(f"{path}: left out {others}. To use all features, pass --columns '*'.")
        values, names = values[:, kept], [names[j] for j in kept]
        ids = ids and [ids[j] for j in kept]
    carried = pd.DataFrame({"barcode": barcodes})
    return table_from_matrix(
        values, path, request, names=names, ids=ids, carried=carried, of_cells=True
    )
