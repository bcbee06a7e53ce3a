"""The sparse solver, against dense matrices."""

import numpy as np
import pytest
from lllvm import lllvm_oracle as oracle
from scipy import sparse

from jlpae import lllvm
from jlpae.lllvm import _sparse
from jlpae.lllvm._problem import stacked

ALPHA, EPSILON = 0.02, 0.01
elbo_fn = oracle.quick_jit(lllvm.elbo)


def start(n, n_features, d, n_pieces, seed, scale=1.0):
    y, graph = oracle.random_case(n, n_features, n_pieces, seed)
    problem = _sparse.Prepared(scale * y, sparse.csr_array(graph), alpha=ALPHA, epsilon=EPSILON)
    maps = np.random.default_rng(seed).normal(size=(n, n_features, d))
    return _sparse.init(problem, maps=maps, gamma=1.0), problem, graph


def full(blocks):
    n, d, _ = blocks.shape
    return np.einsum("irs,ij->risj", blocks, np.eye(n)).reshape(n * d, n * d)


def second_moment(mean, blocks):
    columns = mean.reshape(-1, mean.shape[2])
    return columns.shape[1] * full(blocks) + columns @ columns.T


@pytest.mark.parametrize("n_pieces", [1, 3])
def test_the_factor_solves_and_gives_entries_of_the_inverse(n_pieces):
    y, graph = oracle.random_case(400, 2, n_pieces, 0, k=6)
    matrix = oracle.laplacian(graph) + 0.1 * np.eye(400)
    levels = _sparse.find_levels(sparse.csr_array(graph))
    assert len(levels[1]) > 4
    factor = _sparse.Factor(sparse.csr_array(matrix), *levels)
    inverse, (i, j) = np.linalg.inv(matrix), np.nonzero(graph @ graph + graph)
    np.testing.assert_allclose(factor.solve(y), inverse @ y, atol=1e-11)
    np.testing.assert_allclose(factor.inverse_entries(i, j), inverse[i, j], atol=1e-11)
    assert factor.log_det == pytest.approx(np.linalg.slogdet(matrix)[1], rel=1e-12)


@pytest.mark.parametrize("n_pieces", [1, 3])
def test_the_sparse_elbo_is_the_exact_bound_of_its_posterior(n_pieces):
    state, problem, graph = start(12, 3, 2, n_pieces, 0)
    for _ in range(2):
        state, info = _sparse.step(state, problem)
    same = lllvm.State(
        state.embedding,
        full(state.embedding_covariance),
        state.maps,
        full(state.map_covariance),
        np.float64(ALPHA),
        np.float64(state.gamma),
    )
    with lllvm.float64():
        dense = lllvm.prepare(problem.y, graph, epsilon=EPSILON)
        assert info.elbo == pytest.approx(float(elbo_fn(same, dense)), rel=1e-10)


@pytest.mark.parametrize(("n_features", "d", "n_pieces"), [(3, 2, 1), (20, 3, 2)])
def test_the_updates_solve_the_dense_systems(n_features, d, n_pieces, monkeypatch):
    monkeypatch.setattr(_sparse, "_CG_STEPS", 500)
    monkeypatch.setattr(_sparse, "_CG_REDUCTION", 1e-11)
    before, problem, graph = start(70, n_features, d, n_pieces, 1)
    after, _ = _sparse.update_maps(_sparse.update_embedding(before, problem), problem)
    y, lap = problem.y, oracle.laplacian(graph)
    (_, maps), (x, new_maps) = stacked(before), stacked(after)
    linear_x = (maps * (lap @ y) + lap @ (maps * y) - (lap @ maps) * y).sum(axis=2, keepdims=True)
    linear_c = np.einsum("ij,rij,ijy->riy", graph, x[:, None, :, 0] - x, y - y[:, None])
    for mean, blocks, linear, moment, sign, prior in [
        (
            x,
            after.embedding_covariance,
            linear_x,
            (maps, before.map_covariance),
            1,
            ALPHA * np.eye(70),
        ),
        (
            new_maps,
            after.map_covariance,
            linear_c,
            (x, after.embedding_covariance),
            -1,
            EPSILON * oracle.same_piece(graph),
        ),
    ]:
        precision = oracle.edge_phi(graph, second_moment(*moment), sign) / 2
        precision += np.kron(np.eye(d), prior + 2 * lap)
        solution = np.linalg.solve(precision, linear.reshape(70 * d, -1))
        np.testing.assert_allclose(mean.reshape(solution.shape), solution, atol=1e-7)
        own = np.einsum("risi->irs", precision.reshape(d, 70, d, 70))
        np.testing.assert_allclose(blocks, np.linalg.inv(own), atol=1e-10)


@pytest.mark.parametrize("seed", range(6))
def test_no_step_lowers_the_elbo_however_early_the_solves_stop(seed, monkeypatch):
    monkeypatch.setattr(_sparse, "_CG_STEPS", 1 + seed % 2 * 24)
    state, problem, _ = start(
        30 + 20 * seed, 1 + seed, 1 + seed % 3, 1 + seed // 2, seed, 3 / 3**seed
    )
    trace = []
    for _ in range(8):
        state, info = _sparse.step(state, problem)
        trace.append(info.elbo)
    assert (np.diff(trace) >= -1e-9 * np.abs(trace[1:])).all()
