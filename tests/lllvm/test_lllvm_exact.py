"""The pure functions, against stored values and the model written out literally."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest
from lllvm import lllvm_oracle as oracle
from scipy import sparse, stats

from jlpae import lllvm
from jlpae._support.compat import enable_x64
from jlpae.lllvm import _exact
from jlpae.lllvm._problem import best_gamma

step = oracle.quick_jit(lllvm.step, static_argnames="learn_alpha")
init = oracle.quick_jit(lllvm.init)
REFERENCE = json.loads(Path(__file__).with_name("lllvm_small.json").read_text())


@pytest.fixture(autouse=True)
def float64():
    with lllvm.float64():
        yield


def reference_start():
    graph = np.zeros((REFERENCE["n"],) * 2)
    graph[tuple(np.transpose(REFERENCE["edges"]))] = 1
    problem = lllvm.prepare(REFERENCE["y"], graph + graph.T, epsilon=REFERENCE["eps"])
    start = REFERENCE["init"]
    maps = np.array(start["mean_C"])
    return init(problem, maps=maps, alpha=start["alpha"], gamma=start["gamma"]), problem


@pytest.mark.parametrize("run", ["alpha_fixed", "alpha_learned"])
def test_lllvm_matches_the_reference(run):
    state, problem = reference_start()
    expected, n, d = REFERENCE["runs"][run], REFERENCE["n"], REFERENCE["d_x"]
    compared = 0
    for number, elbo in enumerate(expected["elbo_trace"], 1):
        state, info = step(state, problem, learn_alpha=run == "alpha_learned")
        np.testing.assert_allclose(info.elbo, elbo, **REFERENCE["tolerance"])
        covariance = np.reshape(np.asarray(state.embedding_covariance), (d, n, d, n))
        found = {
            "elbo": info.elbo,
            "expected_log_lik": info.expected_log_likelihood,
            "kl_x": info.kl_embedding,
            "kl_C": info.kl_maps,
            "gamma": state.gamma,
            "alpha": state.alpha,
            "mean_x": state.embedding,
            "mean_C": state.maps,
            "cov_x_blocks": np.einsum("risi->irs", covariance),
        }
        for name, value in expected.get(f"after_{number}", {}).items():
            np.testing.assert_allclose(found[name], value, err_msg=name, **REFERENCE["tolerance"])
            compared += 1
    assert compared == 2 * len(found)


@oracle.quick_jit
def each_update(state, problem):
    first, _ = _exact.update_embedding(state, problem)
    second, _, misfit = _exact.update_maps(first, problem)
    third = second._replace(gamma=best_gamma(problem, misfit))
    return first, second, third, _exact.update_alpha(third, problem)


@pytest.mark.parametrize("shape", [(9, 1, 3), (25, 6, 1), (16, 3, 2)], ids=str)
def test_no_update_lowers_the_elbo(shape):
    n, n_features, d = shape
    for seed in range(6):
        rng = np.random.default_rng(seed)
        y, graph = oracle.random_case(n, n_features, 1 + seed % 3, seed)
        scale, epsilon, alpha = 10 ** rng.uniform([-2, -4, -4], [1, 0, 0])
        problem = lllvm.prepare(scale * y, graph, epsilon=epsilon)
        maps, identity = rng.normal(size=(n, n_features, d)), np.eye(n * d)
        states = [lllvm.State(np.zeros((n, d)), identity, maps, identity, alpha, np.float64(1))]
        for _ in range(4):
            states += jax.device_get(each_update(states[-1], problem))
        trace = np.array([oracle.elbo(graph, scale * y, state, epsilon) for state in states])
        assert trace[-1] > trace[0]
        assert (np.diff(trace) >= -1e-9 * np.abs(trace[1:])).all(), seed


@pytest.mark.parametrize("n_pieces", [1, 2])
def test_the_elbo_agrees_with_monte_carlo(n_pieces):
    n, n_features, d, epsilon, n_draws = 12, 3, 2, 0.05, 6000
    rng = np.random.default_rng(n_pieces)
    y, graph = oracle.random_case(n, n_features, n_pieces, 5, k=1)
    problem = lllvm.prepare(y, graph, epsilon=epsilon)
    start = init(problem, maps=rng.normal(size=(n, n_features, d)), alpha=0.3, gamma=2.0)
    q, info = jax.device_get(step(start, problem, learn_alpha=False))

    noise_x = stats.multivariate_normal(cov=q.embedding_covariance, seed=rng)
    noise_c = stats.multivariate_normal(cov=q.map_covariance, seed=rng)
    dx, dc = noise_x.rvs(n_draws), noise_c.rvs((n_draws, n_features))
    log_q = noise_x.logpdf(dx) + noise_c.logpdf(dc).sum(axis=1)
    x = q.embedding + dx.reshape(-1, d, n).transpose(0, 2, 1)
    maps = q.maps + dc.reshape(-1, n_features, d, n).transpose(0, 3, 1, 2)

    def of_x(x):
        return oracle.embedding_energy(graph, x, q.alpha)

    def of_maps(maps):
        return oracle.map_energy(graph, maps, epsilon)

    def of_y(y, maps=maps, x=x):
        return oracle.data_energy(graph, y, maps, x, q.gamma, epsilon)

    log_z_y = oracle.log_normaliser(
        oracle.hessian(lambda y: of_y(y, q.maps, q.embedding), y.shape),
        of_y(np.zeros_like(y)),
        oracle.gradient_at_zero(of_y, y.shape),
    )
    log_z_x = oracle.log_normaliser(oracle.hessian(of_x, q.embedding.shape))
    log_z_c = oracle.log_normaliser(oracle.hessian(of_maps, q.maps.shape))
    terms = -of_y(y) - log_z_y - of_x(x) - log_z_x - of_maps(maps) - log_z_c - log_q
    standard_error = terms.std() / np.sqrt(n_draws)
    assert standard_error < 0.1
    assert abs(terms.mean() - info.elbo) < 4 * standard_error


@pytest.mark.parametrize(("n", "sign"), [(10, 1), (200, -1)])
def test_phi_equals_its_edge_form(n, sign):
    y, graph = oracle.random_case(n, 2, 2, 0)
    root = np.random.default_rng(0).normal(size=(2 * n, 2 * n))
    problem = lllvm.prepare(y, graph)
    found = oracle.quick_jit(_exact.phi, static_argnums=3)(problem, root.reshape(2, n, -1), 0, sign)
    np.testing.assert_allclose(found, oracle.edge_phi(graph, root @ root.T, sign), atol=1e-7)


def test_problems_can_be_stacked_under_vmap():
    cases = [oracle.random_case(12, 3, 1, seed) for seed in (0, 1)]
    problems = jax.tree.map(lambda *parts: np.stack(parts), *(lllvm.prepare(*c) for c in cases))
    root = np.random.default_rng(0).normal(size=(24, 24))
    phi_fn = jax.vmap(lambda problem: _exact.phi(problem, root.reshape(2, 12, 24), 0, 1))
    expected = [oracle.edge_phi(graph, root @ root.T, 1) for _, graph in cases]
    np.testing.assert_allclose(oracle.quick_jit(phi_fn)(problems), expected, atol=1e-7)


def test_a_failed_factorisation_is_reported_and_leaves_no_nan():
    state, problem = reference_start()
    broken = state._replace(map_covariance=-100 * np.asarray(state.map_covariance))
    after, info = step(jax.device_put(broken), problem, learn_alpha=False)
    assert info.failed
    assert info.elbo == -np.inf
    assert not any(np.isnan(leaf).any() for leaf in jax.tree.leaves((after, info)))
    np.testing.assert_array_equal(after.maps, state.maps)


def test_a_step_keeps_the_types_of_its_state_so_it_is_traced_once():
    state, problem = reference_start()
    after, _ = step(state, problem, learn_alpha=True)
    assert jax.tree.map(jax.typeof, after) == jax.tree.map(jax.typeof, state)


def test_float32_is_refused_with_the_remedy():
    state, problem = reference_start()
    with enable_x64(False):
        for function in (lllvm.step, lllvm.elbo, lllvm.prepare):
            with pytest.raises(RuntimeError, match=r"lllvm.float64\(\)"):
                function(state, problem)


def test_dense_and_sparse_graphs_give_one_problem():
    y, graph = oracle.random_case(12, 3, 2, 0)
    one, other = lllvm.prepare(y, graph), lllvm.prepare(y, sparse.coo_matrix(graph + np.eye(12)))
    jax.tree.map(np.testing.assert_array_equal, one, other)
    np.testing.assert_allclose(
        one.pseudo_inverse, np.linalg.pinv(oracle.laplacian(graph), rtol=1e-10), atol=1e-12
    )


def test_bad_starts_and_data_are_named():
    _, problem = reference_start()
    with pytest.raises(ValueError, match="either an embedding or maps"):
        lllvm.init(problem)
    with pytest.raises(ValueError, match=r"embedding must have shape \(12, d_x\)"):
        lllvm.init(problem, np.ones((5, 2)), gamma=1.0)
    with pytest.raises(ValueError, match="collapse"):
        lllvm.init(problem, np.zeros((12, 2)), gamma=1.0)
    with pytest.raises(ValueError, match="alpha must be"):
        lllvm.init(problem, np.ones((12, 2)), alpha=0.0, gamma=1.0)
    with pytest.raises(ValueError, match="NaN"):
        lllvm.prepare(np.full((3, 2), np.nan), np.ones((3, 3)))
    with pytest.raises(ValueError, match="are equal"):
        lllvm.prepare(np.ones((3, 2)), np.ones((3, 3)))
