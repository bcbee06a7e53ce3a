"""The map of the training rows. For many rows it is computed only if somebody asks."""

import numpy as np

from jlpae._data import rows
from jlpae._lpae.inference import FittedAutoEncoder, encode

EAGER_ROWS = 2**14
_WATCHED_ROWS = 64


class TrainingMap:
    def __init__(
        self, fitted: FittedAutoEncoder, source: rows.Source, z: np.ndarray | None
    ) -> None:
        if z is None and source.shape[0] <= EAGER_ROWS:
            z = encode(fitted, source)[0]
        self._fitted, self._z = fitted, z
        self._source = source if z is None else None
        self._watched = self._some_rows() if z is None else None

    def get(self) -> np.ndarray:
        if self._z is None:
            if self._some_rows() != self._watched:
                raise AttributeError(
                    "embedding_ is gone, since the training rows have been changed after the fit. "
                    "Use transform(X)."
                )
            self._z, self._source = encode(self._fitted, self._source)[0], None
        return self._z

    def _some_rows(self) -> int:
        some = rows.sample_indices(self._source.shape[0], _WATCHED_ROWS, 0)  # type: ignore[union-attr]
        return hash(rows.dense(rows.take(self._source, some)).tobytes())
