"""Giving an estimator rows that the library has read or made itself."""

from typing import Any


def trusting(estimator: Any) -> Any:
    """A view of a fitted estimator that has no column names to miss, and no scale to warn of."""
    view = object.__new__(type(estimator))  # `copy` would pack and unpack the whole model
    vars(view).update(vars(estimator))
    vars(view).pop("feature_names_in_", None)
    if hasattr(view._fitted, "sizes"):
        view._fitted = view._fitted._replace(sizes=None)
    return view
