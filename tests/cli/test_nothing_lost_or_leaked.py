import functools
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import jlpae
from jlpae._cli.inputs import load

QUICK = "--steps 150 --neighbors 7"  # as the shared model, which is compiled already
WRITERS = [
    "transform m.jlpae new.csv -o {}.csv",
    "transform m.jlpae new.csv -o {}.npy",
    "transform m.jlpae new.csv -o - --plot {}.svg",
    "decode m.jlpae z.csv -o {}.csv",
    "interpolate m.jlpae new.csv --start 1 --end 2 --straight -o {}.npz",
    "score m.jlpae new.csv -o {}.parquet",
    "report m.jlpae new.csv -o {}.html",
    "export m.jlpae -o {}.jax",
]
FITS = ["-o {}.csv", "-o n.jlpae --embedding {}.csv", "-o n.jlpae --plot {}.png"]


def contents(folder):
    return {path: path.read_bytes() for path in folder.iterdir()}


def ending(line):
    return line.rpartition("{}")[2]


@pytest.mark.parametrize("line", [*WRITERS, *(f"fit new.csv {flags}" for flags in FITS)])
def test_a_file_of_the_users_is_never_replaced(here, command, line):
    Path("z.csv").write_text("z1,z2\n0.5,0.25\n")
    shutil.copy("train.csv", f"mine{ending(line)}")
    before = contents(here)
    assert "not known as an earlier output" in command(line.format("mine"), 2).err
    assert contents(here) == before


@pytest.mark.parametrize("line", WRITERS)
def test_a_command_replaces_its_own_output_until_that_is_edited(here, command, line):
    Path("z.csv").write_text("z1,z2\n0.5,0.25\n")
    command(line.format("out"))
    command(line.format("out"))
    Path(f"out{ending(line)}").write_text("edited")
    command(line.format("out"), 2)


def test_an_output_of_another_kind_stays_and_a_copy_of_the_same_kind_goes(here, fitted, command):
    for name in ("e.csv", "p.png", "r.html"):
        shutil.copy(fitted / name, name)
    command("score m.jlpae new.csv -o e.csv", 2)
    command("fit new.csv -o e.csv", 2)
    command(f"fit new.csv -o m.jlpae --embedding e.csv --plot p.png --report r.html {QUICK}")


def test_other_names_of_one_file_collide(here, command):
    command("transform m.jlpae new.csv -o z.csv")
    os.link("z.csv", "same.csv")
    assert "also an input" in command("fit new.csv -o n --init z.csv --embedding same.csv", 2).err
    assert "another output" in command("fit new.csv -o N.csv --embedding n.csv", 2).err
    assert "needs that name" in command("fit new.csv -o run --checkpoint-dir run", 2).err
    assert "needs that name" in command("fit new.csv -o fit.json --checkpoint-dir .", 2).err


@pytest.fixture
def cut(monkeypatch):
    """Ctrl-C after the first round of any fit."""
    callbacks = [lambda _: signal.raise_signal(signal.SIGINT)]
    monkeypatch.setattr(
        jlpae.LPAE, "fit", functools.partialmethod(jlpae.LPAE.fit, callbacks=callbacks)
    )


@pytest.mark.parametrize("flags", ["--warm-start m.jlpae", QUICK])
def test_a_cut_fit_replaces_nothing_that_was_finished(here, command, cut, flags):
    command("transform m.jlpae new.csv -o z.csv")
    before = contents(here)
    for _ in range(2):
        command(f"fit train.csv -o m.jlpae --embedding z.csv {flags}", 130)
    assert jlpae.load("m.unfinished.jlpae").history_["step"].tolist() == [50]
    Path("m.unfinished.jlpae").unlink()
    assert contents(here) == before


def test_a_cut_fit_writes_outputs_that_are_new(here, command, cut):
    outcome = command(f"fit new.csv -o n.jlpae --embedding z.npy {QUICK}", 130)
    assert "the model is unfinished" in outcome.err
    assert (jlpae.load("n.jlpae").stop_reason_, np.load("z.npy").shape) == ("interrupted", (300, 2))


