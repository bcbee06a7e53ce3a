"""Files in format version 2 must open in every later release. Never write them anew."""

import pickle
import shutil
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist
from sklearn.manifold import trustworthiness
from sklearn.neighbors import kneighbors_graph
from small import quietly

import jlpae
from jlpae._cli import run

STORED = Path(__file__).parent / "stored"
EXPECTED = dict(np.load(STORED / "release_v2.npz"))
ROWS, COLUMNS = EXPECTED["rows"], list("abcdefgh")
CELLS = anndata.AnnData(EXPECTED["cells"].astype(np.float32))
CELLS.var_names = [f"g{i}" for i in range(CELLS.n_vars)]
INPUTS = {
    "anchors": ROWS,
    "labels": ROWS,
    "cosine": ROWS,
    "manhattan": ROWS,  # and standardized
    "vamp": ROWS,
    "omit": ROWS,
    "unscaled": pd.DataFrame(EXPECTED["table"], columns=COLUMNS),  # one column rules this map
    "counts": CELLS,
    "raw_counts": CELLS,  # which were not normalised
    "gibbs": EXPECTED["sheet"] + 0.01,
    "variational": EXPECTED["sheet"] + 0.01,
}
PICKLED = ["anchors", "vamp", "omit", "unscaled", "gibbs", "variational"]


def loaded(name):
    return jlpae.load(STORED / f"{name}_v2.jlpae")


def unpickled(name):
    return pickle.loads((STORED / f"{name}_v2.pickle").read_bytes())


def assert_gives_what_it_gave(model, name):
    rows = INPUTS[name][:5]
    z = model.transform(rows)
    found = np.c_[z, model.inverse_transform(z), model.score_samples(rows)]
    sizes = np.abs(EXPECTED[name]).max(axis=0).clip(1)
    np.testing.assert_allclose(found / sizes, EXPECTED[name] / sizes, atol=1e-3)


@pytest.mark.parametrize("name", INPUTS)
def test_a_model_gives_the_outputs_that_it_gave_also_when_saved_again(name, tmp_path):
    model = loaded(name)
    assert_gives_what_it_gave(model, name)
    model.save(tmp_path / "again.jlpae")
    assert_gives_what_it_gave(jlpae.load(tmp_path / "again.jlpae"), name)


@pytest.mark.parametrize("name", PICKLED)
def test_a_pickle_gives_the_outputs_that_it_gave_also_when_pickled_again(name):
    model = unpickled(name)
    for copy in (model, pickle.loads(pickle.dumps(model))):
        assert_gives_what_it_gave(copy, name)


@pytest.mark.parametrize("opened", [loaded, unpickled])
def test_a_prior_keeps_its_density(opened):
    found = opened("vamp").latent_log_density(EXPECTED["vamp"][:, :2])
    np.testing.assert_allclose(found, EXPECTED["vamp_density"], atol=1e-3)


@pytest.mark.parametrize("opened", [loaded, unpickled])
def test_a_sampled_model_keeps_its_draws_and_error_bars(opened):
    model = opened("gibbs")
    assert (model.solver_, model.r_hat_) == ("gibbs", pytest.approx(EXPECTED["gibbs_r_hat"]))
    np.testing.assert_allclose(model.embedding_draws_[:, -1], EXPECTED["gibbs_draws"], 1e-6)
    np.testing.assert_allclose(model.embedding_covariance_, EXPECTED["gibbs_covariance"], 1e-6)


@pytest.mark.parametrize("opened", [loaded, unpickled])
def test_a_model_keeps_the_parameters_that_it_was_fitted_with(opened):
    model = opened("unscaled")
    assert (model.standardize, model.normalize_counts) == (False, False)
    assert opened("omit").init == "pca"  # which its settings named


def test_a_pickle_of_an_unfitted_model_keeps_its_parameters():
    model = unpickled("unfitted")
    assert (model.n_components, model.metric, model.standardize) == (3, "cosine", False)
    assert (model.settings, model.init) == (jlpae.Settings(), "pca")
    model = unpickled("unfitted_lllvm")
    assert (model.n_components, model.solver, model.settings.n_chains) == (3, "gibbs", 2)


@pytest.mark.parametrize(
    ("name", "rows", "parameters", "hidden"),
    [
        ("anchors", ROWS, {"n_steps": 200}, None),
        ("curves", EXPECTED["curve"], {"n_steps": 400, "batch_size": 64}, (32, 32)),
    ],
    ids=["anchors", "curves"],
)
def test_a_half_done_checkpoint_goes_on_to_as_good_a_map(name, rows, parameters, hidden, tmp_path):
    shutil.copytree(STORED / f"halfway_{name}_v2", tmp_path / "checkpoint")
    settings, seen = jlpae.Settings(encoder_hidden=hidden, decoder_hidden=(16,)), []
    model = jlpae.LPAE(**parameters, settings=settings, random_state=0)
    quietly(model, rows, checkpoint_dir=tmp_path / "checkpoint", callbacks=[seen.append])
    assert (seen[0]["step"], seen[-1]["step"]) == (model.n_steps // 2 + 50, model.n_steps)
    found, expected = model.embedding_, EXPECTED[f"halfway_{name}"]
    assert trustworthiness(rows, found) > trustworthiness(rows, expected) - 0.01
    assert np.corrcoef(pdist(found), pdist(expected))[0, 1] > 0.95


def test_a_model_of_the_command_line_keeps_its_thresholds(tmp_path):
    pd.DataFrame(ROWS, columns=COLUMNS).to_csv(tmp_path / "x.csv", index=False)
    files = [str(STORED / "command_line_v2.jlpae"), str(tmp_path / "x.csv")]
    for command in ("score", "transform"):
        assert run([command, *files, "-o", str(tmp_path / f"{command}.csv")]) == 0
    scores, z = (pd.read_csv(tmp_path / f"{name}.csv") for name in ("score", "transform"))
    np.testing.assert_allclose(scores["score"], EXPECTED["command_line_scores"], atol=1e-3)
    np.testing.assert_array_equal(scores["novel"], EXPECTED["command_line_novel"])
    np.testing.assert_allclose(z, EXPECTED["command_line_map"], atol=1e-3)


def test_a_half_done_checkpoint_knows_its_given_graph(tmp_path):
    shutil.copytree(STORED / "halfway_graph_v2", folder := tmp_path / "checkpoint")
    rows, graph = ROWS[:200], kneighbors_graph(ROWS[:200], 30, mode="distance")
    settings, seen = jlpae.Settings(encoder_hidden=(16,), decoder_hidden=(16,)), []
    model = jlpae.LPAE(n_steps=200, batch_size=32, settings=settings, random_state=0)
    with pytest.raises(ValueError, match="other given graph"):
        model.fit(rows, graph=2 * graph, checkpoint_dir=folder)
    quietly(model, rows, graph=graph, checkpoint_dir=folder, callbacks=[seen.append])
    assert [record["step"] for record in seen] == [150, 200]
