import bz2
import gzip
import io
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jlpae._files.reading import read, settle_missing
from jlpae._files.table import Request
from jlpae._files.text.cells import to_number

CLEAN = "id,name,a,b,c\n007,Zoë,1.5,1070.25,3\n008,NA,-2.0,8.5,1200\n009,Bo,0.125,4.0,5\n"
VALUES = [[1.5, 1070.25, 3], [-2, 8.5, 1200], [0.125, 4, 5]]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
HEADER, BODY = CLEAN.split("\n", 1)


@pytest.fixture
def load(tmp_path):
    def load(content, name="t.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read([tmp_path / name], Request(**options))

    return load


SAME_AS_CLEAN = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "bars": CLEAN.replace(",", "|"),
    "aligned with spaces": "  " + CLEAN.replace(",", "   "),
    "space after comma": CLEAN.replace(",", ", "),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1070", "1.070").replace("1200", "1.200"),
    "thousands spaces": EUROPEAN.replace("1070", "1\u00a0070"),
    "thousands commas": CLEAN.replace("1070.25", '"1,070.25"').replace("1200", '"1,200"'),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "minus in brackets": CLEAN.replace("-2.0", "(2.0)"),
    "trailing minus": CLEAN.replace("-2.0", "2.0-"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without bom": CLEAN.encode("utf-16-le"),
    "windows": EUROPEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "quick bzip2": bz2.compress(CLEAN.encode(), 1),
    "title": "Survey of 2024\n\n" + CLEAN,
    "padded title": "Survey,,,,\n,,,,\n" + CLEAN,
    "title with an open quote": 'Pipes of 5" width\n' + CLEAN,
    "details": "Exported,2024\nRows,3\n\n" + CLEAN,
    "separator line": "sep=;\n" + EUROPEAN,
    "units": f"{HEADER}\n,,cm,kg,kg\n{BODY}",
    "groups": ",,size,size,count\n" + CLEAN,
    "empty rows": CLEAN.replace("\n008", "\n\n  \n,,,,\n008") + "\n\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "totals": CLEAN + "Total,,-0.375,1082.75,1208\n",
    "R write.csv": CLEAN.replace("id,", '"",', 1),
    "R write.table": CLEAN.replace("id,", "", 1).replace(",", " "),
    "savetxt": "# " + CLEAN,
}


@pytest.mark.parametrize("content", SAME_AS_CLEAN.values(), ids=SAME_AS_CLEAN)
def test_every_dialect_gives_the_clean_result(load, content):
    table = load(content)
    assert table.names == ("a", "b", "c")
    np.testing.assert_array_equal(table.values, VALUES)
    assert table.carried.to_dict("list") == {
        "id": ["007", "008", "009"],
        "name": ["Zoë", "NA", "Bo"],
    }


def test_what_is_skipped_or_guessed_is_said(load):
    notes = []
    load(("Survey\n" + CLEAN + "Total,,1,2,3\n").encode("cp1252"), say=notes.append)
    assert [note.split(": ", 1)[1] for note in notes] == [
        "not UTF-8, so read as Windows-1252. For another, pass --encoding.",
        "skipped as a title, notes or units: row 1.",
        "skipped as totals or summaries: row 6. If they are data, pass --keep-summaries.",
    ]


def test_another_encoding_can_be_named(load):
    table = load(CLEAN.replace("Zoë", "Юля").encode("cp1251"), encoding="cp1251")
    assert table.carried["name"].iloc[0] == "Юля"


def test_standard_input_is_read(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    np.testing.assert_array_equal(read(["-"], Request()).values, VALUES)


@pytest.mark.parametrize("width", [1, 2, 3, 30])
@pytest.mark.parametrize("separator", [",", " ", "\t"])
def test_without_a_header_no_row_is_lost(tmp_path, width, separator):
    values = np.random.default_rng(0).normal(size=(300, width))
    np.savetxt(tmp_path / "t.txt", values, delimiter=separator)
    table = read([tmp_path / "t.txt"], Request())
    assert table.names is None
    np.testing.assert_allclose(table.values, values, rtol=1e-12)


def test_a_very_long_line_is_read(load):
    assert len(load(CLEAN.replace("Bo", "o" * 200_000)).carried["name"].iloc[2]) == 200_000


def test_no_header_with_text_columns(load):
    table = load(BODY)
    np.testing.assert_array_equal(table.values, VALUES)
    assert list(table.carried) == ["column1", "column2"]


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize(
    "columns", [range(2), range(5), range(2019, 2023), np.geomspace(400, 700, 12).round(1)]
)
def test_a_header_of_numbers_is_not_data(load, columns, index):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, len(columns))), columns=columns)
    table = load(frame.to_csv(index=index))
    assert table.names == tuple(map(str, columns))
    np.testing.assert_allclose(table.values, frame)


