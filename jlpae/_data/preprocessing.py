"""From the user's rows to the networks' inputs, and back.

A row is *measured* (standardised, if asked: distances are taken here), then *normalised*
(centred and divided by one number), then optionally *projected* on principal axes. On the host
this is float64, so that an offset of 1e9 or a scale of 1e-30 costs no precision. The same
functions also accept JAX arrays.
"""

import math
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import linalg, sparse

from jlpae._data.rows import Block, ColumnStatistics, dense
from jlpae._data.units import Units
from jlpae._math.distances import ANGULAR_METRICS, Metric, centred_rows
from jlpae._support.errors import InputError

# Rows this many times farther out than the 90th percentile are outliers.
_FAR = 30
DEPTH = 10_000
NEGATIVE_COUNTS = (
    "normalize_counts needs raw counts, but X has negative values. "
    "Pass the counts, or fit with normalize_counts=False on data that is normalised already."
)
_EXACT_PCA_COLUMNS = 1024


class Preprocessing(NamedTuple):
    shift: np.ndarray  # (d,); 0 unless standardised
    column_scale: np.ndarray  # (d,); 1 unless standardised
    row_length: float  # under the cosine metric, the typical length of a row; otherwise 0
    center: np.ndarray  # (d,)
    scale: float
    axes: np.ndarray | None  # (d, p), orthonormal columns
    reach: float  # normalised rows longer than this are outliers
    row_mean: float | None = None  # under the correlation metric, the typical mean of a row
    counts: bool = False  # whether rows are counts, which `log_counts` is applied to first

    @property
    def units(self) -> Units:
        return Units(bool(self.shift.any() or (self.column_scale != 1).any()), self.counts)


def fit_preprocessing(
    sample: Block,
    statistics: ColumnStatistics,
    *,
    metric: Metric,
    counts: bool,
    spread: Literal["row", "column", "range"],
    n_axes: int | None,
) -> Preprocessing:
    """Fit to a sample of rows; standardise if `statistics` has moments.

    `spread` says what becomes 1: the mean square of a row's length, that of a cell, or the
    largest cell. Outliers have no say, except in the last.
    """
    d = sample.shape[1]
    shift, column_scale = np.zeros(d), np.ones(d)
    if statistics.mean is not None and statistics.std is not None:
        varies = (statistics.high > statistics.low) & (statistics.std > 0)
        shift, column_scale = statistics.mean, np.where(varies, statistics.std, 1)
    preprocessing = Preprocessing(
        shift, column_scale, 0.0, np.zeros(d), 1.0, None, np.inf, None, counts
    )
    if metric == "correlation":
        means = measured(preprocessing._replace(shift=np.zeros(d)), sample).mean(axis=1)
        preprocessing = preprocessing._replace(
            row_mean=float(means.mean() - (shift / column_scale).mean())
        )
    if metric in ANGULAR_METRICS:
        preprocessing = preprocessing._replace(
            row_length=_lengths(_normalise(preprocessing, sample)).mean() or 1.0
        )
    if not sparse.issparse(sample):
        preprocessing = preprocessing._replace(
            center=np.median(_normalise(preprocessing, sample)[:1024], axis=0)
        )

    lengths = _lengths(_normalise(preprocessing, sample))
    reach = _FAR * np.quantile(lengths[lengths > 0], 0.9, method="lower") if lengths.any() else 1.0
    usual = sample[lengths <= reach]
    count = usual.shape[0]
    mean = _transposed_product(_normalise(preprocessing, usual), np.full((count, 1), 1 / count))[
        :, 0
    ]
    preprocessing = preprocessing._replace(center=preprocessing.center + mean)

    scale = np.sqrt((_lengths(_normalise(preprocessing, usual)) ** 2).mean()) or 1.0
    if spread == "column":
        scale /= np.sqrt(d)
    elif spread == "range":
        by_row = counts or metric in ANGULAR_METRICS
        extremes = sample if by_row else np.stack([statistics.low, statistics.high])
        scale = np.abs(_normalise(preprocessing, dense(extremes))).max() or 1.0
    preprocessing = preprocessing._replace(scale=float(scale), reach=float(reach / scale))
    if n_axes is None:
        return preprocessing
    return preprocessing._replace(
        axes=_principal_axes(_normalise(preprocessing, usual), d, min(n_axes, d))
    )


def log_counts(rows: Any) -> Any:
    """Scale each row of counts to a sum of `DEPTH`, and take log(1 + x). Empty rows stay 0."""
    totals = rows.sum(axis=1)[:, None]
    scaled = rows * (DEPTH / (totals + (totals == 0)))
    if sparse.issparse(rows):
        return sparse.csr_array(scaled).log1p()
    return scaled.__array_namespace__().log1p(scaled)


def check_counts(preprocessing: Preprocessing, rows: Block) -> None:
    if preprocessing.counts and rows.shape[0] and rows.min() < 0:
        raise InputError(NEGATIVE_COUNTS)


def measured(preprocessing: Preprocessing, rows: Any) -> Any:
    """The rows in the units in which their distances count."""
    rows = log_counts(rows) if preprocessing.counts else rows
    if sparse.issparse(rows) and not preprocessing.shift.any():
        return sparse.csr_array(rows * (1 / preprocessing.column_scale))  # the product is COO
    if not preprocessing.shift.any() and (preprocessing.column_scale == 1).all():
        return rows  # two passes over the rows fewer
    return (dense(rows) - preprocessing.shift) / preprocessing.column_scale


