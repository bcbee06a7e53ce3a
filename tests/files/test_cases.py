"""Files after the pattern of real ones that are easy to misread, each with another of its kind."""

import gzip
import shutil
from pathlib import Path

import anndata
import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
import tifffile
from scipy import sparse

from jlpae._files.formats import write
from jlpae._files.reading import attach, read
from jlpae._files.table import Request, map_result

CASES = Path(__file__).parent / "cases"
X = np.random.default_rng(0).normal(5, 1, size=(30, 3)).round(2)
ROWS = "".join(f"s{i},{a},{b},{c}\n" for i, (a, b, c) in enumerate(X))
TABLE = "id,a,b,c\n" + ROWS

pytestmark = pytest.mark.filterwarnings("ignore:Variable names are not unique")


@pytest.fixture
def load(tmp_path):
    """Read a file of `cases`, or one with the given text. The notes are in `load.notes`."""

    def load(name, text=None, **options):
        path = name if isinstance(name, Path) else CASES / name
        if text is not None:
            path = tmp_path / name
            path.write_bytes(text.encode())
        load.notes = []
        return read([path], Request(**options, say=load.notes.append))

    return load


def written(table, path):
    """The carried columns as text, after a trip through an output file."""
    write(path, map_result(np.zeros((len(table), 2)), table.carried))
    if path.suffix in (".npz", ".mat"):
        arrays = (
            np.load(path) if path.suffix == ".npz" else scipy.io.loadmat(path, simplify_cells=True)
        )
        return {
            name: [str(c) if np.size(c) else "" for c in arrays[name]] for name in table.carried
        }
    frame = {
        ".csv": lambda: pd.read_csv(path, dtype=str, keep_default_na=False),
        ".xlsx": lambda: pd.read_excel(path, dtype=object),
        ".parquet": lambda: pd.read_parquet(path),
        ".h5ad": lambda: anndata.read_h5ad(path).obs,
    }[path.suffix]()
    return {
        name: ["" if pd.isna(c) else str(c) for c in frame[name].astype(object)]
        for name in table.carried
    }


@pytest.mark.parametrize(
    ("name", "text", "names"),
    [
        ("wavelengths.csv", None, "450 520 630 680"),
        ("census-years.csv", None, "1990 2000 2010 2015 2020"),
        ("two-years.csv", None, "2019 2020"),
        ("doses.csv", "drug,100,30,3\n" + ROWS, "100 30 3"),
    ],
)
def test_a_header_of_numbers_is_a_header(load, name, text, names):
    table = load(name, text)
    assert (len(table), table.names) == (30, tuple(names.split()))


@pytest.mark.parametrize("first", ["1,2,3,4,5,6", "6,5,4,3,2,1", "2,3,4,5,6,7"])
def test_a_survey_that_starts_in_order_loses_no_row(load, first):
    answers = np.random.default_rng(0).integers(1, 8, (30, 6))
    text = "\n".join([first, *(",".join(map(str, row)) for row in answers)])
    try:
        assert len(load("survey.csv", text)) == 31
    except ValueError as error:
        assert "--no-header" in str(error)
    assert len(load("survey.csv", text, header=False)) == 31


def test_sample_numbers_in_no_order_need_a_flag(load):
    with pytest.raises(ValueError, match="--header"):
        load("t.csv", "gene,1043,877,2210\n" + ROWS)


@pytest.mark.parametrize(
    ("name", "text", "n_rows", "cell"),
    [
        ("ditto.tsv", None, 30, '"'),
        ("words_two_quotes.txt", None, 40, '"Why'),
        ("words_one_quote.txt", None, 40, '"'),
        ("inches.csv", TABLE.replace("s3,", '"s3,').replace("s9,", 's9",'), 30, 's9"'),
    ],
)
def test_stray_quotes_swallow_no_rows(load, name, text, n_rows, cell):
    table = load(name, text)
    assert len(table) == n_rows
    assert cell in table.carried.to_numpy()
    assert "stray quote" in load.notes[0]


def test_a_stray_quote_beside_quoted_cells_needs_a_flag(load):
    text = TABLE.replace("s3,", '"s3,').replace("s1,", '"s1",')
    with pytest.raises(ValueError, match=r"line 5 has a stray quote.*--no-quotes"):
        load("t.csv", text)
    assert load("t.csv", text, quotes=False).carried["id"].tolist()[1:4] == ['"s1"', "s2", '"s3']


