import importlib.metadata
import re
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import nbformat
import numpy as np
import pandas as pd
import pytest
from nbclient import NotebookClient
from scipy.spatial.distance import pdist
from sklearn.datasets import load_wine
from sklearn.manifold import trustworthiness
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier

import jlpae

FOLDER = Path(__file__).parents[1] / "colab"
NAMES = ["quick_start", "training_loop", "priors", "lllvm"]
PINNED = dict(re.findall(r"^(\S+)==(\S+)$", (FOLDER / "constraints.txt").read_text(), re.MULTILINE))
UNINSTALL = "uninstall --yes tensorflow-probability tfp-nightly"


def read(name):
    return nbformat.read(FOLDER / f"{name}.ipynb", 4)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


@pytest.fixture
def execute(tmp_path, monkeypatch):
    monkeypatch.setenv("JLPAE_QUICK", "1")
    monkeypatch.delenv("MPLBACKEND")

    def outputs(notebook):
        NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
        return [output for cell in code_cells(notebook) for output in cell.outputs]

    return outputs


def test_all_are_stored_without_outputs_and_share_their_first_cell():
    assert {path.stem for path in FOLDER.glob("*.ipynb")} == set(NAMES)
    for name in NAMES:
        nbformat.validate(read(name))
        cells = code_cells(read(name))
        assert not any(cell.outputs or cell.execution_count for cell in cells)
        assert cells[0].source == code_cells(read(NAMES[0]))[0].source


@pytest.mark.parametrize("name", NAMES)
def test_it_names_its_device_and_leaves_a_tpu_to_one_process_in_float32(name):
    notebook = read(name)
    assert any("jlpae.describe_devices()" in cell.source for cell in code_cells(notebook))
    rest = [cell.source for cell in notebook.cells if cell is not code_cells(notebook)[0]]
    unsafe = r"^\s*(?:!|%%(?:bash|sh|script))|subprocess|multiprocessing|os\.system|enable_x64"
    assert re.findall(unsafe, "\n".join(rest), re.MULTILINE) == []


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_it_runs_and_draws(name, execute):
    outputs = execute(read(name))
    assert sum("image/png" in output.get("data", {}) for output in outputs) >= 2
    text = "".join(output.get("text", "") for output in outputs)
    assert f"jax {importlib.metadata.version('jax')}" in text
    if name == "training_loop":
        one, *_, many, _, count = text.partition("First loss: ")[2].splitlines()[0].split()
        assert int(count) > 1
        assert float(many) == pytest.approx(float(one), rel=1e-3)


@pytest.mark.slow
def test_the_script_of_public_stages_rivals_the_estimator_and_unrolls_the_long_roll():
    cells = {cell.id: cell.source for cell in read("training_loop").cells}
    imports = next(text for text in cells.values() if "import optax" in text).partition(
        "jax.config"
    )[0]
    assert len([line for line in (imports + cells["stages"]).splitlines() if line]) <= 40
    exec(imports + cells["stages"], script := {})
    digits, key = jlpae.datasets.digits(), jax.random.key(0)
    train, test, labels, truth = train_test_split(
        digits.data.reshape(-1, 64), digits.labels, random_state=0
    )
    ours, default = (
        [
            KNeighborsClassifier(10).fit(fn(train), labels).score(fn(test), truth),
            trustworthiness(test, fn(test), n_neighbors=9),
        ]
        for fn in (script["fit_map"](key, train), jlpae.LPAE(random_state=0).fit(train).transform)
    )
    assert min(np.subtract(ours, default)) > -0.01
    roll = jlpae.datasets.swiss_roll(3000, long=True, random_state=0)
    z = script["fit_map"](key, roll.data)(roll.data[:500])
    assert np.corrcoef(pdist(z), pdist(roll.coordinates[:500]))[0, 1] > 0.99


@pytest.mark.slow
def test_the_quick_start_takes_a_file_with_text_and_a_missing_cell(execute, tmp_path):
    wine = load_wine(as_frame=True).data.assign(name=lambda rows: "wine " + rows.index.astype(str))
    wine.loc[5, "ash"] = None
    wine.to_excel(tmp_path / "wine.xlsx", index=False)
    notebook = read("quick_start")
    cell = code_cells(notebook)[1]
    cell.source = cell.source.replace('FILE = ""', 'FILE = "wine.xlsx"')
    execute(notebook)
    written = pd.read_csv(tmp_path / "map.csv")
    assert written["name"].tolist() == wine["name"].tolist()
    assert written.index[written["z1"].isna()].tolist() == [5]


@pytest.fixture
def first_cell(monkeypatch):
    """Run the install cell among these packages, and return what it asked of pip."""

    def run(packages, *, in_colab=False, source="a.whl", complaint=""):
        packages, calls = dict(packages), []

        def pip(words, **_):
            calls.append(" ".join(words[3:]))
            if words[3] == "install":
                packages["tfp-nightly"] = "0.26"
            else:
                for name in words[4:]:
                    packages.pop(name, None)
            return subprocess.CompletedProcess(words, bool(complaint), "", complaint)

        def distributions(name):
            return [SimpleNamespace(version=packages[name])] if name in packages else []

        monkeypatch.setattr(subprocess, "run", pip)
        monkeypatch.setattr(importlib.metadata, "distributions", distributions)
        if in_colab:
            monkeypatch.setitem(sys.modules, "google.colab", None)
        code = code_cells(read(NAMES[0]))[0].source
        exec(code.replace('SOURCE = ""', f"SOURCE = {source!r}"), {})
        return calls

    return run


@pytest.mark.parametrize(
    ("packages", "in_colab", "expected", "says"),
    [
        (["jlpae"], False, [], ""),
        (["jlpae", "tfp-nightly"], True, [], ""),
        ([], False, ["install a.whl"], ""),
        (["jlpae", "tensorflow-probability"], False, [], "clashes"),
        (["jlpae"], True, ["install tfp-nightly"], ""),  # after a cell that was interrupted
        (["jlpae", "tensorflow-probability"], True, [UNINSTALL, "install tfp-nightly"], "Replac"),
    ],
)
def test_the_first_cell_installs_only_what_is_missing(
    packages, in_colab, expected, says, first_cell, capsys
):
    assert first_cell(dict.fromkeys(packages, "1"), in_colab=in_colab) == expected
    printed = capsys.readouterr().out
    assert says in printed and bool(printed) == bool(says)


def test_the_first_cell_pins_colabs_packages_but_not_its_distrax(first_cell):
    packages = PINNED | {"tensorflow-probability": "0.25.0", "distrax": "0.1.5"}
    pins = " ".join(f"{name}=={version}" for name, version in PINNED.items())
    expected = [f"install a.whl {pins}", UNINSTALL, f"install tfp-nightly {pins}"]
    assert first_cell(packages, in_colab=True) == expected


def test_the_first_cell_says_why_it_cannot_install(first_cell):
    with pytest.raises(RuntimeError, match="Set SOURCE"):
        first_cell({}, source="")
    with pytest.raises(RuntimeError, match="conflicting dependencies"):
        first_cell({"jax": "0.4.0"}, complaint="ERROR: conflicting dependencies")


def test_ci_notices_a_replaced_package(monkeypatch):
    monkeypatch.setattr(importlib.metadata, "version", (PINNED | {"numpy": "9.0"}).get)
    monkeypatch.setattr(sys, "argv", ["like_colab.py"])
    with pytest.raises(SystemExit, match=rf"replaced: numpy is 9.0, not {PINNED['numpy']}\.$"):
        runpy.run_path(str(FOLDER.parent / ".ci/like_colab.py"), run_name="__main__")
