"""Files that a careless reader would take in another way, without a word."""

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io

from jlpae._files.formats import write
from jlpae._files.reading import read
from jlpae._files.table import Request, map_result

X = np.random.default_rng(0).uniform(size=(30, 6)).round(4)
NAMES = [f"s{i}" for i in range(30)]
VECTORS = pd.DataFrame({"name": NAMES, "v": X.tolist()})


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(name, **options):
    return read([name], Request(**options))


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ([101.2, 145.7, 203.1, 288.9], X[:, :4]),
        ([1650.5, 1540.2, 1240.8], X[:, :3]),
        ([0.1, 0.3, 1, 3, 10, 30], 100 * X),
        ([443, 490, 560, 665, 705, 842], (1000 * X).astype(int)),
        (np.arange(6) / 2, X.cumsum(axis=1)),
    ],
)
@pytest.mark.parametrize("index", [False, True])
def test_a_header_of_numbers_is_found_or_asked_about(header, rows, index):
    pd.DataFrame(rows, NAMES, header).to_csv("t.csv", index=index)
    try:
        table = load("t.csv")
    except ValueError as error:
        table = load("t.csv", header=True if "Pass --header" in str(error) else None)
    np.testing.assert_allclose(table.values, rows)


@pytest.mark.parametrize("rows", [X, X.cumsum(axis=1), X + 10.0 ** np.arange(6)])
def test_a_first_row_that_is_like_the_others_stays_data(rows):
    np.savetxt("t.csv", rows, delimiter=",")
    np.testing.assert_allclose(load("t.csv").values, rows)


@pytest.mark.parametrize("separator", ",\t")
def test_stray_quotes_in_two_columns_swallow_no_rows(separator, tmp_path):
    rows = [["a", "b", "title", "text"], *([str(a), str(b), "w", "x"] for a, b in X[:, :2])]
    rows[4][2], rows[15][3] = '"Big', '12"'
    (tmp_path / "t.csv").write_text("\n".join(map(separator.join, rows)))
    table = load("t.csv")
    np.testing.assert_array_equal(table.values, X[:, :2])
    assert (table.carried["title"].iloc[3], table.carried["text"].iloc[14]) == ('"Big', '12"')


@pytest.mark.parametrize("separator", "\t;|")
@pytest.mark.parametrize("columns", [["name", "v"], ["v"]])
def test_a_vectors_commas_are_no_separators(separator, columns):
    VECTORS[columns].to_csv("t.txt", sep=separator, index=False)
    np.testing.assert_array_equal(load("t.txt").values, X)


def test_the_header_decides_between_two_separators():
    genes = [f"TP{i};{i};x" for i in range(30)]
    pd.DataFrame({"gene": genes, "a": X[:, 0], "b": X[:, 1]}).to_csv("t.csv", index=False)
    assert load("t.csv").carried["gene"].tolist() == genes


@pytest.mark.parametrize("header", [False, True])
def test_decimal_commas_between_spaces(header):
    frame = pd.DataFrame(X, columns=list("abcdef"))
    frame.to_csv("t.txt", sep=" ", decimal=",", index=False, header=header)
    np.testing.assert_array_equal(load("t.txt").values, X)


def test_parquet_lists_are_vectors_or_are_carried():
    tags = [["a", "b"][: i % 3] for i in range(30)]
    VECTORS.assign(tags=tags).to_parquet("t.parquet")
    assert load("t.parquet").carried["tags"].tolist() == [*map(str, tags)]
    VECTORS.assign(v=VECTORS["v"].map(str), n=X[:, 0]).to_parquet("t.parquet")
    np.testing.assert_array_equal(load("t.parquet").values, X)
    VECTORS.assign(v=[[], *X[1:].tolist()]).to_parquet("t.parquet")
    np.testing.assert_array_equal(load("t.parquet").values, [[np.nan] * 6, *X[1:]])
    VECTORS.assign(v=[*X[:-1].tolist(), [0.5, 0.5]]).to_parquet("t.parquet")
    with pytest.raises(ValueError, match=r"row 30, column v: .* not a vector of 6"):
        load("t.parquet")


