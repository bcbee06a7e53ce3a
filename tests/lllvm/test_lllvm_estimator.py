"""The estimator's contract. Most cases use the sparse solver, which needs no compilation."""

import pickle
import subprocess
import sys

import anndata
import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.manifold import trustworthiness
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import jlpae
from experiments.lllvm.sheet import draw_roll, knn, r2
from jlpae.lllvm import Settings, _plan, _variational, variational_covariance

ROLL = jlpae.datasets.swiss_roll(120, random_state=0)
X = ROLL.data.astype(float)
RNG = np.random.default_rng(0)
quietly = pytest.mark.filterwarnings("ignore::jlpae.FitWarning")


def quick(**parameters):
    return jlpae.LLLVM(**{"solver": "sparse", "n_steps": 3, **parameters})


@pytest.fixture(scope="module")
def fitted():
    return quick().fit(X)


@quietly
@parametrize_with_checks([quick(n_steps=1)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_pipelines_search_pandas_and_pickle():
    frame = pd.DataFrame(X, columns=list("abc"), index=np.arange(120) + 7)
    model = quick(settings=Settings(alpha=0.01)).set_output(transform="pandas")
    table = model.fit_transform(frame)
    assert list(table) == ["lllvm0", "lllvm1"]
    assert table.index.equals(frame.index)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(model)).transform(frame), table)
    pd.testing.assert_frame_equal(clone(model).fit_transform(frame), table)
    with pytest.raises(ValueError, match="feature names"):
        model.transform(frame[["b", "a", "c"]])
    pipeline = make_pipeline(PCA(), quick(), KNeighborsRegressor())
    search = GridSearchCV(pipeline, {"lllvm__n_neighbors": [8, 10]}, cv=2)
    assert search.fit(X, ROLL.coordinates[:, 0]).best_score_ > 0.9


def test_the_score_is_the_mean_of_trustworthiness_and_continuity(fitted):
    new = X + np.random.default_rng(1).normal(size=X.shape)
    z = fitted.transform(new)
    both = trustworthiness(new, z, n_neighbors=9), trustworthiness(z, new, n_neighbors=9)
    assert fitted.score(new) == pytest.approx(np.mean(both), abs=1e-4)


def test_a_row_does_not_depend_on_its_companions(fitted):
    new = np.vstack([X[:5], X[:20] + RNG.normal(size=(20, 3)), [[1e9, 0, 0]]])
    for method in (fitted.transform, fitted.score_samples):
        alone = np.concatenate([method(row[None]) for row in new])
        np.testing.assert_allclose(method(new), alone, rtol=1e-12)


def test_training_rows_get_their_own_coordinates_even_after_rounding(fitted):
    np.testing.assert_array_equal(fitted.transform(X), fitted.embedding_)
    np.testing.assert_array_equal(fitted.transform(X * (1 + 1e-7)), fitted.embedding_)
    np.testing.assert_array_equal(quick().fit_transform(X), fitted.embedding_)


@pytest.mark.parametrize(("scale", "offset"), [(1e-30, 0), (1e30, 0), (1, 1e9)])
def test_the_map_follows_the_units_of_the_data(fitted, scale, offset):
    model = quick().fit(X * scale + offset)
    np.testing.assert_allclose(model.embedding_ / scale, fitted.embedding_, atol=1e-4)
    covariance = variational_covariance(model) / scale**2
    np.testing.assert_allclose(covariance, variational_covariance(fitted), atol=1e-5)
    np.testing.assert_allclose(model.local_maps_, fitted.local_maps_, atol=1e-4)
    i, j = model.graph_.nonzero()
    lengths = [np.linalg.norm(a[i] - a[j], axis=1).mean() for a in (model.embedding_ / scale, X)]
    assert lengths[0] == pytest.approx(lengths[1])


def test_standardize_undoes_the_units_of_each_column():
    scales = np.array([1e-200, 1, 1e200])
    one, other = (quick(standardize=True).fit(rows) for rows in (X, X * scales))
    np.testing.assert_allclose(one.embedding_, other.embedding_, atol=1e-6)
    plain = quick().fit((X - X.mean(axis=0)) / X.std(axis=0))
    np.testing.assert_allclose(one.embedding_, plain.embedding_, atol=1e-6)
    np.testing.assert_allclose(one.sample(3, 0), other.sample(3, 0) / scales, atol=1e-6)


def test_named_columns_on_unlike_scales_are_standardized_and_a_plain_array_is_not(fitted):
    rows = X * [1000, 1, 1]
    model = quick().fit(pd.DataFrame(rows, columns=["income", "age", "height"]))
    plain = quick().fit((X - X.mean(axis=0)) / X.std(axis=0))
    np.testing.assert_allclose(model.embedding_, plain.embedding_, atol=1e-6)
    assert (model.standardize_, quick().fit(rows).standardize_) == (True, False)
    coordinates = quick().fit(pd.DataFrame(X, columns=list("xyz")))
    np.testing.assert_array_equal(coordinates.embedding_, fitted.embedding_)


