"""AnnData files: reading one matrix of the cells, and writing results into a copy."""

import io
from typing import Any

import anndata
import h5py
import pandas as pd

from jlpae._data.cells import as_known, gene_ids, numbered, twin_ids
from jlpae._files.table import MAP_KEY, Matrix, Request, Result, listing
from jlpae._support.errors import warn

_SLOTS = ("obs", "var", "obsm", "varm", "obsp", "varp", "layers", "uns")


def read(request: Request) -> Matrix:
    cells: Any = anndata.read_h5ad(request.source)
    if (graph := (request.key or "").partition("obsp/")[2]) in cells.obsp:
        return Matrix(cells.obsp[graph])
    if graph:
        raise request.error(f"has no graph {graph}. For --distances, it has {listing(cells.obsp)}.")
    matrices = {  # each with the table of its genes
        **({} if cells.raw is None else {"raw": (cells.raw.X, cells.raw.var)}),
        **{key: (values, cells.var) for key, values in cells.layers.items() if key},
        **{key: (values, None) for key, values in cells.obsm.items()},
        "X": (cells.X, cells.var),
    }
    keys = [key for key, (x, _) in matrices.items() if x is not None and x.shape[1:] != (0,)]
    values, genes = matrices[request.part("matrix", keys, ["X"])]
    name = cells.obs.index.name if cells.obs.index.name not in (None, "index") else "cell"
    carried = cells.obs.reset_index(names=name, allow_duplicates=True)
    if isinstance(values, pd.DataFrame):
        return Matrix(values.to_numpy(), list(values), carried)
    if genes is None:
        return Matrix(values, None, carried)
    return Matrix(values, list(genes.index), carried, gene_ids(genes), of_cells=True)


def encode(result: Result, ending: str) -> bytes:
    """With a map in ``obsm``, scores in ``obs``, or decoded rows as ``X``."""
    carried, columns = result.carried, result.columns
    sources = list(carried.index.unique(0)) if isinstance(carried.index, pd.MultiIndex) else []
    sources = sources if all(source.lower().endswith(".h5ad") for source in sources) else []
    obs = carried.reset_index(drop=True).rename(index=str, columns={"_index": "index"})
    if result.role == "data":
        var = pd.DataFrame(index=columns.columns)
        cells: Any = anndata.AnnData(columns.to_numpy(), obs.apply(_storable), var)
    else:
        cells = _copy(sources, carried) if sources else anndata.AnnData(obs=obs.apply(_storable))
        if result.role == "map":
            cells.obsm[MAP_KEY], columns = result.array, columns.iloc[:, result.array.shape[1] :]
        cells.obs = cells.obs.assign(**{f"jlpae_{n}": c.to_numpy() for n, c in columns.items()})
    cells.strings_to_categoricals()
    compression = _compression(sources[0]) if sources else {}
    with (
        anndata.settings.override(allow_write_nullable_strings=True),
        h5py.File(buffer := io.BytesIO(), "w") as file,
    ):
        anndata.io.write_elem(file, "/", cells, dataset_kwargs=compression)
        _for_older_anndata(file)
    return buffer.getvalue()


def _for_older_anndata(file: h5py.File) -> None:
    """Release 0.11 cannot open an entry for None, nor save again text that could have gaps."""
    for key, item in _items(file).items():
        if (kind := item.attrs.get("encoding-type")) == "null":
            del file[key]
        elif kind == "nullable-string-array" and not item["mask"][()].any():
            texts = item["values"]
            del file[key]
            file[key] = texts


def _copy(sources: list[str], carried: pd.DataFrame) -> Any:
    """The cells that the rows came from."""
    parts = {}
    for source in sources:
        cells, rows = anndata.read_h5ad(source), carried.loc[source].index.to_numpy() - 1
        parts[source] = cells if len(rows) == cells.n_obs else cells[rows].copy()
    first, *others = parts.values()
    if not others:
        return first
    # Files are joined by their genes' names, which must then be unique and mean the same.
    if not all(part.var_names.equals(first.var_names) for part in others):
        twins = twin_ids(names := numbered(first.var_names), gene_ids(first.var))
        for name, part in parts.items():
            part.var_names = as_known(list(part.var_names), gene_ids(part.var), names, twins, name)
    joined = anndata.concat(parts, join="outer", merge="same", uns_merge="same", pairwise=True)
    joined.obs["jlpae_file"] = carried["file"].to_numpy()
    if dropped := set().union(*map(_entries, parts.values())) - _entries(joined):
        warn(f"The joined file lacks what its parts do not share: {listing(sorted(dropped))}.")
    return joined


def _entries(cells: Any) -> set[str]:
    found = {f"{slot}[{key!r}]" for slot in _SLOTS for key in getattr(cells, slot) if key}
    return found | ({"raw"} if cells.raw is not None else set())


def _compression(source: str) -> dict[str, Any]:
    """That of the file's largest array."""
    with h5py.File(source, "r") as file:
        largest = max(_items(file).values(), key=lambda item: getattr(item, "size", 0) or 0)
        return {"compression": largest.compression, "compression_opts": largest.compression_opts}


def _items(file: h5py.File) -> dict[str, Any]:
    items: dict[str, Any] = {}
    file.visititems(items.__setitem__)
    return items


def _storable(column: pd.Series) -> pd.Series:
    """HDF5 has no dates, and takes text with gaps only as categories."""
    if column.dtype.kind in "biuf":
        return column
    return column.astype("string").astype(object).astype("category")
