"""The one way in which a model's map is judged: on which rows, with which k, and beside what."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.decomposition import PCA

from jlpae._data import rows
from jlpae._data.categories import as_classes
from jlpae._data.inputs import trusting
from jlpae._math.distances import Metric
from jlpae._support.errors import InputError
from jlpae._support.threads import FILTERS_LOCK
from jlpae.metrics._distances import comparable
from jlpae.metrics._labels import label_accuracy
from jlpae.metrics._scores import Distortion, distortion, evaluate

MIN_ROWS = 3
SAMPLE_ROWS = 3000
_LABELLED_ROWS = 20_000
N_NEIGHBORS = 9  # whatever the model's own graph, so that figures can be compared


def sample_size(source: rows.Source, size: int = SAMPLE_ROWS) -> int:
    """Fewer if dense rows are very wide."""
    return size if rows.is_sparse(source) else rows.affordable_rows(source, size)


def judged_rows(source: rows.Source, size: int = SAMPLE_ROWS) -> np.ndarray:
    """A seeded sample. A sample of a sample is all of it."""
    return rows.sample_indices(source.shape[0], sample_size(source, size), seed=0)


def judged_sample(source: rows.Source) -> rows.Block:
    if source.shape[0] < MIN_ROWS:
        raise InputError(f"Judging a map needs at least {MIN_ROWS} rows, not {source.shape[0]}.")
    chosen = judged_rows(source)
    sample = rows.take(source, chosen)
    rows.check_finite(sample, chosen)
    return sample


def judge(x: rows.Block, z: np.ndarray, squared_error: float, metric: Metric) -> dict[str, float]:
    """The figures of the map `z`, from which the `comparable` rows come back with this error."""
    k = min(N_NEIGHBORS, (len(z) - 1) // 2)
    figures = evaluate(x, z, n_neighbors=k, metric=metric)
    x = comparable(x, metric)
    total = _scatter(x, x.mean(axis=0))
    lost = float(squared_error / total) if total > 0 else math.nan
    return {**figures, "reconstruction": lost, "n_rows": len(z)}


def judge_pca(
    x: rows.Block, training: rows.Block, n_components: int, metric: Metric
) -> dict[str, float]:
    """The same figures for PCA of the same size, fitted on the rows `training`."""
    points, training = comparable(x, metric), comparable(training, metric)
    if n_components >= min(training.shape):  # which the solver for sparse rows cannot do
        points, training = rows.dense(points), rows.dense(training)
    with FILTERS_LOCK:
        pca = PCA(min(n_components, *training.shape), random_state=0).fit(training)
        z = pca.transform(points)
    left_out = max(_scatter(points, pca.mean_) - (z**2).sum(), 0.0)
    return judge(x, z, left_out, metric)


def judge_labels(
    estimator: Any, source: rows.Source, labels: Any, metric: Metric
) -> dict[str, float]:
    """The label accuracy on an estimator's map and in its data, among the same labelled rows."""
    codes = as_classes(labels, source.shape[0]).codes
    known = np.flatnonzero(codes >= 0)
    known = known[rows.sample_indices(len(known), rows.affordable_rows(source, _LABELLED_ROWS), 0)]
    if len(known) < MIN_ROWS:
        raise InputError(f"An accuracy needs at least {MIN_ROWS} rows with a label.")
    block, estimator = rows.take(source, known), trusting(estimator)
    z, x = np.asarray(estimator.transform(block)), estimator.standardized(block)
    return {
        "accuracy": label_accuracy(z, codes[known]),
        "accuracy_in_data": label_accuracy(x, codes[known], metric=metric),
    }


def judge_each_row(x: rows.Block, z: np.ndarray, metric: Metric) -> Distortion:
    k = min(N_NEIGHBORS, max(len(z) - 1, 1))
    return distortion(x, z, n_neighbors=k, metric=metric)


def has_classes(labels: Any) -> bool:
    """Whether a Series' values repeat enough for an accuracy."""
    if labels is None:
        return False
    codes = as_classes(labels.astype("string"), len(labels)).codes
    return bool(codes.max() > 0 and (codes >= 0).sum() >= 2 * (codes.max() + 1))


def accuracy_of_guessing(labels: Any) -> float:
    """That of naming the commonest class for every row that has a label."""
    codes = as_classes(labels, len(labels)).codes
    return float(np.bincount(codes[codes >= 0]).max() / (codes >= 0).sum())


def one_score(figures: Mapping[str, float]) -> float:
    return (figures["trustworthiness"] + figures["continuity"]) / 2


def _scatter(x: rows.Block, centre: np.ndarray) -> float:
    """The sum of the rows' squared distances from `centre`."""
    return float(sum(((rows.dense(x[part]) - centre) ** 2).sum() for part in rows.block_slices(x)))