def test_raw_counts_of_cells_are_normalised_also_after_loading(tmp_path):
    rng = np.random.default_rng(0)
    rates = np.exp(rng.normal(size=(60, 2)) @ rng.normal(0, 0.5, (2, 30)))
    counts = rng.poisson(rates * rng.lognormal(1, 0.5, (60, 1))).astype(float)
    logs = np.log1p(1e4 * counts / counts.sum(axis=1, keepdims=True))
    quick().fit(anndata.AnnData(counts)).save(tmp_path / "m.jlpae")
    model, by_hand = jlpae.load(tmp_path / "m.jlpae"), quick().fit(logs)
    assert (model.normalize_counts_, model.standardize_) == (True, False)
    deeper = model.transform(anndata.AnnData(3 * counts))
    np.testing.assert_allclose(deeper, by_hand.embedding_, atol=1e-6)
    decoded = np.expm1(by_hand.inverse_transform(deeper).clip(0))
    np.testing.assert_allclose(model.inverse_transform(deeper), decoded, rtol=1e-4, atol=1e-4)
    with pytest.raises(ValueError, match="needs raw counts"):
        model.transform(anndata.AnnData(-counts))


AWKWARD = {
    "100 copies": np.vstack([X, np.tile(X[3], (100, 1))]),
    "7 distinct": X[np.arange(70) % 7],
    "2 distinct": X[np.arange(10) % 2],
    "constant column": np.column_stack([X, np.full(120, 0.1)]),
    "far outlier": np.vstack([X, [[1e12, 0, 0]]]),
    "ten rows": X[:10],
    "wide": RNG.normal(size=(12, 500)),
    "one column": X[:, :1],
    "float16": X.astype(np.float16),
    "int8": (10 * X).astype(np.int8),
    "bool": RNG.uniform(size=(60, 8)) < 0.5,
    "list": X.tolist(),
    "fortran": np.asfortranarray(X),
    "sparse": sparse.csc_matrix(X),
    "images": RNG.uniform(size=(30, 4, 5)),
}


@quietly
@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_data_gives_finite_results(name):
    rows = AWKWARD[name]
    model = quick(standardize=name == "constant column").fit(rows)
    np.testing.assert_array_equal(model.transform(rows), model.embedding_)
    decoded = model.inverse_transform(model.embedding_)
    assert decoded.shape == np.shape(rows)
    results = decoded, model.embedding_, model.score_samples(rows), model.sample(3, 0)
    assert all(np.isfinite(result).all() for result in results)


def test_copies_of_a_row_change_nothing(fitted):
    model = quick().fit(AWKWARD["100 copies"])
    np.testing.assert_allclose(
        model.embedding_, fitted.embedding_[np.r_[:120, [3] * 100]], atol=1e-7
    )
    again = quick().fit(AWKWARD["100 copies"], graph=model.graph_)
    assert again.elbo_ == model.elbo_ == pytest.approx(fitted.elbo_)


@pytest.mark.parametrize("times", [1, 3])
def test_the_training_rows_scores_set_a_threshold_for_new_rows(times):
    rng = np.random.default_rng(0)
    rows = rng.normal(np.sin(rng.uniform(-1, 1, (1150, 2)) @ rng.normal(size=(2, 20))), 0.3)
    training = rng.normal(rows[:150].repeat(times, axis=0), 0.01)
    model = quick(n_neighbors=9 * times).fit(training)
    threshold = np.quantile(model.score_samples(training), 0.05)
    assert 0.02 < np.mean(model.score_samples(rows[150:]) < threshold) < 0.09


def test_inputs_and_global_state_are_left_alone(capsys):
    rows, graph, start = X.copy(), knn(X).astype(float), ROLL.coordinates.copy()
    for array in (rows, graph, start):
        array.flags.writeable = False
    before = np.random.get_state()[1].copy()
    quick(init=start).fit(rows, graph=graph).sample(2)
    quick(init="random").fit(rows)
    np.testing.assert_array_equal(np.random.get_state()[1], before)
    assert not jax.config.jax_enable_x64
    assert capsys.readouterr() == ("", "")


@quietly
def test_one_seed_gives_one_result_in_two_processes():
    code = (
        "import jlpae; x = jlpae.datasets.swiss_roll(120, random_state=0).data;"
        "m = jlpae.LLLVM(solver='sparse', n_steps=3, init='random', random_state=4).fit(x);"
        "print(repr(m.elbo_))"
    )
    other = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert float(other.stdout) == quick(init="random", random_state=4).fit(X).elbo_
    assert float(other.stdout) != quick(init="random", random_state=5).fit(X).elbo_


@pytest.mark.parametrize(("init", "n"), [("spectral", 200), ("spectral", 1100), ("isomap", 1100)])
def test_each_start_unrolls(init, n):
    roll = jlpae.datasets.swiss_roll(n, random_state=1)
    assert r2(quick(init=init).fit_transform(roll.data), roll.coordinates)[0] > 0.97


