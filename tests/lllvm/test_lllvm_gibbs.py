"""The Gibbs sampler: its conditionals, its chains, and the check of error bars."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import linalg, stats

import jlpae
from experiments.lllvm import calibration, sheet
from jlpae import lllvm
from jlpae.lllvm import _gibbs
from jlpae.lllvm._fitting.sampling import r_hat

N, COLUMNS, D, ALPHA, EPSILON, GAMMA = 4, 2, 2, 1.0, 1.0, 2.0
GRAPH = np.eye(N, k=1) + np.eye(N, k=-1) + np.eye(N, k=2) + np.eye(N, k=-2)
LAPLACIAN = np.diag(GRAPH.sum(axis=1)) - GRAPH
N_DRAWS = 60_000


def joint_draws(rng):
    """x, C and Y from the model, written out with its double sums."""

    def normal(precision, *shape):
        root = linalg.inv(linalg.cholesky(precision))
        return np.einsum("ij,sj...->si...", root, rng.normal(size=(N_DRAWS, N, *shape)))

    x = normal(ALPHA * np.eye(N) + 2 * LAPLACIAN, D)
    maps = normal(EPSILON + 2 * LAPLACIAN, COLUMNS, D)
    pairs = maps[:, :, None] + maps[:, None], x[:, :, None] - x[:, None]
    e = np.einsum("ij,sijyr,sijr->siy", GRAPH, *pairs)
    precision = EPSILON + 2 * GAMMA * LAPLACIAN
    return x, maps, np.linalg.solve(precision, GAMMA * e) + normal(precision, COLUMNS)


def statistics(x, maps, y):
    x, maps = np.asarray(x), np.asarray(maps)
    e = np.einsum(
        "ij,sijyr,sijr->siy", GRAPH, maps[:, :, None] + maps[:, None], x[:, :, None] - x[:, None]
    )
    residual = y - np.linalg.pinv(LAPLACIAN) @ e / 2
    rough = [
        np.einsum("siy,ij,sjy->s", a, LAPLACIAN, a)
        for a in (x, maps.reshape(-1, N, COLUMNS * D), residual)
    ]
    return np.array([*rough, (x**2).sum(axis=(1, 2)), (maps**2).sum(axis=(1, 2, 3))])


def largest_shift():
    """A sweep leaves the joint distribution as it is (Geweke 2004). In standard errors."""
    x, maps, y = joint_draws(np.random.default_rng(0))
    with lllvm.float64():
        problem = lllvm.prepare(y[0], GRAPH, epsilon=EPSILON)

        def sweep(key, x, maps, y):
            state = lllvm.GibbsState(x, maps, jnp.array(ALPHA), jnp.array(GAMMA))
            return lllvm.gibbs_step(key, state, problem._replace(y=y))[0]

        new = jax.jit(jax.vmap(sweep))(jax.random.split(jax.random.key(0), N_DRAWS), x, maps, y)
    after = statistics(new.embedding, new.maps, y)
    # Given the rest, γ times the misfit has a gamma distribution of this shape and rate 1.
    shifts = [
        *(after - statistics(x, maps, y)),
        np.asarray(new.gamma) * after[2] - COLUMNS * (N - 1) / 2,
    ]
    return np.abs(stats.ttest_1samp(shifts, 0, axis=1).statistic).max()


def test_a_sweep_keeps_the_joint_distribution():
    assert largest_shift() < 4


@pytest.mark.parametrize("name", ["embedding_precision", "data_covariance"])
def test_that_test_notices_a_precision_that_is_off_by_a_tenth(name, monkeypatch):
    from jlpae.lllvm import _conditionals

    true = getattr(_conditionals, name)
    monkeypatch.setattr(_conditionals, name, lambda *arguments: 1.1 * true(*arguments))
    assert largest_shift() > 6


def test_the_ceiling_holds_gamma_down():
    graph, x, y = calibration.draw(20, 3, 0)
    with lllvm.float64():
        problem = lllvm.prepare(y, graph)
        start = jax.jit(lllvm.gibbs_init)(problem, x)
        state, info = jax.jit(_gibbs.gibbs_step)(jax.random.key(0), start, problem, max_gamma=0.01)
    assert (float(state.gamma), bool(info.capped)) == (0.01, True)


def test_r_hat_tells_chains_that_agree_from_those_that_do_not():
    draws = np.random.default_rng(0).normal(size=(3, 200, 2))
    draws[0, :, 1] += 2
    agreeing, differing = r_hat(draws)
    assert agreeing < 1.02 < 1.3 < differing


def test_the_estimator_keeps_its_draws_and_warns_of_short_chains(tmp_path):
    graph, _, y = calibration.draw(40, 20, 0)
    with pytest.warns(jlpae.FitWarning, match="chains disagree"):
        model = jlpae.LLLVM(solver="gibbs", n_steps=20, random_state=0).fit(y, graph=graph)
    model.save(tmp_path / "m.jlpae")
    loaded = jlpae.load(tmp_path / "m.jlpae")
    draws = loaded.embedding_draws_.reshape(-1, 40, 2)
    np.testing.assert_allclose(draws.mean(axis=0), model.embedding_, atol=1e-9)
    np.testing.assert_allclose(np.cov(draws[:, 7].T), model.embedding_covariance_[7])
    np.testing.assert_allclose(loaded.transform(y), model.embedding_)
    assert (loaded.solver_, loaded.converged_, loaded.sample(2).shape) == ("gibbs", False, (2, 20))


@pytest.mark.slow
def test_its_ellipses_hold_the_truth_and_annealing_raises_the_elbo():
    sampled, annealed, plain = (
        calibration.trial(20, solver, "isomap", seed=0, n=150)
        for solver in ("gibbs", "exact", "exact, not annealed")
    )
    assert sampled["inside_95"] > 0.85 > 0.5 > plain["inside_95"]
    assert sampled["gamma"] == pytest.approx(calibration.GAMMA, rel=0.25)
    assert annealed["elbo"] > plain["elbo"] + 50


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The chains disagree")
def test_annealing_does_not_fold_a_roll_of_three_columns():
    roll = sheet.draw_roll(250, 1)
    graph = sheet.knn(roll.data) & ~roll.across_layers()
    model = jlpae.LLLVM(solver="gibbs", random_state=0).fit(roll.data, graph=graph)
    assert sheet.r2(model.embedding_, roll.truth)[0] > 0.98


def test_the_check_finds_error_bars_that_are_too_narrow():
    model = jlpae.LLLVM(n_steps=10).fit(jlpae.datasets.swiss_roll(60, random_state=0).data)
    honest, fitted = model.check_error_bars(2), model._fitted
    shrunk = fitted.model._replace(covariance=fitted.model.covariance / 40**2)
    narrow = model._adopt(fitted._replace(model=shrunk)).check_error_bars(2)
    assert narrow.coverage < 0.5 < honest.coverage
    assert narrow.widening == pytest.approx(40 * honest.widening)


def test_the_auto_encoders_layout_is_a_start():
    roll = jlpae.datasets.swiss_roll(200, random_state=0)
    z = jlpae.LLLVM(init="layout", n_steps=3, random_state=0).fit_transform(roll.data)
    assert abs(np.corrcoef(z[:, 0], roll.coordinates[:, 0])[0, 1]) > 0.95
