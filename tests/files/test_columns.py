import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from jlpae._files.reading import settle_missing, to_table
from jlpae._files.table import Matrix, Request, Sheet, place

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(RNG.normal(size=(12, 4)), columns=["pc1", "pc2", "width", "reaction_time"])


def split(frame=FRAME, **options):
    return to_table(Sheet(frame, list(frame)), "t.csv", Request(**options))


@pytest.mark.parametrize(
    ("name", "column"),
    [
        *((name, RNG.permutation(12)) for name in ["id", "Sample ID", "userId", "label", "date"]),
        *((name, RNG.permutation(12)) for name in ["Image_Metadata_Dose", "ObjectNumber"]),
        ("n", np.arange(12) + 100),
        ("Time (s)", np.arange(12) / 120),
        ("when", pd.date_range("2024-01-01", periods=12)),
        ("group", pd.Categorical([1, 2] * 6)),
        ("done", [True, False] * 6),
        ("code", ["0123", "4567"] * 6),
    ],
)
def test_ids_dates_and_classes_are_carried_and_not_used(name, column):
    table = split(FRAME.assign(**{name: column}))
    assert table.names == tuple(FRAME)
    assert table.carried[name].tolist() == list(column)


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"columns": ["width,PC1"]}, ("width", "pc1")),
        ({"columns": ["pc*", "4"]}, ("pc1", "pc2", "reaction_time")),
        ({"columns": ["pc2:"], "exclude": ["width"]}, ("pc2", "reaction_time")),
        ({"exclude": ["1:2"], "label": "width"}, ("reaction_time",)),
    ],
)
def test_flags_choose_columns(options, names):
    table = split(**options)
    assert table.names == names
    np.testing.assert_array_equal(table.values, FRAME[list(names)])
    assert set(table.carried) == set(FRAME) - set(names)


def test_a_named_column_is_used_whatever_it_looks_like():
    table = split(FRAME.assign(id=range(12), done=["TRUE", "false"] * 6), columns=["id,done"])
    assert table.values[:2].tolist() == [[0, 1], [1, 0]]


def test_an_unknown_column_lists_the_known():
    with pytest.raises(ValueError, match=r"no column 'height'. It has pc1, pc2, width"):
        split(exclude=["height"])


def test_a_models_columns_are_matched_by_name():
    shuffled = FRAME.iloc[:, ::-1].rename(columns=str.upper).assign(extra=1.5)
    for options in [{}, {"columns": ["1:4"]}]:
        table = split(shuffled, names=tuple(FRAME), **options)
        np.testing.assert_array_equal(table.values, FRAME)
        assert list(table.carried) == ["extra"]


def test_absent_columns_are_refused_unless_few_and_allowed():
    with pytest.raises(ValueError, match=r"lacks 1 of the 4 columns needed: width.*--missing mean"):
        split(FRAME.drop(columns="width"), names=tuple(FRAME))
    with pytest.raises(ValueError, match="lacks 3 of the 4"):
        split(FRAME[["width"]], names=tuple(FRAME), missing="mean", means=np.zeros(4))


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_absent_columns_get_the_models_mean(form):
    request = Request(names=("c", "a", "b"), missing="mean", means=np.array([7, 8, 9.5]))
    table = to_table(Matrix(form([[1, 0], [3, 4]]), ["a", "c"]), "t", request)
    filled = settle_missing(table, request).values
    assert sparse.issparse(filled) == (form is sparse.csr_array)
    assert sparse.csr_array(filled).toarray().tolist() == [[0, 1, 9.5], [4, 3, 9.5]]


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_the_three_policies_for_missing_cells(form):
    values = form([[1, 0], [3, np.nan], [5, 6], [np.nan, 0]])
    table = to_table(Matrix(values, "ab"), "t.npy", Request())
    with pytest.raises(ValueError, match=r"t.npy, row 2, column b is missing \(2 .*--missing"):
        settle_missing(table, Request())
    dropped = settle_missing(table, Request(missing="drop"))
    assert sparse.csr_array(dropped.values).toarray().tolist() == [[1, 0], [5, 6]]
    assert place(dropped.carried.index, 1, "a") == "t.npy, row 3, column a"
    filled = settle_missing(table, Request(missing="mean")).values
    assert sparse.csr_array(filled).toarray().tolist() == [[1, 0], [3, 2], [5, 6], [3, 0]]
    assert np.isnan(values[1, 1])


@pytest.mark.parametrize(
    ("values", "policy", "message"),
    [
        ([[1, np.nan], [np.inf, 2]], "drop", "row 2, column 1 is infinite"),
        ([[1, np.nan], [2, np.nan]], "drop", "Every row has a missing cell.* column 2"),
        ([[1, np.nan], [2, np.nan]], "mean", "no value in column 2"),
    ],
)
def test_what_no_policy_can_settle(values, policy, message):
    with pytest.raises(ValueError, match=message):
        settle_missing(to_table(Matrix(np.array(values)), "t", Request()), Request(missing=policy))
