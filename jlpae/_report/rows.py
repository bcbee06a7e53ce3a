"""The user's rows beside the model that maps them, and what sets groups of them apart."""

import itertools
from typing import Any

import numpy as np
from scipy import sparse

from jlpae._data import rows
from jlpae._data.cells import is_anndata
from jlpae._data.inputs import feature_names
from jlpae._data.preprocessing import NEGATIVE_COUNTS, log_counts
from jlpae._support.errors import InputError
from jlpae.metrics import _judging as judging
from jlpae.metrics._distances import comparable, principal_axes

FIGURES = ["auc", "mean_selected", "mean_against"]
_PCA_ROWS = 10_000


class Rows:
    """Every `index` holds sorted positions in `X`."""

    def __init__(self, model: Any, X: Any, batch: Any = None) -> None:
        self.model, self.X = model, rows.plain(X)
        self.batched = model._source(X, batch)  # noqa: SLF001
        self.source = rows.plain(self.batched)
        self.all = np.arange(self.source.shape[0])
        self.metric = getattr(model, "metric", "euclidean")
        d = rows.n_columns(self.source)
        self.names = feature_names(model) or [f"x{j}" for j in range(d)]
        is_batched = self.batched is not self.source
        self.batch = self.batched.batch.codes if is_batched else np.zeros(len(self.all), int)
        self.width = max(self.source.nnz / len(self.all), 1) if rows.is_sparse(self.source) else d

    def ask(self, method: str, index: np.ndarray, *arguments: Any) -> Any:
        """Call a method of the model on some rows, in the form in which the user gave them."""
        if len(index) == len(self.all):
            part = self.X
        elif hasattr(self.X, "iloc") or is_anndata(self.X):
            part = self.X.iloc[index] if hasattr(self.X, "iloc") else self.X[index]
        else:
            part = rows.take(self.source, index)
        return getattr(self.model, method)(rows.like(self.batched, part, index), *arguments)

    def standardized(self, index: np.ndarray, size: int = judging.SAMPLE_ROWS) -> rows.Block:
        """Of the sample that `evaluate` would take of these rows."""
        return self.ask("standardized", index[judging.judged_rows(self.batched, size, len(index))])

    def affordable(self, index: np.ndarray) -> np.ndarray:
        """A seeded sample of as many as may be held at once."""
        size = rows.affordable_rows(self.source, len(index))
        return index[rows.sample_indices(len(index), size, 0)]

    def classes(self, labels: Any, index: np.ndarray) -> Any:
        """These rows' part of a Series, or None if it holds no classes."""
        some = None if labels is None else labels.iloc[index]
        return some if judging.has_classes(some) else None

    def judge_pca(self, judged: np.ndarray, training: np.ndarray) -> dict[str, float]:
        """The figures of `evaluate` for PCA of the model's size, fitted on the rows `training`."""
        x, basis = self.standardized(judged), self.standardized(training, _PCA_ROWS)
        pca = principal_axes(comparable(basis, self.metric), self.model.n_components)
        points = comparable(x, self.metric)
        z = points @ pca.components_.T - pca.mean_ @ pca.components_.T
        left_out = max(judging.scatter(points, pca.mean_) - (z**2).sum(), 0.0)
        return judging.judge(x, z, left_out, self.metric)

    def features(self, index: np.ndarray, columns: Any = slice(None)) -> sparse.csc_array:
        """The values to contrast. Not `standardized`, whose means nobody could read."""
        blocks = []
        for part in rows.block_slices(self.source, 0, len(index)):
            block = rows.take(self.source, index[part])
            rows.check_finite(block, index[part])
            if self.model.normalize_counts_ and block.min() < 0:
                raise InputError(NEGATIVE_COUNTS)
            block = log_counts(block) if self.model.normalize_counts_ else block
            blocks.append(sparse.csr_array(block)[:, columns])
        values = sparse.vstack(blocks).tocsc()
        values.sum_duplicates()
        values.eliminate_zeros()
        return values

    def top_features(self, index: np.ndarray, groupings: list[np.ndarray], count: int) -> list:
        """For each way to number the rows' groups, and each group: [name, *FIGURES], best first."""
        groups = [sparse.csc_array((np.ones(len(g)), (g, range(len(g))))) for g in groupings]
        found = contrasts(self.features(index), sparse.vstack(groups, "csc"), self.batch[index])
        best = np.argsort(-found[..., 0], axis=1, kind="stable")[:, :count]
        tops = ([[self.names[j], *found[g, j].tolist()] for j in js] for g, js in enumerate(best))
        return [list(itertools.islice(tops, own.shape[0])) for own in groups]


def as_mask(selection: Any, n: int, name: str) -> np.ndarray:
    """From a mask or positions, of at least one of `n` rows."""
    given = np.asarray(selection)
    if given.dtype == bool and given.shape != (n,):
        raise InputError(f"{name} is a mask of {given.size} rows, but X has {n}.")
    if not (positions := np.flatnonzero(given) if given.dtype == bool else given).size:
        raise InputError(f"{name} is empty: it must hold at least one row.")
    is_list = positions.ndim == 1 and positions.dtype.kind in "iu"
    if not is_list or (mask := np.isin(np.arange(n), positions)).sum() < len(positions):
        raise InputError(
            f"{name} must be a mask of True and False, or distinct positions from 0 to {n - 1}. "
            "If it is a mask, pass it as booleans."
        )
    return mask


def contrasts(values: sparse.csc_array, groups: sparse.csc_array, batch: np.ndarray) -> np.ndarray:
    """The `FIGURES` (m, d, 3) of each of the 0/1 `groups` (m, n) against the other rows.

    A row is compared only with those of its batch, and batches are weighted as in van Elteren's
    test. A group of whole batches is compared with all.
    """
    summed, total = np.zeros((groups.shape[0], 1, 1)), np.zeros((groups.shape[0], 1, 1))
    for own in (batch == code for code in np.unique(batch)):
        sizes = groups[:, own].sum(axis=1)[:, None, None]
        weights = sizes * (1 - sizes / own.sum())
        summed, total = summed + weights * _among_all(values[own], groups[:, own]), total + weights
    if (is_whole := (total.ravel() == 0) & (groups.sum(axis=1) > 0)).any():
        summed[is_whole] = _among_all(values, groups[is_whole])
    return summed / np.where(total, total, 1)


def _among_all(values: sparse.csc_array, groups: sparse.csc_array) -> np.ndarray:
    # Each cell's rank in its column, less that of 0. Equal cells share their mean rank.
    ranks, n, sizes = values.copy(), values.shape[0], groups.sum(axis=1)[:, None]
    for column in np.split(ranks.data, ranks.indptr[1:-1]):
        _, places, counts = np.unique(column, return_inverse=True, return_counts=True)
        among_all = (counts.cumsum() - counts / 2)[places] + (n - len(column)) * (column > 0)
        column[:] = among_all - ((column < 0).sum() + (n - len(column)) / 2)

    def means(cells: sparse.csc_array) -> tuple[np.ndarray, np.ndarray]:
        sums = (groups @ cells).toarray()
        return sums / sizes.clip(1), (np.ones(n) @ cells - sums) / (n - sizes).clip(1)

    auc = 0.5 + np.subtract(*means(ranks)) / n  # Mann and Whitney's U, as a share of all pairs
    return np.stack([auc.clip(0, 1), *means(values)], axis=-1)
