import numpy as np
import pytest
from scipy import optimize, stats
from scipy.spatial.distance import cdist

from experiments.lllvm.gplvm import objective


def test_the_gplvm_objective_is_a_gaussian_process_with_its_gradient():
    rng = np.random.default_rng(0)
    y, parameters = rng.normal(size=(7, 3)), rng.normal(size=17)
    x, (signal, sharpness, noise) = parameters[:14].reshape(7, 2), np.exp(parameters[14:])
    covariance = signal * np.exp(-sharpness * cdist(x, x) ** 2 / 2) + noise * np.eye(7)
    log_density = stats.multivariate_normal(cov=covariance).logpdf(y.T).sum()
    log_density += stats.norm.logpdf(x).sum()
    value, gradient = objective(parameters, y)
    assert value == pytest.approx(-log_density - 35 / 2 * np.log(2 * np.pi))
    numeric = optimize.approx_fprime(parameters, lambda p: objective(p, y)[0])
    np.testing.assert_allclose(gradient, numeric, atol=1e-4)
