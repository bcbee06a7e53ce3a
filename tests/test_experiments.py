import json
import os

import pytest

from experiments.__main__ import NAMES, main

NEED_FILES = {"lllvm.usps", "lllvm.stations"}


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_quick_mode_measures_and_then_resumes(name, tmp_path, monkeypatch):
    if name in NEED_FILES and not os.environ.get("JLPAE_DATA"):
        pytest.skip("JLPAE_DATA is not set")
    monkeypatch.chdir(tmp_path)
    arguments = [name, "--quick", "--output", "results", "--figures", "figures"]
    main(arguments)
    [path] = tmp_path.glob("results/*/*.json")
    written = path.stat().st_mtime_ns
    assert all(record["results"] for record in json.loads(path.read_text()))
    main(arguments)
    assert path.stat().st_mtime_ns == written
