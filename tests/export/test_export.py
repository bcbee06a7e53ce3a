import copy
import json
import os
import sys
import warnings
from pathlib import Path

import jax
import numpy as np
import onnxruntime
import pandas as pd
import pytest

import jlpae

pytestmark = pytest.mark.filterwarnings("ignore::jlpae.FitWarning")

X = pd.DataFrame(np.random.default_rng(0).normal(3, [1, 2, 0.1, 5], (80, 4)), columns=list("abcd"))


@pytest.fixture(scope="module")
def model():
    return jlpae.LPAE(standardize=True, n_steps=20, random_state=0).fit(X)


def open_onnx(path):
    session = onnxruntime.InferenceSession(path)
    return lambda rows: session.run(None, {session.get_inputs()[0].name: rows})[0]


def open_jax(path):
    return jax.export.deserialize(bytearray(path.read_bytes())).call


@pytest.mark.parametrize(("ending", "load"), [("onnx", open_onnx), ("jax", open_jax)])
def test_the_files_match_the_model_at_any_batch_size(model, tmp_path, ending, load):
    written = model.export(tmp_path / f"m.{ending}")
    assert [path.name for path in written] == [f"m.{ending}", f"m.decoder.{ending}"]
    encode, decode = map(load, written)
    z = model.transform(X).astype(np.float32)
    for n in (1, 80):
        np.testing.assert_allclose(encode(X.to_numpy(np.float32)[:n]), z[:n], atol=1e-4)
        np.testing.assert_allclose(decode(z[:n]), model.inverse_transform(z[:n]), atol=1e-4)


def test_onnx_names_the_columns(model, tmp_path):
    model.export(tmp_path / "m.onnx")
    metadata = onnxruntime.InferenceSession(tmp_path / "m.onnx").get_modelmeta().custom_metadata_map
    assert json.loads(metadata["feature_names"]) == list("abcd")


def test_an_export_that_does_not_match_writes_nothing(model, tmp_path, monkeypatch):
    true = model.functions()
    wrong = true._replace(decode=lambda z: true.decode(z) * 1.001)
    monkeypatch.setattr(model, "functions", lambda: wrong)
    (tmp_path / "m.onnx").write_text("old")
    with pytest.raises(ValueError, match=r"Nothing was exported.* by 1e-03"):
        model.export(tmp_path / "m.onnx")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_model_that_returns_tables_exports(model, tmp_path):
    errors = copy.copy(model).set_output(transform="pandas").export(tmp_path / "m.jax")
    assert max(errors.values()) < 1e-4


@pytest.mark.parametrize("ending", ["onnx", "jax"])
def test_an_export_is_silent_and_names_no_file_of_this_machine(model, tmp_path, ending):
    with warnings.catch_warnings(action="error", category=UserWarning):
        written = model.export(tmp_path / f"m.{ending}")
    for path in written:
        for private in (tmp_path, Path(jlpae.__file__).parent, sys.prefix, "site-packages"):
            assert os.fsencode(private) not in path.read_bytes()