def to_features(preprocessing: Preprocessing, rows: Any) -> Any:
    """The networks' inputs (m, p). If the axes leave something out, its length comes last."""
    if preprocessing.axes is None:
        return _normalise(preprocessing, dense(rows))
    normalised = _normalise(preprocessing, rows)
    coordinates = _product(normalised, preprocessing.axes)
    if preprocessing.axes.shape[0] == preprocessing.axes.shape[1]:
        return coordinates
    xp = coordinates.__array_namespace__()
    left_out = _squared_lengths(normalised) - (coordinates**2).sum(axis=1)
    length = xp.sqrt(xp.maximum(left_out, 0) + 1e-12)
    return xp.concatenate([coordinates, length[:, None]], axis=1)


def from_features(preprocessing: Preprocessing, features: Any) -> Any:
    """Flat rows in the data's units. What the metric ignores of a row is typical in them."""
    rows = unproject(preprocessing, features) * preprocessing.scale + preprocessing.center
    rows = rows * (preprocessing.row_length or 1.0) + (preprocessing.row_mean or 0.0)
    rows = rows * preprocessing.column_scale + preprocessing.shift
    if not preprocessing.counts:
        return rows
    xp = rows.__array_namespace__()
    return xp.expm1(xp.minimum(xp.maximum(rows, 0), math.log1p(DEPTH)))


def unproject(preprocessing: Preprocessing, features: Any) -> Any:
    if preprocessing.axes is None:
        return features
    return features[:, : preprocessing.axes.shape[1]] @ preprocessing.axes.T


def tame_outliers(preprocessing: Preprocessing, features: np.ndarray) -> np.ndarray:
    """Pull outliers in to `reach` for training, where one squared error would drown the rest."""
    return (
        features
        * (preprocessing.reach / np.maximum(_lengths(features), preprocessing.reach))[:, None]
    )


class _ShiftedSparse(NamedTuple):
    """The matrix `cells - weights @ shifts`, which centring a sparse matrix gives."""

    cells: Any
    weights: np.ndarray
    shifts: np.ndarray


def _normalise(preprocessing: Preprocessing, rows: Any) -> Any:
    if sparse.issparse(rows):
        return _normalise_sparse(preprocessing, rows)
    rows = measured(preprocessing, rows)
    if preprocessing.row_mean is not None:
        rows = centred_rows(rows)
    if preprocessing.row_length:
        rows = rows / preprocessing.row_length  # so that the squares fit into float32
        rows = rows / (_squared_lengths(rows)[:, None] + 1e-30) ** 0.5
    rows = rows - preprocessing.center
    rows /= preprocessing.scale
    return rows


def _normalise_sparse(preprocessing: Preprocessing, rows: Any) -> _ShiftedSparse:
    rows = log_counts(rows) if preprocessing.counts else rows
    cells, ones = rows * (1 / preprocessing.column_scale), np.ones((rows.shape[0], 1))
    weights, shifts = ones, (preprocessing.shift / preprocessing.column_scale)[None]
    if preprocessing.row_mean is not None:
        weights = np.hstack([ones, cells.mean(axis=1)[:, None] - shifts.mean()])
        shifts = np.vstack([shifts, np.ones_like(shifts)])
    factors = ones / preprocessing.scale
    if preprocessing.row_length:
        lengths = _lengths(_ShiftedSparse(cells, weights, shifts))[:, None]
        # Rounding leaves a constant row a little length, but no direction.
        has_direction = lengths**2 > 1e-14 * (cells * cells).sum(axis=1)[:, None]
        factors = factors * has_direction / np.where(has_direction, lengths, 1)
    return _ShiftedSparse(
        (cells * factors).tocsr(),
        np.hstack([factors * weights, ones / preprocessing.scale]),
        np.vstack([shifts, preprocessing.center]),
    )


def _product(rows: Any, matrix: np.ndarray) -> Any:
    if isinstance(rows, _ShiftedSparse):
        return rows.cells @ matrix - rows.weights @ (rows.shifts @ matrix)
    return rows @ matrix


def _transposed_product(rows: Any, matrix: np.ndarray) -> np.ndarray:
    if isinstance(rows, _ShiftedSparse):
        return rows.cells.T @ matrix - rows.shifts.T @ (rows.weights.T @ matrix)
    return rows.T @ matrix


def _squared_lengths(rows: Any) -> Any:
    if isinstance(rows, _ShiftedSparse):
        cells, weights, shifts = rows
        cross = weights @ (shifts @ shifts.T) - 2 * (cells @ shifts.T)
        return ((cells * cells).sum(axis=1) + (weights * cross).sum(axis=1)).clip(0)
    return np.einsum("ij,ij->i", rows, rows) if isinstance(rows, np.ndarray) else (rows**2).sum(1)


def _lengths(rows: Any) -> np.ndarray:
    return np.sqrt(_squared_lengths(rows))


def _principal_axes(rows: Any, d: int, n_axes: int) -> np.ndarray:
    """Largest variance first. Wide data gets subspace iteration, which needs only products."""
    if d <= _EXACT_PCA_COLUMNS and isinstance(rows, np.ndarray):
        axes = np.linalg.eigh(rows.T @ rows)[1][:, ::-1]
    else:
        basis = np.random.default_rng(0).normal(size=(d, min(n_axes + 16, d)))
        for _ in range(4):
            basis = linalg.qr(_transposed_product(rows, _product(rows, basis)), mode="economic")[0]
        reduced = _product(rows, basis)
        axes = basis @ np.linalg.eigh(reduced.T @ reduced)[1][:, ::-1]
    axes = axes[:, :n_axes]
    # An eigenvector's sign is arbitrary; fixing it lets equal data give equal maps.
    signs = np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(n_axes)])
    # Rounded now to the precision in which they are stored.
    return (axes * signs).astype(np.float32).astype(np.float64, order="C")
