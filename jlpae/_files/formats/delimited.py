"""CSV, TSV, word vectors and other tables of text, with their separators and quotes."""

import csv
import functools
import io
import itertools
import re
import statistics
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jlpae._files.sources import read_text
from jlpae._files.table import Request, Result, Sheet, typed_if_exact
from jlpae._files.text.cells import HEAD_ROWS, kind_of, parse_vector
from jlpae._files.text.sheets import filled_width, find_table
from jlpae._support import limits

_LONGEST_NUMBER = 1e15  # past this, a float would round a whole number
# As in the hash 81e3104049863b72. It crashes the quick parser of pandas.
_HUGE_EXPONENT = re.compile(r"[eE][+-]?[0-9]{9}")
_LIBSVM_ROW = re.compile(r"[+-]?[0-9.]+( +(qid|[0-9]+):[0-9.eE+-]+){2,} *[\r\n]")
_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")  # what a spreadsheet runs, perhaps guarded already
_SEPARATORS = "\t;|, "  # the rarer a character is inside cells, the sooner it is tried
_QUOTINGS = (csv.QUOTE_MINIMAL, csv.QUOTE_NONE)
_HEAD_CHARACTERS = 2**20
_JUDGED_ROWS = 20
_DECIMAL_COMMA = re.compile(r"[+-]?[0-9]+,[0-9]+([eE][+-]?[0-9]+)?")


class Dialect(NamedTuple):
    delimiter: str  # a space stands for any run of spaces and tabs
    quoting: Any = csv.QUOTE_MINIMAL
    skipinitialspace: bool = True


def read(request: Request) -> Sheet:
    """pandas types the features, and nothing else."""
    text = read_text(request)
    if _LIBSVM_ROW.match(text):
        raise request.error("is in LIBSVM's format. Use load_svmlight_file, and sparse.save_npz.")
    n_words = _count_of_words(text)
    if has_words := n_words is not None or ".vec" in request.source.suffixes:
        request = request._replace(header=False, keep_summaries=True)
    dialect = Dialect(" ", csv.QUOTE_NONE) if has_words else _find_dialect(text, request)
    lines = _first_lines(text, request)
    head = list(_records(lines, dialect))
    if sum(map(len, lines)) < len(text) and len(head) > 1:
        head.pop()  # it may be cut within a cell
    rows = [row for row, _ in head]
    if n_words is not None:
        request.note(f"skipped row 1, which counts {n_words:,} words.")
        rows[0] = []

    def read_body(header: list[str] | None, start: int, decimal: str | None) -> Sheet:
        if not (filled := [row for row in rows[start:] if filled_width(row)]):
            raise request.error("has no rows of data.")
        names, mark = _names(header, filled), request.decimal or decimal
        body = text[sum(map(len, lines[: head[start - 1][1]])) if start else 0 :]
        parse = functools.partial(_parse, body, dialect, len(names), start, request)
        frame = parse(decimal=mark or ".")
        if doubtful := _doubtful_columns(frame, body, dialect, mark):
            frame[doubtful] = parse(dtype=object, usecols=doubtful)

        def as_written(part: pd.DataFrame) -> pd.DataFrame:
            cells = parse(dtype=object, usecols=list(part)).loc[part.index]
            return cells.map(_unguard, "ignore").apply(typed_if_exact)

        return Sheet(frame, names, is_european=dialect.delimiter == ";", as_written=as_written)

    sheet = find_table(rows, read_body, request)
    if n_words not in (None, len(sheet.values)):
        request.note(f"it declares {n_words:,} words, but holds {len(sheet.values):,}. Is it cut?")
    return sheet._replace(carry=["column1"]) if has_words else sheet


def read_rows(request: Request) -> list[list[str]]:
    text = read_text(request).rstrip("\r\n")
    dialect, text = _find_dialect(text, request), re.sub(r'^"?sep=.*?[\r\n]+', "", text)
    rows = [row for row, _ in _records(_lines_of(text), dialect)]
    # One cell a line may hold spaces and commas of its own.
    is_ragged = len({len(row) for row in rows[1:] if filled_width(row)}) > 1
    if is_ragged or not re.search("[,;\t|]", text):
        dialect = Dialect("\x1f", skipinitialspace=False)
    return [list(map(_unguard, row)) for row, _ in _records(_lines_of(text), dialect)]


def encode(result: Result, ending: str) -> bytes:
    """With an apostrophe before text that a spreadsheet would run as a formula."""
    frame = result.frame(lambda text: f"'{text}" if _needs_guard(text) else text)
    texts = (column.dropna() for _, column in frame.items() if column.dtype.kind == "O")
    # Before Python 3.13, a cell's line break is quoted only if it is part of the lines' own end.
    end = "\r\n" if any("\r" in "".join(column) for column in texts) else None
    separator = "\t" if ending == ".tsv" else ","
    frame.to_csv(buffer := io.BytesIO(), sep=separator, index=False, lineterminator=end)
    return buffer.getvalue()


def _needs_guard(text: str) -> bool:
    """Text that looks guarded gets one more apostrophe, so that reading can take just one off."""
    return bool(_FORMULA.match(text)) and kind_of(text.lstrip("'")) == "word"


def _unguard(text: str) -> str:
    return text.removeprefix("'") if _needs_guard(text) else text


