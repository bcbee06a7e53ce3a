"""Fits with batches, and `adapt`."""

import copy
import functools
import pickle

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.stats import mannwhitneyu
from sklearn.neighbors import KNeighborsClassifier
from small import quietly, small

import jlpae

rng = np.random.default_rng(0)
KINDS, SITES = rng.integers(4, size=480), np.array(["a", "b", "c"]).repeat(160)
KINDS[:320] %= 3  # only site c has kind 3
VALUES = (3 * rng.normal(size=(4, 8)))[KINDS] + rng.normal(size=(480, 8)) / 2
VALUES += (5 * rng.normal(size=(3, 8))).repeat(160, axis=0)
TABLE = pd.DataFrame(VALUES, columns=[f"pc{j}" for j in range(8)]).assign(site=SITES)
OLD, NEW = TABLE[:320], TABLE[320:]


@functools.cache
def joint():
    return quietly(small(), OLD, batch="site")


def carried(z, known, asked):
    """The accuracy of labels that are carried between batches on the map."""
    vote = KNeighborsClassifier(10).fit(z[known], KINDS[: len(z)][known])
    return vote.score(z[asked], KINDS[: len(z)][asked])


def test_the_map_joins_the_batches_and_remembers_their_column():
    model = joint()
    assert carried(model.embedding_, slice(160), slice(160, 320)) > 0.98
    assert (model.batches_, model.n_features_in_) == (["a", "b"], 8)
    np.testing.assert_array_equal(model.transform(OLD), model.embedding_)
    bare = OLD.drop(columns="site")
    np.testing.assert_array_equal(model.transform(bare, batch=SITES[:320]), model.embedding_)
    np.testing.assert_allclose(model.transform(bare[200:201], batch="b"), model.embedding_[[200]])


def test_scores_are_of_corrected_rows():
    model, swapped = joint(), SITES[:320][::-1]
    x = model.standardized(OLD)
    assert abs(x[KINDS[:320] == 0].std(axis=0) - 0.5).max() < 0.15
    assert model.score_samples(OLD).min() > model.score_samples(OLD, batch=swapped).max()
    assert model.evaluate(OLD, KINDS[:320])["reconstruction"] < 0.1
    assert model.evaluate(OLD, batch=swapped)["reconstruction"] > 0.5


def test_adapt_moves_no_other_row_and_keeps_a_new_kind_unknown(tmp_path):
    model = copy.deepcopy(joint())
    with pytest.raises(ValueError, match=r"does not know the batch c.*adapt"):
        model.transform(NEW)
    assert model.adapt(NEW) is model
    np.testing.assert_array_equal(model.transform(OLD), joint().embedding_)
    found = jlpae.transfer_labels(model, OLD, KINDS[:320], NEW).labels
    is_new = KINDS[320:] == 3
    assert (found[is_new] == "unknown").all()
    assert (found == KINDS[320:])[~is_new].mean() > 0.85
    with pytest.warns(jlpae.FitWarning, match="nothing was adapted"):
        model.adapt(NEW)
    model.save(tmp_path / "m.jlpae")
    for again in jlpae.load(tmp_path / "m.jlpae"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(again.transform(TABLE), model.transform(TABLE))
        np.testing.assert_array_equal(again.score_samples(TABLE), model.score_samples(TABLE))


def test_a_model_without_batches_adapts_too():
    model = quietly(small(), VALUES[:160])
    with pytest.raises(ValueError, match="adapt"):
        model.transform(VALUES[160:320], batch=SITES[160:320])
    model.adapt(VALUES[160:320], batch=7)
    np.testing.assert_array_equal(model.transform(VALUES[:160]), model.embedding_)
    z = np.vstack([model.embedding_, model.transform(VALUES[160:320], batch=np.full(160, 7.0))])
    assert carried(z, slice(160), slice(160, 320)) > 0.98


def test_an_update_adapts_to_its_new_batch():
    model = quietly(copy.deepcopy(joint()).set_params(warm_start=True), TABLE)
    assert model.batches_ == ["a", "b", "c"]
    np.testing.assert_array_equal(model.standardized(OLD), joint().standardized(OLD))
    assert carried(model.embedding_, slice(320), (SITES == "c") & (KINDS < 3)) > 0.98


@pytest.mark.parametrize("metric", ["euclidean", "correlation"])
def test_sparse_counts_are_corrected_as_dense_ones_are(metric):
    rng = np.random.default_rng(1)
    rates = np.exp(rng.normal(size=(4, 150))[KINDS] + rng.normal(size=(3, 150)).repeat(160, 0))
    cells = anndata.AnnData(sparse.csr_matrix(1.5 * rng.poisson(rates / 2))[:320])
    cells.obs["run"] = SITES[:320]
    model = quietly(small(normalize_counts=True, metric=metric), cells, batch="run")
    assert carried(model.embedding_, slice(160), slice(160, 320)) > 0.95
    cells.X = cells.X.toarray()
    np.testing.assert_allclose(model.transform(cells), model.embedding_, atol=1e-3)


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        (["a"] * 319 + ["b"], "at least 10 rows to be corrected, but b has 1"),
        (["a"] * 319 + [None], "Row 319 .* has a gap"),
        ([1.0] * 319 + [np.nan], "Row 319 .* has a gap"),
        (["a", "b"], "2 values, but X has 320 rows"),
        (np.arange(320), "over the limit of 256 batches"),
        (np.zeros((320, 2)), "one value for each row"),
        ("cite", "no column cite"),
    ],
)
def test_bad_batches_are_refused(batch, message):
    with pytest.raises(ValueError, match=message):
        small().fit(OLD.drop(columns="site"), batch=batch)


