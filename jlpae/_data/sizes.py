"""How large the numbers in some rows are, to notice data on another scale than was expected."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from jlpae._data.rows import Block, plain

_LEAST_ROWS = 10
_FACTOR = 2.0
# With few columns, a part of the data may well lie near 0, or on one side of it.
_MANY_COLUMNS = 20
_MANY_NEGATIVE = 0.2
_COUNT_COLUMNS, _SMALL_COUNT = 100, 3
_THIN = 0.7  # the share of the cells that are not 0
_LEAST_GENES, _CROWDED = 10, 0.02
_LARGEST_LOG = 20  # log2 of a million


class Sizes(NamedTuple):
    shortest: float  # the length of a row, at its 1st percentile
    usual: float
    longest: float  # and at its 99th
    negative: float  # the share of the cells that are
    fractional: float = 0.0  # the share of the cells other than 0 that are not whole


def measure_sizes(block: Block) -> Sizes:
    block = plain(block)
    lengths = np.sqrt((block * block).sum(axis=1))
    negative = (block < 0).sum() / np.prod(block.shape)
    shortest, usual, longest = np.quantile(lengths, [0.01, 0.5, 0.99]).tolist()
    return Sizes(shortest, usual, longest, float(negative), _fractional(_non_zero(block)))


def scale_mismatch(trained: Sizes, block: Block, *, takes_counts: bool) -> str | None:
    """How these rows as a whole differ from the training rows, if they do so grossly."""
    if block.shape[0] < _LEAST_ROWS:
        return None
    was_whole = trained.fractional < 0.5
    if takes_counts and was_whole and looks_like_logs(block):
        return "it looks like logarithms, and the model takes raw counts"
    if not (takes_counts or was_whole) and looks_like_counts(block):
        return "it looks like raw counts, and the training rows were not"
    found, is_wide = measure_sizes(block), block.shape[1] >= _MANY_COLUMNS
    too_short = is_wide and found.usual < trained.shortest / _FACTOR
    if trained.usual and (found.usual > _FACTOR * trained.longest or too_short):
        return f"its rows are {found.usual / trained.usual:.2g} times as long as the training rows"
    shares = sorted([trained.negative, found.negative])
    if is_wide and shares[0] == 0 and shares[1] > _MANY_NEGATIVE:
        return (
            f"{found.negative:.0%} of its cells are negative, "
            f"and {trained.negative:.0%} of the training rows' were"
        )
    return None


def looks_like_counts(block: Block) -> bool:
    """Many columns of whole numbers, most of them 0 or small, unlike pixels or flags."""
    values = _non_zero(block)
    is_thin = block.shape[1] >= _COUNT_COLUMNS and 0 < len(values) < _THIN * np.prod(block.shape)
    if not is_thin or values.min() < 0 or (values % 1).any():
        return False
    return bool(np.median(values) <= _SMALL_COUNT and values.max() > 3 * _SMALL_COUNT)


def may_be_counts(block: Block) -> bool:
    """A looser test for cells by genes, which takes small panels, deep and estimated counts too."""
    values = _non_zero(block)
    if block.shape[1] < _LEAST_GENES or not len(values) or values.min() < 0:
        return False
    is_thin = len(values) < _THIN * np.prod(block.shape)
    is_counted = not (values % 1).any() or (is_thin and not looks_like_logs(block))
    # Counts thin out towards their largest, while pixels, flags and genotypes crowd at a ceiling.
    return bool(is_counted and np.mean(values > 0.9 * values.max()) < _CROWDED)


def looks_like_logs(block: Block) -> bool:
    """Of counts. Estimated counts have fractions too, but some of those are large."""
    values = _non_zero(block)
    return _fractional(values) > 0.5 and bool(values.max() < _LARGEST_LOG)


def _non_zero(block: Block) -> np.ndarray:
    values = block.data if sparse.issparse(block) else block.ravel()
    return values[values != 0]


def _fractional(values: np.ndarray) -> float:
    return np.count_nonzero(values % 1) / max(len(values), 1)
