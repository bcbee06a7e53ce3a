"""Oversize input is refused at once, and no fault of the machine costs a model or an input."""

import errno
import gzip
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import jlpae
from jlpae._support import limits


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit train.csv -o n.jlpae --dim 100000", "(--dim) is over the limit of 1,024"),
        ("fit wide.npz -o n.jlpae", "wide.npz is over the limit of 1,048,576 columns"),
        ("fit wide.csv -o n.jlpae", "wide.csv is over the limit of 250,000 columns"),
        ("fit long.npy -o n.jlpae --method lllvm", "limit of 100,000 rows for the LL-LVM"),
        ("interpolate m.jlpae new.csv --start 1 --end 2 -n 999999999 -o x.csv", "(-n) is over"),
    ],
)
def test_an_oversize_request_names_its_limit(here, command, line, message):
    sparse.save_npz("wide.npz", sparse.csr_array((9, 10**7)))
    Path("wide.csv").write_text(("1," * 300_000 + "\n") * 3)
    np.save("long.npy", np.arange(300_003.0).reshape(-1, 3))
    assert message in command(line, 2).err


@pytest.mark.parametrize(
    ("name", "limit"),
    [("t.csv.gz", "PACKED_TEXT"), ("t.npz", "PACKED_ARRAYS"), ("t.xlsx", "WORKBOOK")],
)
def test_a_packed_file_is_measured_before_it_is_unpacked(here, command, monkeypatch, name, limit):
    monkeypatch.setattr(limits, limit, getattr(limits, limit)._replace(most=10**5))
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("X.npy", bytes(10**6))
    if name.endswith(".gz"):
        Path(name).write_bytes(gzip.compress(b"1,2\n" * 10**5))
    assert f"{name} is over the limit of 100,000 bytes" in command(f"fit {name} -o n.jlpae", 2).err


def test_oversize_parameters_are_refused_in_python_too():
    x = np.random.default_rng(0).normal(size=(20_000, 2))
    with pytest.raises(ValueError, match="batch_size=20000 is over the limit"):
        jlpae.LPAE(batch_size=20_000).fit(x)
    with pytest.warns(jlpae.FitWarning, match="far more than the data's 2 columns"):
        jlpae.LLLVM(6, n_steps=1).fit(x[:12])


def test_a_full_disk_is_one_line_with_the_path(here, command, monkeypatch):
    def full(*arguments, **options):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(pd.DataFrame, "to_csv", full)
    last = command("transform m.jlpae new.csv -o z.csv", 2).err.splitlines()[-1]
    assert last == "error: Cannot write z.csv: No space left on device."
    assert not Path("z.csv").exists()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs ulimit")
@pytest.mark.parametrize("name", ["z.h5ad", "z.xlsx", "z.npy", "z.npz", "z.mat", "z.parquet"])
def test_a_write_that_fails_halfway_is_one_line_too(here, name, monkeypatch):
    monkeypatch.setenv("JAX_ENABLE_COMPILATION_CACHE", "false")  # its entries would be cut short
    script = f"ulimit -f 4; exec '{sys.executable}' -B -m jlpae transform m.jlpae new.csv -o {name}"
    done = subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=False)
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
    assert done.stderr.splitlines()[-1] == f"error: Cannot write {name}: File too large."


def test_standard_input_is_not_replaced(here, command, monkeypatch):
    before = Path("new.csv").read_bytes()
    with Path("new.csv").open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        assert "also an input" in command("transform m.jlpae - -o new.csv", 2).err
    assert Path("new.csv").read_bytes() == before


@pytest.mark.slow
def test_a_closed_pipe_is_not_an_alert(here):
    reader, writer = os.pipe()
    os.close(reader)
    line = [sys.executable, "-m", "jlpae", "score", "m.jlpae", "new.csv", "-o", "-"]
    done = subprocess.run(line, stdout=writer, stderr=subprocess.PIPE, text=True, check=False)
    os.close(writer)
    assert (done.returncode, "Traceback" in done.stderr) == (141, False)


def test_a_reference_gives_its_labels(here, command):
    command("transform m.jlpae new.csv --reference train.csv --label side -o z.csv --plot z.png")
    written = pd.read_csv("z.csv")
    assert (written["predicted_side"] == written["side"]).mean() > 0.85
    assert Path("z.png").stat().st_size


def test_each_thing_that_a_fit_is_given_has_its_flag(here, command, sheet):
    x = sheet(300, 0)[list("abcd")].to_numpy()
    np.save("d.npy", 100 * np.linalg.norm(x[:, None] - x, axis=2))
    command("transform m.jlpae train.csv -o z.csv --plot z.png --trajectories")
    command("fit train.csv -o n.jlpae --warm-start m.jlpae --steps 50 --embedding u.npy")
    before = pd.read_csv("z.csv")[["z1", "z2"]].to_numpy()
    assert np.median(abs(np.load("u.npy") - before)) < 0.05 * before.std()
    flags = "--distances d.npy --init z.csv --label side --label-weight 0.5 --steps 50"
    err = command(f"fit train.csv -o n.jlpae {flags} --embedding u.npy").err
    assert "not from held-out rows" in err
    assert "accuracy_in_data" in err
    assert "PCA of the same size" in err
    assert np.load("u.npy").std() > 30 * before.std()
