"""One contract for all priors, then what is particular to each."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import normal
from scipy.stats import norm

import jlpae
from jlpae import Gaussian

KEY = jax.random.key(0)
PRIORS = {
    "normal": jlpae.NormalPrior(2),
    "realnvp": jlpae.RealNVPPrior(2, width=8),
    "vamp": jlpae.VampPrior(2, (3,), 5),
    "vamp, widened": jlpae.VampPrior(2, (3,), 5, widen=True),
    "vhp": jlpae.HierarchicalPrior(2, (8,), n_samples=64),
}


def encode(x):
    return Gaussian(x[:, :2], 0.4 + 0.1 * x[:, 1:] ** 2)


def bound(prior, params, method):
    return jax.jit(lambda *arguments: prior.apply(params, *arguments, encode, method=method))


@functools.cache
def shaken(name):
    """Parameters well away from their start, where some priors are still the standard normal."""
    init = functools.partial(PRIORS[name].init, encode=encode, method="log_density")
    leaves, structure = jax.tree.flatten(jax.jit(init)(KEY, np.zeros((1, 2))))
    size = 0.005 if name == "vhp" else 0.15
    return structure.unflatten([a + size * normal(*a.shape, seed=i) for i, a in enumerate(leaves)])


@pytest.mark.parametrize("name", PRIORS)
def test_density_integrates_to_1_and_agrees_with_its_samples(name):
    prior, params = PRIORS[name], shaken(name)
    edges = np.linspace(-10, 10, 161)
    grid = np.stack(np.meshgrid(*[(edges[1:] + edges[:-1]) / 2] * 2, indexing="ij"), -1)
    mass = np.exp(bound(prior, params, "log_density")(grid.reshape(-1, 2))) / 64
    assert mass.sum() == pytest.approx(1, abs=0.03 if name == "vhp" else 0.003)
    draws = jax.jit(lambda: prior.apply(params, KEY, 40_000, encode, method="sample"))()
    counts = np.histogram2d(*np.asarray(draws).T, bins=[edges[::8]] * 2)[0]
    expected = mass.reshape(20, 8, 20, 8).sum(axis=(1, 3))
    assert np.abs(counts / 40_000 - expected).sum() / 2 < 0.025


@pytest.mark.parametrize("name", PRIORS)
def test_kl_is_the_mean_log_ratio(name):
    prior, params = PRIORS[name], shaken(name)
    mean, std = np.float32([0.5, -0.3]), np.float32([0.3, 0.6])
    z = mean + std * normal(4000, 2)
    posterior = Gaussian(np.tile(mean, (4000, 1)), np.tile(std, (4000, 1)))
    found = bound(prior, params, "kl")(jax.random.split(KEY, 4000), z, posterior)
    expected = norm.logpdf(z, mean, std).sum(1) - bound(prior, params, "log_density")(z)
    assert found.mean() == pytest.approx(float(expected.mean()), abs=0.08)


def test_the_flows_log_determinant_is_that_of_its_jacobian():
    def forward(noise):
        return PRIORS["realnvp"].apply(
            shaken("realnvp"), method=lambda prior: prior._flow().forward_and_log_det(noise)
        )

    jacobians, log_dets = jax.jit(jax.vmap(jax.jacfwd(forward, has_aux=True)))(normal(9, 2))
    assert np.ptp(log_dets) > 0.2
    np.testing.assert_allclose(log_dets, np.linalg.slogdet(jacobians)[1], atol=1e-4)


def linear_gaussian_bound(slope, std, n_samples, z):
    """With z = 2 ε + 1 + noise of width 0.5, and q(ε | z) = N(slope (z - 1), std²)."""

    def layer(slope, shift, std):
        raw = np.log(np.expm1(std - 1e-5)) - np.log(np.expm1(0.1))
        return {
            "output": {"kernel": jnp.array([[slope - 1, 0.0]]), "bias": jnp.array([shift, raw])}
        }

    params = {
        "generator": layer(2, 1, 0.5),
        "proposal": layer(slope, -slope, std),
        "density_noise": np.zeros((128, 1), np.float32),
    }
    apply = functools.partial(jlpae.HierarchicalPrior(1, ()).apply, method="_bound")
    return jax.jit(apply)({"params": params}, z, normal(len(z), n_samples, 1))


def test_vhp_bound_is_exact_with_the_true_posterior_and_else_tightens_with_samples():
    z = 1 + 4.25**0.5 * normal(3000, 1, seed=1)
    truth = norm.logpdf(z[:, 0], 1, 4.25**0.5)
    exact = linear_gaussian_bound(2 / 4.25, (0.25 / 4.25) ** 0.5, 1, z)
    np.testing.assert_allclose(exact, truth, atol=1e-3)
    gaps = [(truth - linear_gaussian_bound(0.4, 0.6, n, z)).mean() for n in (1, 8, 256)]
    assert gaps[0] > 4 * gaps[1] > 16 * abs(gaps[2])
    assert abs(gaps[2]) < 0.01
