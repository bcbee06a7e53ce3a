"""Fits that follow a layout: their promises, labels, starts, updates and rare populations."""

import functools
import pickle

import numpy as np
import pytest
from oracles import normal
from scipy import sparse
from sklearn.neighbors import kneighbors_graph

import jlpae
from jlpae._lpae.methods import laying_out
from jlpae._lpae.prepare import pool
from jlpae._lpae.prepare.task import Task
from jlpae.metrics import label_accuracy

pytestmark = pytest.mark.filterwarnings("ignore:The .* constraint")

CLASSES = np.arange(480) % 4
X = normal(480, 12) + 8 * np.eye(12)[CLASSES]


def default(**parameters):
    return jlpae.LPAE(**{"n_steps": 150, "random_state": 0, **parameters})


@functools.cache
def fitted():
    return default().fit(X)


def test_clusters_get_anchors_and_a_rows_place_is_its_own():
    model, z = fitted(), fitted().transform(X)
    assert (model.encoder_kind_, label_accuracy(z, CLASSES)) == ("anchors", 1)
    np.testing.assert_array_equal(model.embedding_, z)
    np.testing.assert_allclose(model.transform(X[7:8]), z[7:8], atol=1e-5)
    np.testing.assert_array_equal(default().fit_transform(X), z)
    from_sparse = default().fit_transform(sparse.csr_array(X))
    assert label_accuracy(from_sparse, CLASSES) == 1
    assert from_sparse.std() == pytest.approx(z.std(), rel=0.3)


def test_it_is_saved_exported_and_bridged_whole_but_without_its_embedding(tmp_path):
    model, z = fitted(), fitted().embedding_
    model.save(tmp_path / "m.jlpae")
    for copy in (jlpae.load(tmp_path / "m.jlpae"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.transform(X), z)
        with pytest.raises(AttributeError, match=r"Use transform"):
            copy.embedding_  # noqa: B018
    for name in ("m.onnx", "m.jax"):
        assert max(model.export(tmp_path / name).values()) < 1e-4
    module, params = model.to_flax()
    encoded = module.apply({"params": params}, X, method="encode").mean
    np.testing.assert_allclose(encoded, z, atol=1e-3 * z.std())
    assert jlpae.LPAE.from_flax(module, params, X).neighbor_emphasis_ == 0.75


def test_under_anchors_novelty_is_the_reconstruction_error_alone():
    model, new = fitted(), X[:60] + normal(60, 12, seed=1)
    errors = ((model.inverse_transform(model.transform(new)) - new) ** 2).sum(axis=1)
    np.testing.assert_array_equal(np.argsort(model.score_samples(new)), np.argsort(-errors))


def test_a_resumed_fit_keeps_its_layout(tmp_path, monkeypatch):
    expected = fitted().embedding_
    default().fit(X, callbacks=[lambda _: True], checkpoint_dir=tmp_path)
    monkeypatch.setattr(laying_out, "_advance", None)
    np.testing.assert_array_equal(default().fit_transform(X, checkpoint_dir=tmp_path), expected)


def test_a_layout_outlives_a_fit_that_is_cut_before_its_first_step(tmp_path, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    expected = fitted().embedding_
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("jlpae._lpae.methods.anchors.anchored", interrupted)
        default().fit(X, checkpoint_dir=tmp_path)
    monkeypatch.setattr(laying_out, "_advance", None)
    z = default().fit_transform(X, checkpoint_dir=tmp_path)
    np.testing.assert_array_equal(z, expected)


def test_copies_of_rows_share_a_place():
    z = default().fit_transform(np.vstack([X[:400], np.tile(X[0], (80, 1))]))
    assert np.ptp(z[400:], axis=0).max() < 1e-4
    assert label_accuracy(z[:400], CLASSES[:400]) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        *({"prior": p} for p in ("normal", "realnvp", "vamp", "vhp")),
        {"n_devices": 4},
        {"n_components": 5},
    ],
)
def test_it_goes_with_every_prior_several_devices_and_more_dimensions(options):
    model = default(**options).fit(X)
    assert label_accuracy(model.embedding_, CLASSES) == 1
    assert not model.prior or np.isfinite(model.sample(5)).all()


