import importlib.metadata
import subprocess
import sys
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from nbclient import NotebookClient
from sklearn.datasets import load_wine

FOLDER = Path(__file__).parents[1] / "colab"
NAMES = ["quick_start", "training_loop", "priors", "lllvm"]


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


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_it_runs_and_draws(name, execute):
    outputs = execute(read(name))
    assert sum("image/png" in output.get("data", {}) for output in outputs) >= 2
    if name == "training_loop":
        text = "".join(output.get("text", "") for output in outputs)
        one, *_, many, _, count = text.partition("First loss: ")[2].splitlines()[0].split()
        assert int(count) > 1
        assert float(many) == pytest.approx(float(one), rel=1e-3)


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


@pytest.mark.parametrize(
    ("packages", "in_colab", "expected", "says"),
    [
        (["jlpae"], False, [], ""),
        ([], False, ["install a.whl"], ""),
        (["jlpae", "tensorflow-probability"], False, [], "clashes"),
        (
            ["jlpae", "tensorflow-probability"],
            True,
            ["uninstall --yes tensorflow-probability tfp-nightly", "install tfp-nightly"],
            "Replacing",
        ),
    ],
)
def test_the_first_cell_installs_only_what_is_missing(
    packages, in_colab, expected, says, monkeypatch, capsys
):
    calls = []
    monkeypatch.setattr(subprocess, "run", lambda words, check: calls.append(" ".join(words[4:])))
    monkeypatch.setattr(importlib.metadata, "distributions", lambda name: [name in packages])
    if in_colab:
        monkeypatch.setitem(sys.modules, "google.colab", None)
    source = code_cells(read(NAMES[0]))[0].source
    if not packages:
        with pytest.raises(RuntimeError, match="Set SOURCE"):
            exec(source, {})
    exec(source.replace('SOURCE = ""', 'SOURCE = "a.whl"'), {})
    assert calls == expected
    printed = capsys.readouterr().out
    assert says in printed and bool(printed) == bool(says)
