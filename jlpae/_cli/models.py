"""One view of both kinds of fitted model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

import jlpae
from jlpae._cli.flags import Reading
from jlpae._cli.inputs import choose_label, read_data
from jlpae._cli.messages import say
from jlpae._cli.record import Record, read_record
from jlpae._data.names import NOTE
from jlpae._data.preprocessing import DEPTH
from jlpae._files.table import Table
from jlpae._support.errors import InputError


class Model(NamedTuple):
    estimator: Any
    record: Record

    @classmethod
    def load(cls, path: Path) -> "Model":
        estimator = jlpae.load(path)
        return cls(estimator, read_record(estimator.notes_, path))

    @property
    def is_autoencoder(self) -> bool:
        return type(self.estimator).__name__ == "LPAE"

    @property
    def names(self) -> tuple[str, ...] | None:
        return tuple(getattr(self.estimator, "feature_names_in_", ())) or None

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one row."""
        return tuple(self.estimator.input_shape_)

    @property
    def metric(self) -> str:
        return getattr(self.estimator, "metric", "euclidean")

    def read(self, data: Sequence[str], reading: Reading) -> Table:
        """Read the columns that the model was fitted on."""
        if self.record.key and reading.key is None and is_h5ad(data):
            say(f"Reading {self.record.key}, as in the fit.")
            reading = reading._replace(key=self.record.key)
        chosen = {name: list(getattr(self.record, name)) for name in ("columns", "exclude")}
        if any(chosen.values()) and not (reading.columns or reading.exclude):
            flags = [f"--{name} {','.join(specs)}" for name, specs in chosen.items() if specs]
            say(f"Using {' '.join(flags)}, as in the fit.")
            reading = reading._replace(
                columns=chosen["columns"] or None, exclude=chosen["exclude"] or None
            )
        return read_data(
            data,
            reading,
            means=self.estimator.mean_,
            depth=DEPTH if getattr(self.estimator, "normalize_counts_", False) else None,
            names=self.names,
            ids=self.estimator.notes_.get(NOTE, {}),
            shape=self.shape,
        )

    def labels(self, table: Table, asked: str | None) -> pd.Series | None:
        """The column that colours pictures. The fit's own keeps all the fit's classes."""
        name = choose_label(table, asked, self.record.label)
        column = None if name is None else table.carried[name]
        if column is None or name != self.record.label or not self.record.classes:
            return column
        texts = column.astype(object).map(str, na_action="ignore")
        return texts.astype(pd.CategoricalDtype(sorted({*self.record.classes, *texts.dropna()})))

    def require_autoencoder(self, command: str) -> None:
        if not self.is_autoencoder:
            raise InputError(f"{command} needs an auto-encoder. Fit one with --method lpae.")


def is_h5ad(data: Sequence[str]) -> bool:
    return all(name.lower().endswith(".h5ad") for name in data)
