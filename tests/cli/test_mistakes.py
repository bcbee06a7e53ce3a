import os
import subprocess
import sys
from pathlib import Path

import pytest

import jlpae
from jlpae import _cli

MISTAKES = {
    "frobnicate": "No such command",
    "fit train.csv": "Missing option",
    "fit train.csv -o n.jlpae --graph cnn": "'cnn' is not one of",
    "fit nothing.csv -o n.jlpae": "There is no file or folder nothing.csv",
    "fit train.csv -o nowhere/n.jlpae": "the folder nowhere does not exist",
    "fit train.csv -o train.csv": "it is also an input",
    "transform m.jlpae . -o new.csv": "it is also an input",
    "fit train.csv -o n.csv --embedding ./n.csv": "it is also another output",
    "fit train.csv -o n.jlpae --embedding e.docx": "ending must be one of",
    "fit train.csv -o n.jlpae --plot nowhere/p.png": "does not exist",
    "fit train.csv -o n.jlpae --report r.pdf": "must end in .html",
    "fit train.csv -o n.jlpae --label colour": "must name a carried column: id, side",
    "fit train.csv -o n.jlpae --method lllvm --prior vamp": "--prior does not apply",
    "fit train.csv -o n.jlpae --holdout 0.001": "too few",
    "fit gap.csv -o m.jlpae": "gap.csv, row 3, column b is missing",
    "transform train.csv new.csv -o z.csv": "not a jlpae model file",
    "transform m.jlpae gap.csv -o z.csv": "lacks 2 of the 4 columns needed: c, d",
    "transform m.jlpae swiss-roll -o z.csv": "has 3 columns of numbers, but 4",
    "decode m.jlpae wide.csv -o x.csv": "the map has 2 dimensions",
    "decode m.jlpae wide.csv --columns 1:2 -o x.png": "not images",
    "fit train.csv -o n.jlpae --labels side": "To name a column, pass --label.",
    "fit train.csv -o -": "cannot go to standard output",
    "fit train.csv -o n.jlpae --embedding e.amc": "ending must be one of",
    "fit train.csv -o n.jlpae --warm-start m.jlpae --method lllvm": "--warm-start does not apply",
    "transform m.jlpae new.csv --exclude a -o z.csv": "the model needs: a",
    "sample m.jlpae -n 3 -o x.csv": "--prior realnvp",
    "interpolate m.jlpae new.csv --start 0 --end 2 -o x.csv": "run from 1 to 300",
    "interpolate m.jlpae new.csv --start 1 --end side=up -o x.csv": "matches no row",
    "score m.jlpae new.csv -o s.csv --false-alarm-rate 0.001": "at least 999 rows",
    "export m.jlpae -o m.pt": ".onnx",
}


@pytest.mark.parametrize(("line", "message"), MISTAKES.items(), ids=MISTAKES)
def test_a_mistake_is_one_line_before_any_training(here, command, monkeypatch, line, message):
    monkeypatch.setattr(jlpae.LPAE, "fit", lambda *_, **__: pytest.fail("It trained."))
    Path("gap.csv").write_text("a,b\n1.5,2\n3,\n")
    Path("wide.csv").write_text("z1,z2,z3\n1.5,2,3\n")
    before = {path: path.read_bytes() for path in here.iterdir()}
    outcome = command(line, 2)
    last = outcome.err.splitlines()[-1]
    assert last.startswith("error: ")
    assert message in last
    assert outcome.out == ""
    assert {path: path.read_bytes() for path in here.iterdir()} == before


def test_help_loads_no_heavy_library():
    line = [sys.executable, "-X", "importtime", "-m", "jlpae", "--help"]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    loaded = {entry.split("|")[-1].strip() for entry in done.stderr.splitlines()}
    assert "interpolate" in done.stdout
    assert "typer" in loaded
    assert not loaded & {"jax", "numpy", "pandas", "matplotlib", "rich"}


@pytest.mark.parametrize("own", [None, "mine"])
def test_the_compilation_cache_is_on_unless_the_user_has_one(tmp_path, monkeypatch, own):
    name = "JAX_COMPILATION_CACHE_DIR"
    monkeypatch.setattr(
        os, "environ", {"XDG_CACHE_HOME": str(tmp_path), **({name: own} if own else {})}
    )
    monkeypatch.setattr(sys, "argv", ["jlpae", "--version"])
    with pytest.raises(SystemExit, match="0"):
        _cli.main()
    assert os.environ[name] == (own or str(tmp_path / "jlpae"))


def test_a_bug_of_ours_is_not_called_a_mistake(here, command, monkeypatch):
    monkeypatch.setattr(jlpae.LPAE, "transform", lambda *_: int("x"))
    error = command("transform m.jlpae new.csv -o z.csv", 70).err
    assert "Traceback" in error
    assert "bug in jlpae" in error.splitlines()[-1]


def test_a_mistake_shows_its_traceback_on_request(here, command):
    line = "transform m.jlpae nothing.csv -o z.csv"
    assert "Traceback" not in command(line, 2).err
    assert "Traceback" in command(f"{line} --traceback", 2).err
