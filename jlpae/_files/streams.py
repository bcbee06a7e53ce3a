"""From a file, packed or not, to its text."""

import io
import sys
import zipfile
from pathlib import Path

import chardet
from xopen import xopen

from jlpae._files.table import Request
from jlpae._support import limits
from jlpae._support.errors import InputError, opening

_WIDE = [f"utf-{bits}{order}" for bits in (16, 32) for order in ("", "-le", "-be")]
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", *_WIDE, "cp1252"]
_CHUNK_BYTES = 2**24


def read_bytes(path: Path) -> bytes:
    """The file's content, unpacked. The path - is standard input."""
    raw = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
    with opening(path, "a packed file"):
        size, stream = 0, xopen(io.BytesIO(raw), "rb", threads=0)
        while chunk := stream.read(_CHUNK_BYTES):  # counted first, and kept only if it is allowed
            size += len(chunk)
            limits.PACKED_TEXT.check(path, size if size > len(raw) else 0)
        return xopen(io.BytesIO(raw), "rb", threads=0).read()


def read_text(path: Path, request: Request) -> str:
    raw, encoding = read_bytes(path), request.encoding
    if encoding is None:
        # chardet takes whatever is valid UTF-8 for UTF-8, however unlike prose it is.
        found = chardet.detect(raw, max_bytes=len(raw) + 1, include_encodings=_ENCODINGS)
        encoding = found["encoding"] or "utf-8"
        if encoding == "Windows-1252":
            request.say(f"{path}: not UTF-8, so read as {encoding}. For another, pass --encoding.")
    try:
        text = raw.decode(encoding)
    except (UnicodeError, LookupError) as error:
        raise InputError(f"{path} is not text in {encoding}: {error}. See --encoding.") from error
    text = text.removeprefix("\ufeff").rstrip("\0\x1a")  # DOS and some instruments pad the end
    if "\0" in text:
        raise InputError(f"{path} is not text. Does its ending match its format?")
    return text


def check_archive(path: Path, limit: limits.Limit) -> None:
    """`zipfile` never gives more of a member than the size that it declares."""
    with zipfile.ZipFile(path) as archive:
        packed = [item for item in archive.infolist() if item.compress_type != zipfile.ZIP_STORED]
    limit.check(path, sum(item.file_size for item in packed))
