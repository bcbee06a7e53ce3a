"""Giving an estimator rows that the library has read or made itself."""

from typing import Any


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
