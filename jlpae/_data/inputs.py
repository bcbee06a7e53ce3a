"""Checking the rows, points and seeds that users give to either estimator."""

import math
import mmap
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_array, validate_data

from jlpae._data import rows
from jlpae._data.categories import Coded, check_numbers, find_categories, split_off_batch
from jlpae._data.cells import is_anndata, read_cells
from jlpae._support import limits
from jlpae._support.errors import InputError, as_input_error, check_integer, warn

MIN_ROWS = 4


@as_input_error()
def as_source(
    estimator: Any, X: Any, *, fitting: bool, batch: Any = None, learns: bool = False
) -> tuple[rows.Source, tuple[int, ...]]:
    """Return `X` in a form that `rows` can read, without loading it, and the shape of a row.

    A caller that `learns` takes new batches and, if it is `fitting`, categories.
    """
    known = None if fitting else preprocessing_of(estimator)
    X, batch, column = split_off_batch(
        X, batch, known and known.batches, learns=learns, adds=not fitting
    )
    if categories := find_categories(X) if fitting and learns else known and known.categories:
        if not hasattr(X, "iloc"):
            raise InputError("The model has columns of categories, so X must be a data frame.")
        validate_data(estimator, X, reset=fitting, skip_check_array=True)
        source: Any = Coded(X, categories)
        shape = source.shape[1:]
    else:
        source, shape = _as_numbers(estimator, X, fitting=fitting)
    if batch is not None and len(batch) != source.shape[0]:
        raise InputError(f"batch has {len(batch)} values, but X has {source.shape[0]} rows.")
    return source if batch is None else rows.Batched(source, batch, column), shape


def _as_numbers(estimator: Any, X: Any, *, fitting: bool) -> tuple[rows.Source, tuple[int, ...]]:
    if isinstance(X, str | bytes):
        raise InputError("X must hold the rows themselves, not a file name or other text.")
    if np.ma.is_masked(X):
        raise InputError("X has masked cells. Drop their rows or fill them in.")
    X, genes = _unwrapped(estimator, X, fitting=fitting)
    source = X
    if hasattr(X, "iloc") and X.ndim == 2:
        check_numbers(X)
    is_plain = type(X) is np.ndarray and X.dtype.kind in "biuf" and X.ndim > 1 and X.size > 0
    if not (is_plain or _is_on_disk(X)):
        is_table = hasattr(X, "columns") or sparse.issparse(X)
        source = check_array(
            X if is_table else np.asarray(X),
            accept_sparse="csr",
            allow_nd=True,
            ensure_all_finite=False,  # `rows` checks it, a block at a time
            estimator=estimator,
            input_name="X",
        )
    if source.dtype.kind not in "biuf":
        raise InputError(f"X must hold real numbers, not {source.dtype}.")
    if len(source.shape) < 2 or 0 in source.shape:
        raise InputError(f"X must be rows of numbers, not of shape {source.shape}.")
    n, shape = source.shape[0], tuple(source.shape[1:])
    limits.COLUMNS.check("X", math.prod(shape))
    if fitting and n < MIN_ROWS:
        raise InputError(f"A fit needs at least {MIN_ROWS} rows, but n_samples = {n}.")
    # Of anything but a table, scikit-learn needs to see only the number of columns.
    seen = X if hasattr(X, "columns") else np.empty((0, math.prod(shape)))
    if genes is not None:
        import pandas as pd  # slow to load, but whoever has an AnnData has loaded it

        seen = pd.DataFrame(seen, columns=genes)
    validate_data(estimator, seen, reset=fitting, skip_check_array=True)
    known = shape if fitting else estimator.input_shape_
    if len(shape) > 1 and len(known) > 1 and shape != known:  # flat rows fit any shape
        raise InputError(f"The model was fitted on rows of shape {known}, not {shape}.")
    return source, shape


