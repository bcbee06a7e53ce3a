import json
import warnings
from types import SimpleNamespace

import numpy as np
import optax
import pytest

import jlpae
from experiments import accelerator, pages, records
from experiments.__main__ import main


def run(folder, *arguments):
    main(["accelerator", "--output", str(folder), *arguments])


def stored(folder):
    [path] = folder.glob("accelerator*.json")
    return records.as_frame(path)


@pytest.mark.slow
def test_a_sound_device_passes(tmp_path):
    run(tmp_path, "--quick")
    results = stored(tmp_path).set_index("task")
    assert list(results.index) == list(dict.fromkeys(t["task"] for t in accelerator.TRIALS))
    assert results["passed"].all()
    assert set(results["device"]) == {jlpae.describe_devices()}
    assert results.loc["device", "reference"].startswith("CPU")
    assert results.loc["step", "cknn"] > 0 and results.loc["step", "floor"] > 0


@pytest.mark.slow
def test_a_device_that_trains_differently_fails(tmp_path, monkeypatch):
    adam = optax.adam  # changed in this process, and not in the CPU's
    monkeypatch.setattr(optax, "adam", lambda rate, **options: adam(1.1 * rate, **options))
    monkeypatch.setattr(accelerator, "QUICK", [{"task": "LPAE", "graph": "knn", "prior": "none"}])
    with pytest.raises(SystemExit, match=r"LPAE knn none: .* differs from the CPU's"):
        run(tmp_path, "--quick")
    assert not stored(tmp_path)["passed"].any()


@pytest.mark.parametrize(
    ("found", "says"),
    [
        ({"z": [1.05, 100.0]}, ""),
        ({"z": [1.2, 100.0]}, "z differs from the CPU's by 2.0e-03"),
        ({"z": [np.nan, 100.0]}, "z is not finite, or not of the CPU's shape"),
        ({"z": [[1.0, 100.0]]}, "z is not finite, or not of the CPU's shape"),
        ({}, "z is not finite, or not of the CPU's shape"),
    ],
)
def test_a_difference_is_a_share_of_the_largest_value(found, says):
    results = accelerator.compare({"zero": [0.0], **found}, {"zero": [0], "z": [1, 100]}, 1e-3)
    assert results.get("failure", "") == says
    json.dumps(results, allow_nan=False)


def test_every_run_measures_anew_and_an_error_does_not_hide_the_rest(tmp_path, monkeypatch, capsys):
    def measure(cpu, task, **settings):
        if broken and settings == {"graph": "vr", "prior": "vamp"}:
            raise NotImplementedError("no such kernel")
        return {"difference": 0.0}

    monkeypatch.setattr(accelerator, "_measure", measure)
    broken = True
    with pytest.raises(SystemExit, match=r"LPAE vr vamp: NotImplementedError: no such kernel$"):
        run(tmp_path)
    assert "| LPAE | 24 of 25 |" in capsys.readouterr().out

    # Another device's results stay in the file, and its failure is not this one's.
    broken = False
    with monkeypatch.context() as patch:
        patch.setattr(jlpae, "describe_devices", lambda: "1 GPU (L4)")
        run(tmp_path)
    assert stored(tmp_path).groupby("device")["passed"].all().to_dict() == {
        jlpae.describe_devices(): False,
        "1 GPU (L4)": True,
    }
    run(tmp_path)
    assert stored(tmp_path)["passed"].all()


def test_a_missed_accelerator_fails(tmp_path, monkeypatch):
    def describe():
        warnings.warn("JAX cannot see it", RuntimeWarning, stacklevel=1)
        return "CPU"

    monkeypatch.setattr(jlpae, "describe_devices", describe)
    with pytest.raises(SystemExit, match="device: JAX cannot see it"):
        run(tmp_path, "--only", "device")


@pytest.mark.parametrize(
    ("reason", "score", "says"),
    [
        ("finished", 0.96, ""),
        ("finished", 0.94, "trustworthiness is 0.940, under 0.95"),
        ("finished", np.nan, "trustworthiness is nan, under 0.95"),
        ("non-finite", 0.96, "the fit stopped early: non-finite"),
    ],
)
def test_a_poor_map_fails(reason, score, says, monkeypatch):
    model = SimpleNamespace(stop_reason_=reason, evaluate=lambda _: {"trustworthiness": score})
    monkeypatch.setattr(accelerator, "timed_fit", lambda *_, **__: (model, 1.0))
    assert accelerator._measure(None, "default", least=0.95).get("failure", "") == says


def test_the_manuals_table_is_that_of_the_stored_results():
    results = records.as_frame(records.path_of("accelerator"))
    if results.empty:
        pytest.skip("no device's results are stored")
    text = (pages.MANUAL / "accelerators.md").read_text("utf-8")
    assert pages.markdown(accelerator.table(results)) in text
