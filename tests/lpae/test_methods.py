"""Which method runs, and ordinary input that must not throw it off."""

import gc
import pickle
from pathlib import Path

import numpy as np
import pytest
from oracles import normal
from sklearn.decomposition import PCA
from sklearn.manifold import trustworthiness
from sklearn.metrics import pairwise_distances
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors, kneighbors_graph
from small import ROWS, quietly, small

import jlpae
from jlpae._data.preprocessing import to_features
from jlpae._lpae.train import loop
from jlpae._math import programs

pytestmark = pytest.mark.filterwarnings("ignore:The .* constraint", "ignore:The decoder is no")


def blobs(n, d, n_classes, spread):
    y = np.arange(n) % n_classes
    return spread * normal(n_classes, d, seed=1)[y] + normal(n, d), y


X, Y = blobs(600, 50, 10, 0.5)


def fit(x, graph=None, **parameters):
    return jlpae.LPAE(random_state=0, **parameters).fit(x, graph=graph)


def accuracy(z, y):
    return cross_val_score(KNeighborsClassifier(10), z, y).mean()


def radius(z):
    return np.median(np.linalg.norm(z - np.median(z, axis=0), axis=1))


def near_copies(x, count):
    return x.repeat(count, axis=0) + 0.01 * normal(len(x) * count, x.shape[1], seed=2)


def unit(x, z):
    lengths, ends = NearestNeighbors(n_neighbors=10).fit(x).kneighbors()
    return np.median(np.linalg.norm(z[ends] - z[:, None], axis=2) / lengths)


@pytest.fixture(scope="module")
def plain():
    return fit(X)


@pytest.mark.parametrize(
    ("rows", "parameters", "kind"),
    [
        (X, {"neighbor_emphasis": 0}, "anchors"),
        (X, {"neighbor_emphasis": 0.3}, "anchors"),
        (X, {"encoder": "network", "n_components": 4}, "network"),
        (X[:, :2], {}, "network"),
        (X[:, :2], {"encoder": "anchors"}, "anchors"),
        (near_copies(X[:200], 3), {}, "anchors"),
        (np.vstack([X, near_copies(X[:10], 5)]), {}, "anchors"),
    ],
)
def test_the_data_or_the_encoder_chooses_the_method(rows, parameters, kind):
    assert fit(rows, n_steps=20, **parameters).encoder_kind_ == kind


def test_what_anchors_cannot_use_is_named():
    with pytest.warns(jlpae.FitWarning, match="pass encoder='network'"):
        fit(X, n_steps=20, settings=jlpae.Settings(encoder_hidden=(8,)))
    for parameters in ({"recipe": "paper"}, {"graph": None}, {"decoder": jlpae.MLP((), 50)}):
        with pytest.raises(ValueError, match="encoder='anchors' follows a layout"):
            jlpae.LPAE(encoder="anchors", **parameters).fit(X)
    with pytest.raises(ValueError, match="'pca', 'isomap'"):
        fit(X, init="spectral")


def test_many_copies_of_one_row_do_not_spoil_the_map(plain):
    model = fit(np.vstack([X, X[:1].repeat(5400, axis=0)]))
    assert model.encoder_kind_ == "anchors"
    assert accuracy(model.transform(X), Y) > accuracy(plain.embedding_, Y) - 0.08  # seeds differ


def test_the_rows_own_graph_gives_the_default_fit_and_is_left_alone(plain):
    graph = kneighbors_graph(X, 15, mode="distance")
    before, model = graph.indices.copy(), fit(X, graph)
    np.testing.assert_array_equal(graph.indices, before)
    assert model.encoder_kind_ == "anchors"
    assert accuracy(model.embedding_, Y) > accuracy(plain.embedding_, Y) - 0.08  # seeds differ


def test_no_anchor_is_one_row_in_effect():
    fitted = fit(np.vstack([X, near_copies(X[:4], 3)]), n_steps=20)._fitted
    centres = np.asarray(fitted.params["encoder"]["centres"])
    gaps = pairwise_distances(to_features(fitted.preprocessing, X), centres).min(axis=1)
    assert gaps.min() > 0.3 * np.median(gaps)


def test_new_rows_fill_their_cluster():
    x, y = blobs(1200, 50, 3, 3)
    model = fit(x[:600])
    old, new = model.embedding_, model.transform(x[600:])
    assert min(radius(new[y[600:] == c]) / radius(old[y[:600] == c]) for c in range(3)) > 0.7


def test_the_embedding_is_that_of_the_rows_at_the_fit(monkeypatch):
    monkeypatch.setattr("jlpae._lpae.prepare.pool.POOL_ROWS", 550)
    x = X.copy()
    model = fit(x, n_steps=20)
    x[1:4] += 10
    np.testing.assert_array_equal(model.embedding_, model.transform(X))


@pytest.mark.slow
def test_a_wider_blob_is_drawn_as_much_wider():
    z = fit(np.vstack([normal(400, 20), 30 + 5 * normal(400, 20, seed=1)])).embedding_
    assert 3.5 < radius(z[400:]) / radius(z[:400]) < 7.5


