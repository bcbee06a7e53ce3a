"""Building, checking, comparing and learning graphs."""

import numpy as np
import pytest
from scipy import linalg, sparse
from scipy.spatial.distance import cdist

import jlpae
from experiments.lllvm.sheet import draw_roll, isomap, knn, r2
from jlpae.lllvm._graph import neighbor_graph, pieces_of
from jlpae.lllvm._variational import graph_map

ROLL = draw_roll(400, 20)
X = jlpae.datasets.swiss_roll(100, random_state=0).data.astype(float)


def quick(**parameters):
    return jlpae.LLLVM(**{"solver": "sparse", "n_steps": 3, **parameters})


def test_the_knn_graph_is_scikit_learns_and_may_be_given_in_any_form():
    model = quick().fit(X)
    np.testing.assert_array_equal(model.graph_.toarray(), knn(X))
    for graph in (knn(X), knn(X).tolist(), sparse.coo_matrix(knn(X)), knn(X) + np.eye(100)):
        assert quick(n_neighbors=3).fit(X, graph=graph).elbo_ == model.elbo_


@pytest.mark.parametrize("tree_rows", [0, 2000])
def test_the_cknn_graph_follows_its_definition_and_leaves_no_row_alone(tree_rows, monkeypatch):
    monkeypatch.setattr("jlpae._geometry.edges._TREE_ROWS", tree_rows)
    rows = np.pad(np.vstack([X, [[0, 50, 0]]]), [(0, 0), (0, 20)])  # wide: both searches run
    distances = cdist(rows, rows) + np.diag(np.full(101, np.inf))
    radii = np.sort(distances)[:, 8]
    expected = distances**2 <= np.outer(radii, radii) * (1 + 1e-9)
    for alone in np.flatnonzero(~expected.any(axis=1)):
        expected[alone, distances[alone].argmin()] = expected[distances[alone].argmin(), alone] = (
            True
        )
    assert expected[100].sum() == 1
    np.testing.assert_array_equal(neighbor_graph(rows, "cknn", 9).toarray(), expected)


def test_the_isomap_start_is_isomap():
    found = graph_map("isomap", X, sparse.csr_array(knn(X)), 2)
    expected = isomap(X, knn(X))
    np.testing.assert_allclose(found, expected * np.sign(expected[0] * found[0]), atol=1e-8)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (np.triu(knn(X)), "not symmetric: it joins row 0 to row"),
        (sparse.csr_array(np.triu(knn(X))), "not symmetric"),
        (knn(X[:50]), r"shape \(50, 50\), but the data has 100 rows"),
        (np.ones(100), r"shape \(100,\)"),
        (knn(X) * 0.5, "only 0 and 1, not 0.5"),
        (np.where(knn(X), np.nan, 0), "only 0 and 1, not nan"),
        (np.eye(100), "no edges"),
        ([["a"]], "adjacency matrix"),
    ],
)
def test_a_bad_adjacency_matrix_is_named(graph, message):
    with pytest.raises(ValueError, match=message):
        quick().fit(X, graph=graph)


def test_a_disconnected_graph_warns_and_each_piece_is_mapped():
    rows = np.vstack([X, X[::-1] + 100, [[-100, 0, 0]]])
    graph = linalg.block_diag(knn(X), knn(X[::-1]), [[0]])
    with pytest.warns(jlpae.FitWarning, match="disconnected: it has 2 components|Row 200 "):
        model = quick().fit(rows, graph=graph)
    one, other = model.embedding_[:100], model.embedding_[100:200][::-1]
    np.testing.assert_allclose(one - one.mean(axis=0), other - other.mean(axis=0), atol=1e-6)
    assert np.linalg.norm(one.mean(axis=0) - other.mean(axis=0)) == pytest.approx(100 * 3**0.5)
    assert np.abs(model.inverse_transform(model.transform(rows + 0.1)) - rows).max() < 3


