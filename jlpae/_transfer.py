"""Giving the rows of a query the labels of a reference, or "unknown"."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.neighbors import NearestNeighbors

from jlpae._data import rows
from jlpae._data.categories import as_classes
from jlpae._data.inputs import trusting
from jlpae._data.preprocessing import leading_axes
from jlpae._support.errors import FILTERS_LOCK, InputError, check_number, warn
from jlpae._support.thresholds import check_enough, is_rough, uncertainty
from jlpae.metrics._distances import comparable, nearest_rows, principal_axes
from jlpae.metrics._scores import vote

UNKNOWN = "unknown"
_VOTERS, _VOTING_AXES = 10, 32
_LEAST_GENE_AXES, _OVER_NOISE = 16, 1.25
_WITNESSES, _NOVELTY_AXES = 5, 16
_REFERENCE_ROWS = 100_000
_N_FOLDS, _CALIBRATION_GROUPS = 10, 1000
# No column's variance counts as less than this share of the mean, or a constant one would rule.
_VARIANCE_FLOOR = 0.1
_MOST_KIN, _GAP = 10, 0.9  # replicates lie within this share of their distance to any other row
_LARGEST_SHARE = 1 / 3  # of a class in one group; without more, the class would itself be new
_ROUNDING, _TINY = 1e-9, 1e-30


class Transfer(NamedTuple):
    labels: np.ndarray  # of objects; "unknown" for a novel row
    confidence: np.ndarray  # the share of the voters that agreed, and 0 for a novel row
    z: np.ndarray  # the query on the map


def transfer_labels(
    model: Any,
    reference: Any,
    labels: Any,
    query: Any,
    *,
    false_alarm_rate: float = 0.05,
    reference_batch: Any = None,
    query_batch: Any = None,
    plot: Any = False,
) -> Transfer:
    """Map a query, and give each of its rows the label of the reference rows nearest to it.

    The ten nearest vote. They are found on the reference's first 32 principal axes (16 to 32 for
    corrected counts), after the model's preprocessing, because two dimensions lose too much. A row
    is "unknown" if it points away from all reference rows, or stands out in columns in which they
    hardly vary.

    Parameters
    ----------
    model : fitted LPAE or LLLVM
    reference, query : rows, in any form that `model.transform` takes
    labels : array (n_reference,)
        Numbers or text. Rows marked -1, None or NaN do not vote.
    false_alarm_rate : float
        The share of ordinary rows to call "unknown". At 0, none is. It is set on reference rows
        that are held out with their copies, their replicates (up to ten) and, if the frames of a
        recording come in order, the frames around them.
    reference_batch, query_batch : optional
        As `batch` in `LPAE.transform`. The vote is among corrected rows.
    plot : bool or matplotlib Axes
        Also draw the query over the pale reference, in the same colours.

    Returns
    -------
    labels, confidence : arrays (n_query,)
        The confidence is the share of the voters that agreed, and 0 for "unknown".
    z : array (n_query, n_components)

    Examples
    --------
    >>> import jlpae
    >>> x = np.random.default_rng(0).normal(size=(400, 3)) + 9 * np.arange(400)[:, None] // 200
    >>> model = jlpae.LPAE(n_steps=50, reconstruction_bound=1.0).fit(x)
    >>> query = [[1, 1, 1], [16, 16, 16], [40, 0, 0]]
    >>> transfer_labels(model, x, ["low"] * 200 + ["high"] * 200, query).labels.tolist()
    ['low', 'high', 'unknown']
    """
    check_number("false_alarm_rate", false_alarm_rate, high=1, closed=True)
    known = model._source(reference, reference_batch)  # noqa: SLF001
    asked = model._source(query, query_batch)  # noqa: SLF001
    z = np.asarray(model.transform(rows.like(asked, query)))
    codes, names = as_classes(labels, known.shape[0], "labels")
    voters = np.flatnonzero(codes >= 0)
    if len(voters) < 2 * _VOTERS:
        raise InputError(f"The reference needs at least {2 * _VOTERS} rows with a label.")
    size = 8 * rows.affordable_rows(known, _REFERENCE_ROWS // 8)
    voters = voters[rows.sample_indices(len(voters), size, 0)]
    x = _measured(model, rows.take(known, voters))

    with FILTERS_LOCK:
        space, is_corrected = _Space(x), isinstance(asked, rows.Batched)
        are_genes = model.normalize_counts_ and x.shape[1] > _VOTING_AXES
        # Uncorrected, the faint genes that those axes raise would tell the query's batch.
        axes = _gene_axes(x) if are_genes and is_corrected else space.pca.components_.T
        origin = x.mean(axis=0) @ axes
        search = NearestNeighbors(n_neighbors=_VOTERS).fit(x @ axes - origin)
        is_novel = _novelty_test(x, space.points, codes[voters], false_alarm_rate)
        found, confidence = np.empty(len(z), object), np.empty(len(z))
        for part in rows.block_slices(asked):
            block = _measured(model, rows.take(asked, part))
            nearest = search.kneighbors(block @ axes - origin, return_distance=False)
            winners, shares = vote(codes[voters][nearest])
            novel = is_novel(space.clues(block))
            found[part] = np.where(novel, UNKNOWN, names[winners])
            confidence[part] = shares * ~novel
    if plot:
        from jlpae.plot._maps import query_over_reference

        ax = None if plot is True else plot
        query_over_reference(model.transform(rows.like(known, reference)), labels, z, found, ax=ax)
    return Transfer(found, confidence, z)


class _Space:
    """The principal axes of some reference rows, and those rows on them."""

    def __init__(self, x: rows.Block) -> None:
        self._is_wide = x.shape[1] > _VOTING_AXES
        self.pca = principal_axes(x, _VOTING_AXES)
        self.points = points = self.pca.transform(x)
        metric, n_axes = ("cosine", _NOVELTY_AXES) if self._is_wide else ("euclidean", None)
        self._witnesses = NearestNeighbors(n_neighbors=_WITNESSES, metric=metric)
        self._witnesses.fit(points[:, :n_axes])
        if self._is_wide:
            squares = sum((part**2).sum(axis=0) for part in self._residuals(x))
            squares /= x.shape[0]  # or a fold's clues would not compare with the query's
            self._weights = 1 / (squares + _VARIANCE_FLOOR * np.mean(squares) + _TINY)

    def clues(self, x: rows.Block) -> np.ndarray:
        """Signs (n, n_clues) that a row is of a new kind. Each grows with its novelty."""
        points = self.pca.transform(x)[:, : self._witnesses.n_features_in_]
        gaps = np.sqrt(self._witnesses.kneighbors(points)[0].mean(axis=1))
        if not self._is_wide:
            return gaps[:, None]
        # On the reference's axes, a new kind of wide row falls near the middle, and not far out.
        left_out = np.concatenate([part**2 @ self._weights for part in self._residuals(x)])
        return np.column_stack([gaps, np.log(left_out + _TINY)])

    def _residuals(self, x: rows.Block) -> Iterator[np.ndarray]:
        axes = self.pca.components_[:_NOVELTY_AXES]
        for part in rows.block_slices(x):
            centred = rows.dense(x[part]) - self.pca.mean_
            yield centred - centred @ axes.T @ axes


def _gene_axes(x: rows.Block) -> np.ndarray:
    """Counts are noisy, so axes that hardly stand out from the last one would blur the vote."""
    variances = (x @ (axes := leading_axes(x))).var(axis=0)
    return axes[:, : max((variances > _OVER_NOISE * variances[-1]).sum(), _LEAST_GENE_AXES)]


def _novelty_test(
    x: rows.Block, points: np.ndarray, classes: np.ndarray, rate: float
) -> Callable[[np.ndarray], np.ndarray]:
    """Set on reference rows whose kin the axes have not seen, as they have not seen the query."""
    if not rate:
        return lambda clues: np.zeros(len(clues), bool)
    groups = kin_groups(points, classes)
    n_groups = groups.max() + 1
    enough = math.ceil(_N_FOLDS * max(_CALIBRATION_GROUPS, 10 / rate) / n_groups)
    folds = (groups % _N_FOLDS == fold for fold in range(min(_N_FOLDS, n_groups, enough)))
    usual = np.vstack([_Space(x[~held_out]).clues(x[held_out]) for held_out in folds])
    check_enough(len(usual), rate)
    if is_rough(len(usual), rate):
        warn(uncertainty(len(usual), rate))
    weights = 1 / (usual.std(axis=0) + _TINY)
    threshold = np.quantile(usual @ weights, 1 - rate, method="weibull")
    return lambda clues: clues @ weights > threshold


def kin_groups(points: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """A number for each of at least 12 rows, which its kin share. The numbers count from 0, class
    by class, and in random order within each, so that they can be dealt out to folds.

    A copy, a replicate or the next frame of a recording would give a held-out row away.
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


def _measured(model: Any, block: rows.Block) -> rows.Block:
    return comparable(trusting(model).standardized(block), getattr(model, "metric", "euclidean"))
