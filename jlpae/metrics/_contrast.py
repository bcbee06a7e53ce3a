"""What sets groups of rows apart, feature by feature. Zeros are never written out."""

from typing import Any

import numpy as np
from scipy import sparse

from jlpae._support.errors import InputError

FIGURES = ["auc", "mean_selected", "mean_against"]


def as_mask(selection: Any, n: int, name: str) -> np.ndarray:
    """From a mask or positions, of at least one of `n` rows."""
    given = np.asarray(selection)
    if given.ndim != 1 or (given.size and given.dtype.kind not in "biu"):
        raise InputError(f"{name} must be a mask of True and False, or a list of row positions.")
    if given.dtype == bool and len(given) != n:
        raise InputError(f"{name} is a mask of {len(given)} rows, but X has {n}.")
    positions = np.flatnonzero(given) if given.dtype == bool else given
    if not len(positions):
        raise InputError(f"{name} is empty: it must hold at least one row.")
    if positions.min() < 0 or positions.max() >= n:
        raise InputError(f"The positions in {name} must run from 0 to {n - 1}.")
    if len(np.unique(positions)) < len(positions):
        raise InputError(f"{name} repeats a position. If it is a mask, pass it as booleans.")
    return np.isin(np.arange(n), positions)


def ranks_from_zero(values: sparse.csc_array) -> sparse.csc_array:
    """Each cell's rank in its column, less that of 0. Equal cells share their mean rank."""
    ranks = values.copy()
    for column in np.split(ranks.data, ranks.indptr[1:-1]):
        _, places, counts = np.unique(column, return_inverse=True, return_counts=True)
        n_zeros = values.shape[0] - len(column)
        among_all = (counts.cumsum() - counts / 2)[places] + n_zeros * (column > 0)
        column[:] = among_all - ((column < 0).sum() + n_zeros / 2)
    return ranks


def contrasts(values: sparse.csc_array, ranks: sparse.csc_array, groups: np.ndarray) -> np.ndarray:
    """The `FIGURES` of each group, numbered from 0, against all other rows: (groups, d, 3)."""
    n, sizes = len(groups), np.bincount(groups)[:, None]
    members = sparse.csc_array((np.ones(n), (groups, np.arange(n))))

    def means(cells: sparse.csc_array) -> tuple[np.ndarray, np.ndarray]:
        sums = (members @ cells).toarray()
        return sums / sizes.clip(1), (sums.sum(axis=0) - sums) / (n - sizes).clip(1)

    # Mann and Whitney's U, as a share of all pairs.
    auc = 0.5 + np.subtract(*means(ranks)) / n
    return np.stack([auc.clip(0, 1), *means(values)], axis=-1)


def within_batches(
    values: sparse.csc_array, groupings: list[np.ndarray], batch: np.ndarray
) -> list[np.ndarray]:
    """`contrasts` of each grouping, in which a row is compared only with those of its batch.

    Batches are weighted as in van Elteren's test. A group of whole batches is compared with all.
    """
    sizes = [np.bincount(groups) for groups in groupings]
    sums = [np.zeros((len(size), values.shape[1], len(FIGURES))) for size in sizes]
    totals = [np.zeros((len(size), 1, 1)) for size in sizes]
    masks = [batch == code for code in np.unique(batch)]
    for own in [*masks, np.ones(len(batch), bool)] if len(masks) > 1 else masks:
        if own.all() and all(t[size > 0].all() for t, size in zip(totals, sizes, strict=True)):
            break
        ranks = ranks_from_zero(part := values if own.all() else values[own])
        for groups, summed, total in zip(groupings, sums, totals, strict=True):
            n = np.bincount(groups[own])[:, None, None]
            weights = total[: len(n)] == 0 if own.all() else n * (1 - n / own.sum())
            summed[: len(n)] += weights * contrasts(part, ranks, groups[own])
            total[: len(n)] += weights
    return [summed / (total + (total == 0)) for summed, total in zip(sums, totals, strict=True)]
