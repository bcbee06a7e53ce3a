"""The first stage: from the user's rows to what the networks are given."""

from typing import Any, Literal

import numpy as np

from jlpae._data import rows
from jlpae._data.preprocessing import NEGATIVE_COUNTS, Preprocessing, fit_preprocessing, log_counts
from jlpae._data.sizes import looks_like_counts, looks_like_logs
from jlpae._lpae.parameters import Parameters
from jlpae._lpae.task import Task
from jlpae._models.architectures import Architecture
from jlpae._models.networks import ConvDecoder
from jlpae._support.errors import InputError, warn

SAMPLE_ROWS = 8192
_HINT_ROWS = 256
_LARGEST_VALUE = 1e100  # squares, and their sums, must fit into float64


def choose_features(task: Task, architecture: Architecture, seed: int) -> Preprocessing:
    """An update keeps those of its model, and only checks the rows."""
    parameters, source = task.parameters, task.source
    standardize, counts = task.units
    options: dict[str, Any] = {"prepare": log_counts} if counts else {}
    with np.errstate(invalid="ignore", divide="ignore"):  # negative counts are refused below
        statistics = rows.column_statistics(source, moments=standardize, **options)
    if counts and statistics.low.min() < 0:
        raise InputError(NEGATIVE_COUNTS)
    if (statistics.low == statistics.high).all():
        raise InputError("All rows of X are equal, so there is nothing to map.")
    extent = max(np.abs(statistics.low).max(), np.abs(statistics.high).max())
    if not 1 / _LARGEST_VALUE < extent < _LARGEST_VALUE:
        raise InputError(f"X reaches {extent:.0e}. Scale it to between 1e-100 and 1e100.")
    if task.previous:
        return task.previous.fitted.preprocessing
    size = rows.affordable_rows(source, SAMPLE_ROWS)
    sample = rows.take(source, rows.sample_indices(source.shape[0], size, seed))
    if not counts and parameters.metric == "euclidean" and looks_like_counts(sample[:_HINT_ROWS]):
        warn(
            "X looks like raw counts, whose map shows little but each row's total. Pass "
            "normalize_counts=True (--normalize-counts) to divide by the totals and take log1p."
        )
    if counts and looks_like_logs(sample[:_HINT_ROWS]):
        warn("X looks like logarithms already, and normalize_counts is meant for raw counts.")
    return fit_preprocessing(
        sample,
        statistics,
        metric=parameters.metric,
        counts=counts,
        spread=_what_is_scaled_to_one(parameters, architecture),
        n_axes=architecture.n_axes if architecture.is_projected else None,
    )


def _what_is_scaled_to_one(
    parameters: Parameters, architecture: Architecture
) -> Literal["row", "column", "range"]:
    if architecture.networks == "convolutional" or isinstance(parameters.decoder, ConvDecoder):
        return "range"  # that decoder ends in tanh
    return "row" if architecture.is_projected else "column"
