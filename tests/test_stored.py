"""Files in format version 1 must open in every later release. Never write them anew."""

import json
import pickle
import pickletools
import pkgutil
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist
from small import fitted, quietly, small

import jlpae
from jlpae._cli import run
from jlpae._storage.checkpoints import FORMAT_VERSION

STORED = Path(__file__).parent / "stored"
EXPECTED = dict(np.load(STORED / "lpae_v1.npz")) | dict(np.load(STORED / "release_v1.npz"))
ROWS = EXPECTED["rows"]
HALFWAY = {
    "auto": small(n_steps=150),
    "patches": small(init="isomap", neighbor_emphasis=0, prior="normal", n_steps=150),
    "paper": small(recipe="paper", n_steps=150, reconstruction_bound=0.9),
}


def outputs(model, rows):
    z = model.transform(rows)
    return np.c_[z, model.inverse_transform(z), model.score_samples(rows)]


@pytest.mark.parametrize("name", ["plain", "normal", "realnvp", "vamp", "vhp"])
def test_a_model_gives_the_outputs_that_it_gave(name):
    model, rows = jlpae.load(STORED / f"lpae_{name}_v1.jlpae"), EXPECTED["rows"][:5]
    np.testing.assert_allclose(outputs(model, rows), EXPECTED[name], atol=1e-3)


def test_a_checkpoint_resumes_from_its_parameters(tmp_path):
    shutil.copytree(STORED / "checkpoint_v1", tmp_path / "checkpoint")
    model, rows = jlpae.load(STORED / "lpae_plain_v1.jlpae"), EXPECTED["rows"]
    quietly(model, rows, checkpoint_dir=tmp_path / "checkpoint", callbacks=[pytest.fail])
    np.testing.assert_allclose(model.transform(rows[:5]), EXPECTED["plain"][:, :2], atol=1e-3)


@pytest.mark.parametrize("name", HALFWAY)
def test_a_half_done_checkpoint_goes_on_to_as_good_a_map(name, tmp_path):
    shutil.copytree(STORED / f"halfway_{name}_v1", tmp_path / "checkpoint")
    seen = []
    model = quietly(
        HALFWAY[name], ROWS, checkpoint_dir=tmp_path / "checkpoint", callbacks=[seen.append]
    )
    assert [record["step"] for record in seen] == [100, 150]
    bounds = [result.bound for result in model.constraints_.values()]
    np.testing.assert_allclose(bounds, EXPECTED[f"halfway_{name}_bounds"], rtol=1e-4)
    assert model.history_["loss"][0] == pytest.approx(EXPECTED[f"halfway_{name}_loss"][0])
    found, expected = model.transform(ROWS[:20]), EXPECTED[f"halfway_{name}"]
    assert np.median(np.linalg.norm(found - expected, axis=1)) < 0.2 * expected.std()
    assert np.corrcoef(pdist(found), pdist(expected))[0, 1] > 0.95
    description = json.loads((tmp_path / "checkpoint/fit.json").read_text())
    assert description["format_version"] == FORMAT_VERSION


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("name", ["lpae", "lpae_vamp", "lpae_own", "lllvm"])
def test_a_pickle_gives_the_outputs_that_it_gave(name):
    model = pickle.loads((STORED / f"{name}_v1.pickle").read_bytes())
    for copy in (model, pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(outputs(copy, ROWS[:5]), EXPECTED[f"pickle_{name}"], atol=1e-3)


def test_a_pickle_of_a_subclass_may_list_a_parameter_of_its_own(monkeypatch):
    def with_one_more(model, state):
        set_state(model, {**state, "_fitted_with": {**state["_fitted_with"], "own": 1}})

    set_state = jlpae.LPAE.__setstate__
    monkeypatch.setattr(jlpae.LPAE, "__setstate__", with_one_more)
    model = pickle.loads((STORED / "lpae_v1.pickle").read_bytes())
    np.testing.assert_allclose(outputs(model, ROWS[:5]), EXPECTED["pickle_lpae"], atol=1e-3)


def test_a_pickle_of_an_unfitted_model_gets_the_parameters_that_came_later():
    model = pickle.loads((STORED / "unfitted_v1.pickle").read_bytes())
    assert (
        model.get_params()
        == small(n_components=3, standardize=False, normalize_counts=False).get_params()
    )


@pytest.mark.parametrize("model", [fitted, lambda: small(graph=jlpae.spanning_tree_graph)])
def test_a_new_pickle_names_no_private_module(model):
    data = pickle.dumps(model())
    texts = [text for _, text, _ in pickletools.genops(data) if isinstance(text, str)]
    assert [text for text in texts if "jlpae._" in text] == []
    assert "loads" not in texts  # which a restricted unpickler must refuse
    assert pickle.loads(data).get_params() == model().get_params()


def test_a_model_of_the_command_line_keeps_its_thresholds(tmp_path):
    pd.DataFrame(ROWS.round(6), columns=list("abcdefgh")).to_csv(tmp_path / "x.csv", index=False)
    for command in ("score", "transform"):
        files = (
            STORED / "command_line_v1.jlpae",
            tmp_path / "x.csv",
            "-o",
            tmp_path / f"{command}.csv",
        )
        assert run([command, *map(str, files)]) == 0
    scores, z = (pd.read_csv(tmp_path / f"{name}.csv") for name in ("score", "transform"))
    np.testing.assert_allclose(scores["score"], EXPECTED["command_line_scores"], atol=1e-3)
    np.testing.assert_array_equal(scores["novel"], EXPECTED["command_line_novel"])
    np.testing.assert_allclose(z, EXPECTED["command_line_map"], atol=1e-3)


@pytest.mark.parametrize(
    "name",
    [
        "architectures:Architecture",
        "autoencoder:AutoEncoder",
        *(f"networks:{name}" for name in ("MLP", "ConvEncoder", "ConvDecoder", "relu")),
        *(f"projected:Projected{name}" for name in ("Encoder", "Decoder")),
        "priors.normal:NormalPrior",
        "priors.realnvp:RealNVPPrior",
        "priors.vamp:VampPrior",
        "priors.hierarchical:HierarchicalPrior",
    ],
)
def test_the_modules_are_where_pickles_of_the_first_release_seek_them(name):
    assert pkgutil.resolve_name(f"jlpae._models.{name}").__name__ == name.partition(":")[2]
