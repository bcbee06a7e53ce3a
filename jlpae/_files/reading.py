"""Reading one file, several, or a folder into one table."""

import dataclasses
import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from jlpae._files.folders import list_files
from jlpae._files.formats import is_image, read_file
from jlpae._files.formats.images import read_images
from jlpae._files.table import Matrix, Request, Sheet, Table, columns, cytometry, listing
from jlpae._files.table.carried import stacked, tidy
from jlpae._files.table.names import share_a_name
from jlpae._support.atomic import PathLike
from jlpae._support.errors import InputError

_BARCODE = re.compile(r"[ACGT]{12,}")


def read(paths: Sequence[PathLike], request: Request) -> Table:
    """Read files and folders. The first file decides the features; the others must have them."""
    files = list_files(paths, request.say)
    places = pd.DataFrame({"file": files.values()})
    if (folders := places["file"].str.rpartition("/")[0]).nunique() > 1:
        places["folder"] = folders  # which often are classes
    if all(map(is_image, files)):
        images = Matrix(read_images(list(files), request), carried=places)
        return to_table(images, paths[0], request)
    path, *others = files
    first = to_table(read_file(path, request), path, request)
    if not (others or Path(paths[0]).is_dir()):
        return first
    like_first = request._replace(
        names=request.names or first.names,
        ids=request.ids if request.names else first.ids,
        shape=first.values.shape[1:],
        compensate=first.compensated,
        arcsinh=first.cofactor,
    )
    rest = (to_table(read_file(path, like_first), path, like_first) for path in others)
    return _join([first, *rest], places)


def to_table(content: Sheet | Matrix, source: object, request: Request) -> Table:
    request = cytometry.with_defaults(request, content)
    if request.compensate:
        content = cytometry.compensate(content, source)
    if _is_transposed(content, request):
        table = columns.split_transposed(content, source, request)
    else:
        table = columns.split(content, source, request)
        is_settled = request.columns or request.names or request.transpose is False
        if table.names and all(map(_BARCODE.search, table.names[:10])) and not is_settled:
            raise InputError(
                f"The columns of {source} look like cells. To map those, pass --transpose. To "
                "keep them as the features, pass --columns '*'."
            )
    table = _conform(table, source, request)
    table = dataclasses.replace(table, compensated=bool(request.compensate))
    return cytometry.arcsinh(table, request.arcsinh) if request.arcsinh else table


def _is_transposed(content: Sheet | Matrix, request: Request) -> bool:
    """The fit's flag holds for a file that has the model's features in its rows."""
    if request.transpose is not None or not request.hints.get("transpose"):
        return bool(request.transpose)
    if request.names and content.names:
        return not share_a_name(request.names, content.names)
    return request.shape == content.values.shape[:1]


def _conform(table: Table, source: object, request: Request) -> Table:
    """Give the rows the shape that the request asks for, or say how they differ."""
    found, wanted = table.values.shape[1:], request.shape
    if wanted is None or found == wanted:
        return table
    same_axes = [size for size in found if size > 1] == [size for size in wanted if size > 1]
    if math.prod(found) == math.prod(wanted) and (same_axes or 1 in (len(found), len(wanted))):
        dense = table.values.toarray() if sparse.issparse(table.values) else table.values
        return Table(np.reshape(dense, (len(table), *wanted)), None, table.carried)
    has, needs = (
        f"{shape[0]} columns of numbers" if len(shape) == 1 else f"rows of shape {shape}"
        for shape in (found, wanted)
    )
    used = f" ({listing(table.names)})" if table.names else ""
    raise InputError(
        f"{source} has {has}{used}, but {needs} are needed. See --columns, --exclude and --key."
    )


def _join(tables: list[Table], places: pd.DataFrame) -> Table:
    parts = [table.values for table in tables]
    if any(map(sparse.issparse, parts)):
        values = sparse.vstack([sparse.csr_array(part) for part in parts], format="csr")
    else:
        values = np.concatenate(parts)
    carried = stacked([table.carried for table in tables])
    places = places.loc[places.index.repeat(list(map(len, tables)))].set_axis(carried.index)
    carried = tidy(pd.concat([places, carried], axis=1))
    return dataclasses.replace(tables[0], values=values, carried=carried)
