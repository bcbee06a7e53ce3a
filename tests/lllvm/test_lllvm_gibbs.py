"""The Gibbs sampler: its conditionals, its chains, and the check of error bars."""

import copy
import warnings
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import linalg, stats
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_info, threadpool_limits

import jlpae
from experiments.lllvm import calibration, sheet
from jlpae import lllvm
from jlpae.lllvm import _exact, _fit, _gibbs, _plan, _sampling
from jlpae.lllvm._graph import centred
from jlpae.lllvm._sampling import r_hat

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


@pytest.mark.parametrize("name", ["given_maps", "given_embedding"])
def test_that_test_notices_a_precision_that_is_off_by_a_tenth(name, monkeypatch):
    true = getattr(_exact, name)

    def wrong(*arguments):
        linear, quadratic, root = true(*arguments)
        return linear, quadratic, 1.1**0.5 * root

    monkeypatch.setattr(_exact, name, wrong)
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


SMALL_GRAPH, _, SMALL = calibration.draw(30, 8, 0)


def fit_small(**parameters):
    return jlpae.LLLVM(**parameters).fit(SMALL, graph=SMALL_GRAPH)


@pytest.fixture(scope="module")
def default():
    return fit_small()


def test_the_default_samples_few_rows_and_keeps_its_draws(default, tmp_path):
    default.save(tmp_path / "m.jlpae")
    loaded = jlpae.load(tmp_path / "m.jlpae")
    draws = loaded.embedding_draws_.reshape(-1, 30, 2)
    np.testing.assert_allclose(draws.mean(axis=0), default.embedding_, atol=1e-9)
    np.testing.assert_allclose(np.cov(draws[:, 7].T), loaded.embedding_covariance_[7])
    np.testing.assert_allclose(loaded.transform(SMALL), default.embedding_)
    assert (loaded.solver_, loaded.converged_, loaded.sample(2).shape) == ("gibbs", True, (2, 8))
    with pytest.raises(ValueError, match="solver='exact'"):
        lllvm.variational_covariance(default)


def test_default_fits_repeat_and_leave_the_process_alone_even_in_threads(default):
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(2) as pool:
        before = threadpool_info(), list(warnings.filters)
        for model in pool.map(lambda _: fit_small(), range(2)):
            np.testing.assert_array_equal(model.embedding_, default.embedding_)
        assert (threadpool_info(), warnings.filters) == before


def test_chains_that_disagree_give_no_error_bars():
    with pytest.warns(jlpae.FitWarning, match="chains disagree.*n_steps=50"):
        model = fit_small(solver="gibbs", n_steps=10, random_state=0)
    assert (model.embedding_covariance_, model.error_bars_, model.converged_) == (None, None, False)
    with pytest.raises(ValueError, match="no error bars"):
        model.check_error_bars()


def shuffled_map(plan, fit):
    fit = _sampling.sample_posterior(plan, fit)
    return fit._replace(model=fit.model._replace(embedding=np.roll(fit.model.embedding, 1, axis=0)))


@pytest.mark.parametrize(
    ("module", "name", "value", "reason"),
    [
        (_plan, "N_SWEEPS", 10, "chains disagree"),
        (_fit, "SAMPLED_UNKNOWNS", 59, "so many rows"),
    ],
)
def test_otherwise_the_default_is_the_variational_map_alone(
    monkeypatch, module, name, value, reason
):
    monkeypatch.setattr(module, name, value)
    with pytest.warns(jlpae.FitWarning, match=f"no error bars.*{reason}.*solver='gibbs'"):
        model = fit_small()
    np.testing.assert_array_equal(model.embedding_, fit_small(solver="exact").embedding_)
    assert (model.embedding_covariance_, model.error_bars_, model.solver_) == (None, None, "exact")


@pytest.mark.filterwarnings("ignore:The map collapsed")
def test_a_worse_map_is_refused_only_where_the_graph_joins_the_nearest_rows(monkeypatch):
    monkeypatch.setattr(_fit, "sample_posterior", shuffled_map)
    with pytest.warns(jlpae.FitWarning, match="no error bars.*keeps neighbours less well"):
        assert jlpae.LLLVM().fit(SMALL).solver_ == "exact"
    strangers = SMALL_GRAPH * ~sheet.knn(SMALL, 1)
    assert jlpae.LLLVM().fit(SMALL, graph=strangers).solver_ == "gibbs"


