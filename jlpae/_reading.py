"""What both estimators offer for reading a map."""

from typing import TYPE_CHECKING, Any

from jlpae._report.rows import Rows

if TYPE_CHECKING:
    import pandas as pd

    from jlpae._report.page import Report


class Readable:
    """A base of `LPAE` and `LLLVM`."""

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
        return Rows(self, X, batch).contrast(selected, against)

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