def test_a_first_row_that_could_be_either_needs_a_flag(load):
    ratings = "1,2,3\n3,1,1\n2,2,1\n1,3,2\n"
    with pytest.raises(ValueError, match=r"row 1 \(1, 2, 3\) could be .*--no-header"):
        load(ratings)
    assert (len(load(ratings, header=True)), len(load(ratings, header=False))) == (3, 4)


def test_an_ambiguous_comma_needs_a_flag(load):
    content = "a;b\n1,250;3\n2,500;4\n"
    with pytest.raises(ValueError, match=r"row 2, column a: '1,250' .*--decimal"):
        load(content)
    assert load(content, decimal=",").values[:, 0].tolist() == [1.25, 2.5]
    assert load(content, decimal=".").values[:, 0].tolist() == [1250, 2500]


@pytest.mark.parametrize("row", [2, 150, 901])
def test_a_stray_word_is_reported_with_its_row(load, row):
    lines = ["a,b", *(f"{i * i},{i / 7}" for i in range(900))]
    lines[row - 1] = "3,broken"
    with pytest.raises(ValueError, match=rf"row {row}, column b: 'broken' is not a number"):
        load("\n".join(lines))
    assert load("\n".join(lines), exclude=["b"]).carried["b"].iloc[row - 2] == "broken"


@pytest.mark.parametrize("word", ["", "NA", "n/a", "NaN", "null", "None", "-", "?", "#DIV/0!"])
def test_spellings_of_missing(load, word):
    values = load(CLEAN.replace("8.5", word)).values
    assert np.argwhere(np.isnan(values)).tolist() == [[1, 1]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        ("\n \n", "is empty"),
        (HEADER, "no rows of data"),
        ("a,b\nx,y\nz,w\n", "no columns of numbers"),
        (CLEAN.replace("Bo", "Bo, Jr"), "row 4 has 6 cells"),
        (CLEAN + BODY * 100 + "1,2,3,4,5,6\n", "row 305 has 6 cells"),
        (CLEAN + '9,"Bo, Jr",1,2,3\n' * 300 + '010,"Al,1,2,3\n', "line 305 has a stray quote"),
        (CLEAN + CLEAN, "row 5, column a: 'a' is not a number"),
        (EUROPEAN.replace("8,5", "8.5"), "row 3, column b: '8.5' does not have the decimal mark"),
        (gzip.compress(CLEAN.encode())[:-9], "cannot be read as a packed file"),
        (bytes(range(256)) * 4, "is not text"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_a_broken_file_names_the_cause(load, content, message):
    with pytest.raises(ValueError, match=message):
        load(content)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.floats(-1e9, 1e9))
def test_formatted_numbers_read_back(number):
    english = f"{number:,.4f}"
    german = english.translate(str.maketrans(",.", ".,"))
    assert to_number(english, ".") == to_number(german, ",") == float(f"{number:.4f}")
    assert to_number(repr(number)) == number


def test_a_hash_that_begins_like_a_huge_number_is_text(load):
    hashes = ["81e3104049863b72", "4e492493924924f", "abc"]
    table = load("hash,a,b\n" + "".join(f"{h},{i}.5,2.25\n" for i, h in enumerate(hashes)))
    assert table.names == ("a", "b")


def test_a_closing_rule_or_fence_is_a_note(load):
    for line in ("```", "-----"):
        np.testing.assert_array_equal(load(f"{CLEAN}{line}\n").values, VALUES)


def test_means_are_not_advised_for_a_row_with_no_number(load):
    with pytest.raises(ValueError, match=r"leave such rows out\.$"):
        settle_missing(load(f"{CLEAN}END\n"), Request())


def test_a_sheet_with_only_a_header_has_no_rows(tmp_path):
    pd.DataFrame(columns=list("abc")).to_excel(tmp_path / "a.xlsx", index=False)
    with pytest.raises(ValueError, match="no rows of data"):
        read([tmp_path / "a.xlsx"], Request())
