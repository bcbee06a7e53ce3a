"""From files to one table: joining them, attaching labels, and settling missing cells."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from jlpae._data.rows import block_slices, dense, n_columns
from jlpae._files.formats import ending, is_image, read_file
from jlpae._files.formats.images import read_images
from jlpae._files.sources import list_files
from jlpae._files.table import Matrix, Request, Sheet, Table, listing, place, tidy, typed_if_exact
from jlpae._files.table.columns import share_a_name, split, split_transposed
from jlpae._files.text.sheets import filled_width
from jlpae._support.errors import InputError

_BARCODE = re.compile(r"[ACGT]{12,}")
_COFACTOR = 150.0  # the usual one for fluorescence, which is what has spillover


def read(paths: Sequence[str | Path], request: Request) -> Table:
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
        names=request.names or first.names or (),
        ids=request.ids if request.names else first.ids,
        columns=request.columns if request.names or not first.names else (),
        shape=first.values.shape[1:],
        compensate=first.compensated,
        arcsinh=first.cofactor,
    )
    tables = [first, *(to_table(read_file(path, like_first), path, like_first) for path in others)]
    parts = [table.values for table in tables]
    if any(map(sparse.issparse, parts)):
        values = sparse.vstack([sparse.csr_array(part) for part in parts], format="csr")
    else:
        values = np.concatenate(parts)
    # A column whose type differs between the files becomes text.
    frames = [table.carried for table in tables]
    kinds = pd.DataFrame([{name: t.kind for name, t in frame.dtypes.items()} for frame in frames])
    mixed = kinds.columns[kinds.nunique() > 1]
    carried = pd.concat([part.astype({n: object for n in part if n in mixed}) for part in frames])
    places = places.loc[places.index.repeat(list(map(len, tables)))].set_axis(carried.index)
    return _in_front(places, dataclasses.replace(first, values=values, carried=carried))


def to_table(content: Sheet | Matrix, source: str | Path, request: Request) -> Table:
    """A cytometer's raw events get an arcsinh, unless the request says no."""
    request = request._replace(source=Path(source))
    is_raw = isinstance(content, Sheet) and content.is_raw
    cofactor = _COFACTOR * is_raw if request.arcsinh is None else request.arcsinh
    if (compensates := is_raw if request.compensate is None else request.compensate) and not is_raw:
        raise request.error("has no spillover matrix for --compensate. Pass --no-compensate.")
    table = (split_transposed if _is_transposed(content, request) else split)(content, request)
    is_settled = request.columns or request.names or request.transpose is not None
    if table.names and all(map(_BARCODE.search, table.names[:10])) and not is_settled:
        raise request.error("seems to have cells as columns. Pass --transpose, or --columns '*'.")
    if request.shape not in (None, table.values.shape[1:]):
        table = _reshaped(table, request.shape or (), request)
    values = table.values
    if cofactor:
        values = np.arcsinh((values if sparse.issparse(values) else np.asarray(values)) / cofactor)
    return dataclasses.replace(table, values=values, compensated=compensates, cofactor=cofactor)


def attach(table: Table, path: Path, request: Request) -> Table:
    """The file's columns come first among the carried ones, so that they colour the pictures."""
    if not path.exists() and str(path) != "-":
        raise InputError(f"There is no file {path} for --labels. To name a column, pass --label.")
    labels = tidy(_labels(path, len(table), Request(encoding=request.encoding, say=request.say)))
    if len(labels) != len(table):
        raise InputError(f"{path} has {len(labels):,} rows, but the data has {len(table):,}.")
    labels = labels.set_axis(table.carried.index)
    for name, theirs in labels.astype(str).items():
        for own_name, ours in table.carried.astype(str).items():
            if ours.is_unique and set(theirs) == set(ours) and not theirs.equals(ours):
                raise InputError(
                    f"The column {name} of {path} has the values of the data's {own_name} in "
                    "another order. Labels are attached by row, so sort the file like the data."
                )
    repeated = [n for n in labels if n in table.carried and labels[n].equals(table.carried[n])]
    return _in_front(labels.drop(columns=repeated), table)


def _in_front(columns: pd.DataFrame, table: Table) -> Table:
    """More carried columns. A category keeps its name, by which it is found."""
    columns = columns.rename(columns={name: f"{name}.1" for name in table.categories})
    return dataclasses.replace(table, carried=tidy(columns, table.carried))


