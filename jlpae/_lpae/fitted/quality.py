"""Judging a fitted auto-encoder on rows, with distances as it understands them."""

import numpy as np
from scipy import sparse

from jlpae._data import rows
from jlpae._data.preprocessing import measured
from jlpae._data.sizes import scale_mismatch
from jlpae._lpae.fitted.inference import FittedAutoEncoder
from jlpae._lpae.fitted.novelty import errors_of
from jlpae._math.distances import Metric
from jlpae._support.errors import warn
from jlpae.metrics import _judging as judging

_SIZE_ROWS = 256


def standardized(fitted: FittedAutoEncoder, block: rows.Block, metric: Metric) -> rows.Block:
    preprocessing = fitted.preprocessing
    if metric in ("euclidean", "manhattan", "hamming") and sparse.issparse(block):
        # Centring changes no distance, and would make the rows dense.
        preprocessing = preprocessing._replace(shift=np.zeros(1))
    return measured(preprocessing, block)


def judge(
    fitted: FittedAutoEncoder, sample: rows.Block, z: np.ndarray, metric: Metric
) -> dict[str, float]:
    error = errors_of(fitted, sample, z, squared=True).sum() * fitted.preprocessing.scale**2
    return judging.judge(standardized(fitted, sample, metric), z, error, metric)


def warn_if_on_another_scale(fitted: FittedAutoEncoder, source: rows.Source) -> None:
    batches = fitted.preprocessing.batches
    is_adapted = batches and isinstance(source, rows.Batched)  # its scale is its batch's own
    if fitted.sizes is None or (is_adapted and not fitted.preprocessing.counts):
        return
    preprocessing, sizes = fitted.preprocessing, fitted.sizes
    if preprocessing.counts or (preprocessing.row_length and not preprocessing.shift.any()):
        sizes = sizes._replace(usual=0.0)  # the model ignores a row's length
    some = rows.sample_indices(source.shape[0], rows.affordable_rows(source, _SIZE_ROWS), 0)
    block = rows.take(rows.plain(source), some)
    if cause := scale_mismatch(sizes, block, takes_counts=preprocessing.counts):
        warn(f"X seems to be on another scale: {cause}. Was it prepared in the same way?")
