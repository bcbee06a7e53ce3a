"""From the user's rows to the networks' inputs, and back.

A row is *measured* (standardised and corrected for its batch, if asked: distances are taken here),
then *normalised* (centred and divided by one number), then optionally *projected* on principal
axes. On the host this is float64, so that an offset of 1e9 or a scale of 1e-30 costs no precision.
The same functions also accept JAX arrays.
"""

import math
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import linalg, sparse

from jlpae._data.categories import Batches, Categories, offsets_of
from jlpae._data.rows import Batched, Block, ColumnStatistics, dense, plain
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
_NO_REACH = 1e300  # no row counts as an outlier
_EXACT_PCA_COLUMNS = 1024
N_LEADING_AXES = 32
_LEAST_LOG = 1e-12  # so that a decoded row has a total
_SPREAD_FLOOR = 0.1  # of the mean, or the rarest genes would rule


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
    floor: np.ndarray | None = None  # (d,); 0 for a column that was never negative, or -inf
    categories: Categories | None = None
    batches: Batches | None = None

    @property
    def units(self) -> Units:
        scales = self.column_scale[: self.categories and len(self.categories.numeric)]
        return Units(bool(self.shift.any() or (scales != 1).any()), self.counts)

    @property
    def n_columns(self) -> int:
        """Of the user's rows, before categories are coded."""
        return len(self.categories.columns if self.categories else self.center)

    @property
    def left_out(self) -> str:
        """What a function of an array alone, such as an export, cannot do."""
        batches = "This leaves out the correction of batches, so it maps rows as they come. "
        categories = (
            "This leaves out the coding of categories. Its rows hold the numeric columns, and then "
            "a 0 or 1 for each value in categories_."
        )
        return (batches * bool(self.batches) + categories * bool(self.categories)).strip()


def unchanged(d: int) -> Preprocessing:
    return Preprocessing(np.zeros(d), np.ones(d), 0.0, np.zeros(d), 1.0, None, _NO_REACH)


def fit_measures(
    sample: Block, statistics: ColumnStatistics, *, counts: bool, categories: Categories | None
) -> Preprocessing:
    """As far as `measured` needs it, less the batches. Standardise if `statistics` has moments."""
    blank = unchanged(sample.shape[1])._replace(counts=counts, categories=categories)
    shift, column_scale = blank.shift, blank.column_scale
    if statistics.mean is not None and statistics.std is not None:
        varies = (statistics.high > statistics.low) & (statistics.std > 0)
        shift, column_scale = statistics.mean, np.where(varies, statistics.std, 1)
    if categories:
        n = len(categories.numeric)
        spreads = (sample[:, :n] - sample[0, :n]).std(axis=0) / column_scale[:n]
        # Two categories are then as far apart as two random rows in a typical numeric column.
        column_scale[n:] = 1 / np.median(spreads[spreads > 0]) if spreads.any() else 1
    return blank._replace(shift=shift, column_scale=column_scale)


def fit_preprocessing(
    preprocessing: Preprocessing,
    sample: Block,
    statistics: ColumnStatistics,
    *,
    metric: Metric,
    spread: Literal["row", "column", "range"],
    n_axes: int | None,
    weighs_genes: bool,
) -> Preprocessing:
    """Fit the rest to a sample of rows.

    `spread` says what becomes 1: the mean square of a row's length, that of a cell, or the
    largest cell. Outliers have no say, except in the last.
    """
    d, shift = sample.shape[1], preprocessing.shift
    if metric == "correlation":
        means = measured(preprocessing._replace(shift=np.zeros(d)), sample).mean(axis=1)
        row_mean = means.mean() - (shift / preprocessing.column_scale).mean()
        preprocessing = preprocessing._replace(row_mean=float(row_mean))
    if metric in ANGULAR_METRICS:
        row_length = _lengths(_normalise(preprocessing, sample)).mean()
        preprocessing = preprocessing._replace(row_length=row_length or 1.0)
    if not sparse.issparse(plain(sample)):
        median = np.median(_normalise(preprocessing, sample)[:1024], axis=0)
        preprocessing = preprocessing._replace(center=median)

    lengths = _lengths(_normalise(preprocessing, sample))
    reach = _FAR * np.quantile(lengths[lengths > 0], 0.9, method="lower") if lengths.any() else 1.0
    usual = sample[lengths <= reach]
    evenly = np.full((usual.shape[0], 1), 1 / usual.shape[0])
    mean = (_normalise(preprocessing, usual).transpose() @ evenly)[:, 0]
    preprocessing = preprocessing._replace(center=preprocessing.center + mean)

    scale = np.sqrt((_lengths(_normalise(preprocessing, usual)) ** 2).mean()) or 1.0
    if spread == "column":
        scale /= np.sqrt(d)
    elif spread == "range":
        by_row = preprocessing.counts or preprocessing.batches or metric in ANGULAR_METRICS
        extremes = sample if by_row else np.stack([statistics.low, statistics.high])
        scale = np.abs(_normalise(preprocessing, dense(extremes))).max() or 1.0
    preprocessing = preprocessing._replace(scale=float(scale), reach=float(reach / scale))
    if n_axes is None:
        return preprocessing
    normalised = _normalise(preprocessing, usual)
    axes = _principal_axes(normalised, np.ones(d), n_axes)
    if weighs_genes and n_axes < d:
        leading = leading_axes(measured(preprocessing, plain(usual)), normalised)
        axes = linalg.qr(np.hstack([leading, axes]), mode="economic")[0][:, :n_axes]
    # An eigenvector's sign is arbitrary; fixing it lets equal data give equal maps.
    axes *= np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])
    # Rounded now to the precision in which they are stored.
    return preprocessing._replace(axes=axes.astype(np.float32).astype(np.float64, order="C"))


