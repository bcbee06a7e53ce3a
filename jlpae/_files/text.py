"""CSV, TSV and other delimited text, in whatever dialect and encoding it was saved."""

import bz2
import codecs
import csv
import gzip
import io
import itertools
import lzma
import re
import statistics
import sys
import zlib
from pathlib import Path

import pandas as pd

from jlpae._files.columns import is_identifier, table_from_frame
from jlpae._files.layout import HEAD_ROWS, filled_width, find_layout, trim
from jlpae._files.numbers import Kind, kind_of
from jlpae._files.table import Request, Table, located
from jlpae._support.errors import InputError

_SEPARATORS = "\t;|, "  # the rarer a character is inside cells, the sooner it is tried
_HEAD_BYTES = 2**20
_DECOMPRESSORS = {
    b"\x1f\x8b": gzip.decompress,
    **{b"BZh%d" % level: bz2.decompress for level in range(1, 10)},
    b"\xfd7zX": lzma.decompress,
}
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def read_text(path: Path, request: Request) -> Table:
    content = read_utf8(path, request)
    lines = _first_lines(content)
    separator = _find_separator(lines)
    rows = _split(lines, separator)
    header, start, decimal = find_layout(rows, path, request)
    body = rows[start:]
    if header is not None:
        header = _align_header(header, body)
    _check_widths(header, body, path, first_row=start + 1)
    width = max(map(len, [header or [], *body]))
    names = [*(header or []), *[""] * width][:width]
    # IDs stay text, so that 007 keeps its zeros and a long number its digits.
    columns = itertools.zip_longest(*body, fillvalue="")
    as_text = [j for j, cells in enumerate(columns) if is_identifier(names[j], cells)]
    try:
        frame = pd.read_csv(
            io.BytesIO(content),
            sep=r"\s+" if separator == " " else separator,
            names=range(width),
            skiprows=start,
            dtype=dict.fromkeys(as_text, object),
            decimal=request.decimal or decimal or ".",
            keep_default_na=False,
            na_values=[""],
            skip_blank_lines=False,  # keeps the rows' numbers those of the file
            skipinitialspace=True,
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        cause = str(error).split("error: ")[-1].strip()
        raise InputError(f"{path} has a stray separator or quote: {cause}.") from error
    frame = located(frame.set_axis(names, axis=1), path, frame.index + start + 1)
    frame = trim(frame, path, request)
    return table_from_frame(frame, path, request, named=header is not None, decimal=decimal)


def read_utf8(path: Path, request: Request) -> bytes:
    """The file's text, unpacked, as UTF-8 with Unix line ends. The path - is standard input."""
    raw = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
    for magic, decompress in _DECOMPRESSORS.items():
        if raw.startswith(magic):
            try:
                raw = decompress(raw)
            except (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError) as error:
                raise InputError(f"{path} cannot be unpacked: {error}.") from error
    encoding = request.encoding or _find_encoding(raw, path, request)
    try:
        content = raw.decode(encoding).removeprefix("\ufeff").encode()
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path} cannot be read as {encoding}: {error}. See --encoding."
        ) from error
    return content.replace(b"\r\n", b"\n").replace(b"\r", b"\n").replace(b"\0", b"")


def _find_encoding(raw: bytes, path: Path, request: Request) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if raw.startswith(mark):
            return encoding
    head = raw[:4096]
    for encoding, high_bytes in [("utf-16-le", head[1::2]), ("utf-16-be", head[::2])]:
        if high_bytes.count(0) > 0.8 * len(high_bytes) > head.count(0) / 2:
            return encoding
    if len(re.findall(rb"[\x00-\x08]", head)) > 0.02 * len(head) + 2:
        raise InputError(f"{path} is not text. Does its ending match its format?")
    try:
        raw.decode()
    except UnicodeDecodeError:
        request.say(f"{path}: not UTF-8, so read as Windows-1252. For another, pass --encoding.")
        return "cp1252"
    return "utf-8"


def _first_lines(content: bytes) -> list[str]:
    stream = io.BytesIO(content)
    lines: list[str] = []
    while len(lines) < 20 or (len(lines) < HEAD_ROWS and stream.tell() < _HEAD_BYTES):
        if not (line := stream.readline()):
            break
        lines.append(line.decode())
    return lines


def _find_separator(lines: list[str]) -> str:
    if lines and (declared := re.match(r'"?sep=(.)', lines[0])):  # Excel's convention
        return declared[1]
    widths = {}
    for separator in _SEPARATORS:
        rows = [row for row in _split(lines, separator) if filled_width(row)]
        rows = rows[len(rows) // 2 :][:20]
        widths[separator] = statistics.median_low(map(len, rows)) if rows else 0
        has_number = [any(kind_of(cell) is Kind.NUMBER for cell in row) for row in rows]
        if widths[separator] > 1 and 2 * sum(has_number) > len(rows):
            return separator
        if separator == "," and max(widths.values()) > 1:  # so spaces are part of the cells
            break
    return max(",;\t|", key=widths.__getitem__)


def _split(lines: list[str], separator: str) -> list[list[str]]:
    if separator == " ":
        lines = [line.replace("\t", " ").strip() + "\n" for line in lines]
    # Under the wrong separator, a wide row is one cell that is longer than the module allows.
    limit = csv.field_size_limit(2**31 - 1)
    try:
        return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    finally:
        csv.field_size_limit(limit)


def _align_header(header: list[str], body: list[list[str]]) -> list[str]:
    """Put each name over its column, for headers as NumPy and R write them."""
    widths = [width for row in body if (width := filled_width(row))]
    width = statistics.mode(widths) if widths else len(header)
    if header[0] == "#" and len(header) == width + 1:
        return header[1:]
    if len(header) == width - 1:  # R gives its row names no header
        return ["", *header]
    return [header[0].removeprefix("# "), *header[1:]]


def _check_widths(
    header: list[str] | None, body: list[list[str]], path: Path, *, first_row: int
) -> None:
    lengths = [len(row) for row in body if filled_width(row)]
    if not lengths:
        raise InputError(f"{path} has no rows of data.")
    width = statistics.mode(lengths) if header is None else len(header)
    for number, row in enumerate(body, start=first_row):
        if filled_width(row) > width:
            raise InputError(
                f"{path}, row {number} has {filled_width(row)} cells, and the table has {width} "
                "columns. A cell that holds the separator must be in quotes."
            )
