"""From the user's rows to the networks' inputs, and back.

A row is *measured* (standardised, if asked: distances are taken here), then *normalised*
(centred and divided by one number), then optionally *projected* on principal axes. On the host
this is float64, so that an offset of 1e9 or a scale of 1e-30 costs no precision. The same
functions also accept JAX arrays.
"""

from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import linalg, sparse

from jlpae._fitting.rows import Block, Summary, dense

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
    summary: Summary,
    *,
    cosine: bool,
    spread: Literal["row", "column", "range"],
    n_axes: int | None,
) -> Preprocessing:
    """Fit to a sample of rows; standardise if `summary` has moments.

    `spread` says what becomes 1: the mean square of a row's length, that of a cell, or the
    largest cell. Outliers have no say, except in the last.
    """
    d = sample.shape[1]
    shift, column_scale = np.zeros(d), np.ones(d)
    if summary.mean is not None and summary.std is not None:
        varies = (summary.high > summary.low) & (summary.std > 0)
        shift, column_scale = summary.mean, np.where(varies, summary.std, 1)
    steps = Preprocessing(shift, column_scale, 0.0, np.zeros(d), 1.0, None, np.inf)
    if cosine:
        steps = steps._replace(row_length=_lengths(_normalise(steps, sample)).mean() or 1.0)
    if not sparse.issparse(sample):
        steps = steps._replace(center=np.median(_normalise(steps, sample)[:1024], axis=0))

    lengths = _lengths(_normalise(steps, sample))
    reach = _FAR * np.quantile(lengths[lengths > 0], 0.9, method="lower") if lengths.any() else 1.0
    usual = sample[lengths <= reach]
    count = usual.shape[0]
    mean = _transposed_product(_normalise(steps, usual), np.full((count, 1), 1 / count))[:, 0]
    steps = steps._replace(center=steps.center + mean)

    scale = np.sqrt((_lengths(_normalise(steps, usual)) ** 2).mean()) or 1.0
    if spread == "column":
        scale /= np.sqrt(d)
    elif spread == "range":
        extremes = sample if cosine else np.stack([summary.low, summary.high])
        scale = np.abs(_normalise(steps, dense(extremes))).max() or 1.0
    steps = steps._replace(scale=float(scale), reach=float(reach / scale))
    if n_axes is None:
        return steps
    return steps._replace(axes=_principal_axes(_normalise(steps, usual), d, min(n_axes, d)))


def measured(steps: Preprocessing, rows: Any) -> Any:
    """The rows in the units in which their distances count."""
    if sparse.issparse(rows) and not steps.shift.any():
        return sparse.csr_array(rows * (1 / steps.column_scale))  # the product is COO
    return (dense(rows) - steps.shift) / steps.column_scale


def to_features(steps: Preprocessing, rows: Any) -> Any:
    """The networks' inputs (m, p). If the axes leave something out, its length comes last."""
    if steps.axes is None:
        return _normalise(steps, dense(rows))
    normalised = _normalise(steps, rows)
    coordinates = _product(normalised, steps.axes)
    if steps.axes.shape[0] == steps.axes.shape[1]:
        return coordinates
    xp = coordinates.__array_namespace__()
    left_out = _squared_lengths(normalised) - (coordinates**2).sum(axis=1)
    length = xp.sqrt(xp.maximum(left_out, 0) + 1e-12)
    return xp.concatenate([coordinates, length[:, None]], axis=1)


def from_features(steps: Preprocessing, features: Any) -> Any:
    """Flat rows in the data's units. Under the cosine metric, they have the typical length."""
    if steps.axes is not None:
        features = features[:, : steps.axes.shape[1]] @ steps.axes.T
    rows = (features * steps.scale + steps.center) * (steps.row_length or 1.0)
    return rows * steps.column_scale + steps.shift


def tame_outliers(steps: Preprocessing, features: np.ndarray) -> np.ndarray:
    """Pull outliers in to `reach` for training, where one squared error would drown the rest."""
    return features * (steps.reach / np.maximum(_lengths(features), steps.reach))[:, None]


class _ShiftedSparse(NamedTuple):
    """The matrix `cells - weights @ shifts`, which centring a sparse matrix gives."""

    cells: Any
    weights: np.ndarray
    shifts: np.ndarray


def _normalise(steps: Preprocessing, rows: Any) -> Any:
    if sparse.issparse(rows):
        return _normalise_sparse(steps, rows)
    rows = measured(steps, rows)
    if steps.row_length:
        rows = rows / steps.row_length  # so that the squares fit into float32
        rows = rows / (_squared_lengths(rows)[:, None] + 1e-30) ** 0.5
    return (rows - steps.center) / steps.scale


def _normalise_sparse(steps: Preprocessing, rows: Any) -> _ShiftedSparse:
    ones = np.ones((rows.shape[0], 1))
    cells, shift = rows * (1 / steps.column_scale), steps.shift / steps.column_scale
    factors = ones / steps.scale
    if steps.row_length:
        lengths = _lengths(_ShiftedSparse(cells, ones, shift[None]))[:, None]
        factors = factors / np.where(lengths > 0, lengths, 1)
    weights = np.hstack([factors, ones / steps.scale])
    return _ShiftedSparse((cells * factors).tocsr(), weights, np.stack([shift, steps.center]))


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
