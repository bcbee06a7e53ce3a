"""What `jlpae fit` notes in a model file's header, so that later commands need fewer flags."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jlpae._data import rows
from jlpae._files.table import Table
from jlpae._storage.model_file import damaged
from jlpae._support.errors import InputError

_NOTE = "command_line"
# Part of the file's format, since the thresholds are stored without them.
RATES = (0.001, 0.002, 0.005, *(percent / 100 for percent in range(1, 51)))


class Record(NamedTuple):
    """A model that was fitted in Python has the defaults."""

    key: str = ""  # the matrix of an .h5ad file
    label: str = ""
    fingerprint: str = ""  # of all rows given to the fit
    seed: int = 0
    n_held_out: int = 0
    n_scored: int = 0  # held-out rows; for an LL-LVM, each training row without itself
    thresholds: tuple[float, ...] = ()  # their scores at each of RATES
    columns: tuple[str, ...] = ()  # these two flags, if the columns had no names to go by
    exclude: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()  # in the label column, so that later pictures keep their colours

    def held_out(self, n_rows: int) -> np.ndarray:
        """Which rows of the fit's data were kept out of training."""
        # NumPy promises to keep this generator's stream, and the model file relies on it.
        return np.sort(np.random.RandomState(self.seed).permutation(n_rows)[: self.n_held_out])


def fingerprint(table: Table) -> str:
    return rows.glimpse(table.values)


def as_notes(record: Record) -> dict[str, Any]:
    return {_NOTE: record._asdict()}


def read_record(notes: Mapping[str, Any], path: Path) -> Record:
    """The record among the notes of the model file `path`."""
    stored = notes.get(_NOTE, {})
    try:
        defaults = Record._field_defaults.items()
        record = Record(*(type(default)(stored.get(name, default)) for name, default in defaults))
        if len([float(value) for value in record.thresholds]) not in (0, len(RATES)):
            raise InputError("it has the wrong number of thresholds")
    except (TypeError, ValueError, AttributeError) as error:
        raise damaged(path, f"its {_NOTE} entry cannot be read ({error})") from error
    return record