def leading_axes(x: Block, normalised: Any = None) -> np.ndarray:
    """Principal axes, once each column is divided by the root of its spread in the rows `x`.

    A gene's noise grows with its counts, and would hide the faint markers of small kinds of cell.
    """
    mean, ones = x.mean(axis=0), np.ones((x.shape[0], 1))
    is_sparse = sparse.issparse(x)
    spreads = np.sqrt(((x * x).mean(axis=0) - mean**2).clip(0)) if is_sparse else x.std(axis=0)
    weights = (spreads / (spreads.mean() or 1) + _SPREAD_FLOOR) ** -0.5
    if normalised is None:
        normalised = _ShiftedSparse(x, ones, mean[None]) if is_sparse else x - mean
    return weights[:, None] * _principal_axes(normalised, weights, N_LEADING_AXES)


def log_counts(rows: Any) -> Any:
    """Scale each row of counts to a sum of `DEPTH`, and take log(1 + x). Empty rows stay 0."""
    totals = rows.sum(axis=1)[:, None]
    scaled = rows * (DEPTH / (totals + (totals == 0)))
    if sparse.issparse(rows):
        return sparse.csr_array(scaled).log1p()
    return scaled.__array_namespace__().log1p(scaled)


def check_counts(preprocessing: Preprocessing, rows: Block) -> None:
    if preprocessing.counts and rows.shape[0] and plain(rows).min() < 0:
        raise InputError(NEGATIVE_COUNTS)


def measured(preprocessing: Preprocessing, rows: Any) -> Any:
    """The rows in the units in which their distances count."""
    if isinstance(rows, Batched):
        x = np.array(dense(measured(preprocessing, rows.values)))
        for own, weights, directions in offsets_of(preprocessing.batches, rows.batch, x.__matmul__):
            x[own] -= weights @ directions
        return x
    rows = log_counts(rows) if preprocessing.counts else rows
    if sparse.issparse(rows) and not preprocessing.shift.any():
        return sparse.csr_array(rows * (1 / preprocessing.column_scale))  # the product is COO
    shift, column_scale = preprocessing.shift, preprocessing.column_scale
    if isinstance(shift, np.ndarray) and not shift.any() and (column_scale == 1).all():
        return rows  # two passes over the rows fewer
    return (dense(rows) - shift) / column_scale


def to_features(preprocessing: Preprocessing, rows: Any) -> Any:
    """The networks' inputs (m, p). If the axes leave something out, its length comes last."""
    if preprocessing.axes is None:
        return _normalise(preprocessing, dense(rows))
    normalised = _normalise(preprocessing, rows)
    coordinates = normalised @ preprocessing.axes
    if preprocessing.axes.shape[0] == preprocessing.axes.shape[1]:
        return coordinates
    xp = coordinates.__array_namespace__()
    left_out = _squared_lengths(normalised) - (coordinates**2).sum(axis=1)
    length = xp.sqrt(xp.maximum(left_out, 0) + 1e-12)
    return xp.concatenate([coordinates, length[:, None]], axis=1)


def from_features(preprocessing: Preprocessing, features: Any) -> Any:
    """Flat rows in the data's units. What the metric ignores of a row is typical in them."""
    rows = as_measured(preprocessing, features) * preprocessing.column_scale + preprocessing.shift
    xp, floor = rows.__array_namespace__(), preprocessing.floor
    if not preprocessing.counts:
        return rows if floor is None else xp.maximum(rows, floor)
    counts = xp.expm1(xp.minimum(xp.maximum(rows, _LEAST_LOG), math.log1p(DEPTH)))
    # A mean of logarithms is too low. Models of earlier releases, with no floor, leave it so.
    return counts if floor is None else counts * (DEPTH / counts.sum(axis=1, keepdims=True))


