"""The manual's Python examples run, each page in one namespace, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def run_examples(page):
    variables = {}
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
@pytest.mark.parametrize("page", ["README.md", "docs/models.md", "docs/lllvm.md"])
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(page)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
