"""What the size of their numbers says of some rows: which units they need, and if those changed."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jlpae._data import rows
from jlpae._data.categories import Coded
from jlpae._data.rows import Block, plain
from jlpae._support.errors import InputError

_SAMPLE_ROWS = 1024
_TAIL = 0.02  # of a column's cells at each end, so that a wild one does not count as its spread
# Scales are unlike if the widest column is so many times as wide as the median one or as the lower
# quartile. Columns of one kind differ by nature, so they must be further apart at the median.
_OVER_MEDIAN, _OVER_QUARTILE, _OVER_MEDIAN_OF_A_KIND = 5, 20, 20
_MANY_GENES = 100
_AXES = {"x", "y", "z", "lat", "lon", "latitude", "longitude"}
_GEOMETRY = re.compile(r"|z|px|pix.*|x?pca?|dim.*|comp.*|coord.*|.*emb.*|latent|umap|tsne|dc")
_REASONS = {
    "standardize": "The columns are on unlike scales, so each is scaled to variance 1.",
    "normalize_counts": "The rows are raw counts, so each is scaled to a sum of 10,000, and "
    "log(1 + x) is taken.",
}
_LEAST_ROWS = 10
_FACTOR = 2.0
# With few columns, a part of the data may well lie near 0, or on one side of it.
_MANY_COLUMNS = 20
_MANY_NEGATIVE = 0.2
_COUNT_COLUMNS, _SMALL_COUNT = 100, 3
_THIN = 0.7  # the share of the cells that are not 0
_LEAST_GENES, _CROWDED = 10, 0.02
_LARGEST_LOG = 20  # log2 of a million


class Units(NamedTuple):
    """What is done to the rows before distances are taken."""

    standardize: bool
    normalize_counts: bool


def choose_units(
    source: rows.Source,
    names: Sequence[str] | np.ndarray | None,
    *,
    of_cells: bool = False,
    standardize: bool | str = "auto",
    normalize_counts: bool | str = "auto",
) -> Units:
    """Settle each "auto". Rows without `names` are the user's own geometry, and stay as they are.

    `of_cells` says that they come from an AnnData, or from a file of cells by genes.
    """
    are_counts = are_unlike = False
    if isinstance(source := rows.plain(source), Coded):
        if normalize_counts not in ("auto", False):
            raise InputError(
                "normalize_counts needs counts alone, but X has columns of categories."
            )
        names = None if names is None else source.categories.numeric or None
        source, normalize_counts = source.numbers, False
    if names is not None and "auto" in (standardize, normalize_counts):
        size = rows.affordable_rows(source, _SAMPLE_ROWS)
        sample = rows.take(source, rows.sample_indices(source.shape[0], size, 0))
        # Of NaN or infinity, the fit will name the cell.
        if np.isfinite(sample.data if sparse.issparse(sample) else sample).all():
            are_counts = (may_be_counts if of_cells else looks_like_counts)(sample)
            are_genes = of_cells and len(names) >= _MANY_GENES
            has_one_unit = are_counts or are_genes or normalize_counts not in ("auto", False)
            if standardize == "auto" and not (has_one_unit or sparse.issparse(sample)):
                are_unlike = _has_unlike_scales(sample, [_words(name) for name in names])
    return Units(
        are_unlike if standardize == "auto" else bool(standardize),
        are_counts if normalize_counts == "auto" else bool(normalize_counts),
    )


def explain_units(estimator: Any, units: Units | None = None) -> list[str]:
    """A sentence for each step that "auto" chose: among `units`, or else in the estimator's fit."""
    return [
        f"{reason} To leave that out, pass {name}=False (--no-{name.replace('_', '-')})."
        for name, reason in _REASONS.items()
        if getattr(estimator, name, None) == "auto"
        and (getattr(units, name) if units else getattr(estimator, f"{name}_", False))
    ]


def _has_unlike_scales(sample: np.ndarray, words: list[list[str]]) -> bool:
    ordered, tail = np.sort(sample, axis=0), round(_TAIL * len(sample))
    spreads = ordered[-1 - tail] - ordered[tail]
    if _name_a_geometry(words) or not spreads.any():
        return False
    quartile, median, widest = np.quantile(spreads[spreads > 0], [0.25, 0.5, 1], method="lower")
    is_thin = len(words) >= _MANY_GENES and np.mean(sample == 0) > 0.5
    if is_thin or all(any(w.isdecimal() or w in _AXES for w in name) for name in words):
        return bool(widest > _OVER_MEDIAN_OF_A_KIND * median)
    return bool(widest > _OVER_MEDIAN * median or widest > _OVER_QUARTILE * quartile)


def _name_a_geometry(words: list[list[str]]) -> bool:
    """Whether the names are like pixel_3_4, PC1, emb_17 or 0, 1, 2, or like pos_x, pos_y."""
    stems = {"".join(w for w in name if not w.isdecimal()) for name in words}
    if len(stems) == 1:
        return bool(_GEOMETRY.fullmatch(stems.pop()))
    rests = {"".join(w for w in name if not (w.isdecimal() or w in _AXES)) for name in words}
    return len(rests) == 1


def _words(name: str) -> list[str]:
    """The lower-case words and the numbers of posX_12."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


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
