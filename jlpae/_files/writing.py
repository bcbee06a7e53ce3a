"""Writing results in the format that a file's ending names."""

import io
import re
import sys
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import scipy.io

from jlpae._files.amc import format_amc, joints_of
from jlpae._files.h5ad import import_anndata, write_h5ad
from jlpae._files.names import FORMULA_START, unique
from jlpae._files.numbers import Kind, kind_of
from jlpae._support.atomic import atomic_path, check_writable, naming_a_full_disk
from jlpae._support.errors import InputError, import_extra

_EXCEL_SHAPE = (1_048_575, 16_384)
_EXCEL_DIGITS, _EXCEL_CHARACTERS = 15, 32_767
_FORMULA = re.compile(FORMULA_START)


class Result(NamedTuple):
    """Rows to write. Formats without named columns hold `array` alone."""

    role: Literal["map", "scores", "data"]
    columns: pd.DataFrame
    array: np.ndarray
    carried: pd.DataFrame


def map_result(latents: np.ndarray, carried: pd.DataFrame) -> Result:
    columns = pd.DataFrame(latents, columns=latent_names(latents.shape[1]))
    return Result("map", columns, latents, carried)


def data_result(rows: np.ndarray, names: Sequence[str] | None, carried: pd.DataFrame) -> Result:
    flat = rows.reshape(len(rows), -1)
    columns = pd.DataFrame(flat, columns=names or [f"x{j + 1}" for j in range(flat.shape[1])])
    return Result("data", columns, rows, carried)


def latent_names(n_components: int) -> list[str]:
    return [f"z{j + 1}" for j in range(n_components)]


def check_output(path: Path, names: Sequence[str] | None = None) -> None:
    """Raise now if a result, with these columns if it is data, could not be written later."""
    if str(path) == "-":
        return
    writer = _writer(path)
    if writer is _write_excel:
        import_extra("openpyxl", extra="excel", purpose="Writing Excel files")
    elif writer is _write_parquet:
        import_extra("pyarrow", extra="parquet", purpose="Writing Parquet files")
    elif writer is _write_h5ad:
        import_anndata()
    elif writer is _write_amc:
        joints_of(names or ())
    check_writable(path)


def write(path: Path, result: Result) -> None:
    """Write atomically. The path - is CSV on standard output."""
    if str(path) == "-":
        with naming_a_full_disk("standard output"):
            _write_csv(sys.stdout.buffer, result)
            sys.stdout.flush()
        return
    with atomic_path(path) as temporary:
        _writer(path)(temporary, result)


def _writer(path: Path) -> Callable[[Path, Result], None]:
    for ending, writer in _WRITERS.items():
        if path.name.lower().endswith(ending):
            return writer
    raise InputError(f"Cannot write {path}: its ending must be one of {', '.join(_WRITERS)}.")


def _joined(result: Result) -> pd.DataFrame:
    """The carried columns, then the results, which keep their names where the two clash."""
    n = result.columns.shape[1]
    names = unique([*result.columns, *result.carried])
    carried = result.carried.set_axis(names[n:], axis=1).reset_index(drop=True)
    return pd.concat([carried, result.columns], axis=1)


def _map_text(frame: pd.DataFrame, change: Callable[[str], str]) -> pd.DataFrame:
    frame = frame.copy()
    for name in frame.columns[[dtype.kind == "O" for dtype in frame.dtypes]]:
        frame[name] = frame[name].astype(object).map(lambda c: change(str(c)), na_action="ignore")
    return frame.rename(columns=change)


def _guarded(frame: pd.DataFrame) -> pd.DataFrame:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""

    def guard(text: str) -> str:
        return f"'{text}" if _FORMULA.match(text) and kind_of(text) is Kind.WORD else text

    return _map_text(frame, guard)


def _write_text(path: Path, result: Result) -> None:
    name = path.name.lower()
    separator = "\t" if name.endswith((".tsv", ".tsv.gz")) else ","
    packing: Any = "gzip" if name.endswith(".gz") else None
    _write_csv(path, result, sep=separator, compression=packing)


def _write_csv(target: Any, result: Result, **options: Any) -> None:
    frame = _guarded(_joined(result))
    texts = (column.dropna() for _, column in frame.items() if column.dtype.kind == "O")
    # Before Python 3.13, a cell's line break is quoted only if it is part of the lines' own end.
    line_end = "\r\n" if any("\r" in "".join(column) for column in texts) else None
    frame.to_csv(target, index=False, lineterminator=line_end, **options)


