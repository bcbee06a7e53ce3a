import pickle

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits, load_wine
from small import ROWS, quietly, small

import jlpae
from jlpae._data.units import choose_units

pytestmark = pytest.mark.filterwarnings("ignore:The .* constraint")

RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=(300, 8))
COUNTS = RNG.poisson(RNG.lognormal(-1, 1.5, 120) * RNG.lognormal(0, 0.5, (200, 1))).astype(float)
TABLE = pd.DataFrame(ROWS * [1, 1, 1, 1, 1, 1, 1, 1000], columns=list("abcdefgh"))
DIGITS = load_digits(as_frame=True).data


def frame(values, prefix):
    return pd.DataFrame(values).add_prefix(prefix)


def units(table, **options):
    return tuple(choose_units(table.to_numpy(), list(table), **options))


UNLIKE = {
    "a patient's number": frame(NOISE, "f").assign(patient=RNG.integers(10**4, 10**5, 300)),
    "one of a series": frame(NOISE * [1, 1, 1, 100, 1, 1, 1, 1], "f"),
    "two columns": pd.DataFrame(NOISE[:, :2] * [10, 2e4], columns=["age", "income"]),
    "sensors": pd.DataFrame(NOISE[:, :4] * [1, 1, 99, 99], columns=["a_x", "a_y", "m_x", "m_y"]),
    "wine": load_wine(as_frame=True).data,
    "cancer": load_breast_cancer(as_frame=True).data,
    "diabetes": load_diabetes(as_frame=True, scaled=False).data,
}
ALIKE = {
    "pixels": DIGITS,
    "pixels under any name": frame(DIGITS.to_numpy(), "f"),
    "principal components": frame(NOISE * 0.3 ** np.arange(8), "PC"),
    "an embedding with one wide axis": frame(NOISE * [1, 1, 1, 100, 1, 1, 1, 1], "emb_"),
    "a thin rod": pd.DataFrame(NOISE[:, :3] * [100, 1, 1], columns=["posX", "posY", "posZ"]),
    "one wild cell": frame(NOISE + 1e5 * np.eye(300, 8) * np.eye(8)[0], "f"),
    "logarithms of counts": frame(np.log1p(COUNTS), "g"),
}


@pytest.mark.parametrize("name", [*UNLIKE, *ALIKE])
def test_only_columns_on_unlike_scales_are_standardized(name):
    assert units((UNLIKE | ALIKE)[name]) == (name in UNLIKE, False)


@pytest.mark.parametrize(
    ("values", "are_counts"),
    [
        (COUNTS, True),
        (COUNTS[:, :30], True),
        (RNG.poisson(50 * COUNTS + 20), True),
        (COUNTS * RNG.uniform(0.8, 1.2, COUNTS.shape), True),
        (np.log1p(COUNTS), False),
        (COUNTS - COUNTS.mean(axis=0), False),
        (COUNTS.clip(max=2), False),
        (DIGITS.to_numpy(), False),
    ],
    ids=["raw", "panel", "deep", "estimated", "logs", "centred", "genotypes", "pixels"],
)
def test_only_the_counts_of_cells_are_normalized(values, are_counts):
    assert units(frame(values, "g"), of_cells=True) == (False, are_counts)


def test_counts_that_are_left_raw_are_not_standardized_instead():
    assert units(frame(COUNTS, "g"), normalize_counts=False) == (False, False)


def test_a_table_gets_the_map_of_standardize_and_keeps_it(tmp_path, capsys):
    model = small(verbose=True).fit(TABLE)
    assert "unlike scales" in capsys.readouterr().err
    np.testing.assert_array_equal(model.embedding_, small(standardize=True).fit_transform(TABLE))
    model.save(tmp_path / "m.jlpae")
    for copy in (jlpae.load(tmp_path / "m.jlpae"), pickle.loads(pickle.dumps(model))):
        assert (copy.standardize, copy.standardize_) == ("auto", True)
        np.testing.assert_array_equal(copy.transform(TABLE), model.embedding_)
    with pytest.raises(ValueError, match="cannot change standardize"):
        model.set_params(warm_start=True, standardize=False).fit(TABLE)


def test_a_plain_array_and_false_keep_the_geometry():
    plain = small().fit(TABLE.to_numpy())
    np.testing.assert_array_equal(plain.standardized(TABLE.to_numpy()), TABLE)
    np.testing.assert_allclose(small(standardize=False).fit_transform(TABLE), plain.embedding_)


def test_a_checkpoint_and_an_update_keep_the_units_that_they_had(tmp_path):
    small(standardize=False).fit(TABLE, callbacks=[lambda _: True], checkpoint_dir=tmp_path)
    model = small().fit(TABLE, checkpoint_dir=tmp_path)
    assert not model.standardize_
    assert not model.set_params(warm_start=True).fit(TABLE).standardize_


def test_the_counts_of_an_anndata_are_mapped_as_logarithms_of_shares():
    cells = anndata.AnnData(sparse.csr_matrix(COUNTS))
    found = quietly(small(n_steps=5), cells).standardized(cells).toarray()
    np.testing.assert_allclose(found, np.log1p(1e4 * COUNTS / COUNTS.sum(axis=1, keepdims=True)))


def test_an_anndata_without_x_is_told_the_matrices_that_it_has():
    cells = anndata.AnnData(shape=(9, 3), layers={"counts": np.ones((9, 3))})
    with pytest.raises(ValueError, match=r"no X. Pass one of its matrices: layers\['counts'\]\.$"):
        jlpae.LPAE().fit(cells)
