"""A small GP-LVM (Lawrence 2003), as a baseline: RBF kernel, normal prior, MAP from a PCA start."""

import numpy as np
from scipy import linalg, optimize
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA


def objective(parameters: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
    """Minus the log posterior up to a constant, and its gradient.

    The parameters are the coordinates, then the logs of the signal variance, the inverse squared
    length scale and the noise variance.
    """
    (n, n_features), x = y.shape, parameters[:-3].reshape(len(y), -1)
    signal, sharpness, noise = np.exp(parameters[-3:])
    squared = cdist(x, x, "sqeuclidean")
    kernel = signal * np.exp(-sharpness * squared / 2)
    root = linalg.cho_factor(kernel + noise * np.eye(n))
    inverse = linalg.cho_solve(root, np.eye(n))
    weights = inverse @ y
    value = (
        n_features * np.log(np.diagonal(root[0])).sum() + ((y * weights).sum() + (x**2).sum()) / 2
    )
    by_covariance = (n_features * inverse - weights @ weights.T) / 2
    by_log_kernel = by_covariance * kernel
    by_x = x + 2 * sharpness * (by_log_kernel @ x - by_log_kernel.sum(axis=1)[:, None] * x)
    by_settings = [
        by_log_kernel.sum(),
        -sharpness / 2 * (by_log_kernel * squared).sum(),
        noise * np.trace(by_covariance),
    ]
    return value, np.r_[by_x.ravel(), by_settings]


def gplvm(data: np.ndarray, n_steps: int = 500) -> np.ndarray:
    y = data - data.mean(axis=0)
    y /= y.std()
    start = np.r_[PCA(2, whiten=True, svd_solver="full").fit_transform(y).ravel(), 0, 0, -1]
    bounds = [(None, None)] * (2 * len(y)) + [(-8, 8)] * 3
    found = optimize.minimize(
        objective, start, (y,), "L-BFGS-B", jac=True, bounds=bounds, options={"maxiter": n_steps}
    )
    return found.x[:-3].reshape(-1, 2)
