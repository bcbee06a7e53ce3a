"""AnnData files: reading one matrix of the cells, and writing results into a copy."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from jlpae._files.arrays import as_rows
from jlpae._files.columns import table_from_matrix
from jlpae._files.failures import opening
from jlpae._files.table import Request, Table, listing
from jlpae._support.errors import InputError, import_extra

MAP_KEY = "X_jlpae"  # scanpy plots it as basis="jlpae"


def import_anndata() -> ModuleType:
    return import_extra("anndata", extra="anndata", purpose="Using .h5ad files")


def read_h5ad(path: Path, request: Request) -> Table:
    cells = _open(path)
    matrices = {key: (values, names) for key, values, names in _matrices(cells)}
    key = request.key or "X"
    if key not in matrices:
        raise InputError(f"{path} has no matrix {key}. Pick one with --key: {listing(matrices)}.")
    values, names = matrices[key]
    if isinstance(values, pd.DataFrame):
        values, names = values.to_numpy(), values.columns
    name = cells.obs.index.name if cells.obs.index.name not in (None, "index") else "cell"
    carried = cells.obs.reset_index(names=name, allow_duplicates=True)
    values = as_rows(values, f"{path} ({key})")
    return table_from_matrix(values, path, request, names=names, carried=carried)


def write_h5ad(path: Path, results: pd.DataFrame, carried: pd.DataFrame, role: str) -> None:
    """Write a map to ``obsm``, scores to ``obs``, or decoded rows to ``X``."""
    anndata = import_anndata()
    with warnings.catch_warnings(action="ignore"):  # on repeated names, which the input has too
        cells = _copy_of_sources(carried) if role != "data" else None
        if cells is None:
            obs = carried.reset_index(drop=True).rename(index=str)
            cells = anndata.AnnData(obs=obs.apply(_storable))
        if role == "map":
            cells.obsm[MAP_KEY] = results.to_numpy()
        elif role == "scores":
            for name, column in results.items():
                cells.obs[f"jlpae_{name}"] = column.to_numpy()
        else:
            var = pd.DataFrame(index=results.columns)
            cells = anndata.AnnData(results.to_numpy(), obs=cells.obs, var=var)
        with anndata.settings.override(allow_write_nullable_strings=True):
            cells.write_h5ad(path)


def _open(path: Path) -> Any:
    anndata = import_anndata()
    with opening(path, "an AnnData file"):
        return anndata.read_h5ad(path)


def _matrices(cells: Any) -> Iterator[tuple[str, Any, Any]]:
    """Each matrix with a row for each cell: its key, its values and its columns' names."""
    if cells.raw is not None:
        yield "raw", cells.raw.X, cells.raw.var_names
    for key, values in cells.layers.items():
        if key is not None:
            yield key, values, cells.var_names
    for key, values in cells.obsm.items():
        yield key, values, None
    if cells.X is not None:
        yield "X", cells.X, cells.var_names


def _copy_of_sources(carried: pd.DataFrame) -> Any:
    """The cells that the rows came from, or None unless all came from .h5ad files."""
    if not isinstance(carried.index, pd.MultiIndex):
        return None
    sources = carried.index.unique(0)
    if not all(source.lower().endswith(".h5ad") for source in sources):
        return None
    parts = {}
    for source in sources:
        cells, rows = _open(Path(source)), carried.loc[source].index.to_numpy() - 1
        parts[source] = cells if len(rows) == cells.n_obs else cells[rows].copy()
    if len(parts) == 1:
        return parts[sources[0]]
    label = "jlpae_file"
    return import_anndata().concat(parts, join="outer", merge="same", uns_merge="same", label=label)


def _storable(column: pd.Series) -> pd.Series:
    """HDF5 has no dates, and takes text with gaps only as categories."""
    if column.dtype.kind in "biuf":
        return column
    return (
        column.astype(object)
        .map(str, na_action="ignore")
        .astype(np.dtype(object))
        .astype("category")
    )