@pytest.mark.parametrize(
    ("name", "text"),
    [("german-thousands.csv", None), ("t.tsv", "a\tb\n6.260\t3\n" + "620\t7\n5.100\t2\n" * 150)],
)
def test_a_point_that_may_group_thousands_needs_a_flag(load, name, text):
    with pytest.raises(ValueError, match=r"'6\.260' may have .*--decimal"):
        load(name, text)
    assert load(name, text, decimal=",").values[0, 0] == 6260
    assert load(name, text, decimal=".").values[0, 0] == 6.26


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("total-avg.csv", None),
        ("mean-sd.csv", None),
        ("t.csv", TABLE + "\nMedian,5,5,5\nMin,1,1,1\nMax,9,9,9\n"),
        ("t.csv", TABLE + "Max,{},{},{}\n".format(*X.max(axis=0))),
        ("t.csv", "id,a,b,c\nTotal,{},{},{}\n".format(*X.sum(axis=0)) + ROWS),
        ("t.csv", TABLE.replace("s9,", "Subtotal,{},{},{}\ns9,".format(*X[:9].sum(axis=0)))),
        ("t.csv", TABLE + "Source: a survey,,,\n"),
    ],
)
def test_summaries_are_skipped_with_a_note(load, name, text):
    assert len(load(name, text)) == 30
    assert "--keep-summaries" in load.notes[-1]
    assert len(load(name, text, keep_summaries=True)) > 30


@pytest.mark.parametrize("name", ["Max", "SD"])
def test_a_name_that_only_sounds_like_a_summary_is_data(load, name):
    assert len(load("t.csv", TABLE + f"{name},5.1,4.2,6.3\n")) == 31


@pytest.mark.parametrize("ending", [".csv", ".xlsx", ".parquet", ".npz", ".mat", ".h5ad"])
def test_carried_cells_come_out_as_they_went_in(load, tmp_path, ending):
    def as_text(name):
        return pd.read_csv(CASES / name, dtype=str).to_dict("list")

    path = tmp_path / f"out{ending}"
    found = written(load("long-ints-blank-line.csv", exclude=["tweet"]), path)
    assert found == {"tweet": as_text("long-ints-blank-line.csv")["tweet"]}
    ids = pd.read_parquet(CASES / "null-id.parquet", dtype_backend="pyarrow")["id"].tolist()
    found = written(load("null-id.parquet"), path)
    assert found["id"] == ["" if pd.isna(id_) else str(id_) for id_ in ids]
    found = written(load("codes.csv", exclude=["icd,month,phone,well"]), path)
    assert found == {name: as_text("codes.csv")[name] for name in ["icd", "month", "phone", "well"]}
    codes = [str(1000 + 7 * i % 90) for i in range(250)] + ["0042", "18446744073709551617"]
    text = "code,a\n" + "".join(f"{code},{i / 7}\n" for i, code in enumerate(codes))
    assert written(load("late.csv", text), path) == {"code": codes}


def test_twin_genes_are_matched_by_their_ids(load, tmp_path):
    reference = load("twins_reference.h5ad")
    model = {"names": reference.names, "ids": reference.ids}
    np.testing.assert_array_equal(load("twins_reordered.h5ad", **model).values, reference.values)
    cells = anndata.read_h5ad(CASES / "twins_reordered.h5ad")
    cells.var_names_make_unique()
    cells.write_h5ad(tmp_path / "unique.h5ad")
    np.testing.assert_array_equal(load(tmp_path / "unique.h5ad", **model).values, reference.values)


def test_twins_without_ids_go_by_order_or_are_refused(load):
    names = load("twins_reference.h5ad").names
    with pytest.raises(ValueError, match="Several columns are named TWIN"):
        load("twins_reordered.h5ad", names=names)
    rows = "\n1.5,2.5,3.5,4.5,5.5" * 3
    in_order = load("t.csv", "GENEA,TWIN,GENEB,TWIN-1,GENEC" + rows, names=names)
    assert in_order.values[0].tolist() == [1.5, 2.5, 3.5, 4.5, 5.5]
    with pytest.raises(ValueError, match="Several columns are named TWIN"):
        load("t.csv", "TWIN,TWIN,GENEB,GENEA,GENEC" + rows, names=names)


