import csv
import sys

import anndata
import numpy as np
import openpyxl
import pandas as pd
import pytest

from jlpae._files.formats import check_output, write
from jlpae._files.reading import read
from jlpae._files.table import Request, data_result, map_result

Z = np.random.default_rng(0).normal(size=(5, 2)).astype(np.float32)
RISKY = ["=1+1", "@SUM(A1)", "+cmd", "-2+3", "-5"]
CARRIED = pd.DataFrame({"=name": RISKY, "when": pd.date_range("2024-01-01", periods=5, tz="UTC")})


@pytest.mark.parametrize(
    "ending", ["csv", "TSV", "csv.gz", "xlsx", "parquet", "npy", "npz", "mat", "h5ad"]
)
def test_what_is_written_reads_back(tmp_path, ending):
    path = tmp_path / f"t.{ending}"
    write(path, data_result(Z, ["a", "-b"], CARRIED))
    table = read([path], Request())
    np.testing.assert_allclose(table.values, Z, rtol=1e-6)
    if ending not in ("npy", "npz", "mat"):
        assert table.names == ("a", "-b")
    if ending != "npy":
        assert table.carried.filter(like="name").iloc[:, 0].tolist() == RISKY
    assert [file.name for file in tmp_path.iterdir()] == [path.name]


def test_text_never_becomes_a_formula(tmp_path):
    for name in ["t.csv", "t.xlsx"]:
        write(tmp_path / name, map_result(Z, CARRIED))
    first_column = [row[0] for row in csv.reader((tmp_path / "t.csv").read_text().splitlines())]
    assert first_column == ["'=name", "'=1+1", "'@SUM(A1)", "'+cmd", "'-2+3", "-5"]
    cells = openpyxl.load_workbook(tmp_path / "t.xlsx").active["A"]
    assert [(cell.value, cell.data_type) for cell in cells[1:]] == [(text, "s") for text in RISKY]


def test_a_carried_column_gives_way_to_a_result_of_its_name(tmp_path):
    write(tmp_path / "t.csv", map_result(Z, pd.DataFrame({"z1": list("abcde")})))
    assert list(pd.read_csv(tmp_path / "t.csv")) == ["z1.1", "z1", "z2"]


def test_a_map_goes_into_a_copy_of_the_cells(tmp_path):
    cells = anndata.AnnData(np.arange(12.0).reshape(6, 2), uns={"note": "kept"})
    cells.write_h5ad(tmp_path / "in.h5ad")
    table = read([tmp_path / "in.h5ad"], Request()).take(np.array([0, 1, 2, 4, 5]))
    write(tmp_path / "out.h5ad", map_result(Z, table.carried))
    copy = anndata.read_h5ad(tmp_path / "out.h5ad")
    np.testing.assert_array_equal(copy.obsm["X_jlpae"], Z)
    assert (copy.X[:, 0].tolist(), copy.uns["note"]) == ([0, 2, 4, 8, 10], "kept")
    assert not anndata.read_h5ad(tmp_path / "in.h5ad").obsm


def test_poses_are_written_as_a_recording(tmp_path):
    poses = np.array([[1.5, 2, 3], [4, 5, 6]])
    write(tmp_path / "t.amc", data_result(poses, ["head_0", "head_1", "toes_0"], pd.DataFrame()))
    lines = (tmp_path / "t.amc").read_text().splitlines()
    assert lines[2:6] == ["1", "root 0 0 0 0 0 0", "head 1.5 2", "toes 3"]
    with pytest.raises(ValueError, match=r"whole \.amc joints"):
        write(tmp_path / "t.amc", data_result(poses, ["head_1", "a_0", "a_1"], pd.DataFrame()))


def test_outputs_are_checked_ahead(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match=r"ending must be one of \.csv"):
        check_output(tmp_path / "t.docx", "map")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ImportError, match=r"pip install '\.\[parquet\]'"):
        check_output(tmp_path / "t.parquet", "map")


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (tmp_path / "t.xlsx").write_text("old")
    with pytest.raises(ValueError, match="too large for Excel"):
        write(tmp_path / "t.xlsx", map_result(np.zeros((1, 20_000)), pd.DataFrame(index=[0])))
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("ending", ["csv", "tsv", "xlsx", "parquet", "h5ad"])
def test_text_that_looks_escaped_comes_back_as_it_was(tmp_path, ending):
    texts = [
        "'=3+3",
        "''@a",
        "=3+3",
        "'-5",
        "'a",
        "_x000D_",
        "_x005F_x000D_",
        "_x0041_",
        "a\r_x0007\a",
    ]
    carried = pd.DataFrame({"'=_x000D_": texts})
    write(tmp_path / f"t.{ending}", map_result(np.tile(Z, (2, 1))[:9], carried))
    table = read([tmp_path / f"t.{ending}"], Request(key="X_jlpae" if ending == "h5ad" else None))
    assert table.carried["'=_x000D_"].tolist() == texts


def test_the_map_of_transposed_cells_is_not_written_into_their_copy(tmp_path):
    genes = pd.DataFrame(index=list("abcde"))
    anndata.AnnData(np.arange(40.0).reshape(8, 5), var=genes).write_h5ad(tmp_path / "in.h5ad")
    table = read([tmp_path / "in.h5ad"], Request(transpose=True))
    write(tmp_path / "out.h5ad", map_result(Z, table.carried))
    assert anndata.read_h5ad(tmp_path / "out.h5ad").obs["id"].tolist() == list("abcde")


@pytest.mark.filterwarnings("ignore:Observation names are not unique")
def test_joined_cells_hold_their_files_names_and_no_path(tmp_path):
    paths = [tmp_path / "a.h5ad", tmp_path / "b.h5ad"]
    for path, n in zip(paths, (2, 3), strict=True):
        anndata.AnnData(np.ones((n, 2))).write_h5ad(path)
    write(tmp_path / "out.h5ad", map_result(Z, read(paths, Request()).carried))
    files = anndata.read_h5ad(tmp_path / "out.h5ad").obs["jlpae_file"].tolist()
    assert files == ["a.h5ad"] * 2 + ["b.h5ad"] * 3


def test_anndata_takes_a_column_of_no_dates_and_one_of_a_name_that_it_reserves(tmp_path):
    carried = pd.DataFrame({"when": pd.to_datetime([None] * 5), "_index": list("abcde")})
    write(tmp_path / "t.h5ad", map_result(Z, carried))
    obs = anndata.read_h5ad(tmp_path / "t.h5ad").obs
    assert (obs["when"].isna().all(), obs["index"].tolist()) == (True, list("abcde"))
