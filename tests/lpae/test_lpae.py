import subprocess
import sys

import jax
import numpy as np
import oracles
import pandas as pd
import pytest
from scipy.sparse.csgraph import shortest_path
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from small import ROWS, fitted, quietly, small

import jlpae

pytestmark = pytest.mark.filterwarnings("ignore:The .* constraint")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jlpae.FitWarning")
@parametrize_with_checks([small(n_steps=5, batch_size="auto")])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_pipelines_pandas_and_feature_names(tmp_path):
    table = pd.DataFrame(ROWS, columns=list("abcdefgh"), index=range(500, 700))
    pipeline = make_pipeline(StandardScaler(), small()).set_output(transform="pandas")
    z = pipeline.fit_transform(table)
    assert (list(z.columns), z.index[0]) == (["lpae0", "lpae1"], 500)
    np.testing.assert_allclose(z, fitted(standardize=True).transform(ROWS), atol=1e-2)
    pipeline[-1].save(tmp_path / "m.jlpae")
    with pytest.raises(ValueError, match="same order"):
        jlpae.load(tmp_path / "m.jlpae").transform(table.iloc[:, ::-1])


def test_grid_search_prefers_the_map_with_more_room():
    search = GridSearchCV(small(), {"n_components": [1, 2]}, cv=[(np.arange(200),) * 2])
    assert search.fit(ROWS).best_params_ == {"n_components": 2}


def test_a_rows_coordinates_do_not_depend_on_its_company():
    model = fitted()
    z = model.transform(ROWS)
    np.testing.assert_array_equal(model.transform(ROWS[::-1])[::-1], z)
    np.testing.assert_array_equal(model.transform(ROWS[150:151]), z[150:151])
    np.testing.assert_array_equal(small().fit_transform(ROWS), z)
    assert not np.allclose(small(random_state=1).fit_transform(ROWS), z)


def test_inference_compiles_nothing_for_new_row_counts(caplog):
    model = fitted()
    model.score_samples(ROWS)
    with jax.log_compiles():
        for n in (1, 7, 257, 1000):
            assert model.score_samples(np.resize(ROWS, (n, 8))).shape == (n,)
        assert not caplog.records
        jax.jit(lambda x: x + 1)(1)
    assert caplog.records


def test_global_random_state_is_left_alone():
    before = np.random.get_state()[1:3]
    small(random_state=None).fit(ROWS)
    np.testing.assert_equal(np.random.get_state()[1:3], before)


def test_import_is_lazy_and_silent():
    code = "import sys, jlpae; sys.exit('jax' in sys.modules or 'numpy' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True)
    assert done.stdout == done.stderr == b""
    assert all(hasattr(jlpae, name) for name in jlpae.__all__)


@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"metric": "cosine"}])
def test_the_map_is_in_the_units_of_the_datas_distances(options):
    model = fitted(**options)
    x = ROWS / ROWS.std(0) if "standardize" in options else ROWS
    d_x = oracles.distances(x, options.get("metric", "euclidean"))
    near = np.arange(200)[:, None], np.argsort(d_x)[:, 1:11]
    ratios = oracles.distances(model.transform(ROWS))[near] / d_x[near]
    assert np.median(ratios) == pytest.approx(1, abs=0.01)


def test_cosine_ignores_the_length_of_a_row():
    model = fitted(metric="cosine")
    scaled = ROWS * np.logspace(-3, 3, 200)[:, None]
    np.testing.assert_allclose(model.transform(scaled), model.transform(ROWS), atol=1e-6)
    assert np.isfinite(model.transform(np.zeros((1, 8)))).all()


@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"metric": "cosine"}])
def test_the_pure_functions_equal_the_methods_and_have_gradients(options):
    model = fitted(**options)
    encode, decode, log_density = model.functions()
    z = model.transform(ROWS)
    np.testing.assert_allclose(jax.jit(encode)(ROWS), z, atol=1e-4)
    np.testing.assert_allclose(jax.jit(decode)(z), model.inverse_transform(z), atol=1e-4)
    np.testing.assert_allclose(jax.jit(log_density)(z), model.latent_log_density(z), atol=1e-3)
    slope = jax.jit(jax.grad(lambda x: encode(x).sum()))(ROWS[:1])[0]
    ahead, behind = (model.transform(ROWS[:1] + sign * 0.01 * np.eye(8)) for sign in (1, -1))
    np.testing.assert_allclose(slope, (ahead - behind).sum(1) / 0.02, atol=2e-3)


@pytest.mark.parametrize("options", [{}, {"graph": "vr", "prior": "normal"}])
def test_latent_density_integrates_to_1_in_the_maps_units(options):
    model = fitted(**options)
    axis = np.linspace(-6, 6, 101) * model.transform(ROWS).std()
    density = np.exp(model.latent_log_density(np.dstack(np.meshgrid(axis, axis)).reshape(-1, 2)))
    assert density.sum() * (axis[1] - axis[0]) ** 2 == pytest.approx(1, abs=0.02)


