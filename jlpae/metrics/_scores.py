"""The scores of a map, from its rows and their places."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.stats import rankdata

from jlpae._data.categories import as_classes
from jlpae._data.rows import sample_indices
from jlpae._math.distances import Metric, check_metric
from jlpae._math.search import EXACT_ROWS
from jlpae._support.errors import InputError, check_integer
from jlpae.metrics._distances import distance_blocks, nearest_rows, pair_distances

_GLOBAL_ROWS = 5000
_TRUST_PAIRS, _LEAST_GROUP = 2**27, 1000


class Distortion(NamedTuple):
    """Where a map is not to be trusted, row by row.

    Attributes
    ----------
    stretch : array (n,)
        The mean distance to the row's true neighbours on the map, over that in the data. 1 is
        faithful; far above 1, the map has torn the neighbourhood apart.
    false_neighbors : array (n,)
        From 0 to 1: how far the row's neighbours on the map lie from it in the data. The
        property `trust` is 1 minus that.
    """

    stretch: np.ndarray
    false_neighbors: np.ndarray

    @property
    def trust(self) -> np.ndarray:
        return 1 - self.false_neighbors


def evaluate(
    x: ArrayLike,
    z: ArrayLike,
    *,
    n_neighbors: int = 9,
    metric: Metric = "euclidean",
    random_state: int = 0,
) -> dict[str, float]:
    """Score the map `z` of the rows `x`.

    Parameters
    ----------
    x : array or sparse matrix (n, ...)
    z : array (n, n_components)
    n_neighbors : int
        k, less than n / 2.
    metric : str or callable
        For `x`, as in `pairwise_distances`.
    random_state : int
        Above 5,000 rows, "global" uses a sample of 5,000, drawn with this seed. All other
        figures are exact, and take time in proportion to n².

    Returns
    -------
    dict
        ``trustworthiness``, ``continuity``: 1 if the map has no false, and no lost, neighbours.
        ``mrre_zx``, ``mrre_xz``: mean relative rank error of the neighbours on the map, and of
        those in the data; 0 is best.
        ``recall``: share of the true neighbours that the map keeps.
        ``local``: Pearson correlation of the lengths of the data's kNN edges in both spaces.
        ``density``: Pearson correlation of the log mean kNN distances.
        ``global``: Spearman correlation of every seventh pairwise distance.
        A correlation with a constant is undefined, and is NaN.

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(size=(50, 2))
    >>> evaluate(x, 3 * x)["trustworthiness"]
    1.0
    """
    rows, points = _checked(x, z, n_neighbors, metric)
    n, k = len(points), n_neighbors
    if n <= 2 * k:
        raise InputError(f"n_neighbors={k} needs at least {2 * k + 1} rows, but there are {n}.")
    parts = []
    for d_x, d_z in zip(_to_others(rows, metric), _to_others(points), strict=True):
        near_x, near_z = _nearest(d_x, k), _nearest(d_z, k)
        pairs = [(d_x, near_x), (d_z, near_z), (d_z, near_x)]
        edges = [np.take_along_axis(distances, near, 1) for distances, near in pairs]
        parts.append([_ranks(d_x, near_z), _ranks(d_z, near_x), *edges])
    # Each is (n, k). `x_ranks` are the ranks in x of the neighbours in z.
    x_ranks, z_ranks, x_edges, z_edges, x_edges_in_z = map(np.vstack, zip(*parts, strict=True))
    places, some = np.arange(1, k + 1), sample_indices(n, _GLOBAL_ROWS, random_state)
    worst_error = n * (np.abs(n + 1 - 2 * places) / places).sum()
    worst_excess = n * k * (2 * n - 3 * k - 1) / 2
    # What keeps the log of a zero radius finite is 1e-9, unless the edges are themselves tiny.
    radii = (d.mean(axis=1) + (min(1e-9, 1e-4 * d.mean()) or 1e-9) for d in (x_edges, z_edges))
    far = _every_seventh_pair(rows[some], metric), _every_seventh_pair(points[some], "euclidean")
    scores = {
        "mrre_zx": (np.abs(x_ranks - places) / places).sum() / worst_error,
        "mrre_xz": (np.abs(z_ranks - places) / places).sum() / worst_error,
        "trustworthiness": 1 - (x_ranks - k).clip(0).sum() / worst_excess,
        "continuity": 1 - (z_ranks - k).clip(0).sum() / worst_excess,
        "recall": (x_ranks <= k).mean(),
        "local": _pearson(x_edges.ravel(), x_edges_in_z.ravel()),
        "density": _pearson(*map(np.log, radii)),
        "global": _pearson(*map(rankdata, far)),
    }
    return {name: float(value) for name, value in scores.items()}


def trust(
    x: ArrayLike, z: ArrayLike, *, n_neighbors: int = 9, metric: Metric = "euclidean"
) -> np.ndarray:
    """How well each row's place on the map reflects its place in the data, from 0 to 1.

    The row's i-th nearest on the map has some rank r among its neighbours in the data. Trust is 1
    less the mean of abs(log(r / i)), as a share of the most that it could be. So 1 means the same
    neighbours in the same order, and a row that was put anywhere gets about 0.1.

    Past 11,585 rows, each is judged within a seeded random group, of no fewer than about 1,000
    rows, so that the time grows only with n. Arguments are as in `evaluate`.

    Examples
    --------
    >>> x = np.arange(50.0)[:, None] ** 2
    >>> z = np.vstack([x[1:], [[-1]]])  # the last row lies at the wrong end
    >>> int(trust(x, z).argmin())
    49
    """
    rows, points = _checked(x, z, n_neighbors, metric)
    found, places = np.empty(len(points)), np.arange(1, n_neighbors + 1)
    for group in trust_groups(len(points), least=2 * n_neighbors + 2):
        blocks = zip(_to_others(rows[group], metric), _to_others(points[group]), strict=True)
        ranks = np.concatenate([_ranks(d_x, _nearest(d_z, n_neighbors)) for d_x, d_z in blocks])
        worst = np.log(np.maximum((len(group) - 1) / places, places)).sum()
        found[group] = 1 - np.abs(np.log(ranks / places)).sum(axis=1) / (worst or 1)
    return found.clip(0)


def trust_groups(n: int, *, least: int = 1, most: float = np.inf) -> list[np.ndarray]:
    """Deal rows into groups, within which all pairs can be compared."""
    size = max(min(max(_TRUST_PAIRS // n, _LEAST_GROUP), most), least)
    shuffled = np.random.default_rng(0).permutation(n)
    return [np.sort(group) for group in np.array_split(shuffled, np.ceil(n / size))]


def distortion(
    x: ArrayLike, z: ArrayLike, *, n_neighbors: int = 9, metric: Metric = "euclidean"
) -> Distortion:
    """Each row's local stretch, and its `trust`. Arguments are as in `evaluate`.

    Past 16,384 rows the neighbours for the stretch are approximate, as in `nearest_neighbors`.

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(size=(50, 2))
    >>> float(distortion(x, 2 * x).stretch[0])
    2.0
    """
    rows, points = _checked(x, z, n_neighbors, metric)
    if len(points) <= EXACT_ROWS:
        near = np.concatenate([_nearest(block, n_neighbors) for block in _to_others(rows, metric)])
    else:
        near = nearest_rows(rows, n_neighbors, metric)[0]
    own = np.arange(len(near))[:, None]
    in_x = pair_distances(rows, own, near, metric).mean(axis=1)
    in_z = pair_distances(points, own, near, "euclidean").mean(axis=1)
    # A row whose neighbours are all copies of it has no length to stretch.
    stretch = np.divide(in_z, in_x, out=np.ones_like(in_x), where=in_x > 0)
    return Distortion(stretch, 1 - trust(rows, points, n_neighbors=n_neighbors, metric=metric))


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


def _to_others(x: Any, metric: Metric = "euclidean") -> Iterator[np.ndarray]:
    """Blocks of the distance matrix, in which a row is infinitely far from itself."""
    for start, block in distance_blocks(x, metric):
        np.fill_diagonal(block[:, start:], np.inf)
        yield block


def _nearest(distances: np.ndarray, k: int) -> np.ndarray:
    limits = np.partition(distances, k - 1, axis=1)[:, [k - 1]]
    # With the far ones made equal, a stable sort has little to do.
    return np.argsort(np.where(distances <= limits, distances, np.inf), kind="stable")[:, :k].copy()


def _ranks(distances: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The places, from 1, that `columns` would take if each row were sorted stably."""
    ranks = np.empty_like(columns)
    for (i, place), j in np.ndenumerate(columns):
        row = distances[i]
        ranks[i, place] = np.count_nonzero(row[:j] <= row[j]) + np.count_nonzero(row[j:] < row[j])
    return ranks + 1


