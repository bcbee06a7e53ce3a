import tracemalloc

import numpy as np
import oracles
import pytest
from oracles import normal, wrapped
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.stats import rankdata
from sklearn.manifold import trustworthiness
from sklearn.metrics import roc_auc_score

from jlpae import metrics

X = normal(60, 20)
Z = X[:, :2] + 0.3 * X[:, 2:4]


@pytest.fixture(autouse=True)
def several_blocks(monkeypatch):
    monkeypatch.setattr("jlpae.metrics._distances._BLOCK_ENTRIES", 1000)


@pytest.mark.parametrize(
    ("x", "z"),
    [
        (X, Z),
        (X[:, :5], Z),
        (X.reshape(60, 5, 4).astype(float) + 1e6, Z),
        (X[np.arange(60) % 13], Z[np.arange(60) % 13]),
        (X > 0, Z.round()),
    ],
    ids=["wide", "narrow", "shifted images", "copies", "ties"],
)
def test_all_figures_equal_the_definitions(x, z):
    assert metrics.evaluate(x, z) == pytest.approx(oracles.scores(x, z), abs=1e-6)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", wrapped])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
def test_trustworthiness_equals_scikit_learns(metric, container):
    found = metrics.evaluate(container(X), Z, n_neighbors=5, metric=metric)["trustworthiness"]
    assert found == pytest.approx(trustworthiness(X, Z, n_neighbors=5, metric=metric))


def test_scale_does_not_matter():
    tiny = metrics.evaluate(X.astype(float) * 1e-30, Z.astype(float) * 1e-30)
    assert tiny == pytest.approx(metrics.evaluate(X, Z), abs=1e-4)


def test_memory_is_far_from_quadratic(monkeypatch):
    monkeypatch.setattr(metrics._scores, "_GLOBAL_ROWS", 200)
    x = normal(2000, 3)
    tracemalloc.start()
    found = metrics.evaluate(x, x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000**2 * 2
    assert found["global"] == pytest.approx(1)


def test_distortion_finds_the_row_that_was_moved():
    x = np.arange(40.0)[:, None] ** 1.01
    z = x.copy()
    z[5] = 30.4
    stretch, false_neighbors = metrics.distortion(x, z, n_neighbors=2)
    trust = 1 - false_neighbors
    assert (stretch.argmax(), trust.argmin()) == (5, 5)
    assert (stretch[10:25] == 1).all()
    assert (trust[10:25] == 1).all()


def trust_by_definition(x, z, k, metric):
    n, places = len(z), np.arange(1, k + 1)
    own = np.diag(np.full(n, np.inf))
    ranks = rankdata(cdist(x, x, metric) + own, axis=1)
    ranks = np.take_along_axis(ranks, np.argsort(cdist(z, z) + own, axis=1)[:, :k], 1)
    worst = sum(max(np.log((n - 1) / i), np.log(i)) for i in places)
    return 1 - np.abs(np.log(ranks) - np.log(places)).sum(axis=1) / worst


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
def test_trust_equals_its_definition(metric, container):
    found = metrics.trust(container(X), Z, metric=metric)
    np.testing.assert_allclose(found, trust_by_definition(X, Z, 9, metric))
    assert 0 < found.min() < found.max() < 1


def test_trust_of_many_rows_compares_few_pairs_and_still_finds_swapped_rows(monkeypatch):
    monkeypatch.setattr(metrics._scores, "_TRUST_PAIRS", 1)
    monkeypatch.setattr(metrics._scores, "_LEAST_GROUP", 200)
    groups = metrics._scores.trust_groups(1100)
    assert sorted(np.concatenate(groups)) == list(range(1100))
    assert max(map(len, groups)) <= 200
    x = normal(1100, 3) * [1, 1, 0.2]
    z = x[:, :2].copy()
    z[:50] = z[:50][::-1].copy()
    found = metrics.trust(x, z)
    np.testing.assert_allclose(
        found[groups[1]], trust_by_definition(x[groups[1]], z[groups[1]], 9, "euclidean")
    )
    assert roc_auc_score(np.arange(1100) >= 50, found) > 0.95


@pytest.mark.parametrize(
    ("x", "z", "message"),
    [
        (X[:50], Z, "50 rows, but z has 60"),
        (X[:15], Z[:15], "at least 19 rows"),
        (X, Z * np.nan, "z holds NaN"),
        (X[:0], Z[:0], "shapes"),
    ],
)
def test_mistakes_are_named(x, z, message):
    with pytest.raises(ValueError, match=message):
        metrics.evaluate(x, z)