def _parse(
    body: str, dialect: Dialect, width: int, start: int, request: Request, **options: Any
) -> pd.DataFrame:
    """The lines under the header, with their columns numbered from 0."""
    # A first line of the full width keeps pandas from taking extra cells for an index. Its spare
    # column takes the empty cell after a closing separator.
    ruler = dialect.delimiter.join(map(str, range(width + 1)))
    try:
        frame = pd.read_csv(
            io.BytesIO(f"{ruler}\n\n{body}".encode()),
            keep_default_na=False,
            na_values=[""],
            skip_blank_lines=False,  # keeps the rows' numbers those of the file
            low_memory=False,
            float_precision="round_trip" if _HUGE_EXPONENT.search(body) else None,
            **dialect._replace(delimiter=dialect.delimiter.replace(" ", r"\s+"))._asdict(),
            **options,
        ).rename(columns=int)[1:]
        if width in frame and frame.pop(width).notna().any():
            raise pd.errors.ParserError("a row has too many cells")
    except pd.errors.ParserError as error:
        for number, (row, _) in enumerate(_records(_lines_of(body), dialect), start + 1):
            if filled_width(row) > width or len(row) > width + 1:
                problem = f"has {width} columns, but row {number} has {len(row)} cells."
                raise request.error(f"{problem} Quote a cell that holds the separator.") from error
        raise request.error(f"has a stray separator or quote: {error}") from error
    return frame.set_axis(range(start, start + len(frame)))


def _count_of_words(text: str) -> int | None:
    """word2vec and fastText begin with the number of words and the length of their vectors."""
    found = re.match(r"([0-9]{1,12}) ([0-9]{1,6})[ \t]*(?:\r\n?|\n)([^\r\n]*)", text)
    is_vector = found and len(found[3].strip(" ").split(" ")) == int(found[2]) + 1 > 2
    return int(found[1]) if found and is_vector else None


def _names(header: list[str] | None, filled: list[list[str]]) -> list[str]:
    """A name, perhaps empty, over each column, also for headers as NumPy and R write them."""
    if header is None:
        return [""] * statistics.mode(map(len, filled))
    header, width = list(map(_unguard, header)), statistics.mode(map(filled_width, filled))
    if header[0] == "#" and len(header) == max(map(len, filled)) + 1:
        return header[1:]
    if len(header) == width - 1:  # R gives its row names no header
        return ["", *header]
    n_padding = max(len(row) for row in filled if filled_width(row) <= width) - len(header)
    is_padded = all(filled_width(row) <= len(header) for row in filled)
    return [header[0].removeprefix("# "), *header[1:], *[""] * (n_padding if is_padded else 0)]


def _doubtful_columns(
    frame: pd.DataFrame, body: str, dialect: Dialect, decimal: str | None
) -> list[int]:
    """Those that pandas took for numbers, but whose text may say more: 007, 6.260, a long ID."""
    numbers = frame.select_dtypes("number")
    values = np.abs(numbers.to_numpy(float))
    is_whole = ~(values > np.floor(values)).any(axis=0)
    in_a_number = "" if dialect.delimiter == "," else "(?<![0-9],0)"  # as in 1,005
    has_zeros = re.search(rf"0(?<![\w.:/-]0){in_a_number}[0-9]{{2}}", body)
    doubtful = is_whole & (bool(has_zeros) | (values >= _LONGEST_NUMBER).any(axis=0))
    if decimal is None:
        doubtful |= ~is_whole & ~((values >= 1000) | ((values > 0) & (values < 1))).any(axis=0)
    return numbers.columns[doubtful].tolist()


def _lines_of(text: str) -> Iterator[str]:
    """With their ends. `str.splitlines` would also break at characters that a cell may hold."""
    return (line[0] for line in re.finditer(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text))


def _records(
    lines: Iterable[str], dialect: Dialect, *, strict: bool = False
) -> Iterator[tuple[list[str], int]]:
    """Each row's cells, and the number of its last line."""
    if dialect.delimiter == " ":
        lines = (line.replace("\t", " ").strip(" \r\n") + "\n" for line in lines)
    # Under the wrong separator, a wide row is one cell that is longer than the module allows.
    csv.field_size_limit(2**31 - 1)
    reader = csv.reader(lines, strict=strict, **dialect._asdict())
    return ((row, reader.line_num) for row in reader)


def _first_lines(text: str, request: Request) -> list[str]:
    """Enough to judge a file by, and fewer if they are long."""
    n_short = sum(1 for _ in itertools.islice(_lines_of(text[:_HEAD_CHARACTERS]), HEAD_ROWS))
    lines = list(itertools.islice(_lines_of(text), max(n_short, _JUDGED_ROWS)))
    widths = (max(len(line.split()), *map(line.count, _SEPARATORS[:-1])) for line in lines)
    limits.TABLE_COLUMNS.check(request.source, max(widths, default=0))
    return lines


def _find_dialect(text: str, request: Request) -> Dialect:
    lines = _first_lines(text, request)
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
            found = _records(lines, Dialect(separator, quoting))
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
    lines, done, width = list(_lines_of(text)), 0, 0
    # Spaces between a closing quote and the separator are untidy, but leave no doubt.
    tidied = (re.sub(r'" +(?=[,;|\t\r\n]|$)', '"', line) for line in lines)
    try:
        for row, last in _records(tidied, dialect, strict=True):
            if last - done == 1:
                width = len(row) or width
            elif not trusting:
                # Quotes in two different columns give a row that is not as wide as the table.
                plain = _records(lines[done:last], dialect._replace(quoting=csv.QUOTE_NONE))
                widths = (len(row), width)
                if sum(len(cells) in widths and _has_data(cells) for cells, _ in plain) > 1:
                    return done + 1
            done = last
    except csv.Error:
        return done + 1
    return None


def _has_data(row: list[str]) -> bool:
    return any(kind_of(cell) == "number" or parse_vector(cell) is not None for cell in row)
