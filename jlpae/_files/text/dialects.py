"""How a text file parts its cells: by which separator, and whether quotes are marks or text."""

import csv
import itertools
import re
import statistics
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from jlpae._files.table import Request
from jlpae._files.text.headers import filled_width
from jlpae._files.text.numbers import HEAD_ROWS, kind_of
from jlpae._files.text.vectors import parse_vector
from jlpae._support import limits
from jlpae._support.errors import InputError

_SEPARATORS = "\t;|, "  # the rarer a character is inside cells, the sooner it is tried
_HEAD_CHARACTERS = 2**20
_JUDGED_ROWS = 20
_DECIMAL_COMMA = re.compile(r"[+-]?[0-9]+,[0-9]+([eE][+-]?[0-9]+)?")


class Dialect(NamedTuple):
    separator: str  # a space stands for any run of spaces and tabs
    quoted: bool
    spaced: bool = False  # spaces after a separator belong to it, and not to the cell

    @property
    def options(self) -> dict[str, Any]:
        quoting = csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE
        return {"quoting": quoting, "skipinitialspace": self.spaced or self.separator == " "}


def lines_of(text: str) -> Iterator[str]:
    """With their ends. `str.splitlines` would also break at characters that a cell may hold."""
    return (line[0] for line in re.finditer(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text))


def records(
    lines: Iterable[str], dialect: Dialect, *, strict: bool = False
) -> Iterator[tuple[list[str], int]]:
    """Each row's cells, and the number of its last line."""
    if dialect.separator == " ":
        lines = (line.replace("\t", " ").strip(" \r\n") + "\n" for line in lines)
    # Under the wrong separator, a wide row is one cell that is longer than the module allows.
    csv.field_size_limit(2**31 - 1)
    reader = csv.reader(lines, delimiter=dialect.separator, strict=strict, **dialect.options)
    return ((row, reader.line_num) for row in reader)


def first_lines(text: str) -> list[str]:
    lines: list[str] = []
    for line in itertools.islice(lines_of(text), HEAD_ROWS):
        if len(lines) >= _JUDGED_ROWS and sum(map(len, lines)) > _HEAD_CHARACTERS:
            break
        lines.append(line)
    return lines


def find_dialect(text: str, source: object, request: Request) -> Dialect:
    lines = first_lines(text)
    widest = max((line.count(mark) for line in lines for mark in _SEPARATORS[:-1]), default=0)
    limits.TABLE_COLUMNS.check(source, widest)
    separator = _find_separator(lines)
    last = "".join(lines[len(lines) // 2 :])
    spaced = 2 * last.count(f"{separator} ") > last.count(separator)
    dialect = Dialect(separator, request.quotes is not False, spaced)
    if not dialect.quoted or '"' not in text:
        return dialect
    if (stray := _stray_quote(text, dialect, trusting=bool(request.quotes))) is None:
        return dialect
    mark = re.escape(separator)
    has_quoted_cell = re.search(rf'(?m)(^|{mark})"[^"\r\n]*"({mark}|\r?$)', text)
    if request.quotes or (has_quoted_cell and separator != " "):
        raise InputError(
            f'{source}, line {stray} has a stray quote. Write it twice within quotes, as in "5"" '
            'pipe". If quotes are plain text in this file, pass --no-quotes; if a quoted cell '
            "really runs over these lines, pass --quotes."
        )
    request.say(f"{source}: line {stray} has a stray quote, so quotes are read as plain text.")
    return dialect._replace(quoted=False)


def _find_separator(lines: list[str]) -> str:
    if lines and (declared := re.match(r'"?sep=([ -~\t])', lines[0])):  # Excel's convention
        return declared[1] if declared[1] != '"' else ","
    if lines and lines[-1].startswith(("[", "(")) and parse_vector(lines[-1]) is not None:
        return "\t"  # one column, whose vectors no separator may cut
    widths = dict.fromkeys(_SEPARATORS, 0)
    for quoted in (True, False):
        parts_the_header = {}  # of each separator that gives rows with numbers
        for separator in "\t;| ," if _has_spaced_decimals(lines) else _SEPARATORS:
            found = records(lines, Dialect(separator, quoted, spaced=True))
            rows = [row for row, _ in found if filled_width(row)]
            body = rows[len(rows) // 2 :][:_JUDGED_ROWS]
            width = statistics.median_low(map(len, body)) if body else 0
            if width > 1 and 2 * sum(map(_has_data, body)) > len(body):
                parts_the_header[separator] = len(rows[0]) == width and not _has_data(rows[0])
            widths[separator] = width if quoted else widths[separator]
            if separator == "," and max(widths.values()) > 1:  # so spaces are part of the cells
                break
        if parts_the_header:
            return max(parts_the_header, key=parts_the_header.__getitem__)
        if len(body) > len(lines) // 4:  # no stray quote has swallowed the rows
            break
    return max(",;\t|", key=widths.__getitem__)


def _has_spaced_decimals(lines: list[str]) -> bool:
    """Whether rows are like 4,89 5,67 5,62, in which the commas part nothing."""
    body = lines[len(lines) // 2 :][:_JUDGED_ROWS]
    with_commas = [word for line in body for word in line.split() if "," in word]
    return len(with_commas) > len(body) and all(map(_DECIMAL_COMMA.fullmatch, with_commas))


def _stray_quote(text: str, dialect: Dialect, *, trusting: bool) -> int | None:
    """The first line where a quote is not closed, or encloses lines that are rows themselves."""
    lines, done, width = list(lines_of(text)), 0, 0
    # Spaces between a closing quote and the separator are untidy, but leave no doubt.
    tidied = (
        re.sub(r'" +(?=[,;|\t\r\n]|$)', '"', line) if '" ' in line else line for line in lines
    )
    try:
        for row, last in records(tidied, dialect, strict=True):
            if last - done == 1:
                width = len(row) or width
            elif not trusting:
                # Quotes in two different columns give a row that is not as wide as the table.
                plain = records(lines[done:last], dialect._replace(quoted=False))
                widths = (len(row), width)
                if sum(len(cells) in widths and _has_number(cells) for cells, _ in plain) > 1:
                    return done + 1
            done = last
    except csv.Error:
        return done + 1
    return None


def _has_number(row: list[str]) -> bool:
    return any(kind_of(cell) == "number" for cell in row)


def _has_data(row: list[str]) -> bool:
    return _has_number(row) or any(parse_vector(cell) is not None for cell in row)
