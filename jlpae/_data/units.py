"""What "auto" means for `standardize` and `normalize_counts`: a map of the data, not its units."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jlpae._data import rows
from jlpae._data.categories import Coded
from jlpae._data.sizes import looks_like_counts, may_be_counts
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
