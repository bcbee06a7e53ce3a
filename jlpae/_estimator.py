"""What both estimators are to their users: transformers whose maps can be read and saved."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from jlpae._data import hosts
from jlpae._data.inputs import as_source
from jlpae._report.rows import FIGURES, Rows, as_mask, contrasts
from jlpae._storage.estimators import StoredEstimator
from jlpae._storage.model_file import write_model_file
from jlpae._support.atomic import PathLike
from jlpae._support.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from jlpae._report.page import Report

_HELD_VALUES = 2**25


class Estimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, StoredEstimator):
    def save(self, path: PathLike, *, notes: Mapping[str, Any] | None = None) -> None:
        """Write one file, which `jlpae.load` opens. An LL-LVM's holds its training rows.

        `notes` are stored as JSON, beside those of `notes_`. Of several hosts, the first writes.
        """
        check_is_fitted(self)
        if hosts.is_first():
            header, arrays = self._contents()
            write_model_file(path, {**header, "notes": {**self.notes_, **(notes or {})}}, arrays)

    def contrast(
        self, X: Any, selected: Any, against: Any = None, *, batch: Any = None
    ) -> "pd.DataFrame":
        """What sets the `selected` rows of `X` apart from the others, or from those `against`.

        Both are masks, or positions from 0. There are no p-values, which would mean nothing for
        groups that were chosen from the same data. Under a model of batches, rows are compared
        within each batch, unless none holds both sides. `batch` is as in `LPAE.transform`.

        Returns
        -------
        DataFrame
            A row for each feature, the most raised first. ``auc`` is the chance that a selected
            row has the higher value than another, with ties counted half. ``mean_selected`` and
            ``mean_against`` are in the data's own units, after `normalize_counts`.
        """
        import pandas as pd  # slow to load

        data = Rows(self, X, batch)
        if (inside := as_mask(selected, len(data.all), "selected")).all():
            raise InputError("selected holds all rows, which leaves none to contrast them with.")
        outside = ~inside if against is None else as_mask(against, len(data.all), "against")
        if (shared := (inside & outside).sum()) > 0:
            raise InputError(f"selected and against must not overlap, but share {shared} rows.")
        index, found = np.flatnonzero(inside | outside), []
        group = sparse.csc_array(inside[None, index], dtype=float)
        width = math.ceil(len(data.names) * _HELD_VALUES / (len(index) * data.width))
        for start in range(0, len(data.names), width):
            values = data.features(index, slice(start, start + width))
            found.append(contrasts(values, group, data.batch[index])[0])
        table = pd.DataFrame(np.vstack(found), pd.Index(data.names, name="feature"), FIGURES)
        return table.sort_values("auc", ascending=False, kind="stable")

    def report(
        self,
        X: Any,
        columns: Any = None,
        features: bool = False,
        *,
        label: str | None = None,
        held_out: Any = None,
        title: str = "Map",
        batch: Any = None,
    ) -> "Report":
        """A page to explore and judge the map of `X`. A notebook shows it; ``.save(path)`` writes
        it as one HTML file that works offline.

        Parameters
        ----------
        X, batch : as for `transform`
        columns : data frame, Series, mapping, array, or names in `X` or in its ``obs``
            Values to colour by, in the order of the rows. The page holds them, and their index.
        features : bool
            Put the rows' feature values in the page, to colour by them and contrast any selection.
        label : str, optional
            The column to show first, and to give the accuracy of. By default, the first of classes.
        held_out : positions, optional
            If `X` is the fit's data: the rows that training did not see, on which to judge the map.
        title : str
        """
        from jlpae._report.page import make_report  # which loads matplotlib

        return make_report(Rows(self, X, batch), columns, features, label, held_out, title)

    def _source(self, X: Any, batch: Any = None, *, learns: bool = False) -> Any:
        check_is_fitted(self)
        return as_source(self, X, fitting=False, batch=batch, learns=learns)[0]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.three_d_array = True
        return tags
