"""Saving and loading."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jlpae
from jlpae._storage.model_file import read_model_file, write_model_file

STORED = Path(__file__).parents[1] / "stored"


def test_a_loaded_model_is_the_saved_one(tmp_path):
    roll = jlpae.datasets.swiss_roll(80, random_state=0)
    frame = pd.DataFrame(roll.data[np.r_[:80, 3]], columns=list("abc"))
    model = jlpae.LLLVM(
        init=roll.coordinates[np.r_[:80, 3]],
        solver="sparse",
        n_steps=np.int64(3),
        standardize=True,
        settings=jlpae.lllvm.Settings(data_scale=np.float32(0.5)),
        random_state=np.random.default_rng(0),
    ).fit(frame)
    model.save(tmp_path / "model.jlpae")
    loaded = jlpae.load(tmp_path / "model.jlpae")
    assert vars(loaded).keys() == vars(model).keys()
    for name in vars(model).keys() - {"_fitted", "_fitted_with", "graph_", "random_state"}:
        np.testing.assert_array_equal(getattr(loaded, name), getattr(model, name), name)
    assert (loaded.graph_ != model.graph_).nnz == 0
    np.testing.assert_array_equal(loaded.transform(frame + 1), model.transform(frame + 1))
    np.testing.assert_array_equal(loaded.sample(4, 0), model.sample(4, 0))
    model.set_params(n_components=3).save(tmp_path / "model.jlpae")
    assert jlpae.load(tmp_path / "model.jlpae").n_components == 2


def test_a_file_of_format_version_1_still_loads():
    model = jlpae.load(STORED / "lllvm_v1.jlpae")
    expected = json.loads((STORED / "lllvm_v1.json").read_text())
    rows = np.array(expected.pop("rows"))
    found = {
        "transform": model.transform(rows),
        "inverse_transform": model.inverse_transform(expected["transform"]),
        "score_samples": model.score_samples(rows),
        "elbo": model.elbo_,
        "first_covariance": jlpae.lllvm.variational_covariance(model)[0],
    }
    for name, value in found.items():
        np.testing.assert_allclose(value, expected[name], rtol=1e-9, err_msg=name)


@pytest.mark.parametrize("name", ["lllvm_v1", "variational_v2"])
def test_stored_variational_ellipses_are_no_longer_error_bars(name):
    pickled = pickle.loads((STORED / f"{name}.pickle").read_bytes())
    for model in (jlpae.load(STORED / f"{name}.jlpae"), pickled):
        assert (model.embedding_covariance_, model.error_bars_) == (None, None)
        assert np.linalg.eigvalsh(jlpae.lllvm.variational_covariance(model)).min() > 0


def test_stored_bars_from_chains_that_disagree_are_not_said_to_hold():
    pickled = pickle.loads((STORED / "gibbs_v2.pickle").read_bytes())
    for model in (jlpae.load(STORED / "gibbs_v2.jlpae"), pickled):
        assert model.r_hat_ > 2
        assert "may not hold" in model.error_bars_


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("embedding", np.zeros((3, 2))),
        ("maps", np.zeros(3)),
        ("edges", np.array([[0, 999]])),
        ("inverse", np.array([0.5])),
        ("scale", np.zeros(3)),
        ("elbo_history", np.array([np.nan])),
        ("gamma", -1),
        ("n_neighbors", 999),
        ("row_shape", [2, 2]),
        ("parameters", {"settings": None, "colour": 1}),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, name, value):
    header, arrays = read_model_file(STORED / "lllvm_v1.jlpae")
    (arrays if name in arrays else header)[name] = value
    write_model_file(tmp_path / "model.jlpae", header, arrays)
    with pytest.raises(ValueError, match="is damaged"):
        jlpae.load(tmp_path / "model.jlpae")
