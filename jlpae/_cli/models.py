"""One view of both kinds of fitted model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import jlpae
from jlpae._cli.flags import Reading
from jlpae._cli.inputs import read_data
from jlpae._cli.messages import say
from jlpae._cli.record import Record, read_record
from jlpae._files.table import Table
from jlpae._fitting import preprocessing, rows


class Model(NamedTuple):
    estimator: Any
    record: Record

    @classmethod
    def load(cls, path: Path) -> "Model":
        return cls(jlpae.load(path), read_record(path))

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

    @property
    def mean(self) -> np.ndarray:
        if self.is_autoencoder:
            return self.estimator.mean_
        fitted = self.estimator._fitted
        return fitted.scaling.undo(fitted.model.rows[fitted.inverse].mean(axis=0))

    def measured(self, values: Any) -> np.ndarray:
        """Flat, dense rows in the units in which the model takes their distances."""
        flat = rows.dense(rows.take(values, slice(None)))
        if self.is_autoencoder:
            return preprocessing.measured(self.estimator._fitted.preprocessing, flat)
        scaling = self.estimator._fitted.scaling
        return scaling.apply(flat) * scaling.unit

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
        return read_data(data, reading, means=self.mean, names=self.names, shape=self.shape)

    def require_autoencoder(self, command: str) -> None:
        if not self.is_autoencoder:
            raise ValueError(f"{command} needs an auto-encoder. Fit one with --method lpae.")


def is_h5ad(data: Sequence[str]) -> bool:
    return all(name.lower().endswith(".h5ad") for name in data)