def test_rows_without_their_batch_are_refused():
    with pytest.raises(ValueError, match=r"batch= \(--batch\), or give X the column site"):
        joint().transform(OLD.drop(columns="site"))
    with pytest.raises(ValueError, match="X has no column site"):
        small().fit(VALUES, batch="site")


def test_an_export_says_what_it_leaves_out(tmp_path):
    onnx = pytest.importorskip("onnx")
    with pytest.warns(jlpae.FitWarning, match="leaves out the correction"):
        joint().export(tmp_path / "m.onnx")
    notes = {entry.key: entry.value for entry in onnx.load(tmp_path / "m.onnx").metadata_props}
    assert "leaves out the correction" in notes["note"]


def test_a_checkpoint_of_other_batches_is_refused(tmp_path):
    quietly(small(), OLD, batch="site", checkpoint_dir=tmp_path)
    with pytest.raises(ValueError, match="data"):
        small().fit(OLD.assign(site=np.roll(OLD.site, 1)), batch="site", checkpoint_dir=tmp_path)


def test_a_contrast_compares_rows_within_their_batches():
    selected, values = rng.random(320) < np.repeat([0.2, 0.7], 160), VALUES[:320]
    figures, weights = [], []
    for own in (SITES[:320] == "a", SITES[:320] == "b"):
        a, b = values[own & selected], values[own & ~selected]
        figures.append([mannwhitneyu(a, b).statistic / len(a) / len(b), a.mean(0), b.mean(0)])
        weights.append(len(a) * len(b) / own.sum())
    found = joint().contrast(OLD, selected).sort_index()
    np.testing.assert_allclose(found.T, np.average(figures, axis=0, weights=weights))
    bare = OLD.drop(columns="site")
    whole = joint().contrast(bare, np.arange(160), batch=SITES[:320]).sort_index()
    np.testing.assert_allclose(whole.mean_against, values[160:].mean(axis=0))
    assert "corrected batches" in joint().report(bare, batch=SITES[:320]).html


def test_an_update_with_batches_asks_for_them_as_a_fit_does():
    model = quietly(small(warm_start=True), OLD[:160].drop(columns="site"))
    quietly(model, OLD, batch="site")
    with pytest.raises(ValueError, match="does not know the batch c"):
        model.transform(NEW)
    with pytest.raises(ValueError, match="corrects for batches"):
        model.transform(OLD.drop(columns="site"))


def test_a_number_is_not_taken_for_the_one_batch_of_a_fit():
    with pytest.raises(ValueError, match="name as text"):
        small().fit(pd.DataFrame(VALUES), batch=7)
