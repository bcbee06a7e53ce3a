"""What users of UMAP and scanpy bring along: metrics, graphs, AnnData, counts and references."""

import anndata
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from oracles import normal
from scipy import sparse
from scipy.spatial.distance import cdist, pdist
from sklearn.model_selection import LeaveOneOut, cross_val_score
from sklearn.neighbors import KNeighborsClassifier, kneighbors_graph
from small import ROWS, fitted, quietly, small

import jlpae
from jlpae.metrics import _distances, _scores

METRICS = {
    "manhattan": "cityblock",
    "correlation": "correlation",
    "jaccard": "jaccard",
    "hamming": "hamming",
}
THIN = (normal(200, 8).clip(0) + np.eye(8)[np.arange(200) % 8]).round(1)
GENES = pd.DataFrame({"gene_ids": list("12345678")}, index=list("abcdefga"))

pytestmark = pytest.mark.filterwarnings("ignore:Variable names are not unique")


@pytest.mark.parametrize("metric", METRICS)
def test_named_metrics_equal_scipys(metric):
    expected = cdist(*[THIN != 0 if metric == "jaccard" else THIN] * 2, METRICS[metric])
    np.testing.assert_allclose(jlpae.pairwise_distances(THIN, metric=metric), expected, atol=1e-5)
    for x in (THIN, sparse.csr_array(THIN)):
        [(_, block)] = _distances.distance_blocks(_distances.comparable(x, metric), metric)
        np.testing.assert_allclose(block, expected, atol=1e-7)
        found = _distances.pair_distances(x, np.arange(9), np.arange(9, 18), metric)
        np.testing.assert_allclose(found, np.diagonal(expected, 9)[:9], atol=1e-9)
    odd = np.vstack([np.zeros(8), np.full(8, 0.1), THIN[:2]])
    assert np.isfinite(jlpae.pairwise_distances(odd, metric=metric)).all()


@pytest.mark.parametrize("metric", ["correlation", "jaccard"])
def test_a_named_metric_is_stored_and_takes_sparse_rows(metric, tmp_path):
    quietly(small(metric=metric), sparse.csr_array(THIN)).save(tmp_path / "m.jlpae")
    model = jlpae.load(tmp_path / "m.jlpae")
    np.testing.assert_allclose(
        model.transform(THIN), model.transform(sparse.csr_array(THIN)), atol=1e-5
    )
    expected = jlpae.metrics.evaluate(THIN, model.transform(THIN), metric=metric)
    assert model.evaluate(THIN)["local"] == pytest.approx(expected["local"], abs=0.01)
    if metric == "correlation":
        np.testing.assert_allclose(model.transform(3 * THIN + 1), model.transform(THIN), atol=1e-5)


def test_precomputed_distances_and_noise_without_a_size_are_explained():
    with pytest.raises(ValueError, match=r"fit\(X, graph=distances\)"):
        small(metric="precomputed").fit(ROWS)
    with pytest.warns(jlpae.FitWarning, match="input_noise is left out"):
        quietly(small({"input_noise": 1.0}, metric="manhattan"), THIN)


def test_a_metric_that_jax_cannot_trace_is_named():
    with pytest.raises(ValueError, match="JAX cannot trace"):
        small(metric=lambda a, b: float(np.linalg.norm(np.asarray(a - b)))).fit(ROWS)


@pytest.mark.parametrize("whole", [False, True])
def test_a_given_graph_decides_the_map(whole):
    quiet = ROWS[:, :2] / 100
    graph = cdist(quiet, quiet) if whole else kneighbors_graph(quiet, 12, mode="distance")
    model = quietly(small(n_steps=500), ROWS, graph=graph)
    assert np.corrcoef(pdist(model.transform(ROWS)), pdist(quiet))[0, 1] > 0.9
    assert np.median(pdist(model.embedding_) / pdist(quiet)) == pytest.approx(1, rel=0.3)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (np.ones((3, 3)), r"must have shape \(200, 200\)"),
        (-cdist(ROWS, ROWS), "cannot be negative"),
        (np.exp(-cdist(ROWS, ROWS)), "similarities"),
        (kneighbors_graph(ROWS, 5), "connectivities"),
        (np.pad(cdist(ROWS[1:], ROWS[1:]), (1, 0)), "row 0 has no neighbour"),
        (cdist(ROWS, ROWS) * np.nan, "NaN"),
    ],
)
def test_a_malformed_graph_is_refused_with_the_cause(graph, message):
    with pytest.raises(ValueError, match=message):
        small().fit(ROWS, graph=graph)


@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix, sparse.csc_matrix])
def test_cells_in_memory_or_backed_are_matched_by_gene(form, tmp_path):
    cells = anndata.AnnData(form(ROWS), var=GENES)
    cells.write_h5ad(tmp_path / "a.h5ad")
    cells[:, ::-1].copy().write_h5ad(tmp_path / "b.h5ad")
    quietly(small(), anndata.read_h5ad(tmp_path / "a.h5ad", backed="r")).save(tmp_path / "m.jlpae")
    model = jlpae.load(tmp_path / "m.jlpae")
    for query in (cells, cells[:, ::-1], anndata.read_h5ad(tmp_path / "b.h5ad", backed="r")):
        np.testing.assert_allclose(model.transform(query), fitted().transform(ROWS), atol=1e-3)
    with pytest.raises(ValueError, match="lacks 1 of the model's 8 genes, such as b"):
        model.transform(cells[:, cells.var_names != "b"])