def test_vectors_in_one_cell_are_the_features(load):
    table = load("vectors_in_one_cell.csv")
    assert table.names == tuple(f"embedding_{j}" for j in range(8))
    assert (table.values[0, 1], list(table.carried)) == (-0.196, ["text", "n_tokens"])
    assert load("vectors_in_one_cell.csv", columns=["embedding,n_tokens"]).values.shape == (30, 9)
    assert load("vectors_in_one_cell.csv", exclude=["embedding"]).names == ("n_tokens",)
    assert load("vectors_in_one_cell.csv", names=table.names).names == table.names


def test_vectors_as_numpy_prints_them(load):
    vectors = np.random.default_rng(0).normal(size=(12, 40)).round(5)
    frame = pd.DataFrame({"n": np.arange(12) ** 2, "v": list(vectors)})  # over several lines each
    np.testing.assert_allclose(load("t.csv", frame.to_csv(index=False)).values, vectors)
    frame["v"] = list(np.tile(vectors, 30))
    with pytest.raises(ValueError, match="cut short"):
        load("t.csv", frame.to_csv(index=False))


@pytest.mark.parametrize(
    ("name", "text", "clock"),
    [
        ("events_time_with_ties.csv", None, "Time"),
        ("runs_restarting_counter.txt", None, "step"),
        ("t.csv", "trial,a\n" + "".join(f"{i % 10 + 1},{i * i / 7}\n" for i in range(30)), "trial"),
        (
            "t.csv",
            "t (s),a\n" + "".join(f"{i % 15 // 2 / 4},{i * i / 7}\n" for i in range(30)),
            "t (s)",
        ),
    ],
)
def test_clocks_and_counters_are_carried(load, name, text, clock):
    assert list(load(name, text).carried) == [clock]


def test_a_table_of_genes_by_cells_is_turned(load, tmp_path):
    with pytest.raises(ValueError, match="--transpose"):
        load("genes_as_rows.tsv")
    plain = load("genes_as_rows.tsv", columns=["2:"])
    turned = load("genes_as_rows.tsv", transpose=True)
    np.testing.assert_array_equal(turned.values, plain.values.T)
    assert (turned.names[:2], tuple(turned.carried["id"])) == (("GENE0", "GENE1"), plain.names)
    np.save(tmp_path / "t.npy", X)
    np.testing.assert_array_equal(load(tmp_path / "t.npy", transpose=True).values, X.T)
    assert load("t.csv", TABLE, transpose=True, names=("s3", "s1")).values[0].tolist() == [
        X[3, 0],
        X[1, 0],
    ]


def test_cell_rangers_folder_in_each_of_its_forms(load, tmp_path):
    counts = scipy.io.mmread(CASES / "tenx_folder/matrix.mtx").T.toarray()
    for name, new_name in [
        ("matrix.mtx",) * 2,
        ("barcodes.tsv",) * 2,
        ("features.tsv", "genes.tsv"),
    ]:
        content = (CASES / "tenx_folder" / name).read_bytes()
        (tmp_path / f"GSM1_{new_name}.gz").write_bytes(gzip.compress(content))
    for path in ["tenx_folder", "tenx_folder/matrix.mtx", tmp_path]:
        table = load(path)
        np.testing.assert_array_equal(table.values.toarray(), counts)
        assert (table.names[1], table.carried["barcode"].iloc[0]) == ("GENE1", "GCACAGGGCGGGACCC-1")
    shutil.copy(CASES / "tenx_folder/matrix.mtx", tmp_path / "alone.mtx")
    np.testing.assert_array_equal(
        load(tmp_path / "alone.mtx", transpose=True).values.toarray(), counts
    )


def test_cell_rangers_h5(load, tmp_path):
    table = load("tenx.h5")
    assert (table.values.shape, table.values.nnz, table.names[0]) == ((12, 30), 222, "GENE0")
    with pytest.raises(ValueError, match=r"--key: matrix\.$"):
        load("tenx.h5", key="matrix/data")
    matrix = sparse.csc_array(X.T)
    with h5py.File(tmp_path / "v2.h5", "w") as file:
        for name in ["data", "indices", "indptr", "shape"]:
            file[f"GRCh38/{name}"] = getattr(matrix, name)
        file["GRCh38/barcodes"] = np.array([f"c{i}" for i in range(30)], "S")
        file["GRCh38/gene_names"], file["GRCh38/genes"] = np.array([list("aba"), list("123")], "S")
    table = load(tmp_path / "v2.h5")
    np.testing.assert_array_equal(table.values.toarray(), X)
    assert table.ids == {"a": "1", "a.1": "3"}


