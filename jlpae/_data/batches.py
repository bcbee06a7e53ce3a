"""The batches that a model knows: finding each row's, and what to subtract from it."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jlpae._data.categories import as_text
from jlpae._data.cells import is_anndata
from jlpae._data.rows import Batched
from jlpae._math.correction import Correction, assign
from jlpae._support.errors import InputError

RANK = 16  # of a batch's offsets over all columns, which keeps the model file small


class Offsets(NamedTuple):
    """Of one batch. A row's is ``(its shares of the clusters) @ mix @ directions``."""

    correction: Correction  # of this batch alone, on the axes
    mix: np.ndarray  # (N_CLUSTERS, RANK)
    directions: np.ndarray  # (RANK, d)


class Batches(NamedTuple):
    column: str | None  # of the table or of `obs`, if they were given by name
    n_fitted: int  # how many the fit was given; `adapt` added the rest
    axes: np.ndarray  # (d, a), on which measured rows are given to clusters
    origin: np.ndarray  # (a,)
    offsets: dict[str, Offsets]


def offsets_of(
    batches: Batches | None, batch: Any, project: Callable[[np.ndarray], np.ndarray]
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For each known batch: a mask of its rows, and two matrices whose product is their offsets."""
    if batches is None:
        return
    points = project(batches.axes) - batches.origin
    for name in sorted(batches.offsets.keys() & set(batch.unique())):
        own, (correction, mix, directions) = batch == name, batches.offsets[name]
        yield own, assign(correction, points[own], np.ones((own.sum(), 1)))[0] @ mix, directions


def split_off_batch(
    X: Any, batch: Any, known: Batches | None, *, learns: bool, adds: bool
) -> tuple[Any, Any, str | None]:
    """`X` without its column of batches, each row's batch as text, and that column's name.

    Text that names no column is the batch of all rows. A caller that `learns` takes unknown ones,
    and `adds` them to a model that is fitted.
    """
    was_given, own_column = batch is not None, None
    if isinstance(X, Batched):  # by us, from a column of the user's
        X, batch, own_column = X.values, X.batch, X.column
    table: Any = getattr(X, "obs", None) if is_anndata(X) else X
    columns = table.columns if hasattr(table, "iloc") and table.ndim == 2 else []
    n_fitted = known.n_fitted if known else 0
    remembered = known.column if known and known.column in columns else None
    batch = remembered if batch is None else batch
    column = batch if isinstance(batch, str) and batch in columns else None
    if table is X and len(columns):
        X = X.drop(columns=list({column, remembered, own_column} - {None}), errors="ignore")
    if batch is None:
        if known and n_fitted > 1:
            hint = f", or give X the column {known.column}" if known.column else ""
            raise InputError(
                f"The model corrects for batches. Pass each row's as batch= (--batch){hint}."
            )
        return X, None, None
    names = known.offsets if known else {}
    if column is None and np.ndim(batch) == 0:
        # To `adapt`, text may name a new batch, unless it may be a mistyped column.
        if learns and isinstance(batch, str) and batch not in names and (len(columns) or not adds):
            raise InputError(f"X has no column {batch}. Pass a column's name, or each row's batch.")
        batch = [batch] * np.shape(getattr(X, "X", X) if is_anndata(X) else X)[0]
    if np.ndim(values := batch if column is None else table[column]) != 1:
        raise InputError("batch must be the name of one column, or hold one value for each row.")
    if (batch := as_text(values)).isna().any():
        raise InputError(
            f"Row {batch.isna().argmax()} (counting from 0) has a gap for its batch. Drop such "
            "rows, or give them a batch."
        )
    # A fit without batches did not learn what its own rows' batch is called.
    unknown = [name for name in batch.categories if name not in names]
    if unknown and not learns and (was_given or n_fitted):
        raise InputError(
            f"The model does not know the batch {unknown[0]}. Learn its correction with "
            "model.adapt(X, batch=...) (transform --adapt)."
            + ("" if n_fitted else " Rows of the fit's own batch need no batch=.")
        )
    return X, batch, column or own_column
