import contextlib
import io
import shlex
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

from jlpae._cli import run


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def _command(line, status=0):
    out, err = io.TextIOWrapper(io.BytesIO(), write_through=True), io.StringIO()
    with (
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        warnings.catch_warnings(action="default", category=UserWarning),
    ):
        outcome = Outcome(run(shlex.split(line)), out.buffer.getvalue().decode(), err.getvalue())
    pyplot.close("all")  # as the end of the process would
    assert status in (None, outcome.status), outcome.err
    return outcome


@pytest.fixture(scope="session")
def command():
    """Run a command line in this process, and require its exit status unless that is None."""
    return _command


def _sheet(n, seed):
    """Points on a curved sheet, with the other columns that real tables have."""
    u, v = np.random.default_rng(seed).uniform(-1, 1, size=(2, n))
    features = {"a": u, "b": v, "c": u * u, "d": u * v + 10}
    notes = {"id": [f"{i:04}" for i in range(n)], "side": np.where(u > 0, "right", "=left")}
    return pd.DataFrame(notes | features)


@pytest.fixture(scope="session")
def sheet():
    return _sheet


@pytest.fixture(scope="session")
def fitted(tmp_path_factory):
    """A folder with train.csv, new.csv, the model m.jlpae and all else that its fit wrote."""
    folder = tmp_path_factory.mktemp("fitted")
    _sheet(300, 0).to_csv(folder / "train.csv", index=False)
    _sheet(300, 1).to_csv(folder / "new.csv", index=False)
    with contextlib.chdir(folder):
        outcome = _command(
            "fit train.csv -o m.jlpae --embedding e.csv --plot p.png --report r.html "
            "--steps 150 --holdout 0.2 --seed 3 --neighbors 7 --checkpoint-dir progress"
        )
    (folder / "fit.log").write_text(outcome.err)
    return folder


@pytest.fixture
def here(fitted, tmp_path, monkeypatch):
    """Work in a new folder that has the fitted model and its data."""
    for name in ["train.csv", "new.csv", "m.jlpae"]:
        (tmp_path / name).write_bytes((fitted / name).read_bytes())
    monkeypatch.chdir(tmp_path)
    return tmp_path