@pytest.mark.parametrize(
    ("name", "text", "n_rows", "n_features"),
    [
        ("three_header_rows.tab", None, 30, 3),
        (
            "t.tab",
            ("id,a,b,c\nstring,continuous,continuous,discrete\nmeta,,,class\n" + ROWS).replace(
                ",", "\t"
            ),
            30,
            2,
        ),
        ("units-dashes.csv", None, 14, 4),
        ("t.csv", "id,a,b,c\nunit,-,kg,-\n" + ROWS, 30, 3),
    ],
)
def test_further_header_rows_are_skipped_with_a_note(load, name, text, n_rows, n_features):
    values = load(name, text).values
    assert values.shape == (n_rows, n_features)
    assert np.isfinite(values).all()
    assert "skipped as a title, notes or units: row 2" in load.notes[0]


def test_matlabs_sparse_cell_and_char_arrays_and_structs(load, tmp_path):
    values = load("v73sparse_onehot.mat").values
    assert (sparse.issparse(values), values.shape, values.nnz) == (True, (30, 50), 300)
    assert load("v73cell.mat").carried["label"].tolist()[:3] == ["cat", "dog", "emu"]
    names = np.array(["ox ", "emu"] * 15)
    scipy.io.savemat(tmp_path / "v5.mat", {"trial": {"X": X, "name": names}})
    with h5py.File(tmp_path / "v73.mat", "w", userblock_size=512) as file:
        file["trial/X"], file["trial/name"] = X.T, np.array([[*map(ord, n)] for n in names], "u2").T
        for key, kind in [("trial", "struct"), ("trial/X", "double"), ("trial/name", "char")]:
            file[key].attrs["MATLAB_class"] = np.bytes_(kind)
    with (tmp_path / "v73.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    for name in ["v5.mat", "v73.mat"]:
        table = load(tmp_path / name, key="trial.X")
        np.testing.assert_array_equal(table.values, X)
        assert load(tmp_path / name).carried["name"].tolist()[:2] == ["ox", "emu"]


def test_deep_tiffs_keep_every_level(load, tmp_path):
    stored = tifffile.imread(CASES / "rgb12.tif")
    np.testing.assert_array_equal((load("rgb12.tif").values[0] * 65535).round(), stored)
    for dtype, largest in [("u4", 2**32 - 1), ("i2", 2**15 - 1), ("f8", 1), ("f4", 1)]:
        pixels = np.arange(12, dtype=dtype).reshape(3, 4)
        tifffile.imwrite(tmp_path / "t.tif", pixels, photometric="minisblack")
        np.testing.assert_allclose(
            load(tmp_path / "t.tif").values[0, ..., 0], pixels / largest, 1e-6
        )


def test_word_vectors(load):
    table = load("words_count_line.vec")
    assert table.values.shape == (40, 5)
    assert "counts 40 words" in load.notes[0]
    words = ['"a"', "007", "#", ",", "nan", "new\u00a0york", "1990", "2000", "total"]
    text = "9 3\n" + "".join(
        f"{word} {a} {b} {c} \n" for word, (a, b, c) in zip(words, X, strict=False)
    )
    table = load("t.txt", text)
    np.testing.assert_array_equal(table.values, X[:9])
    assert table.carried["column1"].tolist() == words


def test_an_unknown_ending_is_text_and_a_known_other_is_named(load):
    assert load("shells.data").values.shape == (30, 4)
    np.testing.assert_array_equal(load("t.out", TABLE).values, X)
    with pytest.raises(ValueError, match=r"t\.rds is an R file.*write\.csv"):
        load("t.rds", TABLE)


def test_arff(load):
    table = load("shells.arff")
    assert (table.names, list(table.carried)) == (("length", "width", "depth", "mass"), ["kind"])
    text = (
        "@RELATION r\n@ATTRIBUTE 'a b' REAL\n@attribute id integer\n@attribute c numeric\n"
        "@attribute day date 'yyyy-MM-dd'\n@attribute kind {0,1}\n@data\n"
        "1.50,007,?,2024-01-01,1\n{0 2, 3 2024-01-02}\n"
    )
    table = load("t.arff", text)
    np.testing.assert_array_equal(table.values, [[1.5, np.nan], [2, 0]])
    assert (table.names, table.carried["id"].iloc[0]) == (("a b", "c"), "007")


def test_quoted_names_in_arff_stay_whole(load):
    table = load("quoted_nominal.arff")
    assert (table.names, list(table.carried)) == (("wide", "tall"), ["sale date known", "is real"])
    text = (
        "@relation\tmy shells\r@attribute\t'it\\'s # real'\tinteger\r"
        "@attribute \"a date\" { 'x y' , 'z' }\r@data\r1.5,'x y'\r"
    )
    table = load("t.arff", text)
    assert (table.names, table.values.tolist()) == (("it's # real",), [[1.5]])
    assert table.carried.to_dict("list") == {"a date": ["x y"]}


def test_utf8_with_a_few_signs_is_utf8(load):
    assert load("utf8_greek_names.csv").names == ("Δx", "height", "mass")
    assert load("utf8_minus_column.csv").values[0].tolist() == [9.13, 8.87, -8.36, 9.1]
    late = "id,a,b,c\n" + ROWS * 600 + "β,1,2,−3\n"
    assert load("t.csv", late).values[-1].tolist() == [1, 2, -3]


def test_the_metadata_of_a_plate_is_carried(load):
    names = load("plate_profiles.csv").names
    assert [name.partition("_")[0] for name in names] == ["Cells"] * 3 + ["Nuclei"] * 3


def test_cell_rangers_outs_gives_each_cell_once(load, tmp_path):
    filtered = load("outs/filtered_feature_bc_matrix")
    np.testing.assert_array_equal(load("outs").values.toarray(), filtered.values.toarray())
    assert (len(filtered), "raw_feature_bc_matrix" in load.notes[0]) == (12, True)
    (outs := tmp_path / "filtered_runs").mkdir()
    for name in ("raw_feature_bc_matrix.h5", "filtered_feature_bc_matrix.h5", "molecule_info.h5"):
        shutil.copy(CASES / "tenx.h5", outs / name)
    for name in "abcd":
        (outs / f"{name}.csv").write_text(TABLE)
    assert load(outs).carried["file"].tolist() == ["filtered_feature_bc_matrix.h5"] * 12


def test_antibodies_are_features_on_request_or_if_the_model_has_them(load):
    genes, both = load("tenx_antibodies"), load("tenx_antibodies", columns=["*"])
    assert (len(genes.names), both.names[20:]) == (20, ("Tag0", "Tag1", "Tag2"))
    assert (load("tenx_antibodies", names=both.names).values != both.values).nnz == 0


@pytest.mark.parametrize("name", ["table_v5.mat", "table_v73.mat"])
@pytest.mark.parametrize("key", [None, "T"])
def test_a_matlab_object_is_named_and_not_mapped(load, name, key):
    with pytest.raises(ValueError, match=r"T is a MATLAB table object.*table2array.*writetable"):
        load(name, key=key)


def test_a_matlab_object_beside_a_matrix_is_skipped(load, tmp_path):
    scipy.io.savemat(tmp_path / "t.mat", {"X": X[:6]})
    with (tmp_path / "t.mat").open("ab") as file:
        file.write((CASES / "table_v5.mat").read_bytes()[128:])
    table = load(tmp_path / "t.mat")
    assert (table.values.tolist(), table.carried.shape) == (X[:6].tolist(), (6, 0))
    assert "skipped T" in load.notes[0]


def test_tensors_and_nested_lists_in_parquet_are_vectors(load, tmp_path):
    table = load("tensor_column.parquet")
    assert (table.values.shape, list(table.carried)) == ((30, 8), ["name", "n_tokens"])
    assert table.values[0, :2].tolist() == pytest.approx([0.7507137, 1.0697262])
    assert load("tensor_column.parquet", columns=["emb*,2"]).names == (*table.names, "n_tokens")
    small = pd.array([None, *range(14)], "Int8")
    pd.DataFrame({"v": X.reshape(15, 2, 3).tolist(), "id": small}).to_parquet(
        tmp_path / "t.parquet"
    )
    np.testing.assert_array_equal((table := load(tmp_path / "t.parquet")).values, X.reshape(15, 6))
    assert written(table, tmp_path / "t.csv")["id"][:2] == ["", "0"]


def test_cells_without_x_name_the_matrices_that_they_have(load):
    with pytest.raises(ValueError, match=r"no matrix X\. Pick one with --key: X_pca\.$"):
        load("empty_x.h5ad")


def test_a_copy_of_cells_has_nothing_that_anndata_0_11_cannot_open(load, tmp_path):
    table, kinds = load("from_anndata_0_11.h5ad"), set()
    write(tmp_path / "t.h5ad", map_result(np.zeros((len(table), 2)), table.carried))
    with h5py.File(tmp_path / "t.h5ad") as file:
        file.visititems(lambda _, item: kinds.add(item.attrs.get("encoding-type")))
    assert "dataframe" in kinds and not kinds & {"null", "nullable-string-array"}
    assert (
        anndata.read_h5ad(tmp_path / "t.h5ad").obs_names.tolist() == table.carried["cell"].tolist()
    )


def test_parquet_with_arrow_types(load, tmp_path):
    assert load("arrowdtype.parquet").names == tuple(f"emb_{j}" for j in range(5))
    pd.DataFrame({"v": [None, *X[1:]], "n": range(0, 90, 3)}).to_parquet(tmp_path / "t.parquet")
    np.testing.assert_array_equal(load(tmp_path / "t.parquet").values, [[np.nan] * 3, *X[1:]])


def sheet(path, rows, **cells):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for place, value in cells.items():
        book.active[place] = value
    book.save(path)
    return path


def test_a_far_cell_is_named(load, tmp_path):
    with pytest.raises(ValueError, match=r"up to cell [A-Z]+\d+, .* limit of 50,000,000 cells"):
        load("far-cell.xlsx")
    with pytest.raises(ValueError, match="up to cell ZZ900000"):
        load(sheet(tmp_path / "t.xlsx", X.tolist(), ZZ900000="x"))


def test_formulas_with_no_stored_value_are_reported(load, tmp_path):
    rows = [["a", "b", "c"], *([a, b, f"=A{i}+B{i}"] for i, (a, b, _) in enumerate(X, start=2))]
    assert load(sheet(tmp_path / "t.xlsx", rows)).names == ("a", "b")
    assert "formulas in C2, C3" in load.notes[0]
    with pytest.raises(ValueError, match="row 4, column a: '=1/3' is not a number"):
        load(sheet(tmp_path / "t.xlsx", rows, A4="=1/3"))


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("T cell, naive\nB\n" * 15, "label"),
        ("kind\n" + "T cell, naive\nB\n" * 15, "kind"),
        ("sep=;\nkind;\n \n" + "T cell, naive;\n;\nB;\n" * 15, "kind"),
    ],
)
def test_labels_are_attached_by_row(load, tmp_path, content, name):
    (tmp_path / "labels.txt").write_text(content)
    table = attach(load("t.csv", TABLE), tmp_path / "labels.txt", Request())
    assert table.carried[name].tolist() == ["T cell, naive", "B"] * 15
    assert list(table.carried) == [name, "id"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\n" * 28, "has 28 rows, but the data has 30"),
        ("id,kind\n" + "".join(f"s{29 - i},a\n" for i in range(30)), "in another order"),
    ],
)
def test_labels_that_do_not_fit_are_refused(load, tmp_path, content, message):
    (tmp_path / "labels.csv").write_text(content)
    with pytest.raises(ValueError, match=message):
        attach(load("t.csv", TABLE), tmp_path / "labels.csv", Request())


