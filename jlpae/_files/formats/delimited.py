"""CSV, TSV, word vectors and other tables of text. pandas types the features, and nothing else."""

import csv
import functools
import io
import re
import statistics
from typing import Any

import numpy as np
import pandas as pd

from jlpae._files.sources import read_text
from jlpae._files.table import Request, Sheet
from jlpae._files.table.results import Result, typed_if_exact
from jlpae._files.text.cells import kind_of
from jlpae._files.text.dialects import Dialect, find_dialect, first_lines, lines_of, records
from jlpae._files.text.sheets import filled_width, find_table

_LONGEST_NUMBER = 1e15  # past this, a float would round a whole number
# As in the hash 81e3104049863b72. It crashes the quick parser of pandas.
_HUGE_EXPONENT = re.compile(r"[eE][+-]?[0-9]{9}")
_LIBSVM_ROW = re.compile(r"[+-]?[0-9.]+( +(qid|[0-9]+):[0-9.eE+-]+){2,} *[\r\n]")
_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")  # what a spreadsheet runs, perhaps guarded already


def read(request: Request) -> Sheet:
    text = read_text(request)
    if _LIBSVM_ROW.match(text):
        raise request.error("is in LIBSVM's format. Use load_svmlight_file, and sparse.save_npz.")
    n_words = _count_of_words(text)
    if has_words := n_words is not None or ".vec" in request.source.suffixes:
        request = request._replace(header=False, keep_summaries=True)
    dialect = Dialect(" ", csv.QUOTE_NONE) if has_words else find_dialect(text, request)
    lines = first_lines(text, request)
    head = list(records(lines, dialect))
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
        request.note(f"warning: it declares {n_words:,} words, but holds {len(sheet.values):,}.")
    return sheet._replace(carry=["column1"]) if has_words else sheet


def read_rows(request: Request) -> list[list[str]]:
    text = read_text(request).rstrip("\r\n")
    dialect, text = find_dialect(text, request), re.sub(r'^"?sep=.*?[\r\n]+', "", text)
    rows = [row for row, _ in records(lines_of(text), dialect)]
    # One cell a line may hold spaces and commas of its own.
    is_ragged = len({len(row) for row in rows[1:] if filled_width(row)}) > 1
    if is_ragged or not re.search("[,;\t|]", text):
        rows = [row for row, _ in records(lines_of(text), Dialect("\x1f", skipinitialspace=False))]
    return [list(map(_unguard, row)) for row in rows]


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
        for number, (row, _) in enumerate(records(lines_of(body), dialect), start + 1):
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
    if header[0] == "#" and len(header) == width + 1:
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