def test_comparing_graphs_gives_the_elbos_of_separate_fits():
    layout = isomap(X, knn(X))
    model = quick(init=layout)
    with pytest.warns(jlpae.FitWarning, match="ELBO of knn 1 cannot be compared"):
        table = model.compare_graphs(X, [1, 7, ("cknn", 20), knn(X, 12)])
    assert list(table.index) == ["knn 1", "knn 7", "cknn 20", "graph 3"]
    assert list(table["comparable"]) == [False, True, True, True]
    fits = [quick(init=layout, n_neighbors=k).fit(X) for k in (7, 12)]
    assert list(table["elbo"].iloc[[1, 3]]) == [fit.elbo_ for fit in fits]
    assert list(table.index[table["best"]]) == [table["elbo"][1:].idxmax()]
    assert not hasattr(model, "n_features_in_")


def test_a_comparison_of_collapsed_maps_warns():
    with pytest.warns(jlpae.FitWarning, match="collapsed"):
        quick(settings=jlpae.lllvm.Settings(data_scale=1000)).compare_graphs(X, [9])


@pytest.mark.parametrize("candidates", [[], 9, "knn", knn(X), [2.5], [("vr", 3)]])
def test_bad_candidates_are_refused(candidates):
    with pytest.raises(ValueError, match=r"graph|neighbours"):
        quick().compare_graphs(X, candidates)


def test_the_clean_graph_scores_above_the_raw_one():
    raw = knn(ROLL.data)
    candidates = {"raw": raw, "clean": raw & ~ROLL.across_layers()}
    table = quick(n_steps=8).compare_graphs(ROLL.data, candidates)
    assert table["elbo"]["clean"] > table["elbo"]["raw"] + 10


@pytest.mark.parametrize(
    ("n", "noise", "seed"),
    [(400, 0, 21), (400, 0, 22), (300, 0, 23), (400, 0.2, 26), (600, 0.2, 25)],
)
def test_by_default_no_shortcut_is_left_and_the_graph_stays_whole(n, noise, seed):
    roll = draw_roll(n, seed)
    rows = np.random.default_rng(0).normal(roll.data, noise)
    model, raw = quick(n_steps=10).fit(rows), knn(rows)
    assert (raw & roll.across_layers()).any()
    assert not roll.across_layers()[model.graph_.nonzero()].any()
    assert model.graph_.nnz > 0.99 * (raw & ~roll.across_layers()).sum()
    assert not pieces_of(model.graph_).any()
    assert r2(model.embedding_, roll.truth)[0] >= 0.98


def test_learning_removes_the_shortcuts_and_reports_them():
    rows = np.vstack([ROLL.data[:1], ROLL.data])  # a copy, so that row numbers must be translated
    model = quick(n_steps=8).fit(rows)
    raw, removed = np.triu(knn(ROLL.data)), np.zeros((400, 400), bool)
    removed[tuple((model.removed_edges_ - 1).clip(0).T)] = True
    wrong = raw & ROLL.across_layers()
    assert wrong.any()
    assert removed[wrong].all()
    assert (removed & ~wrong).sum() <= 0.02 * raw.sum()
    assert model.graph_.nnz == 2 * (raw & ~removed).sum()
    assert (model.removal_gains_ > 0).all()
    assert r2(model.embedding_[1:], ROLL.truth)[0] >= 0.98


def test_ones_own_graph_is_left_as_it_is_unless_one_asks():
    raw = knn(ROLL.data)
    for model in (quick().fit(ROLL.data, graph=raw), quick(learn_graph=False).fit(ROLL.data)):
        np.testing.assert_array_equal(model.graph_.toarray(), raw)
    learned = quick(learn_graph=True, n_steps=8).fit(ROLL.data, graph=raw)
    assert not ROLL.across_layers()[learned.graph_.nonzero()].any()


@pytest.mark.parametrize("seed", range(3))
def test_a_real_loop_is_not_cut(seed):
    t = np.random.default_rng(seed).uniform(0, 2 * np.pi, 150)
    ring = np.column_stack([np.cos(t), np.sin(t), 0.3 * np.cos(2 * t)])
    np.testing.assert_array_equal(quick(n_steps=10).fit(ring).graph_.toarray(), knn(ring))