def _write_excel(path: Path, result: Result) -> None:
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
    from openpyxl.writer.excel import ExcelWriter

    # The format writes a control character as _x0007_.
    special = re.compile(rf"{ILLEGAL_CHARACTERS_RE.pattern}|\r")
    frame = _map_text(
        _joined(result), lambda text: special.sub(lambda c: f"_x{ord(c[0]):04X}_", text)
    )
    if np.greater(frame.shape, _EXCEL_SHAPE).any():
        raise InputError(f"A table of shape {frame.shape} is too large for Excel. Write .csv.")
    for name, column in frame.items():
        if column.dtype.kind in "iu" and (column.dropna().abs() >= 10**_EXCEL_DIGITS).any():
            frame[name] = column.astype(object).map(str, na_action="ignore")
        elif column.dtype.kind == "O" and any(len(c) > _EXCEL_CHARACTERS for c in column.dropna()):
            raise InputError(f"The column {name} has text that is too long for Excel. Write .csv.")
    zoned = frame.select_dtypes("datetimetz").columns  # Excel has no time zones
    sheets = pd.ExcelWriter(io.BytesIO(), engine="openpyxl")
    frame.astype(dict.fromkeys(zoned, str)).to_excel(sheets, index=False)
    for row in sheets.book.active.iter_rows():
        for cell in row:
            if cell.data_type in ("f", "e"):  # text that openpyxl took for a formula or error
                cell.data_type = "s"
    # On a full disk, openpyxl would leave an archive of its own half closed.
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        ExcelWriter(sheets.book, archive).save()


def _write_parquet(path: Path, result: Result) -> None:
    _joined(result).to_parquet(path, index=False)


def _write_npy(path: Path, result: Result) -> None:
    buffer = io.BytesIO()  # on a full disk, NumPy's own error does not give the cause
    np.save(buffer, result.array)
    path.write_bytes(buffer.getvalue())


def _write_npz(path: Path, result: Result) -> None:
    buffer = io.BytesIO()  # on a full disk, older NumPy would leave its archive half closed
    np.savez(buffer, **_arrays(result, reserved=["file", "allow_pickle"]))
    path.write_bytes(buffer.getvalue())


def _write_mat(path: Path, result: Result) -> None:
    arrays = {
        name: array.astype(object) if array.dtype.kind == "U" else array  # as a cell array
        for name, array in _arrays(result).items()
    }
    scipy.io.savemat(path, arrays, appendmat=False, oned_as="column")


def _arrays(result: Result, reserved: Sequence[str] = ()) -> dict[str, Any]:
    """The result as X, or scores by name, and each carried column under a variable's name."""
    arrays = {"X": result.array}
    if result.role == "scores":
        arrays = {str(name): column.to_numpy() for name, column in result.columns.items()}
    beside = result.columns.iloc[:, result.array.shape[1] :] if result.role == "map" else {}
    for name, column in [*result.carried.items(), *beside.items()]:
        key = re.sub(r"^(?![A-Za-z])", "x", re.sub(r"\W", "_", str(name), flags=re.ASCII))[:60]
        while key in arrays or key in reserved:
            key += "_"
        # An array of whole numbers has no gaps, and one of floats too few digits for a long ID.
        is_gappy = column.dtype.kind in "iu" and column.hasnans
        if column.dtype.kind not in "biuf" or (is_gappy and (column.abs() > 2**53).any()):
            arrays[key] = column.astype(object).where(column.notna(), "").to_numpy().astype(str)
        else:
            arrays[key] = np.array(column.astype(float) if column.hasnans else column.tolist())
    return arrays


def _write_h5ad(path: Path, result: Result) -> None:
    write_h5ad(path, result.columns, result.carried, result.role)


def _write_amc(path: Path, result: Result) -> None:
    path.write_text(format_amc(result.columns), "utf-8")


_WRITERS = {
    **dict.fromkeys([".csv", ".tsv", ".csv.gz", ".tsv.gz"], _write_text),
    ".xlsx": _write_excel,
    ".parquet": _write_parquet,
    ".npy": _write_npy,
    ".npz": _write_npz,
    ".mat": _write_mat,
    ".h5ad": _write_h5ad,
    ".amc": _write_amc,
}