def test_labels_part_what_the_rows_alone_do_not_and_count_only_on_request():
    side = np.where(X[:, 11] > 0, "up", "down").astype(object)
    np.testing.assert_array_equal(default().fit_transform(X, side), fitted().embedding_)
    partly = side.copy()
    partly[:3] = -1, None, np.nan
    z = default(label_weight=0.5).fit_transform(X, partly)
    assert label_accuracy(z, side) > max(label_accuracy(fitted().embedding_, side) + 0.05, 0.85)
    for y, message in [(None, "needs labels"), (side[:9], "each of the 480"), (X[:, 0], "bins")]:
        with pytest.raises(ValueError, match=message):
            default(label_weight=0.5).fit(X, y)


def test_a_start_sets_where_the_clusters_lie():
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])[CLASSES]
    z = default(init=corners + 0.05 * X[:, 4:6]).fit_transform(X)
    assert min(np.corrcoef(z[:, j], corners[:, j])[0, 1] for j in (0, 1)) > 0.9
    with pytest.raises(ValueError, match="init has 9 rows"):
        default(init=corners[:9]).fit(X)


def test_an_update_keeps_the_old_rows_and_makes_room_for_a_new_kind(tmp_path):
    old, before = CLASSES < 3, default().fit(X[CLASSES < 3])
    before.save(tmp_path / "m.jlpae")
    model = jlpae.load(tmp_path / "m.jlpae").set_params(warm_start=True).fit(X)
    moved = np.linalg.norm(model.embedding_[old] - before.embedding_, axis=1)
    assert np.median(moved) < 0.05 * before.embedding_.std()
    assert label_accuracy(model.embedding_, CLASSES) > 0.98
    with pytest.raises(ValueError, match="cannot change n_components"):
        model.set_params(n_components=3).fit(X)
    with pytest.raises(ValueError, match="cannot change decoder_hidden"):
        model.set_params(n_components=2, settings=jlpae.Settings(decoder_hidden=(8,))).fit(X)


def test_an_updates_checkpoint_resumes_only_with_its_model(tmp_path):
    stop = {"callbacks": [lambda _: True], "checkpoint_dir": tmp_path / "update"}
    model = default(warm_start=True).fit(X[CLASSES < 3])
    model.save(tmp_path / "m.jlpae")
    model.fit(X, **stop)
    with pytest.raises(ValueError, match="other model to update"):
        default(warm_start=True).fit(X, **stop)
    for same in (model, jlpae.load(tmp_path / "m.jlpae")):
        assert same.fit(X, checkpoint_dir=tmp_path / "update").history_["step"][-1] == 150


def test_a_stopped_first_fit_is_resumed_and_not_updated(tmp_path):
    model = default(warm_start=True).fit(X, callbacks=[lambda _: True], checkpoint_dir=tmp_path)
    np.testing.assert_array_equal(
        model.fit_transform(X, checkpoint_dir=tmp_path), fitted().embedding_
    )


def test_clusters_stay_clusters_under_a_given_graph_of_few_neighbours():
    digits = jlpae.datasets.digits().data.reshape(-1, 64)
    model = default(n_steps=50).fit(digits, graph=kneighbors_graph(digits, 5, mode="distance"))
    assert model.encoder_kind_ == "anchors"


def test_the_layouts_rows_hold_a_rare_population_and_their_weights_add_up(monkeypatch):
    monkeypatch.setattr(pool, "POOL_ROWS", 512)
    monkeypatch.setattr(pool, "_N_CELLS", 16)
    x = np.vstack([normal(20_000, 12), normal(20, 12, seed=1) + 9])
    reader = pool.Reader(x, fitted()._fitted.preprocessing, (12,), None)
    rows, weights = pool.select_rows(Task(None, x, (12,)), reader)
    assert (len(rows), weights[rows >= 20_000].tolist()) == (512, [1] * 20)
    assert weights.sum() == pytest.approx(len(x), rel=0.15)


def test_a_decoder_that_is_no_better_than_pca_is_named():
    flat = normal(300, 12) * np.r_[9, 9, np.full(10, 2)]
    with pytest.warns(jlpae.FitWarning, match="no better than PCA"):
        jlpae.LPAE(encoder="anchors", settings=jlpae.Settings(decoder_hidden=(1,))).fit(flat)