def settle_missing(table: Table, request: Request) -> Table:
    """Apply --missing. Infinity is always refused."""
    rows, columns = _cells_where(table.values, lambda cells: ~np.isfinite(cells))
    if not len(rows):
        return table
    width = n_columns(table.values)
    names, index = table.names or range(1, width + 1), table.carried.index
    for row, column in _cells_where(table.values, np.isinf).T:
        raise InputError(f"{place(index, row, names[column])} is infinite. Correct it.")
    if request.missing == "error":
        # A row with no number at all may be a remark, which means would turn into data.
        or_mean = ", or --missing mean to fill the cells in" * int(np.bincount(rows).max() < width)
        raise InputError(
            f"{place(index, rows[0], names[columns[0]])} is missing ({len(rows):,} missing in "
            f"all). Pass --missing drop to leave such rows out{or_mean}."
        )
    n_known = len(table) - np.bincount(columns, minlength=width)
    worst = f"column {names[n_known.argmin()]}"
    if request.missing == "drop":
        if not len(kept := table.take(np.setdiff1d(np.arange(len(table)), rows))):
            raise InputError(f"Every row has a missing cell, most often in {worst}. See --exclude.")
        request.say(f"Rows left out for missing cells: {len(set(rows)):,} of {len(table):,}.")
        return kept
    if request.means is None and not n_known.all():
        raise InputError(f"There is no value in {worst}.")
    is_sparse = sparse.issparse(table.values)
    filled = table.values.copy() if is_sparse else np.array(table.values, order="C")
    flat = filled if is_sparse else filled.reshape(len(table), width)
    flat[rows, columns] = 0
    means = flat.sum(axis=0, dtype=float) / n_known if request.means is None else request.means
    values = np.ravel(means)[columns]
    if depth := request.depth:  # so that the cell has its mean once its row is scaled
        values = values * flat.sum(axis=1)[rows] / (depth - np.bincount(rows, values))[rows].clip(1)
    flat[rows, columns] = values
    request.say(f"Missing cells filled in with their column's mean: {len(rows):,}.")
    return dataclasses.replace(table, values=filled)


def _labels(path: Path, n_rows: int, request: Request) -> pd.DataFrame:
    """Text has a header if it has one row more than the data."""
    if ending(path) in (".npy", ".parquet", ".pq"):
        content = read_file(path, request)
        frame = pd.DataFrame(content.values if content.names else content.values.tolist())
        return frame.set_axis(content.names or ["label"] * frame.shape[1], axis=1)
    rows = [row[: filled_width(row)] for row in read_file(path, request, "read_rows")]
    if sum(map(bool, rows)) == n_rows + 1:  # otherwise an empty row may be a missing label
        rows = list(filter(None, rows))
    width, header = max(map(len, rows), default=1), rows.pop(0) if len(rows) == n_rows + 1 else []
    if header:
        request.say(f"{path}: row 1 is taken for the names of its columns.")
    names = [""] * (width - len(header)) + header if header else ["label"] * width
    frame = pd.DataFrame(rows, dtype=object).reindex(columns=range(width)).map(str, "ignore")
    return frame.mask(frame == "").apply(typed_if_exact).set_axis(names, axis=1)


def _is_transposed(content: Sheet | Matrix, request: Request) -> bool:
    """The fit's flag holds for a file that has the model's features in its rows."""
    if request.transpose is not None or not request.hints.get("transpose"):
        return bool(request.transpose)
    if request.names and content.names:
        return not share_a_name(request.names, content.names)
    return request.shape == content.values.shape[:1]


def _reshaped(table: Table, wanted: tuple[int, ...], request: Request) -> Table:
    """Flat rows fit any shape of their size, and axes of length 1 do not count."""
    found = table.values.shape[1:]
    same_axes = [size for size in found if size > 1] == [size for size in wanted if size > 1]
    if np.prod(found) == np.prod(wanted) and (same_axes or 1 in (len(found), len(wanted))):
        return Table(np.reshape(dense(table.values), (len(table), *wanted)), None, table.carried)
    has, needs = (
        f"{shape[0]} columns of numbers" if len(shape) == 1 else f"rows of shape {shape}"
        for shape in (found, wanted)
    )
    has += f" ({listing(table.names)})" if table.names else ""
    raise request.error(f"has {has}, but {needs} are needed. See --columns, --exclude and --key.")


def _cells_where(values: Any, test: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The rows and flat columns (2, m) of the cells that pass a test which 0 does not."""
    if sparse.issparse(values):
        at = np.flatnonzero(test(values.data))
        return np.array([np.searchsorted(values.indptr, at, "right") - 1, values.indices[at]])
    width = n_columns(values)
    parts = block_slices(values) if width and values.dtype.kind == "f" else [slice(0, 1)]
    cells = [part.start * width + np.flatnonzero(test(values[part])) for part in parts]
    return np.array(np.divmod(np.concatenate(cells), width))
