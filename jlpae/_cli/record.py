"""What `jlpae fit` notes in a model file's header, so that later commands need fewer flags."""

import hashlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jlpae._files.table import Table
from jlpae._fitting import rows
from jlpae._fitting.model_file import NOTES, damaged, read_model_file, write_model_file

# Part of the file's format, since the thresholds are stored without them.
RATES = (0.001, 0.002, 0.005, *(percent / 100 for percent in range(1, 51)))


class Record(NamedTuple):
    """A model that was fitted in Python has the defaults."""

    key: str = ""  # the matrix of an .h5ad file
    label: str = ""
    fingerprint: str = ""  # of all rows given to the fit
    seed: int = 0
    n_held_out: int = 0
    n_scored: int = 0  # held-out rows if there were any, or else training rows
    thresholds: tuple[float, ...] = ()  # their scores at each of RATES
    columns: tuple[str, ...] = ()  # these two flags, if the columns had no names to go by
    exclude: tuple[str, ...] = ()

    def held_out(self, n_rows: int) -> np.ndarray:
        """Which rows of the fit's data were kept out of training."""
        # NumPy promises to keep this generator's stream, and the model file relies on it.
        return np.sort(np.random.RandomState(self.seed).permutation(n_rows)[: self.n_held_out])


def fingerprint(table: Table) -> str:
    """Tell the fit's data from other data, by its size and some of its rows."""
    some = np.unique(np.linspace(0, len(table) - 1, 64).astype(int))
    mantissas, exponents = np.frexp(rows.dense(rows.take(table.values, some)))
    rounded = np.ldexp(mantissas.round(4), exponents) + 0.0  # the same from CSV and from float32
    return hashlib.sha256(f"{len(table)}".encode() + rounded.tobytes()).hexdigest()[:16]


def add_record(path: Path, record: Record) -> None:
    header, arrays = read_model_file(path)
    write_model_file(path, {**header, NOTES: record._asdict()}, arrays)


def read_record(path: Path) -> Record:
    stored: Any = read_model_file(path)[0].get(NOTES, {})
    try:
        defaults = Record._field_defaults.items()
        record = Record(*(type(default)(stored.get(name, default)) for name, default in defaults))
        if len([float(value) for value in record.thresholds]) not in (0, len(RATES)):
            raise ValueError("it has the wrong number of thresholds")
    except (TypeError, ValueError, AttributeError) as error:
        raise damaged(path, f"its {NOTES} entry cannot be read ({error})") from error
    return record
