"""A default fit flags about the share of ordinary new rows that was asked for."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.datasets import load_digits
from small import ROWS, fitted, quietly, small

import jlpae
from jlpae._lpae.methods import held_out, network

pytestmark = pytest.mark.filterwarnings("ignore:The threshold comes from")

OLD, NEW = np.split(np.random.default_rng(0).permutation(load_digits().data), [900])


def flagged(model, rows):
    return np.mean(model.score_samples(rows) < model.novelty_threshold())


@pytest.mark.parametrize("times", [1, pytest.param(5, marks=pytest.mark.slow)])
def test_anchors_flag_the_share_asked_for_however_often_each_row_occurs(times, tmp_path):
    rows = OLD.repeat(times, axis=0)
    model = jlpae.LPAE(random_state=0).fit(rows)
    assert 0.02 <= flagged(model, NEW) <= 0.09
    assert np.mean(model.score_samples(NEW) < np.quantile(model.score_samples(rows), 0.05)) > 0.15
    model.save(tmp_path / "m.jlpae")
    assert jlpae.load(tmp_path / "m.jlpae").novelty_threshold(rows) == model.novelty_threshold()


@pytest.mark.slow
def test_an_update_sets_its_thresholds_anew():
    model = jlpae.LPAE(warm_start=True, random_state=0).fit(OLD[:450]).fit(OLD)
    assert 0.02 <= flagged(model, NEW) <= 0.09


def test_the_rehearsal_leaves_the_map_alone(monkeypatch):
    expected = fitted().embedding_
    monkeypatch.setattr(held_out, "_rehearse", lambda *_: ())
    np.testing.assert_array_equal(quietly(small(), ROWS).embedding_, expected)


def test_a_network_never_trains_on_the_rows_that_it_scores_nor_on_their_replicates(monkeypatch):
    rng, seen = np.random.default_rng(0), []
    rows = rng.normal(size=(200, 8)).repeat(3, axis=0) + 0.01 * rng.normal(size=(600, 8))
    holding = network.hold_out
    monkeypatch.setattr(network, "hold_out", lambda job: seen.append(holding(job)) or seen[0])
    model = quietly(small(), rows)
    pool, held_out = seen[0]
    trained = pool.rows[pool.weights > 0]
    assert np.isin(pool.rows[pool.neighbors.indices[pool.weights > 0]], trained).all()
    assert len(held_out) >= 10
    assert set(held_out // 3).isdisjoint(trained // 3)
    assert len(trained) > 500
    expected = np.sort(model.score_samples(rows[held_out]))
    np.testing.assert_allclose(model.held_out_scores_, expected, atol=0.006)
    np.testing.assert_array_equal(model.embedding_, model.transform(rows))


def test_the_papers_recipe_has_no_threshold_and_takes_none_from_its_training_rows():
    model = quietly(small(recipe="paper", reconstruction_bound=0.9), ROWS)
    with pytest.raises(ValueError, match="new to the model"):
        model.novelty_threshold(ROWS)


def test_placing_rows_from_several_threads_leaves_the_warning_filters_alone():
    model, before = fitted(), list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(model.score_samples, [ROWS] * 200))
    assert warnings.filters == before
