import tracemalloc

import h5py
import numpy as np
import pytest
from oracles import normal
from scipy import sparse
from sklearn.decomposition import PCA
from small import ROWS, fitted, quietly, small

from jlpae._data import rows
from jlpae._data.preprocessing import (
    fit_measures,
    fit_preprocessing,
    from_features,
    measured,
    to_features,
)
from jlpae._lpae.prepare import pool
from jlpae._lpae.train import loop


def preprocessing(source, n_axes, *, standardize=False, cosine=False):
    summary = rows.column_statistics(source, moments=standardize)
    sample = rows.take(source, slice(None))
    metric = "cosine" if cosine else "euclidean"
    measures = fit_measures(sample, summary, counts=False, categories=None)
    options = {"metric": metric, "spread": "row", "n_axes": n_axes, "weighs_genes": False}
    return fit_preprocessing(measures, sample, summary, **options)


@pytest.fixture(params=["memory map", "hdf5", "sparse"])
def stored(request, tmp_path):
    if request.param == "hdf5":
        with h5py.File(tmp_path / "x.h5", "w") as file:
            yield file.create_dataset("x", data=ROWS)
    else:
        np.save(tmp_path / "x.npy", ROWS)
        mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
        yield sparse.coo_matrix(ROWS) if request.param == "sparse" else mapped


def test_every_source_gives_the_same_fit(stored):
    model = quietly(small(), stored)
    np.testing.assert_allclose(model.transform(stored), fitted().transform(ROWS), atol=1e-3)
    assert model.evaluate(stored) == pytest.approx(fitted().evaluate(ROWS), abs=1e-3)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("cosine", [False, True])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_features_are_principal_coordinates_and_the_residual(standardize, cosine, container):
    x = (normal(60, 3) * [9, 5, 3] @ normal(3, 40, seed=1) + normal(60, 40, seed=2)).clip(0)
    fitted = preprocessing(container(x), 3, standardize=standardize, cosine=cosine)
    features = to_features(fitted, container(x))
    y = (x - x.mean(0)) / x.std(0) if standardize else x
    y = y / np.linalg.norm(y, axis=1, keepdims=True) if cosine else y
    y = y / y.var(0).sum() ** 0.5
    pca = PCA(3).fit(y)
    residual = np.linalg.norm(y - pca.inverse_transform(pca.transform(y)), axis=1)
    np.testing.assert_allclose(abs(features), abs(np.c_[pca.transform(y), residual]), atol=1e-4)
    if not cosine:
        whole = preprocessing(container(x), 40, standardize=standardize)
        np.testing.assert_allclose(from_features(whole, to_features(whole, x)), x, atol=1e-4)


@pytest.mark.parametrize("recipe", ["paper", "auto"])
def test_uniform_batches_come_from_all_rows_of_large_data_but_the_held_out(monkeypatch, recipe):
    monkeypatch.setattr(pool, "POOL_ROWS", 512)
    monkeypatch.setattr(pool, "_N_CELLS", 16)
    x, seen, run_round = normal(2000, 8), set(), loop.run_round

    def watched(problem, state, given, *others):
        seen.update(map(bytes, np.asarray(given.everything.x)))
        return run_round(problem, state, given, *others)

    monkeypatch.setattr(loop, "run_round", watched)
    options = {"neighbor_emphasis": 0, "reconstruction_bound": 1.0, "n_steps": 200}
    model = quietly(small(recipe=recipe, **options), x)
    assert (len(model.held_out_scores_) > 20) == (recipe == "auto")
    unseen = len(x) - len(seen)  # a held-out row takes its replicates with it
    assert len(model.held_out_scores_) <= unseen <= 1.1 * len(model.held_out_scores_)


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_the_fingerprint_sees_every_cell_and_the_order_but_not_the_blocks(kind, monkeypatch):
    x = np.where(ROWS > 3, ROWS, 0)
    changed, swapped = x.copy(), x[np.r_[0, 2, 1, 3:200]]
    changed[101, 6] += 1e-9
    found = [rows.fingerprint(kind(each)) for each in (x, changed, swapped)]
    assert len(set(found)) == 3
    monkeypatch.setattr(rows, "_BLOCK_ENTRIES", 80)
    assert rows.fingerprint(kind(x)) == found[0]


def test_measured_sparse_rows_can_be_indexed_cheaply():
    x = sparse.csr_array(ROWS)
    assert measured(preprocessing(x, 4), x).format == "csr"


def test_nan_is_found_in_any_block(monkeypatch):
    monkeypatch.setattr(rows, "_BLOCK_ENTRIES", 80)
    x = ROWS.copy()
    x[177, 5] = np.nan
    for source in (x, sparse.csr_array(x)):
        with pytest.raises(ValueError, match="row 177, column 5"):
            rows.column_statistics(source, moments=False)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"standardize": True, "metric": "cosine"}])
def test_a_sparse_matrix_is_never_made_dense_as_a_whole(options):
    x = sparse.random_array((12_000, 10_000), density=0.002, format="csr", rng=0)
    tracemalloc.start()
    z = quietly(small(**options), x).transform(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.isfinite(z).all()
    assert peak < 4 * np.prod(x.shape) / 2
