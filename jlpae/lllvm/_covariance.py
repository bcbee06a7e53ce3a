"""The uncertainty that the published method reports."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from jlpae._support.errors import InputError


def variational_covariance(model: Any) -> np.ndarray:
    """Each row's covariance under the variational posterior of a fitted `jlpae.LLLVM`.

    This is what the published method reports. It is no error bar: its 95% ellipses hold the truth
    4 to 86% of the time.

    Returns
    -------
    array (n, n_components, n_components)
        In the units of `embedding_`, about the centre of each piece of the graph.
    """
    check_is_fitted(model)
    if model.solver_ == "gibbs":
        raise InputError("This map was sampled. Fit with solver='exact' for the variational one.")
    return model._fitted.covariances()  # noqa: SLF001
