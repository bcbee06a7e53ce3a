"""Folds in which a row that is held out is as much a stranger as a new row would be.

A copy, a replicate or the next frame of a recording would give it away, so such kin stay together.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from jlpae.metrics._distances import nearest_rows

_MOST_KIN = 10
# Replicates lie within this share of their distance to any other row.
_GAP = 0.9
_ROUNDING = 1e-9
# Without a larger share of its rows, a class would itself be new.
_LARGEST_SHARE = 1 / 3


def kin_groups(points: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """A number for each of at least 12 rows, which its kin share. The numbers count from 0, class
    by class, and in random order within each, so that they can be dealt out to folds.
    """
    n = len(points)
    near, lengths = nearest_rows(points, _MOST_KIN + 1, "euclidean")
    is_copy = lengths <= _ROUNDING * points.std()
    is_next_frame = abs(near - np.arange(n)[:, None]) == 1
    links = is_copy | is_next_frame | _are_replicates(near, lengths)
    graph = sparse.coo_array((np.ones(links.sum()), (links.nonzero()[0], near[links])), (n, n))
    families = np.random.default_rng(0).permutation(n)[connected_components(graph)[1]]

    order = np.lexsort((families, classes))
    keys = classes[order] * n + families[order]
    place_in_family = np.arange(n) - np.searchsorted(keys, keys)
    most = np.ceil(_LARGEST_SHARE * np.bincount(classes))[classes[order]]
    groups = np.empty(n, int)
    groups[order] = np.cumsum(place_in_family % most == 0) - 1
    return groups


def _are_replicates(near: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Mark the neighbours with which a row forms a set apart: each one's nearest are the others."""
    marked = np.zeros(near.shape, bool)
    for count in range(1, near.shape[1]):
        sets = np.sort(np.column_stack([np.arange(len(near)), near[:, :count]]), axis=1)
        apart = np.flatnonzero(lengths[:, count - 1] <= _GAP * lengths[:, count])
        agree = (sets[sets[apart]] == sets[apart, None]).all(axis=(1, 2))
        marked[apart[agree], :count] = True
    return marked
