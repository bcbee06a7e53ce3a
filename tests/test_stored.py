"""Files in format version 1 must open in every later release. Never write them anew."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from small import quietly

import jlpae

STORED = Path(__file__).parent / "stored"
EXPECTED = dict(np.load(STORED / "lpae_v1.npz"))


@pytest.mark.parametrize("name", ["plain", "normal", "realnvp", "vamp", "vhp"])
def test_a_model_gives_the_outputs_that_it_gave(name):
    model, rows = jlpae.load(STORED / f"lpae_{name}_v1.jlpae"), EXPECTED["rows"][:5]
    z = model.transform(rows)
    found = np.c_[z, model.inverse_transform(z), model.score_samples(rows)]
    np.testing.assert_allclose(found, EXPECTED[name], atol=1e-3)


def test_a_checkpoint_resumes_from_its_parameters(tmp_path):
    shutil.copytree(STORED / "checkpoint_v1", tmp_path / "checkpoint")
    model, rows = jlpae.load(STORED / "lpae_plain_v1.jlpae"), EXPECTED["rows"]
    quietly(model, rows, checkpoint_dir=tmp_path / "checkpoint", callbacks=[pytest.fail])
    np.testing.assert_allclose(model.transform(rows[:5]), EXPECTED["plain"][:, :2], atol=1e-3)
