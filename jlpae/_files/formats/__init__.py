"""One module for each format, with `read` and perhaps `encode`. A file's ending picks it."""

import contextlib
import gzip
import importlib
import sys
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from jlpae._files.table import Request
from jlpae._files.table.results import Result
from jlpae._support.atomic import atomic_path
from jlpae._support.errors import InputError, import_extra, opening


class Format(NamedTuple):
    module: str
    name: str
    library: str = ""  # that it needs
    extra: str = ""  # that installs this


_TEXT = Format("delimited", "a table of text")
FORMATS = {
    **dict.fromkeys([".csv", ".tsv", ".txt", ".tab", ".dat", ".vec"], _TEXT),
    **dict.fromkeys([".xlsx", ".xlsm", ".xls"], Format("excel", "a workbook", "openpyxl", "excel")),
    **dict.fromkeys([".parquet", ".pq"], Format("parquet", "Parquet", "pyarrow", "parquet")),
    **dict.fromkeys([".h5", ".hdf5"], Format("arrays", "an HDF5 file", "h5py", "hdf5")),
    **dict.fromkeys([".fcs", ".lmd"], Format("fcs", "an FCS file", "flowio", "fcs")),
    ".npy": Format("arrays", "a NumPy array"),
    ".npz": Format("arrays", "a NumPy archive"),
    ".mat": Format("arrays", "a MATLAB file"),
    ".mtx": Format("cell_ranger", "a Matrix Market file"),
    ".arff": Format("arff", "an ARFF file"),
    ".h5ad": Format("h5ad", "an AnnData file", "anndata", "anndata"),
    ".amc": Format("amc", "a motion file"),
}
_IMAGES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".gif", ".webp", ".pgm", ".ppm")
_PACKED = (".gz", ".bz2", ".xz", ".zst")
_WRITTEN = ".csv .tsv .csv.gz .tsv.gz .xlsx .parquet .npy .npz .mat .h5ad .amc"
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


def is_image(path: Path) -> bool:
    return ending(path) in _IMAGES


def read_file(path: Path, request: Request, how: str = "read") -> Any:
    """A `Sheet` or a `Matrix`. A file of any unknown ending, or a pipe, is tried as text."""
    refuse_other_formats(path)
    kind = FORMATS.get(ending(path), _TEXT)
    if is_image(path):
        raise InputError(f"{path} is an image, and cannot be read together with tables.")
    if path.is_file() and not path.stat().st_size:
        raise InputError(f"{path} is empty.")
    is_text = kind is _TEXT or ending(path) in (".amc", ".arff", ".mtx")
    if path.name.lower().endswith(_PACKED) and not is_text:
        raise InputError(f"{path} must be unpacked first.")
    reader = getattr(_module(path), how)
    # Text is parsed by us, so any other error there is our bug.
    with contextlib.nullcontext() if kind is _TEXT else opening(path, kind.name):
        return reader(path, request._replace(source=path))


def check_output(path: Path, role: str) -> None:
    """Raise now if a result could not be given that format later."""
    endings = [e for e in _WRITTEN.split() if e != ".amc" or role == "data"]
    if not path.name.lower().endswith(tuple(endings)):
        raise InputError(f"Cannot write {path}: its ending must be one of {', '.join(endings)}.")
    _module(path)


def write(path: Path, result: Result) -> None:
    """Write atomically. The path - is CSV on standard output."""
    if str(path) == "-":
        sys.stdout.buffer.write(_module(path).encode(result, path))
        sys.stdout.flush()
        return
    # Made in memory: on a full disk, HDF5 crashes, and others hide the cause or leave files open.
    with atomic_path(path) as temporary:
        content = _module(path).encode(result, path)
        temporary.write_bytes(gzip.compress(content) if path.suffix.lower() == ".gz" else content)


def _module(path: Path) -> ModuleType:
    kind = FORMATS.get(ending(path), _TEXT)
    if kind.library:
        import_extra(kind.library, extra=kind.extra, purpose=str(path))
    return importlib.import_module(f"{__name__}.{kind.module}")
