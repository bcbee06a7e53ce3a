"""Reading one file, several, or a folder into one table."""

import collections
import dataclasses
import math
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from jlpae._files import images
from jlpae._files.attaching import attach
from jlpae._files.carried import stacked, tidy
from jlpae._files.cell_ranger import lists_beside
from jlpae._files.columns import table_from_matrix
from jlpae._files.formats import READERS, ending, reader_for, refuse_other_formats
from jlpae._files.table import Request, Table, listing
from jlpae._support.atomic import PathLike
from jlpae._support.errors import InputError

_BARCODE = re.compile(r"[ACGT]{12,}")


def read(paths: Sequence[PathLike], request: Request) -> Table:
    """Read files and folders. The first file decides the features; the others must have them."""
    table = _read_all(paths, request)
    return attach(table, request.labels, request) if request.labels else table


def _read_all(paths: Sequence[PathLike], request: Request) -> Table:
    files = list_files(paths, request.say)
    if all(ending(path) in images.ENDINGS for path in files):
        channels = request.shape[-1] if request.shape and len(request.shape) == 3 else None
        values = images.read_images(list(files), channels=channels)
        carried = _file_columns(list(files.values()))
        return conform(table_from_matrix(values, paths[0], request, carried=carried), request)
    tables = []
    for path in files:
        tables.append(conform(_read_file(path, request), request))
        request = dataclasses.replace(
            request,
            names=request.names or tables[0].names,
            ids=request.ids if request.names else tables[0].ids,
            shape=tables[0].values.shape[1:],
        )
    if len(tables) == 1 and not Path(paths[0]).is_dir():
        return tables[0]
    return _join(tables, list(files.values()))


def list_files(paths: Sequence[PathLike], say: Callable[[str], None]) -> dict[Path, str]:
    """Each file to read, and its name in the output."""
    files: dict[Path, str] = {}
    for path, name in zip(map(Path, paths), _short_names(paths), strict=True):
        refuse_other_formats(path)
        if path.is_dir():
            prefix, inside = Path(name if len(paths) > 1 else ""), _in_folder(path, say)
            found = {file: (prefix / file.relative_to(path)).as_posix() for file in inside}
        elif path.exists() or str(path) == "-":
            found = {path: name}
        else:
            raise FileNotFoundError(f"There is no file or folder {path}.")
        if repeated := found.keys() & files.keys():
            raise InputError(f"{min(repeated)} is given twice.")
        files |= found
    return files


def _short_names(paths: Sequence[PathLike]) -> list[str]:
    """Reports and models get passed on, so they must not say where on a machine the data lies.

    Files of several folders keep their own folder's name, which often is their class.
    """
    whole = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100 (links keep their names)
    depth = 2 if len({path.parent for path in whole if not path.is_dir()}) > 1 else 1
    while len({path.parts[-depth:] for path in whole}) < len(set(whole)):
        depth += 1
    return ["/".join(path.parts[1:][-depth:]) for path in whole]


def conform(table: Table, request: Request) -> Table:
    """Give the rows the shape that the request asks for, or say how they differ."""
    found, wanted = table.values.shape[1:], request.shape
    if wanted is None or found == wanted:
        return table
    same_axes = [size for size in found if size > 1] == [size for size in wanted if size > 1]
    if math.prod(found) == math.prod(wanted) and (same_axes or 1 in (len(found), len(wanted))):
        dense = table.values.toarray() if sparse.issparse(table.values) else table.values
        return Table(np.reshape(dense, (len(table), *wanted)), None, table.carried)
    used = f" ({listing(table.names)})" if table.names else ""
    raise InputError(
        f"{table.carried.index[0][0]} has {_describe(found)}{used}, but {_describe(wanted)} "
        "are needed. See --columns, --exclude and --key."
    )


def _describe(shape: tuple[int, ...]) -> str:
    return f"{shape[0]} columns of numbers" if len(shape) == 1 else f"rows of shape {shape}"


