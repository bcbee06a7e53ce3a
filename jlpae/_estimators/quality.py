"""Judging a fitted `LPAE` on rows, with distances as the model understands them."""

import math

import numpy as np
from scipy import sparse

from jlpae import metrics
from jlpae._fitting import rows
from jlpae._fitting.fitted import Fitted, encode
from jlpae._fitting.novelty import squared_errors
from jlpae._fitting.preprocessing import measured, to_features
from jlpae._math.distances import Metric

SAMPLE_ROWS = 3000
_NEIGHBORS = 9


def evaluate(fitted: Fitted, source: rows.Source, metric: Metric) -> dict[str, float]:
    sample = _sample(source)
    return _figures(fitted, sample, encode(fitted, sample)[0], metric)


def evaluate_draws(
    fitted: Fitted, source: rows.Source, metric: Metric, n_draws: int
) -> dict[str, tuple[float, float]]:
    sample, rng = _sample(source), np.random.default_rng(0)
    mean, std = encode(fitted, sample)
    draws = [_figures(fitted, sample, rng.normal(mean, std), metric) for _ in range(n_draws)]
    columns = {name: np.array([draw[name] for draw in draws]) for name in draws[0]}
    return {name: (float(v.mean()), float(v.std(ddof=1))) for name, v in columns.items()}


def distortion(fitted: Fitted, source: rows.Source, metric: Metric) -> metrics.Distortion:
    z = encode(fitted, source)[0]
    x = _points(fitted, rows.take(source, slice(None)), metric)
    return metrics.distortion(x, z, n_neighbors=min(_NEIGHBORS, max(len(z) - 1, 1)), metric=metric)


def _sample(source: rows.Source) -> rows.Block:
    if source.shape[0] < 3:
        raise ValueError(f"Judging a map needs at least 3 rows, not {source.shape[0]}.")
    chosen = rows.sample_indices(source.shape[0], rows.affordable_rows(source, SAMPLE_ROWS), 0)
    sample = rows.take(source, chosen)
    rows.check_finite(sample, chosen)
    return sample


def _points(fitted: Fitted, block: rows.Block, metric: Metric) -> rows.Block:
    steps = fitted.preprocessing
    if metric == "euclidean" and sparse.issparse(block):
        steps = steps._replace(shift=np.zeros(1))  # changes no distance, and would make it dense
    return measured(steps, block)


def _figures(fitted: Fitted, sample: rows.Block, z: np.ndarray, metric: Metric) -> dict[str, float]:
    k = min(_NEIGHBORS, (len(z) - 1) // 2)
    figures = metrics.evaluate(_points(fitted, sample, metric), z, n_neighbors=k, metric=metric)
    sums, squares = np.zeros(sample.shape[1]), 0.0
    for part in rows.block_slices(sample):
        block = to_features(fitted.preprocessing._replace(axes=None), sample[part])
        sums, squares = sums + block.sum(axis=0), squares + (block**2).sum()
    variance = squares - (sums**2).sum() / len(z)
    error = squared_errors(fitted, sample, z).sum() / variance if variance > 0 else math.nan
    return {**figures, "reconstruction": float(error), "n_rows": len(z)}
