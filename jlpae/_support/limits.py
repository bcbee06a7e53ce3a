"""The largest inputs that jlpae takes. Each is checked before anything of its size is made."""

from typing import NamedTuple

from jlpae._support.errors import InputError


class Limit(NamedTuple):
    most: int
    unit: str
    way_round: str

    def check(self, what: object, size: float) -> None:
        if size > self.most:
            raise InputError(
                f"{what} is over the limit of {self.most:,} {self.unit}. {self.way_round}"
            )


PACKED_TEXT = Limit(2**31, "bytes when unpacked", "Unpack it first, or save it as .npy or Parquet.")
PACKED_ARRAYS = Limit(2**31, "bytes when unpacked", "Save the array as .npy, which stays on disk.")
WORKBOOK = Limit(2**30, "bytes when unpacked", "Save the sheet as CSV.")
SHEET_CELLS = Limit(50_000_000, "cells", "Delete that cell if it is a stray, or save as CSV.")
MODEL_FILE = Limit(2**32, "bytes when unpacked", "No model may be so large.")
MODEL_HEADER = Limit(2**26, "bytes for its header", "No model's names and notes may be so long.")
TABLE_COLUMNS = Limit(250_000, "columns for a table", "Save it as .npy or as a sparse .npz.")
COLUMNS = Limit(2**20, "columns", "Keep the most variable ones, or project the rows first.")
FILE_ROWS = Limit(100_000_000, "rows", "Fit on a part of them, and transform the rest in parts.")
COMPONENTS = Limit(1024, "dimensions", "A picture needs 2 or 3, and clustering about 10.")
NEIGHBORS = Limit(1000, "neighbours", "For a map of larger distances, lower neighbor_emphasis.")
BATCH_ROWS = Limit(16_384, "rows in a batch", "Use a smaller one: a batch compares all its pairs.")
BATCHES = Limit(256, "batches", "Join small ones, such as all samples of one run.")
CATEGORIES = Limit(1000, "categories", "Join the rare ones, or drop the column.")
MADE_ROWS = Limit(10_000_000, "rows at once", "Ask for them in parts.")
MADE_CELLS = Limit(500_000_000, "numbers at once", "Ask for the rows in parts.")
LLLVM_ROWS = Limit(100_000, "rows for the LL-LVM", "Fit a sample, or use LPAE (--method lpae).")
GIBBS_UNKNOWNS = Limit(6000, "coordinates for the sampler", "Fit a sample, or use solver='auto'.")


def check_made_rows(name: str, n_rows: int, n_columns: int) -> None:
    MADE_ROWS.check(f"{name}={n_rows} (-n)", n_rows)
    MADE_CELLS.check(f"{name}={n_rows} (-n), with {n_columns:,} columns,", n_rows * n_columns)
