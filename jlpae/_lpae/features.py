"""The first stage: from the user's rows to what the networks are given."""

from typing import Literal

import numpy as np

from jlpae._data import rows
from jlpae._data.preprocessing import Preprocessing, fit_preprocessing
from jlpae._lpae.parameters import Parameters
from jlpae._models.architectures import Architecture
from jlpae._models.networks import ConvDecoder
from jlpae._support.errors import InputError

_SAMPLE_ROWS = 8192
_LARGEST_VALUE = 1e100  # squares, and their sums, must fit into float64


def choose_features(
    parameters: Parameters, architecture: Architecture, source: rows.Source, seed: int
) -> Preprocessing:
    statistics = rows.column_statistics(source, moments=parameters.standardize)
    if (statistics.low == statistics.high).all():
        raise InputError("All rows of X are equal, so there is nothing to map.")
    extent = max(np.abs(statistics.low).max(), np.abs(statistics.high).max())
    if not 1 / _LARGEST_VALUE < extent < _LARGEST_VALUE:
        raise InputError(f"X reaches {extent:.0e}. Scale it to between 1e-100 and 1e100.")
    size = rows.affordable_rows(source, _SAMPLE_ROWS)
    return fit_preprocessing(
        rows.take(source, rows.sample_indices(source.shape[0], size, seed)),
        statistics,
        cosine=parameters.metric == "cosine",
        spread=_what_is_scaled_to_one(parameters, architecture),
        n_axes=architecture.n_axes if architecture.is_projected else None,
    )


def _what_is_scaled_to_one(
    parameters: Parameters, architecture: Architecture
) -> Literal["row", "column", "range"]:
    if architecture.networks == "convolutional" or isinstance(parameters.decoder, ConvDecoder):
        return "range"  # that decoder ends in tanh
    return "row" if architecture.is_projected else "column"