def test_a_copy_of_cells_keeps_its_compression_and_a_join_says_what_it_drops(tmp_path):
    paths = [tmp_path / "a.h5ad", tmp_path / "b.h5ad"]
    for i, path in enumerate(paths):
        anndata.AnnData(X, uns={"run": i}).write_h5ad(path, compression="gzip", compression_opts=6)
    table = read(paths, Request())
    with pytest.warns(UserWarning, match=r"lacks .*uns\['run'\]"):
        write(tmp_path / "out.h5ad", map_result(np.zeros((60, 2)), table.carried))
    with h5py.File(tmp_path / "out.h5ad") as file:
        assert (file["X"].compression, file["X"].compression_opts) == ("gzip", 6)


def test_a_first_column_named_by_a_hash_shifts_no_name_when_the_last_is_blank(load):
    rows = "".join(f"{i},{a},{b},{c},\n" for i, (a, b, c) in enumerate(X))
    table = load("t.csv", "#,a,b,c,notes\n" + rows)
    assert table.names == tuple("abc")
    np.testing.assert_array_equal(table.values, X)


@pytest.mark.parametrize("codes", [["00712", "01234", "NA"], [str(2**63 + 5), str(2**63), ""]])
def test_codes_with_a_gap_are_carried(load, codes):
    rows = "".join(f"{codes[i % 3]},{a},{b},{c}\n" for i, (a, b, c) in enumerate(X))
    assert load("t.csv", "clinic,a,b,c\n" + rows).names == tuple("abc")