def test_the_progress_bar_goes_to_standard_error(capsys):
    quick(verbose=True).fit(X)
    out, err = capsys.readouterr()
    assert not out
    assert "3/3" in err
    assert "ELBO" in err


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("n_components", 0), ("n_components", 2.0), ("n_neighbors", "9"), ("graph", "vr")],
        *[("graph", np.eye(120)), ("learn_graph", "yes"), ("init", "pca"), ("init", None)],
        *[("init", np.ones((3, 2))), ("init", np.ones((120, 2))), ("init", X[:, :2] * np.nan)],
        *[("solver", "dense"), ("n_steps", 0), ("n_steps", "many"), ("standardize", "no")],
        *[("settings", {}), ("verbose", "loud"), ("random_state", "seed"), ("normalize_counts", 1)],
    ],
)
def test_a_wrong_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        quick(**{name: value}).fit(X)


@pytest.mark.parametrize("name", ["data_scale", "alpha", "epsilon", "learn_alpha"])
def test_a_wrong_setting_is_named(name):
    with pytest.raises(ValueError, match=name):
        Settings(**{name: -1})


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (np.ones((20, 3)), "All 20 rows of X are equal"),
        (X[:1], "at least 4 rows"),
        (np.where(X[4, 1] == X, np.nan, X), "NaN in row 4, column 1"),
        (X * 1e200, "Rescale"),
    ],
)
def test_unusable_data_is_refused(rows, message):
    with pytest.raises(ValueError, match=message):
        quick().fit(rows)


def test_more_neighbours_than_rows_warns():
    with pytest.warns(jlpae.FitWarning) as caught:
        assert quick(n_neighbors=50).fit(X[:12]).graph_.nnz == 12 * 11
    assert "using 11 neighbours" in str(caught[0].message)


@pytest.mark.parametrize("wild", [[[99999, 0, 0]], [[99999, 0, 0], [0, 0, -1e7]]])
def test_wild_rows_leave_the_others_layout_as_it_is(fitted, wild):
    with pytest.warns(jlpae.FitWarning, match="Row 120 .* no neighbours near it"):
        model = quick().fit(np.vstack([X, wild]))
    tame = model.embedding_[:120]
    np.testing.assert_allclose(tame - tame.mean(axis=0), fitted.embedding_, atol=0.01)
    assert np.linalg.norm(model.embedding_[120] - tame[0]) == pytest.approx(99999, rel=1e-3)
    assert np.isnan(variational_covariance(model)[120:]).all()


def test_a_wild_edge_of_ones_own_graph_is_kept_and_named():
    rows = AWKWARD["far outlier"]
    with pytest.warns(jlpae.FitWarning) as caught:
        assert quick().fit(rows, graph=knn(rows)).graph_[[120]].nnz == 9
    assert "and 120 (counting from 0), which lie far further" in str(caught[0].message)


def test_a_collapse_is_named_and_stays_finite():
    with pytest.warns(jlpae.FitWarning, match="collapsed to zero.*data_scale=20"):
        model = quick(n_steps=10, settings=Settings(data_scale=100)).fit(X)
    assert np.isfinite(model.transform(X + 0.1)).all()
    assert np.isfinite(model.inverse_transform(np.ones((1, 2)))).all()


def test_a_collapse_at_the_default_scale_is_fitted_again():
    rows = draw_roll(60, 0).data
    with pytest.warns(jlpae.FitWarning, match="fitted again") as caught:
        model = quick(n_steps=50).fit(rows)
    assert len(caught) == 1
    assert model.data_scale_ == 0.2


def test_a_comparison_that_collapses_at_the_default_scale_is_made_again():
    assert not quick(n_steps=50).compare_graphs(draw_roll(60, 0).data, [9])["collapsed"].any()


def test_a_failed_factorisation_is_named():
    with pytest.raises(np.linalg.LinAlgError, match=r"Cholesky.*data_scale=1e-200"):
        quick(settings=Settings(data_scale=1e-200)).fit(X)


def test_automatic_steps_warn_when_they_run_out(monkeypatch):
    monkeypatch.setattr(_variational, "MAX_STEPS", 3)
    with pytest.warns(jlpae.FitWarning, match="not converged"):
        assert not quick(n_steps="auto").fit(X).converged_


def test_size_chooses_the_solver_and_too_much_is_refused(monkeypatch):
    for n, solver in [(1000, "exact"), (1001, "sparse")]:
        rows = RNG.normal(size=(n, 3))
        assert _plan.Plan(jlpae.LLLVM(), rows).solver == solver
    with pytest.raises(ValueError, match=r"limit here is .* GB.*solver='sparse'"):
        jlpae.LLLVM(solver="exact").fit(RNG.normal(size=(100_000, 2)))
    with pytest.raises(ValueError, match="cannot learn α"):
        quick(settings=Settings(learn_alpha=True)).fit(X)
    monkeypatch.setattr(_plan, "memory_limit", lambda: 1e5)
    with pytest.raises(ValueError, match=r"sparse solver on 120 rows.*LPAE"):
        quick().fit(X)
