"""The formats. A file's ending picks the function that reads it, and the module's `encode`."""

import contextlib
import gzip
import importlib
import sys
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from jlpae._files.table import Request, Result
from jlpae._support.atomic import atomic_path
from jlpae._support.errors import InputError, import_extra, opening


class Format(NamedTuple):
    module: str
    name: str
    library: str = ""  # that it needs
    extra: str = ""  # that installs this
    reader: str = "read"


_TEXT = Format("delimited", "a table of text")
FORMATS = {
    **dict.fromkeys([".csv", ".tsv", ".txt", ".tab", ".dat", ".vec"], _TEXT),
    **dict.fromkeys([".xlsx", ".xlsm", ".xls"], Format("excel", "a workbook", "openpyxl", "excel")),
    **dict.fromkeys([".parquet", ".pq"], Format("parquet", "Parquet", "pyarrow", "parquet")),
    **dict.fromkeys([".h5", ".hdf5"], Format("arrays", "HDF5", "h5py", "hdf5", "read_hdf5")),
    **dict.fromkeys([".fcs", ".lmd"], Format("fcs", "an FCS file", "flowio", "fcs")),
    ".npy": Format("arrays", "a NumPy array", reader="read_npy"),
    ".npz": Format("arrays", "a NumPy archive", reader="read_npz"),
    ".mat": Format("arrays", "a MATLAB file", reader="read_matlab"),
    ".mtx": Format("arrays", "a Matrix Market file", reader="read_mtx"),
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
    (".pt .pth .safetensors .nc .bin", "a binary file", "Load its array, and use numpy.save"),
    (".rds .rda .rdata .h5seurat", "an R file", "In R, use write.csv, or save it as .h5ad"),
    (".loom .h5mu .zarr", "a store of another kind", "Save one of its matrices as .h5ad or .npy"),
    (".json .jsonl .ndjson .feather .arrow", "JSON or Arrow", "Read it in pandas; use to_parquet"),
    (".sav .dta .sas7bdat .xpt", "an SPSS, Stata or SAS file", "Export it as CSV"),
    (".ods .xlsb .numbers .pdf .doc .docx .html .htm .xml", "a document", "Save its table as CSV"),
    (".db .sqlite .sqlite3 .duckdb", "a database", "Export one table as CSV"),
    (".zip .tar .tgz .7z .rar", "an archive", "Unpack it first"),
    (".bvh .c3d .asf .ply .obj .pcd .stl .las", "a 3-D file", "Export its angles or points as CSV"),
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


def read_file(path: Path, request: Request, reader: str = "") -> Any:
    """A `Sheet` or a `Matrix`. A file of any unknown ending, or a pipe, is tried as text."""
    refuse_other_formats(path)
    kind = FORMATS.get(ending(path), _TEXT)
    if is_image(path):
        raise InputError(f"{path} is an image, and cannot be read together with tables.")
    is_text = kind is _TEXT or ending(path) in (".amc", ".arff", ".mtx")
    if path.name.lower().endswith(_PACKED) and not is_text:
        raise InputError(f"{path} must be unpacked first.")
    # Text is parsed by us, so any other error there is our bug.
    with contextlib.nullcontext() if kind is _TEXT else opening(path, kind.name):
        return getattr(_module(path), reader or kind.reader)(request._replace(source=path))


def check_output(path: Path, role: str) -> None:
    """Raise now if a result could not be given that format later."""
    endings = [e for e in _WRITTEN.split() if e != ".amc" or role == "data"]
    if not path.name.lower().endswith(tuple(endings)):
        raise InputError(f"Cannot write {path}: its ending must be one of {', '.join(endings)}.")
    _module(path)


def write(path: Path, result: Result) -> None:
    """Write atomically. The path - is CSV on standard output."""
    if str(path) == "-":
        sys.stdout.buffer.write(_module(path).encode(result, ending(path)))
        sys.stdout.flush()
        return
    # Made in memory: on a full disk, HDF5 crashes, and others hide the cause or leave files open.
    with atomic_path(path) as temporary:
        content = _module(path).encode(result, ending(path))
        temporary.write_bytes(gzip.compress(content) if path.suffix.lower() == ".gz" else content)


def _module(path: Path) -> ModuleType:
    kind = FORMATS.get(ending(path), _TEXT)
    if kind.library:
        import_extra(kind.library, extra=kind.extra, purpose=str(path))
    return importlib.import_module(f"{__name__}.{kind.module}")