def test_arff_text_and_dates_are_carried_though_they_look_like_numbers(load):
    kinds = {"patient": "string", "seen": "date yyyyMMdd", "a": "REAL", "b": "integer"}
    head = "".join(f"@attribute {name} {kind}\n" for name, kind in kinds.items())
    table = load("t.arff", f"@relation r\n{head}@data\n231081,20240105,1.5,2\n119,20231231,2.5,7\n")
    assert (table.names, list(table.carried)) == (("a", "b"), ["patient", "seen"])


@pytest.mark.parametrize("columns", ["CD*", "1:3"])
def test_the_first_file_decides_what_a_pattern_of_columns_stands_for(tmp_path, columns):
    paths = [tmp_path / f"{name}.csv" for name in ("first", "turned", "other")]
    frame = pd.DataFrame(X, columns=["CD3", "CD4", "CD8"])
    versions = [frame, frame.iloc[:, ::-1], frame.set_axis(["CD19", "CD3", "CD8"], axis=1)]
    for path, version in zip(paths, versions, strict=True):
        version.to_csv(path, index=False)
    request = Request(columns=[columns])
    np.testing.assert_array_equal(read(paths[:2], request).values, np.vstack([X, X]))
    with pytest.raises(ValueError, match="lacks 1 of the 3 columns needed: CD4"):
        read(paths[::2], request)


