"""Which files some paths stand for, and what each is called in the output."""

import collections
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from jlpae._files.formats import FORMATS, ending, is_image, refuse_other_formats
from jlpae._files.formats.cell_ranger import count_matrices
from jlpae._files.table import listing
from jlpae._support.atomic import PathLike
from jlpae._support.errors import InputError


def list_files(paths: Sequence[PathLike], say: Callable[[str], None]) -> dict[Path, str]:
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


def _in_folder(folder: Path, say: Callable[[str], None]) -> list[Path]:
    """The files of the folder's commonest format: recordings often come with a note or a list."""
    groups = collections.defaultdict(list)
    for path in sorted(folder.rglob("*"), key=_natural_order):
        hidden = any(part.startswith((".", "~$")) for part in path.relative_to(folder).parts)
        if path.is_file() and not hidden and (is_image(path) or ending(path) in FORMATS):
            groups["image" if is_image(path) else ending(path)].append(path)
    if not groups:
        raise InputError(f"The folder {folder} holds no tables, arrays, recordings or images.")
    if matrices := count_matrices(groups.get(".mtx", []), groups.get(".h5", []), say):
        return matrices
    # Among equals, .txt is the likeliest to be a note.
    chosen = max(groups, key=lambda kind: (len(groups[kind]), kind != ".txt"))
    if others := [path.name for kind in groups if kind != chosen for path in groups[kind]]:
        say(f"{folder}: read the {chosen} files, and not {listing(others, 6)}.")
    return groups[chosen]


def _natural_order(path: Path) -> list[str | int]:
    """Sort frame2 before frame10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", str(path)))]