@pytest.mark.slow
def test_sets_with_few_members_stay_in_their_class():
    rng, y = np.random.default_rng(0), np.arange(600) % 20
    usual, has_few = rng.random((20, 1000)) < 0.1, rng.random((600, 1)) < 0.3
    x = rng.random((600, 1000)) < np.where(has_few, 0.1, 0.7) * np.where(usual[y], 1, 0.02)
    assert accuracy(fit(x.astype(float), metric="jaccard").embedding_, y) > 0.97


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["cosine", "correlation", "manhattan", "jaccard", "hamming"])
def test_a_named_metric_keeps_its_own_neighbours(metric):
    x = jlpae.datasets.digits().data.reshape(-1, 64)[:700]
    if metric in ("jaccard", "hamming"):
        x = x > x.mean()
    elif metric != "manhattan":  # Euclidean distances would be misled by these
        x = x * np.exp(normal(700, 1)) + (metric == "correlation") * 30 * x.std() * normal(700, 1)
    z = fit(x.astype(float), metric=metric).embedding_
    assert trustworthiness(pairwise_distances(x, metric=metric), z, metric="precomputed") > 0.975


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"n_components": 8, "encoder": "network", "n_steps": 500}])
def test_an_update_of_wide_rows_parts_topics_off_the_old_axes(options):
    x, y = blobs(1500, 1500, 20, 0.4)
    model = fit(x[y < 14], warm_start=True, **options)
    before, z = model.embedding_, model.fit(x).embedding_
    assert accuracy(z[y >= 14], y[y >= 14]) > 0.95
    assert np.corrcoef(before.ravel(), z[y < 14].ravel())[0, 1] > 0.9


@pytest.mark.slow
def test_ten_updates_keep_the_map_in_the_datas_units():
    x = jlpae.datasets.digits().data.reshape(-1, 64)
    model = fit(x[:520], warm_start=True)
    for n in range(570, 1021, 50):
        model.fit(x[:n])
    assert unit(x[:1020], model.embedding_) == pytest.approx(1, abs=0.1)
    assert trustworthiness(x[:1020], model.embedding_) > 0.98


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="counts Linux's memory maps")
def test_what_is_kept_of_compiled_programs_has_a_bound():
    add_up = programs.program(lambda x: (x**2).sum(axis=0))

    def maps_after(widths):
        for width in widths:
            assert add_up(np.ones((3, width))).tolist() == [3] * width
        gc.collect()
        return len(Path("/proc/self/maps").read_text().splitlines())

    first, full, later = (maps_after(range(*ends)) for ends in [(2, 3), (3, 10), (10, 31)])
    assert later - full < (full - first) / 2


def test_a_thin_graph_gets_a_network():
    graph = kneighbors_graph(X, 1, mode="distance")
    model = quietly(small(encoder=None, n_steps=20), X, graph=graph)
    assert model.encoder_kind_ == "network"


def test_a_label_counts_on_whichever_copy_it_stands():
    sides = (X[:, 0] > 0).astype(int)
    model = jlpae.LPAE(label_weight=0.5, n_steps=150, random_state=0)
    z = model.fit_transform(np.vstack([X, X]), np.r_[np.full(600, -1), sides])
    assert accuracy(z[:600], sides) > 0.85


def test_labels_give_an_emphasis_to_the_update_of_a_network_that_had_none():
    model = small(neighbor_emphasis=0, warm_start=True).fit(ROWS)
    model.set_params(neighbor_emphasis="auto", label_weight=0.5).fit(ROWS, ROWS[:, 0] > 0)
    assert model.neighbor_emphasis_ == 0.75


def test_a_fit_cut_in_its_first_round_resumes_with_its_bounds_and_its_copies(tmp_path, monkeypatch):
    def interrupted(problem, *others):
        if problem.constraints["reconstruction"].bound > 0:  # the pilot is over
            raise KeyboardInterrupt
        return run_round(problem, *others)

    rows, run_round = np.vstack([ROWS, ROWS[:40]]), loop.run_round
    options = {"graph": "vr", "prior": "normal"}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "run_round", interrupted)
        small(**options).fit(rows, checkpoint_dir=tmp_path)
    resumed, unbroken = (
        small(**options).fit(rows, checkpoint_dir=tmp_path),
        small(**options).fit(rows),
    )
    assert resumed.constraints_ == unbroken.constraints_


def test_settings_with_numpys_numbers_survive_a_pickle():
    model = jlpae.LPAE(settings=jlpae.Settings(n_pseudo_inputs=np.int64(64)))
    assert pickle.loads(pickle.dumps(model)).settings == model.settings


@pytest.mark.slow
def test_counts_with_few_true_axes_are_not_drowned_in_the_others():
    rng, y = np.random.default_rng(0), np.arange(600) % 5
    rates = np.exp(rng.normal(-1.5, 2, 500) + 0.3 * rng.normal(size=(5, 500)))[y]
    counts = rng.poisson(rates * rng.lognormal(0, 0.5, (600, 1)) * rng.gamma(2, 0.5, (600, 500)))
    model = fit(counts, normalize_counts=True, n_steps=150)
    assert model._fitted.architecture.n_encoded_axes == 16
    assert accuracy(model.embedding_, y) > 0.7


def test_anchors_with_no_emphasis_still_keep_neighbours_better_than_pca():
    x = PCA(50).fit_transform(jlpae.datasets.digits().data.reshape(-1, 64)[:600])
    z = fit(x, neighbor_emphasis=0).embedding_
    assert trustworthiness(x, z) > trustworthiness(x, x[:, :2]) + 0.04