def test_a_category_is_not_taken_for_an_added_column_of_its_name(tmp_path):
    paths, kinds = [tmp_path / "a.csv", tmp_path / "b.csv"], list("uvw") * 10
    for path in paths:
        pd.DataFrame(X, columns=list("abc")).assign(file=kinds, label=kinds).to_csv(path)
    (tmp_path / "labels.txt").write_text("p\nq\n" * 30)
    request = Request(categories=["file,label"])
    table = attach(read(paths, request), tmp_path / "labels.txt", request)
    assert table.X["file"].tolist() == table.X["label"].tolist() == 2 * kinds


def test_the_outputs_of_cell_ranger_multi_give_each_cell_once(load, tmp_path):
    for kind, place in [("raw", "multi/count/"), ("filtered", "per_sample_outs/raw_milk/sample_")]:
        name = f"{kind}_feature_bc_matrix"
        shutil.copytree(CASES / "outs" / name, tmp_path / f"{place}{name}")
    assert len(load(tmp_path)) == 12


def test_a_folder_gives_each_file_once_whether_it_is_linked_or_packed(load, tmp_path):
    for name in ("all/one", "elsewhere"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "t.csv").write_text(TABLE)
    (tmp_path / "all/one/t.csv.gz").write_bytes(gzip.compress(TABLE.encode()))
    (tmp_path / "all/recent").symlink_to("one")
    (tmp_path / "all/two").symlink_to("../elsewhere")
    counts = load(tmp_path / "all").carried["file"].value_counts().to_dict()
    assert counts == {"one/t.csv": 30, "two/t.csv": 30}


def test_a_sample_that_has_only_an_h5_is_read_beside_those_with_folders(load, tmp_path):
    shutil.copytree(CASES / "tenx_folder", tmp_path / "s1/filtered_feature_bc_matrix")
    (tmp_path / "s2").mkdir()
    for sample in ("s1", "s2"):
        shutil.copy(CASES / "tenx.h5", tmp_path / sample / "filtered_feature_bc_matrix.h5")
    assert load(tmp_path).carried["file"].str[:2].tolist() == ["s1"] * 12 + ["s2"] * 12
