"""Excel workbooks and Parquet files."""

from pathlib import Path

import pandas as pd

from jlpae._files.columns import table_from_frame
from jlpae._files.failures import opening
from jlpae._files.layout import HEAD_ROWS, find_layout, trim
from jlpae._files.numbers import mostly_numbers
from jlpae._files.table import Request, Table, listing, located
from jlpae._support.errors import InputError, import_extra


def read_excel(path: Path, request: Request) -> Table:
    engine = "xlrd" if path.suffix.lower() == ".xls" else "openpyxl"
    import_extra(engine, extra="excel", purpose="Reading Excel files")
    with opening(path, "an Excel workbook"):
        sheets = pd.read_excel(
            path, None, header=None, dtype=object, na_filter=False, engine=engine
        )
    cells = sheets[_choose_sheet(sheets, path, request)].fillna("#N/A")  # pandas' NaN is an error
    header, start, decimal = find_layout(cells.head(HEAD_ROWS).to_numpy().tolist(), path, request)
    frame = cells.iloc[start:].set_axis(header or [""] * cells.shape[1], axis=1)
    frame = frame.mask(frame.map(lambda cell: isinstance(cell, str) and not cell.strip()))
    frame = trim(located(frame, path, frame.index + 1), path, request).infer_objects()
    return table_from_frame(frame, path, request, named=header is not None, decimal=decimal)


def read_parquet(path: Path, request: Request) -> Table:
    import_extra("pyarrow", extra="parquet", purpose="Reading Parquet files")
    with opening(path, "a Parquet file"):
        frame = pd.read_parquet(path)
    index = []
    if not isinstance(frame.index, pd.RangeIndex) or frame.index.name:
        n_levels = frame.index.nlevels
        frame = frame.reset_index(allow_duplicates=True)
        index = [str(name) for name in frame.columns[:n_levels]]
    return table_from_frame(located(_spread_vectors(frame), path), path, request, carry=index)


def _choose_sheet(sheets: dict[str, pd.DataFrame], path: Path, request: Request) -> str:
    if request.key is not None:
        if request.key not in sheets:
            raise InputError(f"{path} has no sheet {request.key}. It has {listing(sheets)}.")
        return request.key
    tables = [name for name, cells in sheets.items() if _holds_numbers(cells)]
    if len(tables) > 1:
        raise InputError(
            f"{path} has numbers in the sheets {listing(tables)}. Pick one with --key."
        )
    chosen = (tables or list(sheets))[0]
    if len(sheets) > 1:
        request.say(f"{path}: read the sheet {chosen}. For another, pass --key.")
    return chosen


def _holds_numbers(cells: pd.DataFrame) -> bool:
    return any(mostly_numbers(column) for _, column in cells.tail(HEAD_ROWS).items())


def _spread_vectors(frame: pd.DataFrame) -> pd.DataFrame:
    """Give each element of a list column, the usual home of embeddings, its own column."""
    parts = []
    for name, column in frame.items():
        present = column.dropna() if column.dtype == object else column.iloc[:0]
        shapes = {getattr(cell, "shape", ()) for cell in present}
        if len(shapes) == 1 and len(shapes.pop()) == 1 and present.iloc[0].dtype.kind in "iuf":
            vectors = pd.DataFrame(present.tolist(), index=present.index).reindex(frame.index)
            parts.append(vectors.rename(columns=lambda j, name=name: f"{name}_{j}"))
        else:
            parts.append(column)
    return pd.concat(parts, axis=1) if parts else frame
