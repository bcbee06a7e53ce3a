"""Data that is drawn on request."""

import numpy as np

from jlpae._support.errors import check_integer
from jlpae.datasets._common import Dataset

Seed = int | np.random.Generator | np.random.RandomState | None


def swiss_roll(n: int = 5000, *, long: bool = False, random_state: Seed = None) -> Dataset:
    """Points on a rolled-up sheet in three dimensions.

    Parameters
    ----------
    n : int
    long : bool
        False gives the CkNN paper's roll, three quarters of a turn. True gives scikit-learn's,
        a turn and a half, whose layers lie over each other.
    random_state : int, NumPy generator or None

    Returns
    -------
    Dataset
        `coordinates` holds arc length and height, so its distances are those along the sheet.

    Examples
    --------
    >>> roll = swiss_roll(100, random_state=0)
    >>> roll.data.shape, roll.coordinates.shape
    ((100, 3), (100, 2))
    """
    check_integer("n", n)
    rng = _generator(random_state)
    angle = rng.uniform(1.5 * np.pi, (4.5 if long else 3) * np.pi, n)
    height = rng.uniform(0, 21 if long else 2 * np.pi, n)
    points = np.column_stack([angle * np.cos(angle), height, angle * np.sin(angle)])
    arc_length = (angle * np.sqrt(1 + angle**2) + np.arcsinh(angle)) / 2
    return Dataset(points.astype(np.float32), coordinates=np.column_stack([arc_length, height]))


def two_boxes(n: int = 320, *, random_state: Seed = None) -> Dataset:
    """Two unit squares, 0.25 apart, one seven times as dense as the other.

    A kNN graph bridges the gap, because points at the sparse square's edge find their nearest
    neighbours in the dense one. The idea is from Berry and Sauer (2019); the sizes are ours.

    Returns
    -------
    Dataset
        `labels` is 0 in the dense square and 1 in the sparse one.

    Examples
    --------
    >>> np.bincount(two_boxes(320, random_state=0).labels)
    array([280,  40])
    """
    check_integer("n", n, minimum=2)
    labels = (np.arange(n) >= n - max(n // 8, 1)).astype(np.int64)
    points = _generator(random_state).uniform(size=(n, 2))
    points[:, 0] += 1.25 * labels
    return Dataset(points.astype(np.float32), labels, points)


def _generator(seed: Seed) -> np.random.Generator | np.random.RandomState:
    if isinstance(seed, np.random.Generator | np.random.RandomState):
        return seed
    if seed is not None:
        check_integer("random_state", seed, minimum=0)
    return np.random.default_rng(seed)
