"""Tables that state their columns' types: Parquet, ARFF and FCS."""

import re
from pathlib import Path
from typing import Any

import arff
import numpy as np
import pandas as pd

from jlpae._files.carried import typed_if_exact
from jlpae._files.columns import table_from_frame
from jlpae._files.failures import opening
from jlpae._files.streams import read_text
from jlpae._files.table import Request, Table, located
from jlpae._support import limits
from jlpae._support.errors import import_extra

_ARFF_TYPE = re.compile(
    r"""(?im)^([ \t]*@attribute[ \t]+(?:'.*?'|".*?"|\S+)[ \t]+)"""
    r"(numeric|real|integer|date\b[^\r\n]*)"
)


def read_parquet(path: Path, request: Request) -> Table:
    parquet = import_extra("pyarrow.parquet", extra="parquet", purpose="Reading Parquet files")
    columns, vectors = {}, {}
    with opening(path, "a Parquet file"):
        file = parquet.ParquetFile(path)
        limits.FILE_ROWS.check(path, file.metadata.num_rows)
        table = file.read()
        index = (table.schema.pandas_metadata or {}).get("index_columns", [])
        for name, column in zip(table.column_names, table.columns, strict=True):
            if (matrix := _as_vectors(column)) is not None:
                vectors[name] = matrix
            else:
                columns[name] = _as_series(column)
    for level in index:
        if isinstance(level, dict) and level["name"]:  # a range, which is stored by its ends
            columns[level["name"]] = pd.Series(range(level["start"], level["stop"], level["step"]))
    names = [
        name for level in index if (name := level["name"] if isinstance(level, dict) else level)
    ]
    frame = pd.DataFrame(
        {name: columns[name] for name in [*names, *columns]}, range(table.num_rows)
    )
    frame = frame.rename(columns={"__index_level_0__": "index"})
    return table_from_frame(
        located(frame, path), path, request, carry=[*names, "index"], vectors=vectors, exact=True
    )


def read_arff(path: Path, request: Request) -> Table:
    """Numbers and dates are read as text, so that a carried one stays as it was written."""
    text = read_text(path, request)
    with opening(path, "an ARFF file"):
        content = arff.loads(_ARFF_TYPE.sub(r"\1string", text.replace("\r\n", "\n")))
    names = [name for name, _ in content["attributes"]]
    frame = pd.DataFrame(content["data"], columns=names, dtype=object).map(str, "ignore")
    nominal = [name for name, kind in content["attributes"] if isinstance(kind, list)]
    frame = located(frame.apply(typed_if_exact), path)
    return table_from_frame(frame, path, request, decimal=".", carry=nominal, exact=True)


def read_fcs(path: Path, request: Request) -> Table:
    """The events on their channels' linear scales. They are not compensated or transformed."""
    flowio = import_extra("flowio", extra="fcs", purpose="Reading FCS files")
    with opening(path, "an FCS file"):
        flow = flowio.FlowData(str(path))
        frame = pd.DataFrame(flow.as_array(), columns=flow.pnn_labels)
    clocks = [name for name in flow.pnn_labels if name.lower() == "time"]
    request.say(f"{path}: the events are read as stored, with no compensation or arcsinh.")
    return table_from_frame(located(frame, path), path, request, carry=clocks)


def _as_vectors(column: Any) -> np.ndarray | None:
    """A column of equally long lists of numbers as a matrix, without a Python object for each."""
    import pyarrow as pa
    import pyarrow.compute as pc

    kind = getattr(column.type, "value_type", None)
    if kind is None or pa.types.is_dictionary(column.type):
        return None
    lengths = pc.unique(pc.list_value_length(column).drop_null()).to_pylist()
    if len(lengths) != 1 or not (pa.types.is_floating(kind) or pa.types.is_integer(kind)):
        return None
    present = pc.list_flatten(column).to_numpy().reshape(-1, lengths[0])
    if not column.null_count:
        return present
    matrix = np.full((len(column), lengths[0]), np.nan, np.result_type(present, np.float32))
    matrix[column.is_valid().to_numpy()] = present
    return matrix


def _as_series(column: Any) -> pd.Series:
    """Whole numbers with gaps would otherwise become floats, and lose digits."""
    import pyarrow as pa

    if pa.types.is_integer(column.type):
        nullable = pd.UInt64Dtype() if column.type == pa.uint64() else pd.Int64Dtype()
        return column.to_pandas(types_mapper=lambda _: nullable)
    if pa.types.is_nested(column.type):  # as text, like a vector in a CSV file's cell
        return pd.Series(column.to_pylist(), dtype=object).map(str, na_action="ignore")
    return column.to_pandas()