def _read_file(path: Path, request: Request) -> Table:
    if ending(path) in images.ENDINGS:
        raise InputError(f"{path} is an image, and cannot be read together with tables.")
    if request.transpose:
        return _transposed(path, request)
    table = reader_for(path)(path, request)
    is_settled = request.columns or request.names
    if table.names and all(map(_BARCODE.search, table.names[:10])) and not is_settled:
        raise InputError(
            f"The columns of {path} look like cells. To map those, pass --transpose. To keep them "
            "as the features, pass --columns '*'."
        )
    return table


def _transposed(path: Path, request: Request) -> Table:
    """The file's header names the rows, and its first column of text the features."""
    plain = dataclasses.replace(request, columns=(), exclude=(), label=None, names=None, ids={})
    table = reader_for(path)(path, plain)
    if len(table.values.shape) > 2:
        raise InputError(f"{path} holds images, so --transpose does not apply.")
    # --exclude may name the file's own columns, besides the features in its rows.
    excluded = request.excluded
    if own := [name for name in excluded if name in (*(table.names or ()), *table.carried)]:
        table = reader_for(path)(path, dataclasses.replace(plain, exclude=own))
        request = dataclasses.replace(request, exclude=[n for n in excluded if n not in own])
    beside = table.carried.drop(columns=own, errors="ignore")
    names = beside.iloc[:, 0].tolist() if beside.shape[1] else None
    if beside.shape[1] > 1:
        request.say(f"{path}: left out {listing(beside.columns[1:])}, which are no measurements.")
    values = table.values.T.tocsr() if sparse.issparse(table.values) else np.asarray(table.values).T
    carried = pd.DataFrame({"id": table.names}) if table.names else None
    turned = dataclasses.replace(request, transpose=False)
    return table_from_matrix(values, path, turned, names=names, carried=carried)


def _in_folder(folder: Path, say: Callable[[str], None]) -> list[Path]:
    """The files of the folder's commonest format: recordings often come with a note or a list."""
    groups = collections.defaultdict(list)
    for path in sorted(folder.rglob("*"), key=_natural_order):
        hidden = any(part.startswith((".", "~$")) for part in path.relative_to(folder).parts)
        kind = "image" if ending(path) in images.ENDINGS else ending(path)
        if path.is_file() and not hidden and (kind == "image" or kind in READERS):
            groups[kind].append(path)
    if any(map(lists_beside, groups.get(".mtx", ()))):  # Cell Ranger's folder
        return groups[".mtx"]
    if not groups:
        raise InputError(f"The folder {folder} holds no tables, arrays, recordings or images.")
    # Among equals, .txt is the likeliest to be a note.
    chosen = max(groups, key=lambda kind: (len(groups[kind]), kind != ".txt"))
    if others := [path.name for kind in groups if kind != chosen for path in groups[kind]]:
        say(f"{folder}: read the {chosen} files, and not {listing(others, 6)}.")
    return groups[chosen]


def _natural_order(path: Path) -> list[str | int]:
    """Sort frame2 before frame10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", str(path)))]


def _file_columns(names: Sequence[str]) -> pd.DataFrame:
    """The file of each row, and its folder if those differ, since they often are classes."""
    columns = pd.DataFrame({"file": names})
    folders = columns["file"].str.rpartition("/")[0]
    return columns.assign(folder=folders) if folders.nunique() > 1 else columns


def _join(tables: list[Table], names: list[str]) -> Table:
    parts = [table.values for table in tables]
    if any(map(sparse.issparse, parts)):
        values = sparse.vstack([sparse.csr_array(part) for part in parts], format="csr")
    else:
        values = np.concatenate(parts)
    carried = stacked([table.carried for table in tables])
    files = _file_columns(names).iloc[np.repeat(range(len(tables)), list(map(len, tables)))]
    both = pd.concat([files.reset_index(drop=True), carried.reset_index(drop=True)], axis=1)
    carried = tidy(both, exact=True).set_axis(carried.index)
    return dataclasses.replace(tables[0], values=values, carried=carried)
