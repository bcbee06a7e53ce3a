import re
from zipfile import ZipFile

import anndata
import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
from PIL import Image
from scipy import sparse

from jlpae._files.reading import read
from jlpae._files.table import Request, columns, place

X = np.random.default_rng(0).normal(size=(6, 3))
FRAME = pd.DataFrame(X, columns=list("abc")).assign(kind=list("uvuvuv"))
AMC = ":DEGREES\n1\nroot 200 0 0 0 0 0\nhead 350 1e-14\n2\nroot 201 0 0 0 0 0\nhead 20 5\n"


def load(*paths, **options):
    return read(paths, Request(**options))


def test_excel_past_notes_a_title_and_numbers_stored_as_text(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Measured in spring"])
    sheet = book.create_sheet("data")
    for row in [["Survey"], [], ["id", "a", "b"], ["007", 1.25, "2,5"], [], [8, 3, "#DIV/0!"]]:
        sheet.append([None, *row])
    book.save(tmp_path / "t.xlsx")
    table = load(tmp_path / "t.xlsx")
    np.testing.assert_array_equal(table.values, [[1.25, 2.5], [3, np.nan]])
    assert table.carried.to_dict("list") == {"id": ["007", "8"]}
    assert place(table.carried.index, 1, "a").endswith("row 6, column a")


def test_two_sheets_of_numbers_need_a_key(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        FRAME.to_excel(book, sheet_name="first")
        FRAME[["b", "a"]].to_excel(book, sheet_name="second")
    with pytest.raises(ValueError, match="--key: first, second"):
        load(tmp_path / "t.xlsx")
    np.testing.assert_allclose(load(tmp_path / "t.xlsx", key="second").values, X[:, [1, 0]])


def test_parquet_keeps_its_index_and_spreads_vectors(tmp_path):
    frame = pd.DataFrame({"v": list(X)}, index=pd.Index([5, 3, 9, 1, 2, 7], name="doc"))
    frame.to_parquet(tmp_path / "t.parquet")
    table = load(tmp_path / "t.parquet")
    assert table.names == ("v_0", "v_1", "v_2")
    np.testing.assert_array_equal(table.values, X)
    assert table.carried["doc"].tolist() == [5, 3, 9, 1, 2, 7]


def test_large_arrays_stay_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(columns, "IN_MEMORY_BYTES", 100)
    np.save(tmp_path / "t.npy", X)
    with h5py.File(tmp_path / "t.h5", "w") as file:
        file["train/data"], file["train/target"], file["test/target"] = X, range(6), [0] * 6
    mapped, stored = load(tmp_path / "t.npy"), load(tmp_path / "t.h5")
    assert isinstance(mapped.values, np.memmap)
    assert isinstance(stored.values, h5py.Dataset)
    np.testing.assert_array_equal(stored.values[:], X)
    assert stored.carried.to_dict("list") == {"target": [0, 1, 2, 3, 4, 5]}


def test_a_label_is_taken_out_of_an_array_by_position(tmp_path):
    np.save(tmp_path / "t.npy", X)
    table = load(tmp_path / "t.npy", label="3")
    np.testing.assert_array_equal(table.values, X[:, :2])
    np.testing.assert_array_equal(table.carried["column3"], X[:, 2])


def test_a_structured_array_is_a_table(tmp_path):
    np.save(tmp_path / "t.npy", FRAME.to_records(index=False, column_dtypes={"kind": "U1"}))
    table = load(tmp_path / "t.npy")
    assert (table.names, list(table.carried)) == (("a", "b", "c"), ["kind"])


@pytest.mark.parametrize("ending", ["npz", "mat"])
def test_the_one_matrix_is_the_data_and_vectors_are_carried(tmp_path, ending):
    def save(**content):
        if ending == "npz":
            np.savez(path, **content)
        else:
            scipy.io.savemat(path, content | {"kind": content["kind"].astype(object)})

    path, kind = tmp_path / f"t.{ending}", np.array(list("uvuvuv"))
    save(fea=X, gnd=np.arange(6), kind=kind, rate=120)
    table = load(path)
    np.testing.assert_array_equal(table.values, X)
    assert table.carried.to_dict("list") == {"gnd": list(range(6)), "kind": list(kind)}
    save(first=X, second=2 * X, kind=kind)
    with pytest.raises(ValueError, match="--key: first, second"):
        load(path)
    np.testing.assert_array_equal(load(path, key="second").values, 2 * X)


def test_matlab_version_7_3_is_stored_by_column(tmp_path):
    with h5py.File(tmp_path / "t.mat", "w", userblock_size=512) as file:
        file["X"] = X.T
    with (tmp_path / "t.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    np.testing.assert_array_equal(load(tmp_path / "t.mat").values, X)


def test_sparse_data_stays_sparse(tmp_path):
    sparse.save_npz(tmp_path / "t.npz", sparse.coo_array(X))
    scipy.io.savemat(tmp_path / "t.mat", {"X": sparse.csc_array(X)})
    table = load(tmp_path / "t.npz", tmp_path / "t.mat")
    np.testing.assert_array_equal(table.values.toarray(), np.vstack([X, X]))


def test_pickles_are_never_loaded(tmp_path):
    np.save(tmp_path / "t.npy", np.array([{}, {}]))
    with pytest.raises(ValueError, match="cannot be read as a NumPy array"):
        load(tmp_path / "t.npy")
    np.savez(tmp_path / "t.npz", X=X, notes=np.array([{}] * 6))
    notes = []
    assert load(tmp_path / "t.npz", say=notes.append).carried.shape == (6, 0)
    assert "skipped notes" in notes[0]


def test_h5ad_gives_x_or_a_named_matrix(tmp_path):
    cells = anndata.AnnData(sparse.csr_matrix(X), obs=FRAME[["kind"]].rename(index=str))
    cells.var_names, cells.obsm["X_pca"] = ["g1", "g2", "g3"], X[:, :2]
    cells.write_h5ad(tmp_path / "t.h5ad")
    table = load(tmp_path / "t.h5ad", names=("g3", "g1"))
    np.testing.assert_array_equal(table.values.toarray(), X[:, [2, 0]])
    assert list(table.carried)[:2] == ["cell", "kind"]
    np.testing.assert_array_equal(load(tmp_path / "t.h5ad", key="X_pca").values, X[:, :2])
    with pytest.raises(ValueError, match=r"no matrix X_umap.*X_pca"):
        load(tmp_path / "t.h5ad", key="X_umap")


def test_a_graph_of_cells_is_found_or_the_others_are_named(tmp_path):
    graph = sparse.csr_matrix(np.abs(X @ X.T))
    anndata.AnnData(X, obsp={"distances": graph}).write_h5ad(tmp_path / "t.h5ad")
    assert (load(tmp_path / "t.h5ad", key="obsp/distances").values != graph).nnz == 0
    with pytest.raises(ValueError, match=r"no graph near\. For --distances, it has distances"):
        load(tmp_path / "t.h5ad", key="obsp/near")


def test_a_folder_of_recordings(tmp_path):
    for name in ["walk10.amc", "walk2.amc", "._walk2.amc"]:
        (tmp_path / name).write_text(AMC)
    (tmp_path / "manifest.csv").write_text("file,frames\nwalk2.amc,2\n")
    notes = []
    table = load(tmp_path, say=notes.append)
    assert table.names == ("head_0", "head_1")
    assert table.values.tolist() == [[-10, 0], [20, 5]] * 2
    assert table.carried["file"].tolist() == ["walk2.amc"] * 2 + ["walk10.amc"] * 2
    assert table.carried["root_0"].tolist() == [200, 201] * 2
    assert "not manifest.csv" in notes[0]


def test_a_recording_that_was_cut_short(tmp_path):
    (tmp_path / "t.amc").write_text(AMC[:-3])
    with pytest.raises(ValueError, match="frame 2 differs from the first frame in head_1"):
        load(tmp_path / "t.amc")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\n1\n", "\n", "lacks the number of a frame, after 0"),
        ("\n2\n", "\n", "lacks the number of a frame, after 1"),
        ("20 5", "20 5e99", "head_1 is too large"),
        ("20 5", "20 five", "cannot be read as a motion file.*'five'"),
    ],
)
def test_a_garbled_recording(tmp_path, old, new, message):
    (tmp_path / "t.amc").write_text(AMC.replace(old, new))
    with pytest.raises(ValueError, match=message):
        load(tmp_path / "t.amc")


def test_several_files_are_matched_by_name(tmp_path):
    FRAME.to_csv(tmp_path / "one.csv", index=False)
    FRAME.iloc[:, ::-1].to_parquet(tmp_path / "two.parquet")
    FRAME[["a", "c"]].to_csv(tmp_path / "three.csv.gz", index=False)
    table = load(tmp_path / "one.csv", tmp_path / "two.parquet")
    np.testing.assert_allclose(table.values, np.vstack([X, X]))
    assert place(table.carried.index, 7, "a").endswith("two.parquet, row 2, column a")
    with pytest.raises(ValueError, match=r"three\.csv\.gz lacks 1 of the 3 columns needed: b"):
        load(tmp_path)


def test_a_folder_of_images_in_any_mode(tmp_path):
    pixels = np.array([[0, 51, 255], [102, 153, 204]], np.uint8)
    for folder in "ab":
        (tmp_path / folder).mkdir()
    Image.fromarray(pixels).save(tmp_path / "a/8bit.png")
    Image.fromarray(pixels.astype(np.uint16) * 257).save(tmp_path / "a/16bit.tif")
    turned = Image.Exif()
    turned[0x0112] = 6  # the camera was held sideways
    Image.fromarray(np.rot90(pixels)).save(tmp_path / "b/turned.PNG", exif=turned)
    table = load(tmp_path)
    np.testing.assert_allclose(table.values, np.tile(pixels[..., None] / 255, (3, 1, 1, 1)))
    assert table.carried["folder"].tolist() == ["a", "a", "b"]
    Image.new("RGB", (3, 2), "red").save(tmp_path / "b/z.bmp")
    assert load(tmp_path).values[-1, 0, 0].tolist() == [1, 0, 0]
    assert load(tmp_path, shape=(2, 3, 1)).values[-1, 0, 0] == pytest.approx(0.299)
    Image.new("L", (5, 2)).save(tmp_path / "b/wide.png")
    with pytest.raises(ValueError, match=r"wide\.png has 5 x 2 pixels"):
        load(tmp_path)


def test_flat_rows_take_a_models_shape_but_other_shapes_are_refused(tmp_path):
    np.save(tmp_path / "flat.npy", X)
    np.save(tmp_path / "planes.npy", np.zeros((2, 3, 4, 4)))
    assert load(tmp_path / "flat.npy", shape=(1, 3, 1)).values.shape == (6, 1, 3, 1)
    with pytest.raises(ValueError, match="has 3 columns of numbers, but 4 columns"):
        load(tmp_path / "flat.npy", shape=(4,))
    with pytest.raises(ValueError, match=r"shape \(3, 4, 4\), but rows of shape \(4, 4, 3\)"):
        load(tmp_path / "planes.npy", shape=(4, 4, 3))


@pytest.mark.parametrize(
    "ending", ["npy", "npz", "mat", "h5", "h5ad", "xlsx", "xls", "parquet", "png", "amc", "docx"]
)
def test_a_foreign_file_is_named(tmp_path, ending):
    (tmp_path / f"t.{ending}").write_text("This is something else.\n" * 10)
    with pytest.raises(ValueError, match=rf"t\.{ending}\b"):
        load(tmp_path / f"t.{ending}")


def test_excel_gives_the_stored_values_of_formulas(tmp_path):
    book = openpyxl.Workbook()
    for row in [["a", "b"], [1.5, "=A2*2"], [2.5, "=A3*2"], ["=A9", "=A9"]]:
        book.active.append(row)
    book.save(tmp_path / "bare.xlsx")
    with ZipFile(tmp_path / "bare.xlsx") as bare, ZipFile(tmp_path / "t.xlsx", "w") as valued:
        for name in bare.namelist():
            xml = re.sub(rb"(\*2</f>)<v ?(/>|></v>)", rb"\1<v>7</v>", bare.read(name))
            valued.writestr(name, xml.replace(b"><f>A9", b' t="str"><f>A9'))
    table = load(tmp_path / "t.xlsx", say=pytest.fail)
    assert table.values.tolist() == [[1.5, 7], [2.5, 7]]


def test_the_fits_flags_hold_for_the_files_that_they_suit(tmp_path):
    np.savez(tmp_path / "both.npz", X=X, mine=2 * X)
    np.savez(tmp_path / "one.npz", X=X)
    for name, key, factor in [("both", None, 2), ("both", "X", 1), ("one", None, 1)]:
        table = load(tmp_path / f"{name}.npz", key=key, hints={"key": "mine"})
        np.testing.assert_array_equal(table.values, factor * X)
    FRAME.to_csv(tmp_path / "rows.csv", index=False)
    FRAME[list("abc")].T.add_prefix("s").assign(gc=0.4).to_csv(tmp_path / "turned.csv")
    model = {"names": tuple("abc"), "hints": {"transpose": True, "exclude": ["gc"]}}
    for name in ("rows.csv", "turned.csv"):
        np.testing.assert_allclose(load(tmp_path / name, **model).values, X)
    with pytest.raises(ValueError, match="lacks 3"):
        load(tmp_path / "turned.csv", **model, transpose=False)
    (tmp_path / "ratings.csv").write_text("1,2,3\n3,1,1\n2,2,1\n1,3,2\n")
    assert len(load(tmp_path / "ratings.csv", hints={"header": False})) == 4
