import importlib
import json
import os

import numpy as np
import pandas as pd
import pytest
from oracles import normal

from experiments import pages, records
from experiments.__main__ import NAMES, main
from experiments.cknn import coil20, protocol

NEED_FILES = {"lllvm.usps", "lllvm.stations"}


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_quick_mode_measures_and_then_resumes(name, tmp_path, monkeypatch):
    if name in NEED_FILES and not os.environ.get("JLPAE_DATA"):
        pytest.skip("JLPAE_DATA is not set")
    monkeypatch.chdir(tmp_path)
    arguments = [name, "--quick", "--output", "results"]
    main([*arguments, "--figures", "figures"])
    [path] = tmp_path.glob("results/*/*.json")
    written = path.stat().st_mtime_ns
    assert all(record["results"] for record in json.loads(path.read_text()))
    main(arguments)
    assert path.stat().st_mtime_ns == written


@pytest.mark.parametrize("name", NAMES)
def test_the_manuals_table_is_that_of_the_stored_results(name):
    experiment = importlib.import_module(f"experiments.{name}")
    table = pages.markdown(experiment.table(records.as_frame(records.path_of(name))))
    texts = [page.read_text("utf-8") for page in pages.MANUAL.rglob("*.md")]
    [text] = [text for text in texts if f"<!-- table {name} -->" in text]
    assert pages.with_table(text, name, table) == text
    if hasattr(experiment, "headline"):
        table = pages.markdown(experiment.headline(records.as_frame(records.path_of(name))))
        assert table in pages.README.read_text("utf-8")


@pytest.mark.parametrize("name", [name for name in NAMES if name.startswith("cknn")])
def test_the_papers_results_are_those_of_todays_settings(name):
    stored = [record["settings"] for record in json.loads(records.path_of(name).read_text())]
    trials = importlib.import_module(f"experiments.{name}").TRIALS
    assert sorted(map(json.dumps, stored)) == sorted(map(json.dumps, trials))


def test_an_interrupted_run_resumes_and_a_fresh_one_replaces_only_its_own(tmp_path):
    calls, path = [], tmp_path / "a.json"

    def trial(seed):
        calls.append(seed)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return {"call": len(calls)}

    with pytest.raises(KeyboardInterrupt):
        records.measure(trial, [{"seed": 2}, {"seed": 3}], path)
    records.measure(trial, [{"seed": 2}, {"seed": 3}], path)
    assert calls == [2, 3, 3]
    records.measure(trial, [{"seed": 2}], path, fresh=True)
    assert records.as_frame(path).set_index("seed")["call"].to_dict() == {2: 4, 3: 3}


def test_a_trial_keeps_what_another_run_stored_meanwhile(tmp_path):
    def trial(seed):
        if seed == 0:
            records.measure(trial, [{"seed": 1}], tmp_path / "a.json")
        return {}

    records.measure(trial, [{"seed": 0}], tmp_path / "a.json")
    assert set(records.as_frame(tmp_path / "a.json")["seed"]) == {0, 1}


def test_a_name_that_no_trial_has_is_refused():
    with pytest.raises(SystemExit, match="No trial"):
        main(["cknn.roll", "--only", "AE-CKNN"])


@pytest.mark.parametrize("array", [normal(30, 2), np.ones((3, 2))])
def test_a_packed_array_survives_json(array):
    restored = records.unpack(json.loads(json.dumps(records.pack(array))))
    np.testing.assert_allclose(restored, array, atol=np.ptp(array) / 2**16)


def test_the_table_sets_ours_beside_the_published_and_marks_unmet_constraints():
    results = pd.DataFrame(
        [
            {"model": "VAE", "mrre_zx": 0.0206, "std": {"mrre_zx": 0.002}, "unmet": ["topology"]},
            {"model": "AE", "mrre_zx": 0.01, "std": {"mrre_zx": 0.0}, "unmet": []},
            {"model": "AE", "mrre_zx": 0.5, "figure": 5},
            {"model": "AE-UMAP", "skipped": "not installed"},
        ]
    )
    table = protocol.table(results, {"AE": (0.3,), "VAE": (0.4,), "AE-UMAP": (0.5,)})
    assert list(table["MRRE z→x"].items()) == [
        ("AE", "0.010 [0.300]"),
        ("VAE †", "0.021 ± 0.002 [0.400]"),
        ("AE-UMAP", "skipped [0.500]"),
    ]


def test_each_view_is_followed_by_the_next_of_its_own_object():
    objects, angles = np.array([1, 2, 1, 2, 1]), np.array([240, 0, 0, 180, 120])
    assert coil20.next_views(objects, angles).tolist() == [2, 3, 4, 1, 0]
