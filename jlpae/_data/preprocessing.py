"""From the user's rows to the networks' inputs, and back.

A row is *measured* (standardised, if asked: distances are taken here), then *normalised*
(centred and divided by one number), then optionally *projected* on principal axes. On the host
this is float64, so that an offset of 1e9 or a scale of 1e-30 costs no precision. The same
functions also accept JAX arrays.
"""

from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import linalg, sparse

from jlpae._data.rows import Block, ColumnStatistics, dense

# Rows this many times farther out than the 90th percentile are outliers.
_FAR = 30
_EXACT_PCA_COLUMNS = 1024


class Preprocessing(NamedTuple):
    shift: np.ndarray  # (d,); 0 unless standardised
    column_scale: np.ndarray  # (d,); 1 unless standardised
    row_length: float  # under the cosine metric, the typical length of a row; otherwise 0
    center: np.ndarray  # (d,)
    scale: float
    axes: np.ndarray | None  # (d, p), orthonormal columns
    reach: float  # normalised rows longer than this are outliers


def fit_preprocessing(
    sample: Block,
    statistics: ColumnStatistics,
    *,
    cosine: bool,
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
    preprocessing = Preprocessing(shift, column_scale, 0.0, np.zeros(d), 1.0, None, np.inf)
    if cosine:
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
        extremes = sample if cosine else np.stack([statistics.low, statistics.high])
        scale = np.abs(_normalise(preprocessing, dense(extremes))).max() or 1.0
    preprocessing = preprocessing._replace(scale=float(scale), reach=float(reach / scale))
    if n_axes is None:
        return preprocessing
    return preprocessing._replace(
        axes=_principal_axes(_normalise(preprocessing, usual), d, min(n_axes, d))
    )


def measured(preprocessing: Preprocessing, rows: Any) -> Any:
    """The rows in the units in which their distances count."""
    if sparse.issparse(rows) and not preprocessing.shift.any():
        return sparse.csr_array(rows * (1 / preprocessing.column_scale))  # the product is COO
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
    """Flat rows in the data's units. Under the cosine metric, they have the typical length."""
    if preprocessing.axes is not None:
        features = features[:, : preprocessing.axes.shape[1]] @ preprocessing.axes.T
    rows = (features * preprocessing.scale + preprocessing.center) * (
        preprocessing.row_length or 1.0
    )
    return rows * preprocessing.column_scale + preprocessing.shift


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
    if preprocessing.row_length:
        rows = rows / preprocessing.row_length  # so that the squares fit into float32
        rows = rows / (_squared_lengths(rows)[:, None] + 1e-30) ** 0.5
    return (rows - preprocessing.center) / preprocessing.scale


def _normalise_sparse(preprocessing: Preprocessing, rows: Any) -> _ShiftedSparse:
    ones = np.ones((rows.shape[0], 1))
    cells, shift = (
        rows * (1 / preprocessing.column_scale),
        preprocessing.shift / preprocessing.column_scale,
    )
    factors = ones / preprocessing.scale
    if preprocessing.row_length:
        lengths = _lengths(_ShiftedSparse(cells, ones, shift[None]))[:, None]
        factors = factors / np.where(lengths > 0, lengths, 1)
    weights = np.hstack([factors, ones / preprocessing.scale])
    return _ShiftedSparse(
        (cells * factors).tocsr(), weights, np.stack([shift, preprocessing.center])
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
    return (rows**2).sum(axis=1)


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
