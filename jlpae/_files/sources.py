"""Where rows come from: the files that some paths stand for, and their bytes and text."""

import collections
import glob
import io
import os
import re
import sys
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path

import chardet
from xopen import xopen

from jlpae._files.formats import FORMATS, ending, is_image, refuse_other_formats
from jlpae._files.table import Request, listing
from jlpae._support import limits
from jlpae._support.errors import InputError, opening

_WIDE = [f"utf-{bits}{order}" for bits in (16, 32) for order in ("", "-le", "-be")]
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", *_WIDE, "cp1252"]
_CHUNK_BYTES = 2**24
_RAW = re.compile("(?<![a-z])raw(?!.*filtered)")


def list_files(paths: Sequence[str | Path], say: Callable[[str], None]) -> dict[Path, str]:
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


def _short_names(paths: Sequence[str | Path]) -> list[str]:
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
    groups, once = collections.defaultdict(list), dict[Path, Path]()
    # Unlike Path's, this glob follows links and skips hidden files.
    inside = glob.glob("**", root_dir=folder, recursive=True)  # noqa: PTH207
    for path in sorted(map(folder.joinpath, inside), key=_natural_order):
        once.setdefault(path.parent.resolve() / path.name.removesuffix(".gz"), path)
    for path in filter(Path.is_file, once.values()):  # not again through a link, or packed
        if not path.name.startswith("~$") and (is_image(path) or ending(path) in FORMATS):
            groups["image" if is_image(path) else ending(path)].append(path)
    if not groups:
        raise InputError(f"The folder {folder} holds no tables, arrays, recordings or images.")
    mtx = groups[".mtx"] if any(map(lists_beside, groups.get(".mtx", ()))) else []
    h5 = [p for p in groups.get(".h5", ()) if not any(p.parent in m.parents for m in mtx)]
    if counts := mtx + [path for path in h5 if "_bc_matri" in path.name]:
        # Cell Ranger's raw matrix has the filtered one's cells again, and empty droplets.
        raw = [path for path in counts if _RAW.search(str(path.relative_to(folder)))]
        if raw := raw if any("filtered" in str(p) for p in counts if p not in raw) else []:
            say(f"Read the filtered cells, and not {listing(raw, 6)}.")
        return [path for path in counts if path not in raw]
    # Among equals, .txt is the likeliest to be a note.
    chosen = max(groups, key=lambda kind: (len(groups[kind]), kind != ".txt"))
    if others := [path.name for kind in groups if kind != chosen for path in groups[kind]]:
        say(f"{folder}: read the {chosen} files, and not {listing(others, 6)}.")
    return groups[chosen]


def lists_beside(path: Path) -> list[Path]:
    """The barcodes and the features of a matrix.mtx. All three may share a prefix."""
    prefix, found, _ = path.name.rpartition("matrix.mtx")
    lists = []
    for stems in (["barcodes"], ["features", "genes"]) if found else ():
        names = [f"{prefix}{stem}.tsv{packing}" for stem in stems for packing in ("", ".gz")]
        lists += [path.with_name(name) for name in names if path.with_name(name).is_file()][:1]
    return lists


def _natural_order(path: Path) -> list[str | int]:
    """Sort frame2 before frame10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", str(path)))]


def read_bytes(path: Path) -> bytes:
    """The file's content, unpacked. The path - is standard input."""
    raw = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
    with opening(path, "a packed file"):
        size, stream = 0, xopen(io.BytesIO(raw), "rb", threads=0)
        while chunk := stream.read(_CHUNK_BYTES):  # counted first, and kept only if it is allowed
            size += len(chunk)
            limits.PACKED_TEXT.check(path, size if size > len(raw) else 0)
        return xopen(io.BytesIO(raw), "rb", threads=0).read()


def read_text(request: Request) -> str:
    raw, encoding = read_bytes(request.source), request.encoding
    if encoding is None:
        # chardet takes whatever is valid UTF-8 for UTF-8, however unlike prose it is.
        found = chardet.detect(raw, max_bytes=len(raw) + 1, include_encodings=_ENCODINGS)
        encoding = found["encoding"] or "utf-8"
        if encoding == "Windows-1252":
            request.note(f"not UTF-8, so read as {encoding}. For another, pass --encoding.")
    try:
        text = raw.decode(encoding)
    except (UnicodeError, LookupError) as error:
        raise request.error(f"is not text in {encoding}: {error}. See --encoding.") from error
    text = text.removeprefix("\ufeff").rstrip("\0\x1a")  # DOS and some instruments pad the end
    if "\0" in text:
        raise request.error("is not text. Does its ending match its format?")
    return text


def check_archive(path: Path, limit: limits.Limit) -> None:
    """`zipfile` never gives more of a member than the size that it declares."""
    with zipfile.ZipFile(path) as archive:
        packed = [item for item in archive.infolist() if item.compress_type != zipfile.ZIP_STORED]
    limit.check(path, sum(item.file_size for item in packed))