def as_measured(preprocessing: Preprocessing, features: Any) -> Any:
    rows = unproject(preprocessing, features) * preprocessing.scale + preprocessing.center
    return rows * (preprocessing.row_length or 1.0) + (preprocessing.row_mean or 0.0)


def unproject(preprocessing: Preprocessing, features: Any) -> Any:
    if preprocessing.axes is None:
        return features
    return features[:, : preprocessing.axes.shape[1]] @ preprocessing.axes.T


def tame_outliers(preprocessing: Preprocessing, features: np.ndarray) -> np.ndarray:
    """Pull outliers in to `reach` for training, where one squared error would drown the rest."""
    reach = preprocessing.reach
    return features * (reach / np.maximum(_lengths(features), reach))[:, None]


class _ShiftedSparse(NamedTuple):
    """The matrix `cells - weights @ shifts`, which centring a sparse matrix gives."""

    cells: Any
    weights: np.ndarray
    shifts: np.ndarray

    def __matmul__(self, matrix: np.ndarray) -> np.ndarray:
        return self.cells @ matrix - self.weights @ (self.shifts @ matrix)

    def transpose(self) -> "_ShiftedSparse":
        return _ShiftedSparse(self.cells.T, self.shifts.T, self.weights.T)


def _normalise(preprocessing: Preprocessing, rows: Any) -> Any:
    if sparse.issparse(plain(rows)):
        return _normalise_sparse(preprocessing, rows)
    rows = measured(preprocessing, rows)
    if preprocessing.row_mean is not None:
        rows = centred_rows(rows)
    if preprocessing.row_length:
        rows = rows / preprocessing.row_length  # so that the squares fit into float32
        rows = rows / (_squared_lengths(rows)[:, None] + 1e-30) ** 0.5
    rows = rows - preprocessing.center
    rows *= 1 / preprocessing.scale  # quicker than to divide
    return rows


def _normalise_sparse(preprocessing: Preprocessing, rows: Any) -> _ShiftedSparse:
    cells = log_counts(plain(rows)) if preprocessing.counts else plain(rows)
    cells, ones = cells * (1 / preprocessing.column_scale), np.ones((rows.shape[0], 1))
    weights, shifts = ones, (preprocessing.shift / preprocessing.column_scale)[None]
    if isinstance(rows, Batched):
        product = _ShiftedSparse(cells, weights, shifts).__matmul__
        for own, mix, directions in offsets_of(preprocessing.batches, rows.batch, product):
            weights = np.hstack([weights, np.zeros((len(own), len(directions)))])
            weights[own, -len(directions) :], shifts = mix, np.vstack([shifts, directions])
    if preprocessing.row_mean is not None:
        weights = np.column_stack([weights, cells.mean(axis=1) - weights @ shifts.mean(axis=1)])
        shifts = np.vstack([shifts, np.ones(shifts.shape[1])])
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


def _squared_lengths(rows: Any) -> Any:
    if isinstance(rows, _ShiftedSparse):
        cells, weights, shifts = rows
        cross = weights @ (shifts @ shifts.T) - 2 * (cells @ shifts.T)
        return ((cells * cells).sum(axis=1) + (weights * cross).sum(axis=1)).clip(0)
    return np.einsum("ij,ij->i", rows, rows) if isinstance(rows, np.ndarray) else (rows**2).sum(1)


def _lengths(rows: Any) -> np.ndarray:
    return np.sqrt(_squared_lengths(rows))


def _principal_axes(rows: Any, weights: np.ndarray, n_axes: int) -> np.ndarray:
    """Of `rows * weights`, largest variance first. Wide data gets subspace iteration."""
    d, weights = len(weights), weights[:, None]
    if d <= _EXACT_PCA_COLUMNS and isinstance(rows, np.ndarray):
        return np.linalg.eigh(weights * (rows.T @ rows) * weights.T)[1][:, ::-1][:, :n_axes]
    basis = np.random.default_rng(0).normal(size=(d, min(n_axes + 16, d)))
    for _ in range(4):
        product = rows.transpose() @ (rows @ (weights * basis))
        basis = linalg.qr(weights * product, mode="economic")[0]
    reduced = rows @ (weights * basis)
    return basis @ np.linalg.eigh(reduced.T @ reduced)[1][:, ::-1][:, :n_axes]