SIGNALLED = """
import signal, sys
from jlpae import _cli
signal.signal(signal.SIGINT, signal.default_int_handler)
_cli.app.command("wait")(lambda: signal.raise_signal(int(number)))
number, sys.argv[1] = sys.argv[1], "wait"
_cli.main()
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_command_dies_of_the_signal_that_stopped_it(number):
    done = subprocess.run([sys.executable, "-c", SIGNALLED, str(int(number))], check=False)
    assert done.returncode == -number


def test_a_model_and_a_report_hold_no_path_and_a_model_no_text_unasked(here, command, sheet):
    (folder := here / "secret_study").mkdir()
    for seed, name in enumerate(["a.csv", "b.csv"]):
        sheet(150, seed).to_csv(folder / name, index=False)
    command(f"fit {folder}/a.csv {folder}/b.csv -o n.jlpae --report r.html --label file {QUICK}")
    for name in ("n.jlpae", "r.html"):
        assert b"b.csv" in Path(name).read_bytes()
        assert b"secret_study" not in Path(name).read_bytes()
    assert b"=left" not in Path("m.jlpae").read_bytes()


def test_files_of_several_folders_keep_just_enough_to_tell_them_apart(here, command):
    for name in ("x/cats/1.csv", "y/dogs/1.csv", "y/dogs/2.csv", "z/dogs/1.csv"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy("new.csv", name)
    for files, expected in [
        (["x/cats/1.csv", "y/dogs/2.csv"], ["cats/1.csv", "dogs/2.csv"]),
        (["y/dogs/1.csv", "z/dogs/1.csv"], ["y/dogs/1.csv", "z/dogs/1.csv"]),
        (["x/cats", "z/dogs"], ["cats/1.csv", "dogs/1.csv"]),
    ]:
        command(f"transform m.jlpae {' '.join(str(here / file) for file in files)} -o z.csv")
        assert pd.read_csv("z.csv")["file"].unique().tolist() == expected


def test_unlike_scales_are_standardized_unless_a_flag_says_no(here, command, sheet):
    sheet(300, 0).assign(income=lambda table: 1e4 * table["b"]).to_csv("t.csv", index=False)
    assert "unlike scales" in command(f"fit t.csv -o a.jlpae {QUICK}").err
    assert "unlike scales" not in command(f"fit t.csv -o b.jlpae --no-standardize {QUICK}").err
    assert [jlpae.load(name).standardize_ for name in ("a.jlpae", "b.jlpae")] == [True, False]


def test_counts_are_normalized_and_an_absent_gene_gets_its_mean_at_any_depth(here, command):
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.lognormal(0, 1, 12) * rng.uniform(1, 9, (60, 1))).astype("f4")
    cells = anndata.AnnData(sparse.csr_matrix(counts))
    cells.var_names = list("abcdefghijkl")
    cells.write_h5ad("cells.h5ad")
    cells[:, 1:].copy().write_h5ad("fewer.h5ad")
    assert "The rows are raw counts" in command("fit cells.h5ad -o c.jlpae --steps 5").err
    command("transform c.jlpae fewer.h5ad --missing mean -o z.npy")
    model = jlpae.load("c.jlpae")
    rest = counts[:, 1:] / counts[:, 1:].sum(axis=1, keepdims=True) * (1e4 - model.mean_[0])
    cells.X = np.c_[np.full(60, model.mean_[0]), rest]
    np.testing.assert_allclose(np.load("z.npy"), model.transform(cells), atol=1e-3)


def test_a_table_with_cells_as_columns_is_not_mapped_gene_by_gene(here, command):
    barcodes = ["AAACCTGAGCAT-1", "AAACCTGAGGTA-1", "AAACGGGTCTTC-1"]
    pd.DataFrame(np.eye(9, 3), columns=barcodes).to_csv("genes.csv", index=False)
    assert "--transpose" in command("fit genes.csv -o n.jlpae", 2).err


@pytest.mark.parametrize(
    "text", ["x1,y1,z1\n1,2,3\n", "y,x,z1,z2\n1.5,2.5,3.5,4.5\n", "x1,x2,z1,z2\n1,2,3,4\n"]
)
def test_a_table_whose_last_columns_are_named_like_a_maps_stays(here, command, text):
    Path("mine.csv").write_text(text)
    command("transform m.jlpae new.csv -o mine.csv", 2)
    assert Path("mine.csv").read_text() == text


def test_a_folder_of_anothers_steps_is_refused_for_checkpoints(here, command):
    (mine := Path("runs/step_150/model.pt")).parent.mkdir(parents=True)
    mine.write_text("mine")
    said = command(f"fit new.csv -o n.jlpae --checkpoint-dir runs {QUICK}", 2).err
    assert ("Choose an empty folder" in said, mine.read_text()) == (True, "mine")


def test_an_update_keeps_the_classes_of_the_column_that_its_fit_named(here, command):
    command(f"fit train.csv -o n.jlpae --label side {QUICK}")
    command("fit new.csv -o n.jlpae --warm-start n.jlpae")
    assert set(load(Path("n.jlpae")).record.classes) == {"=left", "right"}
