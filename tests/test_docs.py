"""The manual's Python examples run, each page in one namespace, and its links lead somewhere."""

import re
from pathlib import Path

import jax
import numpy as np
import pytest
from own_networks import load_nnx
from sklearn.metrics import adjusted_rand_score
from small import ROWS, fitted

import jlpae

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def run_examples(page, **variables):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert examples
    for code in examples:
        exec(code, variables)
    return variables


def test_the_hand_written_loop_meets_its_constraint_and_keeps_neighbours():
    found = run_examples("docs/building-blocks.md")
    assert found["values"]["reconstruction"] < 0.05
    assert found["figures"]["trustworthiness"] > 0.99
    assert found["info"].topology < 0.1


@pytest.mark.slow
def test_the_recipes_do_what_they_say():
    load_nnx()
    found = run_examples("docs/recipes.md")
    assert found["head_info"].terms["head"][-50:].mean() < 0.11
    assert found["pixel_info"].reconstruction[-1] < 0.6 * found["pixel_info"].reconstruction[0]
    assert -22 < found["nats"].mean() < 0
    assert all(np.abs(leaf).max() > 0 for leaf in jax.tree.leaves(found["gradients"]))
    true, filled = found["roll"][:100, 0], found["filled"][:, 0]
    assert np.median(abs(filled - true)) < 0.5 * np.median(abs(true.mean() - true))


@pytest.mark.slow
def test_the_examples_for_users_of_umap_find_the_clusters(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = run_examples("docs/coming-from-umap.md")
    assert adjusted_rand_score(found["digits"].labels, found["clusters"]) > 0.7
    assert found["cells"].obsm["X_jlpae"].shape == (1797, 2)
    assert adjusted_rand_score(np.arange(600) % 3, found["topics"]) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", ["README.md", "docs/models.md", "docs/lllvm.md", "docs/datasets.md"]
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(page)


@pytest.mark.slow
def test_an_own_graph_keeps_neighbours_and_an_own_prior_learns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = run_examples("docs/extending.md")
    assert found["mutual"].evaluate(found["x"])["trustworthiness"] > 0.99
    length, height = found["samples"].std(axis=0)
    assert length > 1.5 * height


@pytest.mark.slow
def test_the_export_examples_give_the_models_map(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("model.onnx", "model.jax"):
        fitted().export(name)
    found = run_examples("docs/export.md", rows=ROWS)
    np.testing.assert_allclose(found["z"], fitted().transform(ROWS), atol=1e-3)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_and_the_parameters_page_leave_nothing_out():
    reference, parameters = (
        (ROOT / "docs" / n).read_text("utf-8") for n in ("api.md", "parameters.md")
    )
    assert set(re.findall(r"auto\w+:: (?:jlpae\.)?(\w+)", reference)) == set(jlpae.__all__)
    assert [name for name in jlpae.LPAE().get_params() if f"`{name}`" not in parameters] == []
