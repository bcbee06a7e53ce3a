"""CSV, TSV, word vectors and other tables of text. pandas types the features, and nothing else."""

import dataclasses
import io
import itertools
import re
import statistics
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from jlpae._files.columns import table_from_frame
from jlpae._files.dialects import Dialect, find_dialect, first_lines, lines_of, records
from jlpae._files.layout import filled_width, find_layout
from jlpae._files.names import unguard
from jlpae._files.streams import read_text
from jlpae._files.summaries import trim
from jlpae._files.table import Request, Table, located
from jlpae._support import limits
from jlpae._support.errors import InputError

_LONGEST_NUMBER = 1e15  # past this, a float would round a whole number
# As in the hash 81e3104049863b72. It crashes the quick parser of pandas.
_HUGE_EXPONENT = re.compile(r"[eE][+-]?[0-9]{9}")
_LIBSVM_ROW = re.compile(r"[+-]?[0-9.]+( +(qid|[0-9]+):[0-9.eE+-]+){2,} *[\r\n]")


def read_table(path: Path, request: Request) -> Table:
    text, carry = read_text(path, request), []
    if _LIBSVM_ROW.match(text):
        raise InputError(
            f"{path} is in LIBSVM's format. Read it with sklearn.datasets.load_svmlight_file, "
            "and save the matrix with scipy.sparse.save_npz."
        )
    if (n_words := _count_of_words(text)) is not None or ".vec" in path.suffixes:
        request = dataclasses.replace(request, header=False, keep_summaries=True)
        carry = ["column1"]
        dialect = Dialect(" ", quoted=False)
    else:
        dialect = find_dialect(text, path, request)
    lines = first_lines(text)
    head = list(records(lines, dialect))
    if sum(map(len, lines)) < len(text) and len(head) > 1:
        head.pop()  # it may be cut within a cell
    rows = [row for row, _ in head]
    limits.TABLE_COLUMNS.check(path, max(map(len, rows), default=0))
    if n_words is not None:
        request.say(f"{path}: skipped row 1, which counts {n_words:,} words.")
        rows[0] = []
    header, start, decimal, flagged = find_layout(rows, path, request)
    names = _names(header, rows[start:], path)
    n_skipped = sum(map(len, lines[: head[start - 1][1]])) if start else 0
    body = _Body(text[n_skipped:], dialect, len(names), path, start + 1, request.decimal or decimal)

    frame = body.typed()
    if doubtful := _doubtful_columns(frame, body):
        frame[doubtful] = body.as_written(doubtful)
    frame = trim(frame.set_axis(names, axis=1), path, request, named=header is not None)
    if n_words not in (None, len(frame)):
        request.say(f"warning: {path} declares {n_words:,} words, but holds {len(frame):,}.")
    is_plain = (frame.columns != "") | frame.notna().any().to_numpy()
    places = np.flatnonzero(is_plain)  # without the unnamed, empty columns

    def as_written(columns: Sequence[int]) -> pd.DataFrame:
        return body.as_written(places[columns].tolist()).loc[frame.index].map(unguard, "ignore")

    return table_from_frame(
        frame.loc[:, is_plain],
        path,
        request,
        named=header is not None,
        decimal=decimal,
        is_european=dialect.separator == ";",
        carry=[*carry, *flagged],
        as_written=as_written,
    )


@dataclasses.dataclass(frozen=True)
class _Body:
    """The lines under the header."""

    text: str
    dialect: Dialect
    width: int
    path: Path
    first_row: int
    decimal: str | None

    def typed(self) -> pd.DataFrame:
        try:
            # The spare column takes the empty cell after a closing separator.
            frame = self._read(decimal=self.decimal or ".")
        except pd.errors.ParserError as error:
            raise self._too_wide(str(error)) from error
        if frame.pop(self.width).notna().any():
            raise self._too_wide("a row has too many cells")
        return frame

    def as_written(self, columns: list[int]) -> pd.DataFrame:
        return self._read(dtype=object, usecols=columns)

    def _read(self, **options: object) -> pd.DataFrame:
        separator = self.dialect.separator
        # A first line of the full width keeps pandas from taking extra cells for an index.
        ruler = separator.join(map(str, range(self.width + 1)))
        frame = pd.read_csv(
            io.BytesIO(f"{ruler}\n\n{self.text}".encode()),
            sep=r"\s+" if separator == " " else separator,
            keep_default_na=False,
            na_values=[""],
            skip_blank_lines=False,  # keeps the rows' numbers those of the file
            low_memory=False,
            float_precision="round_trip" if _HUGE_EXPONENT.search(self.text) else None,
            **self.dialect.options,
            **options,
        ).iloc[1:]
        frame.columns = frame.columns.astype(int)
        return located(frame, self.path, np.arange(len(frame)) + self.first_row)

    def _too_wide(self, cause: str) -> InputError:
        for number, (row, _) in enumerate(
            records(lines_of(self.text), self.dialect), self.first_row
        ):
            if filled_width(row) > self.width or len(row) > self.width + 1:
                return InputError(
                    f"{self.path}, row {number} has {len(row)} cells, and the table has "
                    f"{self.width} columns. A cell that holds the separator must be in quotes."
                )
        return InputError(f"{self.path} has a stray separator or quote: {cause.strip()}.")


def _count_of_words(text: str) -> int | None:
    """word2vec and fastText begin with the number of words and the length of their vectors."""
    first, second, *_ = *itertools.islice(lines_of(text), 2), "", ""
    counts = re.fullmatch(r"([0-9]{1,12}) ([0-9]{1,6})\s*", first)
    is_vector = counts and len(second.strip("\r\n ").split(" ")) == int(counts[2]) + 1 > 2
    return int(counts[1]) if counts and is_vector else None


def _names(header: list[str] | None, body: list[list[str]], path: Path) -> list[str]:
    """A name, perhaps empty, over each column, also for headers as NumPy and R write them."""
    filled = [row for row in body if filled_width(row)]
    if not filled:
        raise InputError(f"{path} has no rows of data.")
    if header is None:
        return [""] * statistics.mode(map(len, filled))
    width = statistics.mode(map(filled_width, filled))
    if header[0] == "#" and len(header) == width + 1:
        return header[1:]
    if len(header) == width - 1:  # R gives its row names no header
        return ["", *header]
    n_padding = max(len(row) for row in filled if filled_width(row) <= width) - len(header)
    is_padded = all(filled_width(row) <= len(header) for row in filled)
    return [header[0].removeprefix("# "), *header[1:], *[""] * (n_padding if is_padded else 0)]


def _doubtful_columns(frame: pd.DataFrame, body: _Body) -> list[int]:
    """Those that pandas took for numbers, but whose text may say more: 007, 6.260, a long ID."""
    numbers = frame.select_dtypes("number")
    values = np.abs(numbers.to_numpy(float))
    is_whole = ~(values > np.floor(values)).any(axis=0)
    has_zeros = re.search(r"0(?<![\w.:/-]0)(?<![0-9],0)[0-9]{2}", body.text) or re.search(
        r",0[0-9]{2}", body.text if body.dialect.separator == "," else ""
    )
    doubtful = is_whole & (bool(has_zeros) | (values >= _LONGEST_NUMBER).any(axis=0))
    if body.decimal is None:
        doubtful |= ~is_whole & ~((values >= 1000) | ((values > 0) & (values < 1))).any(axis=0)
    return numbers.columns[doubtful].tolist()
