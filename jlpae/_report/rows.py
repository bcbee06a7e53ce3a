"""The user's rows beside the model that maps them, read a part at a time."""

import math
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from jlpae._data import rows
from jlpae._data.cells import is_anndata
from jlpae._data.inputs import as_source, feature_names
from jlpae._data.preprocessing import NEGATIVE_COUNTS, log_counts
from jlpae._support.errors import InputError
from jlpae.metrics import _judging as judging
from jlpae.metrics._contrast import FIGURES, as_mask, within_batches

_HELD_VALUES = 2**25
_PCA_ROWS = 10_000


class Rows:
    """Every `index` holds sorted positions in `X`."""

    def __init__(self, model: Any, X: Any, batch: Any = None) -> None:
        check_is_fitted(model)
        self.model, self.X = model, rows.plain(X)
        self.batched = as_source(model, X, fitting=False, batch=batch)[0]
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

    def sample(self, index: np.ndarray, size: int = judging.SAMPLE_ROWS) -> np.ndarray:
        """The rows that `evaluate` would take of these."""
        return index[rows.sample_indices(len(index), judging.sample_size(self.batched, size), 0)]

    def affordable(self, index: np.ndarray) -> np.ndarray:
        """A seeded sample of as many as may be held at once."""
        return index[
            rows.sample_indices(len(index), rows.affordable_rows(self.source, len(index)), 0)
        ]

    def classes(self, labels: Any, index: np.ndarray) -> Any:
        """These rows' part of a Series, or None if it holds no classes."""
        some = None if labels is None else labels.iloc[index]
        return some if judging.has_classes(some) else None

    def judge_pca(self, judged: np.ndarray, training: np.ndarray) -> dict[str, float]:
        x = self.ask("standardized", self.sample(judged))
        basis = self.ask("standardized", self.sample(training, _PCA_ROWS))
        return judging.judge_pca(x, basis, self.model.n_components, self.metric)

    def features(self, index: np.ndarray, columns: Any = slice(None)) -> sparse.csc_array:
        """The values to contrast. Not `standardized`, whose means nobody could read."""
        blocks = []
        for part in rows.block_slices(self.source, 0, len(index)):
            block = rows.take(self.source, index[part])
            rows.check_finite(block, index[part])
            if self.model.normalize_counts_:
                if block.min() < 0:
                    raise InputError(NEGATIVE_COUNTS)
                block = log_counts(block)
            blocks.append(sparse.csr_array(block)[:, columns])
        values = sparse.vstack(blocks).tocsc()
        values.sum_duplicates()
        values.eliminate_zeros()
        return values

    def contrast(self, selected: Any, against: Any) -> Any:
        import pandas as pd  # slow to load

        inside = as_mask(selected, len(self.all), "selected")
        if inside.all():
            raise InputError("selected holds all rows, which leaves none to contrast them with.")
        outside = ~inside if against is None else as_mask(against, len(self.all), "against")
        if (shared := (inside & outside).sum()) > 0:
            raise InputError(f"selected and against must not overlap, but share {shared} rows.")
        index, found = np.flatnonzero(inside | outside), []
        n_parts = min(math.ceil(len(index) * self.width / _HELD_VALUES), len(self.names))
        for columns in np.array_split(range(len(self.names)), n_parts):
            values = self.features(index, slice(columns[0], columns[-1] + 1))
            found.append(
                within_batches(values, [inside[index].astype(int)], self.batch[index])[0][1]
            )
        table = pd.DataFrame(np.vstack(found), pd.Index(self.names, name="feature"), FIGURES)
        return table.sort_values("auc", ascending=False, kind="stable")

    def top_features(self, index: np.ndarray, groupings: list[np.ndarray], count: int) -> list:
        """For each way to number the rows' groups, and each group: [name, *FIGURES], best first."""
        tops = []
        for found in within_batches(self.features(index), groupings, self.batch[index]):
            best = np.argsort(-found[..., 0], axis=1, kind="stable")[:, :count]
            tops.append(
                [[[self.names[j], *found[g, j].tolist()] for j in js] for g, js in enumerate(best)]
            )
        return tops
