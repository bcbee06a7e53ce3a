"""Either kind of model, with what `jlpae fit` noted so that later commands need few flags."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import jlpae
from jlpae._cli.flags import Reading
from jlpae._cli.inputs import is_h5ad, read_data
from jlpae._cli.messages import say
from jlpae._data import names, rows
from jlpae._data.inputs import preprocessing_of
from jlpae._data.preprocessing import DEPTH
from jlpae._files.table import Table, listing
from jlpae._files.table.names import find
from jlpae._storage.model_file import damaged
from jlpae._support.errors import InputError

NOTE = "command_line"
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
    hints: Mapping[str, Any] = {}  # flags that hold for a later file only if they suit it
    compensate: bool = False
    arcsinh: float = 0.0

    def held_out(self, n_rows: int) -> np.ndarray:
        """Which rows of the fit's data were kept out of training."""
        # NumPy promises to keep this generator's stream, and the model file relies on it.
        return np.sort(np.random.RandomState(self.seed).permutation(n_rows)[: self.n_held_out])

    def split(self, table: Table) -> tuple[Table, Table]:
        """The rows to judge on, and the training rows, which are both if none are held out."""
        training = table.without(held_out := self.held_out(len(table)))
        return table.take(held_out) if len(held_out) else training, training


class Model(NamedTuple):
    estimator: Any
    record: Record

    @property
    def is_autoencoder(self) -> bool:
        return type(self.estimator).__name__ == "LPAE"

    @property
    def names(self) -> tuple[str, ...] | None:
        return tuple(getattr(self.estimator, "feature_names_in_", ())) or None

    def read(self, data: Sequence[str], reading: Reading, *, adapts: bool = False) -> Table:
        """Read as the fit did, except where a flag is typed."""
        record, estimator, again = self.record, self.estimator, dict[str, Any]()
        if record.key and reading.key is None and is_h5ad(data):
            again["key"] = record.key
            say(f"Reading {record.key}, as in the fit.")
        for name in () if reading.columns or reading.exclude else ("columns", "exclude"):
            if specs := getattr(record, name):
                again[name] = specs
                say(f"Using --{name} {','.join(specs)}, as in the fit.")
        if (reading.batch or reading.categories) and not self.is_autoencoder:
            raise InputError("--batch and --categories do not apply to an LL-LVM.")
        levels, order = getattr(estimator, "categories_", {}), self.names or ()
        numeric = tuple(name for name in order if name not in levels)
        batches = getattr(preprocessing_of(estimator), "batches", None)
        if reading.batch and not (batches or adapts):
            raise InputError("The model has no batches. Learn them with transform --adapt.")
        table = read_data(
            data,
            reading,
            means=estimator.mean_,
            depth=DEPTH if getattr(estimator, "normalize_counts_", False) else None,
            names=numeric or None,
            categories=list(levels),
            ids=estimator.notes_.get(names.NOTE, {}),
            shape=(len(numeric),) if levels else tuple(estimator.input_shape_),
            hints={**record.hints, "label": record.label, "batch": batches and batches.column},
            compensate=record.compensate,
            arcsinh=record.arcsinh,
            **again,
        )
        if len(table.categories) != len(levels):
            raise InputError(f"The model's columns of categories are: {listing(levels)}.")
        # The file may spell them otherwise, and a typed flag may list them in another order.
        own = list(table.categories)
        found = {name: find(name, own) or other for name, other in zip(levels, own, strict=True)}
        return dataclasses.replace(table, categories=found, order=order)

    def labels(self, table: Table) -> pd.Series | None:
        """The column that colours pictures. The fit's own keeps all the fit's classes."""
        if table.label != self.record.label or not self.record.classes:
            return table.carried[table.label] if table.label else None
        texts = table.carried[table.label].astype(object).map(str, na_action="ignore")
        return texts.astype(pd.CategoricalDtype(sorted({*self.record.classes, *texts.dropna()})))

    def was_fitted_on(self, table: Table) -> bool:
        return self.record.fingerprint == rows.glimpse(table.values)


def load(path: Path, needed_for: str | None = None) -> Model:
    """`needed_for` names a command or flag that takes only an auto-encoder."""
    estimator, defaults = jlpae.load(path), Record._field_defaults.items()
    try:
        stored = estimator.notes_.get(NOTE, {})
        record = Record(*(type(default)(stored.get(name, default)) for name, default in defaults))
        if len([float(value) for value in record.thresholds]) not in (0, len(RATES)):
            raise InputError("it has the wrong number of thresholds")
    except (TypeError, ValueError, AttributeError) as error:
        raise damaged(path, f"its {NOTE} entry cannot be read ({error})") from error
    model = Model(estimator, record)
    if needed_for and not model.is_autoencoder:
        raise InputError(f"{needed_for} needs an auto-encoder. Fit one with --method lpae.")
    return model