def test_one_twisted_chain_is_run_anew(default, monkeypatch):
    run_chains, counts = _sampling._run_chains, []

    def twisting_the_first(plan, model, keys):
        first, *rest = run_chains(plan, model, keys)
        counts.append(len(keys))
        twisted = [draw._replace(embedding=np.roll(draw.embedding, 1, axis=0)) for draw in first]
        return [twisted if rest else first, *rest]

    monkeypatch.setattr(_sampling, "_run_chains", twisting_the_first)
    model = fit_small()
    assert (counts, model.embedding_draws_.shape[0], model.converged_) == ([3, 1], 3, True)
    assert min(sheet.r2(model.embedding_, default.embedding_)) > 0.95


@pytest.mark.slow
def test_the_default_ellipses_hold_the_truth_and_annealing_raises_the_elbo():
    sampled, annealed, plain = (
        calibration.trial(20, solver, "isomap", seed=0, n=150)
        for solver in ("auto", "exact", "exact, not annealed")
    )
    assert 0.99 > sampled["inside_95"] > 0.85 > 0.5 > plain["inside_95"]
    assert sampled["gamma"] == pytest.approx(calibration.GAMMA, rel=0.25)
    assert annealed["elbo"] > plain["elbo"] + 50


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The chains disagree")
def test_annealing_does_not_fold_a_roll_of_three_columns():
    roll = sheet.draw_roll(250, 1)
    graph = sheet.knn(roll.data) & ~roll.across_layers()
    model = jlpae.LLLVM(solver="gibbs", random_state=0).fit(roll.data, graph=graph)
    # Rounding alone decides the draws, and now and then twists one chain.
    chains = [sheet.r2(chain.mean(axis=0), roll.truth)[0] for chain in model.embedding_draws_]
    assert np.median(chains) > 0.98, chains


def test_the_check_finds_error_bars_that_are_too_narrow(default, monkeypatch):
    monkeypatch.setattr(_plan, "N_SWEEPS", 200)
    model = copy.copy(default)
    honest, fitted = model.check_error_bars(1), model._fitted
    shrunk = fitted.model._replace(covariance=fitted.model.covariance / 40**2)
    narrow = model._adopt(fitted._replace(model=shrunk)).check_error_bars(1)
    assert narrow.coverage < 0.5 < honest.coverage
    assert narrow.widening == pytest.approx(40 * honest.widening)


def test_the_check_does_not_blame_the_bars_for_a_graph_that_it_tears(monkeypatch):
    rows = np.column_stack([np.linspace(0, 1, 60), np.linspace(0, 1, 60) ** 2])
    chain = np.eye(60, k=1) + np.eye(60, k=-1)
    model = jlpae.LLLVM(1, solver="sparse", n_steps=5).fit(rows, graph=chain)
    known = model._fitted.model
    model._adopt(model._fitted._replace(has_error_bars=True))

    def unmoved(plan, fit):
        kept = cdist(plan.scaling.undo(plan.rows), known.rows).argmin(axis=1)
        x = centred(known.embedding[kept], fit.model.pieces)
        return fit._replace(model=fit.model._replace(embedding=x))

    def sparse_fit(plan, graph, true=_fit.variational_fit):
        return true(plan.but(solver="sparse", n_steps=1), graph)

    monkeypatch.setattr(_fit, "variational_fit", sparse_fit)
    monkeypatch.setattr(_fit, "sample_posterior", unmoved)
    assert model.check_error_bars(2) == pytest.approx((1, 0), abs=1e-6)


def test_the_draws_are_turned_onto_their_mean(default):
    for draw in default.embedding_draws_[:, ::25].reshape(-1, 30, 2):
        turn = linalg.orthogonal_procrustes(draw, default.embedding_)[0]
        np.testing.assert_allclose(turn, np.eye(2), atol=1e-4)


def test_the_auto_encoders_layout_is_a_start():
    roll = jlpae.datasets.swiss_roll(200, random_state=0)
    z = jlpae.LLLVM(init="layout", n_steps=3, random_state=0).fit_transform(roll.data)
    assert abs(np.corrcoef(z[:, 0], roll.coordinates[:, 0])[0, 1]) > 0.95
