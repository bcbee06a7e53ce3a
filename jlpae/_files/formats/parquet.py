"""Parquet files."""

import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from jlpae._files.table import Request, Result, Sheet
from jlpae._support import limits


def read(request: Request) -> Sheet:
    """The index that pandas stored comes first, and is carried."""
    file = parquet.ParquetFile(request.source)
    limits.FILE_ROWS.check(request.source, file.metadata.num_rows)
    # Whole numbers with gaps would otherwise become floats, and lose digits.
    whole = {t: pd.ArrowDtype(t) for t in file.schema_arrow.types if pa.types.is_integer(t)}
    # Without its notes, of which pandas cannot read all that it writes.
    frame = file.read().replace_schema_metadata().to_pandas(types_mapper=whole.get)
    index = {}
    for level in (file.schema_arrow.pandas_metadata or {}).get("index_columns", []):
        if isinstance(level, str):
            index[level.replace("__index_level_0__", "index")] = frame.pop(level)
        elif level["name"]:  # a range, which is stored by its ends
            index[level["name"]] = range(level["start"], level["stop"], level["step"])
    frame = pd.concat([pd.DataFrame(index, frame.index), frame], axis=1)
    return Sheet(frame, list(frame), carry=list(index))


def encode(result: Result, ending: str) -> bytes:
    return result.frame().to_parquet(index=False)
