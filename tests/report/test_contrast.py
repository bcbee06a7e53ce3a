import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.stats import mannwhitneyu
from small import ROWS, fitted, quietly, small

from jlpae._data.inputs import trusting

NAMES = list("abcdefgh")
SELECTED = np.arange(200) % 3 == 0
# Ties, zeros and both signs.
WHOLE = np.random.default_rng(0).integers(-2, 3, (200, 8)) + np.outer(SELECTED, np.arange(8) / 2)


def expected(values, selected, against, names):
    a, b = values[selected], values[against]
    figures = {"auc": mannwhitneyu(a, b).statistic / len(a) / len(b)}
    figures |= {"mean_selected": a.mean(axis=0), "mean_against": b.mean(axis=0)}
    table = pd.DataFrame(figures, pd.Index(names, name="feature"))
    return table.sort_values("auc", ascending=False)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix, sparse.csc_array])
def test_the_contrast_equals_mann_and_whitneys(container, monkeypatch):
    monkeypatch.setattr("jlpae._estimator._HELD_VALUES", 500)
    names, some = [f"x{j}" for j in range(8)], np.flatnonzero(~SELECTED)[:40]
    found = fitted().contrast(container(WHOLE), SELECTED)
    pd.testing.assert_frame_equal(found, expected(WHOLE, SELECTED, ~SELECTED, names))
    found = fitted().contrast(container(WHOLE), np.flatnonzero(SELECTED)[::-1], against=some)
    pd.testing.assert_frame_equal(found, expected(WHOLE, SELECTED, some, names))


def test_means_are_in_the_datas_own_units():
    frame = pd.DataFrame(ROWS * 10.0 ** np.arange(8), columns=NAMES)
    found = quietly(small(standardize=True), frame).contrast(frame, frame["c"] > 200)
    mask = (frame["c"] > 200).to_numpy()
    pd.testing.assert_frame_equal(found, expected(frame.to_numpy(), mask, ~mask, NAMES))


def test_cells_are_contrasted_after_the_count_preprocessing_and_matched_by_gene():
    anndata = pytest.importorskip("anndata")
    counts = np.random.default_rng(0).poisson(1 + np.outer(SELECTED, np.arange(8))) + np.eye(8)[0]
    cells = anndata.AnnData(sparse.csr_matrix(counts), var=pd.DataFrame(index=NAMES))
    model = quietly(small(normalize_counts=True), cells)
    logs = np.log1p(counts * (10_000 / counts.sum(axis=1, keepdims=True)))
    found = model.contrast(cells[:, ::-1], SELECTED)
    pd.testing.assert_frame_equal(found, expected(logs, SELECTED, ~SELECTED, NAMES))
    assert "kind" in model.report(cells, {"kind": SELECTED}).html


def test_sparse_rows_are_never_dense():
    x = sparse.random_array((20_000, 2000), density=0.002, format="csr", rng=0)
    model = trusting(fitted())
    vars(model).update(n_features_in_=2000, input_shape_=(2000,))
    tracemalloc.start()
    found = model.contrast(x, x[:, [77]].toarray().ravel() > 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (found.index[0], found["auc"].iloc[0]) == ("x77", pytest.approx(1))
    assert peak < 20_000 * 2000 / 2


@pytest.mark.parametrize(
    ("selections", "message"),
    [
        ([[]], "selected is empty"),
        ([np.zeros(200, bool)], "selected is empty"),
        ([SELECTED[:50]], "mask of 50 rows, but X has 200"),
        ([range(200)], "holds all rows"),
        ([SELECTED * 1], "pass it as booleans"),
        ([[200]], "from 0 to 199"),
        (["B cells"], "mask of True and False"),
        ([SELECTED, []], "against is empty"),
        ([SELECTED, [0, 1]], "must not overlap"),
    ],
)
def test_a_bad_selection_is_named(selections, message):
    with pytest.raises(ValueError, match=message):
        fitted().contrast(ROWS, *selections)