def test_evaluate_reports_the_metrics_and_the_error():
    model = fitted()
    z = model.transform(ROWS)
    error = ((model.inverse_transform(z) - ROWS) ** 2).mean()
    expected = {"reconstruction": error / ROWS.var(0).mean(), "n_rows": 200}
    assert model.evaluate(ROWS) == pytest.approx(jlpae.metrics.evaluate(ROWS, z) | expected)
    assert model.noise_variance_ == pytest.approx(error, rel=0.2)
    np.testing.assert_allclose(model.mean_, ROWS.mean(0))
    np.testing.assert_allclose(model.distortion(ROWS), jlpae.metrics.distortion(ROWS, z))


def test_draws_from_the_posterior_spread_around_a_deterministic_map():
    model = fitted(graph="vr", prior="normal")
    z, std = model.transform(ROWS), model.posterior_std(ROWS)
    draws = np.random.default_rng(1).normal(z, std, (20, *z.shape))
    recalls = [jlpae.metrics.evaluate(ROWS, draw)["recall"] for draw in draws]
    mean, spread = model.evaluate_draws(ROWS, 20)["recall"]
    assert mean == pytest.approx(np.mean(recalls), abs=2 * spread)
    assert spread == pytest.approx(np.std(recalls), rel=0.7)
    assert len(np.unique(model.sample(300, 0), axis=0)) == 300
    assert not np.allclose(model.sample(3, 0), model.sample(3, 1))
    latents = model.sample(3, 0, latent=True)
    np.testing.assert_allclose(model.inverse_transform(latents), model.sample(3, 0), atol=1e-5)


def test_interpolation_takes_the_shortest_path_and_the_shortest_bridge():
    model = fitted()
    z = model.transform(ROWS)
    d = oracles.distances(z)
    lengths = shortest_path(d * oracles.cknn(d), indices=0)
    end = int(np.where(np.isfinite(lengths), lengths, 0).argmax())
    rows, latents, path = model.interpolate(ROWS, 0, end, n_points=7)
    assert d[path[:-1], path[1:]].sum() == pytest.approx(lengths[end])
    np.testing.assert_allclose(latents[[0, -1]], z[[0, end]])
    np.testing.assert_array_equal(rows, model.inverse_transform(latents))
    apart = np.vstack([ROWS[:30], ROWS[:30] + 50 * (ROWS[0] - ROWS[end])])
    with pytest.raises(ValueError, match=r"No path.*straight=True"):
        model.interpolate(apart, 0, 59, cross_gaps=False)
    with pytest.warns(jlpae.FitWarning, match="rows 0 and 59 crosses 1 gap"):
        path = model.interpolate(apart, 0, 59).path
    d = oracles.distances(model.transform(apart))
    assert d[path[:-1], path[1:]].max() == d[:30, 30:].min()
    line = model.interpolate(apart, 0, 59, n_points=3, straight=True).latents
    np.testing.assert_allclose(line[1], model.transform(apart[[0, 59]]).mean(0))


def test_novel_rows_score_low_and_the_threshold_gives_its_rate():
    model = fitted()
    scores = model.score_samples(ROWS)
    threshold = model.novelty_threshold(ROWS[:199], false_alarm_rate=0.1)
    assert threshold == pytest.approx(np.sort(scores[:199])[19])
    assert (model.score_samples(ROWS[:20] + 3 * oracles.normal(20, 8)) < threshold).all()
    # Far out on the map, even a row that the decoder itself made is novel.
    assert model.score_samples(model.inverse_transform([[20.0, 20.0]])) < threshold
    with pytest.raises(ValueError, match="at least 999 rows"):
        model.novelty_threshold(ROWS, false_alarm_rate=0.001)


def test_a_bound_out_of_reach_warns_and_raises_its_multiplier():
    with pytest.warns(jlpae.FitWarning, match="never met.*Raise reconstruction_bound"):
        model = small(reconstruction_bound=0.01).fit(ROWS)
    assert model.constraints_["reconstruction"][1:] == (0.01, False)
    assert model.history_["reconstruction_multiplier"][-1] > 10
    assert model.evaluate(ROWS)["reconstruction"] < fitted().evaluate(ROWS)["reconstruction"]


def test_callbacks_see_the_history_and_can_stop_the_fit(capsys):
    seen = []
    model = quietly(small(verbose=True), ROWS, callbacks=[seen.append, lambda record: True])
    assert model.stop_reason_ == "callback"
    assert seen == [{name: values[0] for name, values in fitted().history_.items()}]
    shown = capsys.readouterr()
    assert (shown.out, "50/100" in shown.err) == ("", True)
