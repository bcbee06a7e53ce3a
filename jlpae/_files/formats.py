"""Which reader a file's ending calls for, and what to do with formats that none of them reads."""

from collections.abc import Callable
from pathlib import Path

from jlpae._files import arrays, typed_tables
from jlpae._files.amc import read_amc
from jlpae._files.cell_ranger import read_mtx
from jlpae._files.h5ad import read_h5ad
from jlpae._files.sheets import read_excel
from jlpae._files.table import Request, Table
from jlpae._files.text import read_table
from jlpae._support.errors import InputError

Reader = Callable[[Path, Request], Table]

READERS: dict[str, Reader] = {
    **dict.fromkeys([".csv", ".tsv", ".txt", ".tab", ".dat", ".vec"], read_table),
    **dict.fromkeys([".xlsx", ".xlsm", ".xls"], read_excel),
    **dict.fromkeys([".parquet", ".pq"], typed_tables.read_parquet),
    **dict.fromkeys([".h5", ".hdf5"], arrays.read_hdf5),
    ".npy": arrays.read_npy,
    ".npz": arrays.read_npz,
    ".mat": arrays.read_mat,
    ".mtx": read_mtx,
    ".arff": typed_tables.read_arff,
    ".fcs": typed_tables.read_fcs,
    ".h5ad": read_h5ad,
    ".amc": read_amc,
}
_PACKED = (".gz", ".bz2", ".xz", ".zst")
_TEXT_READERS = (read_table, read_amc, read_mtx, typed_tables.read_arff)
# Endings, the format's name, and how to convert it.
_OTHERS = [
    (".pkl .pickle .joblib", "a Python pickle, which can run code", "Load it, and use numpy.save"),
    (".pt .pth", "a PyTorch file", "Use numpy.save(name, torch.load(path).numpy())"),
    (".safetensors", "a safetensors file", "Use safetensors.numpy.load_file, and numpy.save"),
    (".rds .rda .rdata .h5seurat", "an R file", "In R, use write.csv, or save it as .h5ad"),
    (".loom", "a Loom file", "Use anndata.io.read_loom(path).write_h5ad(name)"),
    (".h5mu", "a MuData file", "Save one modality: mudata.read(path)['rna'].write_h5ad(name)"),
    (".zarr", "a Zarr store", "Open it with zarr or anndata, and save it as .npy or .h5ad"),
    (".json .jsonl .ndjson", "JSON", "Use pandas.read_json, and to_parquet"),
    (".feather .arrow", "an Arrow file", "Use pandas.read_feather, and to_parquet"),
    (".sav .dta .sas7bdat .xpt", "an SPSS, Stata or SAS file", "Export it as CSV"),
    (".ods .xlsb .numbers", "a spreadsheet of another kind", "Save it as .xlsx or CSV"),
    (".db .sqlite .sqlite3 .duckdb", "a database", "Export one table as CSV"),
    (".nc", "a NetCDF file", "Open it with xarray, and use numpy.save on one variable"),
    (".zip .tar .tgz .7z .rar", "an archive", "Unpack it first"),
    (".bin", "a binary file", "For word vectors, use gensim's save_word2vec_format(binary=False)"),
    (".bvh .c3d .asf", "a motion or skeleton file", "Export the joint angles as CSV or .amc"),
    (".ply .obj .pcd .stl .las", "a 3-D scan", "Export its points as CSV or .npy"),
    (".pdf .doc .docx .html .htm .xml", "a document", "Save its table as CSV"),
    (".jlpae", "a model", "Name the model first, and then the data"),
]


def ending(path: Path) -> str:
    """The ending that names a file's format: .csv for a.CSV and for a.csv.gz."""
    name = path.name.lower()
    return Path(name.rpartition(".")[0] if name.endswith(_PACKED) else name).suffix


def refuse_other_formats(path: Path) -> None:
    for endings, name, advice in _OTHERS:
        if ending(path) in endings.split():
            raise InputError(f"{path} is {name}. jlpae does not read those as data. {advice}.")


def reader_for(path: Path) -> Reader:
    """A file of any unknown ending, or a pipe, is tried as a table of text."""
    reader = READERS.get(ending(path), read_table)
    if path.is_file() and not path.stat().st_size:
        raise InputError(f"{path} is empty.")
    if path.name.lower().endswith(_PACKED) and reader not in _TEXT_READERS:
        raise InputError(f"{path} must be unpacked first.")
    return reader
