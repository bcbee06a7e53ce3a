"""How well the classes of rows can be read off their neighbours."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from jlpae._data.categories import as_classes
from jlpae._math.distances import Metric, check_metric
from jlpae._support.errors import InputError, check_integer
from jlpae.metrics._distances import nearest_rows


def label_accuracy(
    x: ArrayLike, labels: ArrayLike, *, n_neighbors: int = 10, metric: Metric = "euclidean"
) -> float:
    """The share of the rows whose label wins the vote among their nearest other rows.

    Give it a map, and then the data, to see how much of the classes the map has kept.

    Parameters
    ----------
    x : array or sparse matrix (n, ...)
    labels : array (n,)
        Numbers or text. Rows marked -1, None or NaN are left out.
    n_neighbors : int
        A tie goes to the class with the nearer rows.
    metric : str or callable

    Examples
    --------
    >>> label_accuracy([[0], [1], [5], [6], [8]], ["a", "a", "b", "b", "a"], n_neighbors=1)
    0.8
    """
    check_integer("n_neighbors", n_neighbors)
    check_metric(metric)
    rows: Any = sparse.csr_array(x, dtype=float) if sparse.issparse(x) else np.asarray(x, float)
    codes = as_classes(labels, rows.shape[0], "labels").codes
    known = np.flatnonzero(codes >= 0)
    if len(known) < 2:
        raise InputError("An accuracy needs at least two rows with a label.")
    rows, codes = rows.reshape(len(codes), -1)[known], codes[known]
    nearest = nearest_rows(rows, min(n_neighbors, len(known) - 1), metric)[0]
    return float((vote(codes[nearest])[0] == codes).mean())


def vote(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The commonest code in each row, the first among equals, and its share."""
    shares = (codes[:, :, None] == codes[:, None]).mean(axis=2)
    winners = shares.argmax(axis=1)[:, None]
    return np.take_along_axis(codes, winners, 1)[:, 0], shares.max(axis=1)