def test_the_labels_are_not_mapped_in_place_of_an_unread_matrix():
    cells, labels = np.empty(30, object), np.arange(30) % 3
    cells[:] = list(X)
    np.savez("t.npz", X=cells, y=labels)
    scipy.io.savemat("t.mat", {"trials": cells, "y": labels})
    with h5py.File("t.h5", "w") as file:
        file.update({"X/data": X[0], "X/indices": range(6), "X/indptr": [0, 6], "y": labels})
    for name in ("t.npz", "t.mat", "t.h5"):
        with pytest.raises(ValueError, match=r"no plain matrix to read: (X|trials) is"):
            load(name)


def test_a_genes_annotations_do_not_become_cells():
    frame = pd.DataFrame(X, pd.Index(NAMES, name="gene"), list("abcdef"))
    frame.assign(entrez_id=7157, Length=1200, gc=0.4).to_csv("t.csv")
    table = load("t.csv", transpose=True, exclude=["gc,s0"])
    np.testing.assert_array_equal(table.values, X[1:].T)
    assert table.names == tuple(NAMES[1:])


@pytest.mark.parametrize(
    "closing",
    [
        {"Mean": X.mean(axis=0), "SD": X.std(axis=0), "CV": X.std(axis=0) / X.mean(axis=0)},
        {"Total": X.sum(axis=0), "Range": np.ptp(X, axis=0)},
        {"All": X.sum(axis=0)},
        {"Min": X.min(axis=0), "N": np.full(6, 30), "Max": X.max(axis=0)},
        {"Class average": X.mean(axis=0)},
        {"": X.sum(axis=0)},
        {"Min": X.min(axis=0), "Max": X.max(axis=0), "Mean": X.mean(axis=0), "CV": X[0] / 7},
        {"N": np.full(6, 30), "Mean": X.mean(axis=0), "SD": X.std(axis=0, ddof=1)},
        dict(pd.DataFrame(X).describe().T.items()),
        {"Class median": np.median(X, axis=0)},
    ],
)
def test_closing_rows_that_add_up_are_summaries(closing):
    pd.DataFrame([*X, *closing.values()], [*NAMES, *closing], list("abcdef")).to_csv("t.csv")
    np.testing.assert_array_equal(load("t.csv").values, X)


def test_summaries_add_up_past_gaps():
    rows = np.where(np.eye(30, 6), np.nan, X)
    closing = [np.nanmin(rows, axis=0), np.nanmax(rows, axis=0)]
    pd.DataFrame([*rows, *closing], [*NAMES, "Min", "Max"], list("abcdef")).to_csv("t.csv")
    np.testing.assert_array_equal(load("t.csv").values, rows)


def test_a_code_that_happens_to_add_up_takes_no_rows_of_data_with_it():
    rows = np.vstack([X[:-3], X[:-3].max(axis=0), X[-2:]])
    pd.DataFrame(rows, [*NAMES[:-3], "SD", "TN", "TX"], list("abcdef")).to_csv("t.csv")
    np.testing.assert_array_equal(load("t.csv").values, rows)


@pytest.mark.parametrize("name", ["All", "Class average", ""])
def test_a_last_row_that_does_not_add_up_is_data(name):
    pd.DataFrame(X, [*NAMES[1:], name], list("abcdef")).to_csv("t.csv")
    np.testing.assert_array_equal(load("t.csv").values, X)


def test_libsvm_is_refused_by_name_and_missing_words_are_reported(tmp_path):
    (tmp_path / "t.txt").write_text("1 1:0.5 4:2.5\n-1 2:0.1 3:1e-2\n" * 9)
    with pytest.raises(ValueError, match="LIBSVM"):
        load("t.txt")
    (tmp_path / "t.vec").write_text("40 6\n" + pd.DataFrame(X, NAMES).to_csv(sep=" ", header=False))
    notes = []
    load("t.vec", say=notes.append)
    assert "declares 40 words, but holds 30" in notes[-1]


def test_a_carriage_return_stays_within_its_cell(tmp_path):
    carried = pd.DataFrame({"text": ["a\rb", "c"]})
    write(tmp_path / "t.csv", map_result(np.zeros((2, 2)), carried))
    assert pd.read_csv("t.csv")["text"].tolist() == ["a\rb", "c"]
