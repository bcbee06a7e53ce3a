"""The one way in which a model's map is judged: on which rows, with which k, and beside what."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from jlpae._data import rows
from jlpae._data.categories import as_classes
from jlpae._data.inputs import trusting
from jlpae._math.distances import Metric
from jlpae._support.errors import InputError
from jlpae.metrics._distances import comparable
from jlpae.metrics._scores import Distortion, distortion, evaluate, label_accuracy

MIN_ROWS = 3
SAMPLE_ROWS = 3000
_LABELLED_ROWS = 20_000
N_NEIGHBORS = 9  # whatever the model's own graph, so that figures can be compared


def judged_rows(source: rows.Source, size: int = SAMPLE_ROWS, n_rows: int = 0) -> np.ndarray:
    """A seeded sample, smaller if dense rows are very wide. A sample of a sample is all of it."""
    size = size if rows.is_sparse(source) else rows.affordable_rows(source, size)
    return rows.sample_indices(n_rows or source.shape[0], size, seed=0)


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
    total = scatter(x, x.mean(axis=0))
    lost = float(squared_error / total) if total > 0 else math.nan
    return {**figures, "reconstruction": lost, "n_rows": len(z)}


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
    return distortion(x, z, n_neighbors=min(N_NEIGHBORS, max(len(z) - 1, 1)), metric=metric)


def has_classes(labels: Any) -> bool:
    """Whether a Series' values repeat enough for an accuracy."""
    if labels is None:
        return False
    codes = as_classes(labels.astype("string"), len(labels)).codes
    return bool(codes.max() > 0 and (codes >= 0).sum() >= 2 * (codes.max() + 1))


def one_score(figures: Mapping[str, float]) -> float:
    return (figures["trustworthiness"] + figures["continuity"]) / 2


def scatter(x: rows.Block, centre: np.ndarray) -> float:
    """The sum of the rows' squared distances from `centre`."""
    return float(sum(((rows.dense(x[part]) - centre) ** 2).sum() for part in rows.block_slices(x)))
