"""AnnData files: reading one matrix of the cells, and writing results into a copy."""

import io
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from jlpae._data.names import as_known, gene_ids, numbered, twin_ids
from jlpae._files.arrays import as_rows
from jlpae._files.columns import table_from_matrix
from jlpae._files.failures import opening
from jlpae._files.table import Request, Table, listing
from jlpae._support.errors import InputError, import_extra, warn

MAP_KEY = "X_jlpae"  # scanpy plots it as basis="jlpae"


def import_anndata() -> ModuleType:
    return import_extra("anndata", extra="anndata", purpose="Using .h5ad files")


def read_h5ad(path: Path, request: Request) -> Table:
    cells = _open(path)
    matrices = {key: (values, genes) for key, values, genes in _matrices(cells)}
    key = request.key or "X"
    if key not in matrices:
        raise InputError(f"{path} has no matrix {key}. Pick one with --key: {listing(matrices)}.")
    values, genes = matrices[key]
    names, ids = (None, None) if genes is None else (genes.index, gene_ids(genes))
    if isinstance(values, pd.DataFrame):
        values, names = values.to_numpy(), values.columns
    name = cells.obs.index.name if cells.obs.index.name not in (None, "index") else "cell"
    carried = cells.obs.reset_index(names=name, allow_duplicates=True)
    values = as_rows(values, f"{path} ({key})")
    return table_from_matrix(
        values,
        path,
        request,
        names=names,
        ids=ids,
        carried=carried,
        exact=True,
        of_cells=genes is not None,
    )


def read_pairs(path: Path, key: str) -> Any:
    pairs = _open(path).obsp
    if key not in pairs:
        raise InputError(
            f"There is no file {key}, and the obsp of {path} has {listing(pairs) or 'nothing'}."
        )
    return pairs[key]


def write_h5ad(path: Path, results: pd.DataFrame, carried: pd.DataFrame, role: str) -> None:
    """Write a map to ``obsm``, scores to ``obs``, or decoded rows to ``X``."""
    anndata = import_anndata()
    with warnings.catch_warnings(action="ignore"):  # on repeated names, which the input has too
        sources = _sources(carried)
        cells, dropped = _copy(sources, carried) if sources and role != "data" else (None, [])
        if cells is None:
            obs = carried.reset_index(drop=True).rename(index=str)
            cells = anndata.AnnData(obs=obs.apply(_storable))
        if role == "map":
            coordinates = results.filter(regex=r"^z\d+$")
            cells.obsm[MAP_KEY], results = (
                coordinates.to_numpy(),
                results.drop(columns=coordinates.columns),
            )
        if role != "data":
            for name, column in results.items():
                cells.obs[f"jlpae_{name}"] = column.to_numpy()
        else:
            var = pd.DataFrame(index=results.columns)
            cells = anndata.AnnData(results.to_numpy(), obs=cells.obs, var=var)
        path.write_bytes(_as_bytes(cells, _compression(sources[0]) if sources else {}))
    if dropped:
        warn(f"The joined file lacks what its parts do not share: {listing(dropped)}.")


def _as_bytes(cells: Any, compression: dict[str, Any]) -> bytes:
    """The file is made in memory, since HDF5 crashes the process when a disk fills up."""
    import h5py

    anndata, buffer = import_anndata(), io.BytesIO()
    cells.strings_to_categoricals()
    with (
        anndata.settings.override(allow_write_nullable_strings=True),
        h5py.File(buffer, "w") as file,
    ):
        anndata.io.write_elem(file, "/", cells, dataset_kwargs=compression)
    return buffer.getvalue()


def _open(path: Path) -> Any:
    anndata = import_anndata()
    with opening(path, "an AnnData file"):
        return anndata.read_h5ad(path)


def _matrices(cells: Any) -> Iterator[tuple[str, Any, Any]]:
    """Each matrix with a row for each cell: its key, its values and the table of its genes."""
    if cells.raw is not None:
        yield "raw", cells.raw.X, cells.raw.var
    for key, values in cells.layers.items():
        if key is not None:
            yield key, values, cells.var
    for key, values in cells.obsm.items():
        yield key, values, None
    if cells.X is not None:
        yield "X", cells.X, cells.var


def _sources(carried: pd.DataFrame) -> list[str]:
    """The files that the rows came from, if all are .h5ad files."""
    sources = list(carried.index.unique(0)) if isinstance(carried.index, pd.MultiIndex) else []
    return sources if all(source.lower().endswith(".h5ad") for source in sources) else []


def _copy(sources: list[str], carried: pd.DataFrame) -> tuple[Any, list[str]]:
    """The cells that the rows came from, and what joining their files has dropped."""
    parts = {}
    for source in sources:
        cells, rows = _open(Path(source)), carried.loc[source].index.to_numpy() - 1
        parts[source] = cells if len(rows) == cells.n_obs else cells[rows].copy()
    if len(parts) == 1:
        return parts[sources[0]], []
    if not all(part.var_names.equals(parts[sources[0]].var_names) for part in parts.values()):
        _name_twins_alike(list(parts.values()))
    joined = import_anndata().concat(
        parts, join="outer", merge="same", uns_merge="same", pairwise=True, label="jlpae_file"
    )
    had = {entry for part in parts.values() for entry in _entries(part)}
    return joined, sorted(had - _entries(joined))


def _name_twins_alike(parts: list[Any]) -> None:
    """Files are joined by their genes' names, which must then be unique and mean the same."""
    first = numbered(parts[0].var_names)
    twins = twin_ids(first, gene_ids(parts[0].var))
    for part in parts:
        part.var_names = as_known(list(part.var_names), gene_ids(part.var), first, twins, "a file")


def _entries(cells: Any) -> set[str]:
    slots = ("obs", "var", "obsm", "varm", "obsp", "varp", "layers", "uns")
    found = {f"{slot}[{key!r}]" for slot in slots for key in getattr(cells, slot) if key}
    return found | ({"raw"} if cells.raw is not None else set())


def _compression(source: str) -> dict[str, Any]:
    """That of the file's largest array."""
    import h5py

    with h5py.File(source, "r") as file:
        keys: list[str] = []
        file.visit(keys.append)
        largest = max((file[key] for key in keys), key=lambda item: getattr(item, "size", 0) or 0)
        return {"compression": largest.compression, "compression_opts": largest.compression_opts}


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
