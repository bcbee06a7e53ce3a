from pathlib import Path

import flowio
import numpy as np
import pytest

from jlpae._files.reading import read
from jlpae._files.table import Request

CASES = Path(__file__).parent / "cases"
DYES = np.random.default_rng(0).gamma(2, 500, size=(30, 2))
SCATTER = np.random.default_rng(1).uniform(1e4, 9e4, 30)


def load(*paths, **options):
    load.notes = []
    return read([CASES / path for path in paths], Request(**options, say=load.notes.append))


def acquire(path, *, spill=(0.3, 0.1), names=("B1", "R1"), scale=1, key="spillover", **text):
    """A file of what two detectors see of `DYES`. Its matrix lists them in the other order."""
    to_red, to_blue = spill
    blue, red = DYES[:, 0] + to_blue * DYES[:, 1], DYES[:, 1] + to_red * DYES[:, 0]
    events = np.c_[np.arange(30) ** 2, SCATTER, scale * blue, scale * red]
    text[key] = f"2,R1,B1,1,{to_blue},{to_red},1"
    with path.open("wb") as file:
        channels, markers = ["Time", "FSC-A", *names], ["", "", "CD4", "CD8"]
        flowio.create_fcs(file, events.ravel().tolist(), channels, markers, text)
    return path


@pytest.mark.parametrize(
    ("name", "first_row"),
    [
        ("end_off_by_one.fcs", [338.9, 1061.4, 1646.6, 394.4]),
        ("int24.fcs", [4229397, 10191189, 4051034, 3526054]),
        ("mixed_16_24.fcs", [376, 618, 763, 447]),
        ("events.lmd", [376, 618, 763, 447]),
        ("log_and_gain.fcs", [967 / 2, 640, 10 ** (4 * 700 / 1024), 918]),
    ],
)
def test_files_as_cytometers_write_them(name, first_row):
    values = load(name).values
    assert values.shape == (40, 4)
    np.testing.assert_allclose(values[0], first_row, rtol=1e-7)
    assert any("gain and log" in note for note in load.notes) == ("gain" in name)


def test_three_bytes_with_the_highest_first_and_bits_beyond_the_range(tmp_path):
    content = (CASES / "mixed_16_24.fcs").read_bytes().replace(b"1,2,3,4", b"4,3,2,1")
    first = b"".join(v.to_bytes(n, "big") for v, n in [(1, 2), (258, 2), (2**20 + 3, 3), (999, 3)])
    (tmp_path / "t.fcs").write_bytes(content[:1024] + first + content[1034:])
    assert load(tmp_path / "t.fcs").values[0].tolist() == [1, 258, 3, 999]


def test_a_file_of_several_data_sets(tmp_path):
    first, second = ((CASES / name).read_bytes() for name in ("events.lmd", "int24.fcs"))
    first = first.replace(b"$NEXTDATA|0|", b"$NEXTDATA|%d|" % len(first)).replace(b"270", b"273", 1)
    (tmp_path / "t.lmd").write_bytes(first[:1000] + first[1003:] + second)
    assert load(tmp_path / "t.lmd").values[0, 0] == 376
    assert "read the data set 1. For another, pass --key" in load.notes[0]
    assert load(tmp_path / "t.lmd", key="2").values[0, 0] == 4229397


def test_the_clock_is_carried_and_markers_name_the_columns():
    table = load("clock_hdr_t.fcs")
    assert (table.names, list(table.carried)) == (("SSC-A", "FL1-A", "FL2-A"), ["HDR-T"])
    assert load("markers_spillover.fcs").names == ("FSC-A", "SSC-A", "Zq4", "Zq8")


def test_flags_and_older_models_may_name_the_detectors():
    assert load("markers_spillover.fcs", columns=["FL2-A,Zq4"]).names == ("Zq8", "Zq4")
    assert load("markers_spillover.fcs", exclude=["FL*"]).names == ("FSC-A", "SSC-A")
    table = load("markers_spillover.fcs", names=("FL2-A", "FL1-A"), compensate=False, arcsinh=0)
    np.testing.assert_allclose(table.values[0], [394.4, 1646.6], rtol=1e-7)


@pytest.mark.parametrize("key", ["spillover", "SPILL"])
def test_raw_files_are_compensated_each_by_its_own_matrix_and_transformed(tmp_path, key):
    files = acquire(tmp_path / "a.fcs", key=key), acquire(tmp_path / "b.fcs", spill=(0.05, 0.6))
    true = np.tile(np.c_[SCATTER, DYES], (2, 1))
    np.testing.assert_allclose(load(*files, arcsinh=0).values, true, rtol=1e-5)
    table, ratio = load(*files), true / 150
    np.testing.assert_allclose(table.values, np.log(ratio + np.hypot(ratio, 1)), rtol=1e-5)
    assert (table.compensated, table.cofactor) == (True, 150)


def test_a_channel_that_is_left_out_still_spills_and_is_carried_as_it_was(tmp_path):
    table = load(acquire(tmp_path / "a.fcs"), exclude=["CD8"], arcsinh=0)
    np.testing.assert_allclose(table.values[:, 1], DYES[:, 0], rtol=1e-5)
    np.testing.assert_allclose(table.carried["CD8"], DYES @ [0.3, 1], rtol=1e-6)


@pytest.mark.parametrize(
    "how",
    [
        {"names": ("Comp-B1", "Comp-R1")},
        {"originality": "DataModified"},
        {"scale": 1e-3},
        {"spill": (1, 1)},
    ],
)
def test_a_matrix_that_does_not_apply_is_not_applied(tmp_path, how):
    path = acquire(tmp_path / "a.fcs", **how)
    np.testing.assert_array_equal(load(path).values, flowio.FlowData(path).as_array()[:, 1:])
    with pytest.raises(ValueError, match=r"a\.fcs has no spillover matrix.*--no-compensate"):
        load(acquire(tmp_path / "raw.fcs"), path)


def test_any_table_can_take_arcsinh(tmp_path):
    np.save(tmp_path / "t.npy", DYES)
    np.testing.assert_allclose(5 * np.sinh(load(tmp_path / "t.npy", arcsinh=5).values), DYES)
