import importlib.metadata
import importlib.util
import re
import runpy
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import nbformat
import numpy as np
import pandas as pd
import pytest
from IPython.core.inputtransformer2 import TransformerManager
from nbclient import NotebookClient
from scipy.spatial.distance import pdist
from sklearn.datasets import load_wine
from sklearn.manifold import trustworthiness
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier

import jlpae

FOLDER = Path(__file__).parents[1] / "colab"
# What must hold of each notebook's variables once it has run.
CLAIMS = {
    "quick_start": """
assert jlpae.metrics.label_accuracy(z, others[LABEL]) > 0.9
assert len(pd.read_csv("map.csv")) == len(X) and Path("report.html").stat().st_size > 10_000
""",
    "film": """
def nearer_within(z, groups):
    apart, same = np.linalg.norm(z[:, None] - z, axis=2), groups[:, None] == groups
    return apart[~same].mean() / apart[same].mean()
assert nearer_within(film[0], side) > nearer_within(film[0], labels)
assert nearer_within(film[-1], labels) > 3 > 1.1 > nearer_within(film[-1], side)
assert np.median(np.linalg.norm(frames[-1] - frames[-2], axis=1)) < 0.2
""",
    "many_maps": """
assert (np.isnan(maps[..., 0]) == ~valid).all() and 0 < np.median(wander) < 0.15
assert jlpae.metrics.label_accuracy(usual, labels) > 0.9
""",
    "training_loop": "assert n_devices > 1 and np.isclose(*losses, rtol=1e-3)",
    "samples_and_error_bars": "assert len(i) and (abs(angle[i] - angle[j]) > np.pi).all()",
}
NAMES = list(CLAIMS)
PINNED = dict(re.findall(r"^(\S+)==(\S+)$", (FOLDER / "constraints.txt").read_text(), re.MULTILINE))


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
def test_it_runs_draws_and_shows_what_it_says(name, execute):
    notebook = read(name)
    notebook.cells.append(nbformat.v4.new_code_cell(CLAIMS[name]))
    outputs = execute(notebook)
    assert sum("image/png" in output.get("data", {}) for output in outputs) >= 2
    text = "".join(output.get("text", "") for output in outputs)
    assert f"jax {importlib.metadata.version('jax')}" in text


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
    assert (tmp_path / "report.html").exists()
    assert written["name"].tolist() == wine["name"].tolist()
    assert written.index[written["z1"].isna()].tolist() == [5]


def test_the_quick_start_takes_mnist_if_it_can_be_had_and_else_says_so(monkeypatch, capsys):
    def unreachable(*_, **__):
        raise OSError("no network")

    monkeypatch.setenv("JLPAE_QUICK", "1")
    code = code_cells(read("quick_start"))[1].source
    code = code.replace('"google.colab" in sys.modules', "True")
    frame = pd.DataFrame({"pixel1": [0, 255], "class": pd.Categorical(["5", "0"])})
    for fetch, shape in [
        (lambda *_, **__: SimpleNamespace(frame=frame), (2, 1)),
        (unreachable, (1500, 784)),
    ]:
        monkeypatch.setattr("sklearn.datasets.fetch_openml", fetch)
        exec(code, found := {})
        assert found["X"].shape == shape and list(found["others"]) == ["class"]
        assert ("stand-in" in capsys.readouterr().out) == (fetch is unreachable)


@pytest.fixture
def first_cell(monkeypatch):
    """Run the install cell among these packages, and return what it asked of pip."""

    def run(packages, *, in_colab=False, source="my jlpae.whl"):
        calls, variables = [], {}

        def magic(name, line):
            calls.append(shlex.split(f"{name} {line}".format(**variables)))

        variables["get_ipython"] = lambda: SimpleNamespace(run_line_magic=magic)
        code = TransformerManager().transform_cell(code_cells(read(NAMES[0]))[0].source)
        with monkeypatch.context() as patch:
            patch.setattr(importlib.util, "find_spec", packages.get)
            patch.setattr(importlib.metadata, "version", packages.get)
            if in_colab:
                patch.setitem(sys.modules, "google.colab", None)
            exec(code.replace('SOURCE = ""', f"SOURCE = {source!r}"), variables)
        return calls

    return run


def test_in_colab_the_first_cell_keeps_jax_and_clears_the_way_for_tfp_nightly(first_cell):
    uninstall, install = first_cell(PINNED | {"jlpae": "1", "distrax": "0.1.5"}, in_colab=True)
    assert {"uninstall", "tensorflow-probability", "tfp-nightly"} <= set(uninstall)
    assert {"install", "my jlpae.whl"} <= set(install)
    pins = dict(word.split("==") for word in install if "==" in word)
    assert {"jax", "jaxlib", "numpy"} <= pins.keys() and pins.items() <= PINNED.items()


def test_elsewhere_the_first_cell_removes_nothing(first_cell):
    assert first_cell({"jlpae": "1"}, source="") == []
    assert [call[1] for call in first_cell({"jlpae": "1"})] == ["install"]


@pytest.mark.parametrize("source", ["", "broken.whl"])
def test_the_first_cell_stops_if_jlpae_is_still_missing(source, first_cell):
    with pytest.raises(RuntimeError, match="Set SOURCE"):
        first_cell({}, source=source)


def test_ci_notices_a_replaced_package(monkeypatch):
    monkeypatch.setattr(importlib.metadata, "version", (PINNED | {"numpy": "9.0"}).get)
    monkeypatch.setattr(sys, "argv", ["like_colab.py"])
    with pytest.raises(SystemExit, match=rf"replaced: numpy is 9.0, not {PINNED['numpy']}\.$"):
        runpy.run_path(str(FOLDER.parent / ".ci/like_colab.py"), run_name="__main__")
