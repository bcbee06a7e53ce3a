"""The how-to pages run as they are written, but for a short training."""

import os
import re
import shlex
from pathlib import Path

import pytest

PAGES = sorted((Path(__file__).parents[2] / "docs/how-to").glob("*.md"))
DATA = os.environ.get("JLPAE_DATA")


@pytest.mark.skipif(not DATA, reason="JLPAE_DATA is not set")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
@pytest.mark.slow
def test_page(page, command, tmp_path, monkeypatch):
    data = str(Path(DATA).resolve())
    monkeypatch.setenv("JLPAE_DATA", data)
    monkeypatch.chdir(tmp_path)
    text, variables = page.read_text("utf-8"), {}
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(code, variables)
            continue
        for line in code.replace("$JLPAE_DATA", shlex.quote(data)).splitlines():
            line = line.removeprefix("jlpae ").partition(" || ")[0]
            line += " --steps 20" if line.startswith("fit") else ""
            # Whether so young a model notices drift is not the page's promise.
            assert command(line, None if "--alert-above" in line else 0).status in (0, 1)
    outputs = re.findall(r"(?:-o|--embedding|--plot|--report) (\S+\.\w+)", text)
    assert outputs
    assert all(Path(name).stat().st_size for name in outputs)
