"""How a text file parts its cells: by which separator, and whether quotes are marks or text."""

import csv
import itertools
import re
import statistics
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from jlpae._files.table import Request
from jlpae._files.text.cells import HEAD_ROWS, kind_of, parse_vector
from jlpae._files.text.sheets import filled_width
from jlpae._support import limits

_SEPARATORS = "\t;|, "  # the rarer a character is inside cells, the sooner it is tried
_QUOTINGS = (csv.QUOTE_MINIMAL, csv.QUOTE_NONE)
_HEAD_CHARACTERS = 2**20
_JUDGED_ROWS = 20
_DECIMAL_COMMA = re.compile(r"[+-]?[0-9]+,[0-9]+([eE][+-]?[0-9]+)?")


class Dialect(NamedTuple):
    delimiter: str  # a space stands for any run of spaces and tabs
    quoting: Any = csv.QUOTE_MINIMAL
    skipinitialspace: bool = True


def lines_of(text: str) -> Iterator[str]:
    """With their ends. `str.splitlines` would also break at characters that a cell may hold."""
    return (line[0] for line in re.finditer(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text))


def records(
    lines: Iterable[str], dialect: Dialect, *, strict: bool = False
) -> Iterator[tuple[list[str], int]]:
    """Each row's cells, and the number of its last line."""
    if dialect.delimiter == " ":
        lines = (line.replace("\t", " ").strip(" \r\n") + "\n" for line in lines)
    # Under the wrong separator, a wide row is one cell that is longer than the module allows.
    csv.field_size_limit(2**31 - 1)
    reader = csv.reader(lines, strict=strict, **dialect._asdict())
    return ((row, reader.line_num) for row in reader)


def first_lines(text: str, request: Request) -> list[str]:
    """Enough to judge a file by, and fewer if they are long."""
    n_short = sum(1 for _ in itertools.islice(lines_of(text[:_HEAD_CHARACTERS]), HEAD_ROWS))
    lines = list(itertools.islice(lines_of(text), max(n_short, _JUDGED_ROWS)))
    widths = (max(len(line.split()), *map(line.count, _SEPARATORS[:-1])) for line in lines)
    limits.TABLE_COLUMNS.check(request.source, max(widths, default=0))
    return lines


def find_dialect(text: str, request: Request) -> Dialect:
    lines = first_lines(text, request)
    separator = _find_separator(lines)
    last = "".join(lines[len(lines) // 2 :])
    spaced = separator == " " or 2 * last.count(f"{separator} ") > last.count(separator)
    dialect, plain = (Dialect(separator, quoting, spaced) for quoting in _QUOTINGS)
    if request.quotes is False or '"' not in text:
        return plain
    if (stray := _stray_quote(text, dialect, trusting=bool(request.quotes))) is None:
        return dialect
    mark = re.escape(separator)
    has_quoted_cell = re.search(rf'(?m)(^|{mark})"[^"\r\n]*"({mark}|\r?$)', text)
    if request.quotes or (has_quoted_cell and separator != " "):
        raise request.error(
            f'is unclear: line {stray} has a stray quote. Write it twice, as in "5"" pipe", or pass'
            " --no-quotes if quotes are plain text, or --quotes if the cell runs over these lines."
        )
    request.note(f"line {stray} has a stray quote, so quotes are read as plain text.")
    return plain


def _find_separator(lines: list[str]) -> str:
    if lines and (declared := re.match(r'"?sep=([ -~\t])', lines[0])):  # Excel's convention
        return declared[1] if declared[1] != '"' else ","
    if lines and lines[-1].startswith(("[", "(")) and parse_vector(lines[-1]) is not None:
        return "\t"  # one column, whose vectors no separator may cut
    # In rows like 4,89 5,67 5,62, the commas part nothing.
    judged = lines[len(lines) // 2 :][:_JUDGED_ROWS]
    words = [word for line in judged for word in line.split() if "," in word]
    are_decimal = len(words) > len(judged) and all(map(_DECIMAL_COMMA.fullmatch, words))
    widths = dict.fromkeys(_SEPARATORS, 0)
    for quoting in _QUOTINGS:
        parts_the_header = {}  # of each separator that gives rows with numbers
        for separator in "\t;| ," if are_decimal else _SEPARATORS:
            found = records(lines, Dialect(separator, quoting))
            rows = [row for row, _ in found if filled_width(row)]
            body = rows[len(rows) // 2 :][:_JUDGED_ROWS]
            width = statistics.median_low(map(len, body)) if body else 0
            if width > 1 and 2 * sum(map(_has_data, body)) > len(body):
                parts_the_header[separator] = len(rows[0]) == width and not _has_data(rows[0])
            widths[separator] = widths[separator] if quoting == csv.QUOTE_NONE else width
            if separator == "," and max(widths.values()) > 1:  # so spaces are part of the cells
                break
        if parts_the_header:
            return max(parts_the_header, key=parts_the_header.__getitem__)
        if len(body) > len(lines) // 4:  # no stray quote has swallowed the rows
            break
    return max(",;\t|", key=widths.__getitem__)


def _stray_quote(text: str, dialect: Dialect, *, trusting: bool) -> int | None:
    """The first line where a quote is not closed, or encloses lines that are rows themselves."""
    lines, done, width = list(lines_of(text)), 0, 0
    # Spaces between a closing quote and the separator are untidy, but leave no doubt.
    tidied = (re.sub(r'" +(?=[,;|\t\r\n]|$)', '"', line) for line in lines)
    try:
        for row, last in records(tidied, dialect, strict=True):
            if last - done == 1:
                width = len(row) or width
            elif not trusting:
                # Quotes in two different columns give a row that is not as wide as the table.
                plain = records(lines[done:last], dialect._replace(quoting=csv.QUOTE_NONE))
                widths = (len(row), width)
                if sum(len(cells) in widths and _has_data(cells) for cells, _ in plain) > 1:
                    return done + 1
            done = last
    except csv.Error:
        return done + 1
    return None


def _has_data(row: list[str]) -> bool:
    return any(kind_of(cell) == "number" or parse_vector(cell) is not None for cell in row)