def _unwrapped(estimator: Any, X: Any, *, fitting: bool) -> tuple[Any, list[str] | None]:
    """The matrix in an AnnData, with its genes' names, or in a pandas column of vectors."""
    if is_anndata(X):
        known = None if fitting else getattr(estimator, "feature_names_in_", None)
        wanted = None if known is None else list(known)
        values, genes = read_cells(X, wanted, {} if fitting else estimator.notes_)
        return values, genes if fitting or wanted else None
    column = X.iloc[:, 0] if hasattr(X, "iloc") and X.ndim == 2 and X.shape[1] == 1 else X
    if not (hasattr(column, "iloc") and column.ndim == 1 and any(map(np.ndim, column.iloc[:100]))):
        return X, None
    shapes = [np.shape(cell) for cell in column]
    usual = max(set(shapes), key=shapes.count)
    if odd := [i for i, shape in enumerate(shapes) if shape != usual]:
        raise InputError(
            f"Row {column.index[odd[0]]} of X holds {shapes[odd[0]] or 'no vector'}, "
            f"but the others hold vectors of shape {usual}."
        )
    return np.array(column.tolist()), None


def trusting(estimator: Any) -> Any:
    """A view of a fitted estimator that has no column names to miss, and no scale to warn of.

    It takes and gives categories as coded, and corrects only rows that are `Batched`.
    """
    view = object.__new__(type(estimator))  # `copy` would pack and unpack the whole model
    vars(view).update(vars(estimator))
    vars(view).pop("feature_names_in_", None)
    if hasattr(view._fitted, "sizes"):
        full = view._fitted.preprocessing
        batches = full.batches and full.batches._replace(column=None, n_fitted=0)
        bare = full._replace(categories=None, batches=batches)
        view._fitted = view._fitted._replace(sizes=None, preprocessing=bare)
        view.n_features_in_ = len(full.center)
    return view


def preprocessing_of(estimator: Any) -> Any:
    """That of a fitted auto-encoder, or None."""
    return getattr(vars(estimator).get("_fitted"), "preprocessing", None)


def feature_names(estimator: Any) -> list[str]:
    """Of the columns that such a view takes, if they have names."""
    preprocessing = preprocessing_of(estimator)
    if preprocessing and preprocessing.categories:
        return preprocessing.categories.coded_names
    return list(getattr(estimator, "feature_names_in_", ()))


def as_names(names: Sequence[str] | None, n_columns: int) -> np.ndarray | None:
    """Column names in the form of `feature_names_in_`."""
    if names is None:
        return None
    if isinstance(names, str) or len(names) != n_columns:
        raise InputError(f"feature_names must hold a name for each of the {n_columns} columns.")
    return np.array([str(name) for name in names], object)


@as_input_error()
def as_latents(Z: Any, n_components: int, name: str = "Z") -> np.ndarray:
    z = check_array(Z, dtype=[np.float64, np.float32], ensure_all_finite=False, input_name=name)
    if z.shape[1] != n_components:
        raise InputError(f"{name} has {z.shape[1]} columns, but the map has {n_components}.")
    rows.check_finite(z, slice(0, len(z)), name)
    return z


def as_seed(random_state: Any) -> int:
    """None draws from the system, and leaves NumPy's own state alone."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    check_integer("random_state", random_state, minimum=0)
    return int(random_state) % 2**32


def shows_progress(verbose: Any) -> bool:
    if verbose != "auto":
        return bool(verbose)
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def check_dimensions(n_components: int, n_columns: int) -> None:
    limits.COMPONENTS.check(f"n_components={n_components} (--dim)", n_components)
    # Any surface of d dimensions, however knotted, fits into 2d + 1.
    if n_components > 2 * n_columns + 1:
        warn(
            f"n_components={n_components} (--dim) is far more than the data's {n_columns} columns."
        )


def is_in_memory(source: rows.Source) -> bool:
    if sparse.issparse(source := rows.plain(source)):
        return True
    while isinstance(source, np.ndarray) and source.base is not None:
        source = source.base
    return not (isinstance(source, mmap.mmap) or _is_on_disk(source))


def _is_on_disk(X: Any) -> bool:
    """Whether `X` is like an HDF5 data set, which `np.asarray` would load whole."""
    return hasattr(X, "chunks") and hasattr(X, "attrs") and not hasattr(X, "dims")