def _every_seventh_pair(x: Any, metric: Metric) -> np.ndarray:
    kept, seen = [], 0
    for start, block in distance_blocks(x, metric):
        above_diagonal = block[np.triu(np.ones(block.shape, bool), start + 1)]
        kept.append(above_diagonal[-seen % 7 :: 7].copy())
        seen += len(above_diagonal)
    return np.concatenate(kept)


def _pearson(a: np.ndarray, b: np.ndarray) -> float:
    return np.corrcoef(a / np.ptp(a), b / np.ptp(b))[0, 1] if np.ptp(a) and np.ptp(b) else np.nan


def _checked(x: Any, z: Any, n_neighbors: int, metric: Metric) -> tuple[Any, np.ndarray]:
    check_integer("n_neighbors", n_neighbors)
    check_metric(metric)
    x = sparse.csr_array(x, dtype=float) if sparse.issparse(x) else np.asarray(x, float)
    z = np.asarray(z, float)
    if x.ndim < 2 or z.ndim != 2 or 0 in (*x.shape, *z.shape):
        raise InputError(f"x and z must be rows of numbers, not of shapes {x.shape} and {z.shape}.")
    if x.shape[0] != len(z):
        raise InputError(f"x has {x.shape[0]} rows, but z has {len(z)}.")
    if len(z) <= n_neighbors:
        raise InputError(f"n_neighbors={n_neighbors} needs more rows than the {len(z)} given.")
    for name, values in [("x", x.data if sparse.issparse(x) else x), ("z", z)]:
        if not np.isfinite(values).all():
            raise InputError(f"{name} holds NaN or infinity.")
    return x.reshape(len(z), -1), z