def test_the_lllvm_takes_cells_too():
    cells = anndata.AnnData(ROWS[:40], var=GENES)
    model = jlpae.LLLVM(n_steps=2).fit(cells)
    np.testing.assert_allclose(model.transform(cells[:, ::-1]), model.embedding_)


def test_a_column_of_vectors_is_rows():
    column = pd.Series(list(ROWS))
    np.testing.assert_array_equal(fitted().transform(column), fitted().transform(ROWS))
    column[5] = None
    with pytest.raises(ValueError, match="Row 5 of X holds no vector"):
        fitted().transform(column)


def test_counts_are_normalised_in_the_model_and_its_export_or_get_a_hint(tmp_path):
    counts = np.random.default_rng(0).poisson(np.exp(1.3 * normal(200, 110) - 1)).astype(float)
    logs = np.log1p(1e4 * counts / counts.sum(axis=1, keepdims=True))
    model = quietly(small(normalize_counts=True, standardize=True), sparse.csr_array(counts))
    z = quietly(small(standardize=True), logs).embedding_
    np.testing.assert_allclose(model.transform(5 * counts), z, atol=0.02 * z.std())
    model.export(tmp_path / "m.onnx")
    [exported] = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(
        None, {"x": np.float32(counts)}
    )
    np.testing.assert_allclose(exported, model.embedding_, atol=1e-3)
    with pytest.raises(ValueError, match="needs raw counts"):
        model.transform(-counts)
    with pytest.warns(jlpae.FitWarning, match="looks like raw counts"):
        quietly(small(), counts)


def test_counts_and_their_logarithms_are_not_mixed_up_in_silence():
    counts = np.random.default_rng(0).poisson(np.exp(1.3 * normal(200, 110) - 1)).astype(float)
    logs = np.log1p(1e3 * counts / counts.sum(axis=1, keepdims=True))
    with pytest.warns(jlpae.FitWarning, match="another scale: it looks like raw counts"):
        quietly(small(), logs).transform(counts)
    with pytest.warns(jlpae.FitWarning, match="another scale: it looks like logarithms"):
        quietly(small(normalize_counts=True), counts).transform(logs)
    with pytest.warns(jlpae.FitWarning, match="logarithms already"):
        quietly(small(normalize_counts=True), logs)


def test_a_query_on_another_scale_gets_a_warning():
    with pytest.warns(jlpae.FitWarning, match="another scale: its rows are 10 times"):
        fitted().transform(10 * ROWS)


def test_labels_are_transferred_and_a_new_kind_is_unknown():
    kinds = np.arange(800) % 4
    x, known = normal(800, 60) + 9 * np.eye(60)[kinds], np.flatnonzero(kinds[:500] < 3)
    model = quietly(small(), x[known])
    found = jlpae.transfer_labels(
        model, x[known], np.array(list("abcd"))[kinds[known]], x[500:], plot=True
    )
    is_new = kinds[500:] == 3
    assert (found.labels[is_new] == "unknown").mean() > 0.9
    assert (found.labels == np.array(list("abcd"))[kinds[500:]])[~is_new].mean() > 0.9
    assert (found.confidence == 0).tolist() == (found.labels == "unknown").tolist()


def test_a_threshold_from_few_rows_says_how_uncertain_it_is():
    # The third lowest of 59 scores: a Beta(3, 57) share of new rows falls under it.
    with pytest.warns(jlpae.FitWarning, match=r"59 rows.* 1\.4% to 10\.3%"):
        fitted().novelty_threshold(ROWS[:59])


def test_label_accuracy_is_that_of_a_left_out_vote():
    labels = ROWS[:60, 0] + 0.3 * normal(60, 1)[:, 0] > 0
    expected = cross_val_score(KNeighborsClassifier(5), ROWS[:60], labels, cv=LeaveOneOut()).mean()
    assert jlpae.metrics.label_accuracy(ROWS[:60], labels, n_neighbors=5) == pytest.approx(expected)


def test_distortion_by_search_equals_the_exact_one(monkeypatch):
    exact = jlpae.metrics.distortion(ROWS, ROWS[:, :2])
    monkeypatch.setattr(_scores, "EXACT_ROWS", 10)
    np.testing.assert_allclose(jlpae.metrics.distortion(ROWS, ROWS[:, :2]), exact)


def test_a_path_joins_classes_across_a_gap_and_names_them_as_given():
    places = normal(60, 2).clip(-1, 1) / 100 + np.repeat([[0, 0], [1, 1]], 30, axis=0)
    model = fitted()
    x = pd.DataFrame(model.inverse_transform(places)).rename(index="r{}".format)
    sides = ["near"] * 30 + ["far"] * 30
    with pytest.raises(ValueError, match="No path joins the classes near and far"):
        model.interpolate(x, "near", "far", labels=sides, cross_gaps=False)
    with pytest.raises(ValueError, match="No path joins rows r0 and r59"):
        model.interpolate(x, "r0", "r59", cross_gaps=False)
    path = model.interpolate(x, "r0", "r59", cross_gaps=True).path
    z = model.transform(x)
    longest = np.linalg.norm(np.diff(z[path], axis=0), axis=1).max()
    assert longest == pytest.approx(cdist(z[:30], z[30:]).min())
