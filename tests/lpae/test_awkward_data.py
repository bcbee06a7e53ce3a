import copy

import numpy as np
import pytest
from oracles import normal
from small import ROWS, fitted, small

import jlpae

pytestmark = pytest.mark.filterwarnings("ignore:The .* constraint")


def changed(where, value):
    rows = ROWS.copy()
    rows[where] = value
    return rows


@pytest.mark.parametrize(
    "rows",
    [
        changed(slice(100), ROWS[0]),
        changed(slice(199), ROWS[0]),
        ROWS[np.arange(200) % 7],
        changed((slice(None), 3), 0.1),
    ],
    ids=["100 copies", "199 copies", "7 distinct", "constant column"],
)
@pytest.mark.parametrize("standardize", [False, True])
def test_repeats_give_finite_results_that_keep_distinct_rows_apart(rows, standardize):
    model = small(standardize=standardize).fit(rows)
    z = model.transform(rows)
    assert model.stop_reason_ == "finished"
    assert np.isfinite([*model.inverse_transform(z).T, model.score_samples(rows)]).all()
    assert len(np.unique(z, axis=0)) == len(np.unique(rows, axis=0))


def test_a_far_outlier_lands_far_and_leaves_the_others_their_map():
    rows = changed(0, 1e9 * normal(8))
    model = small().fit(rows)
    usual = fitted().evaluate(ROWS[1:])["trustworthiness"]
    assert model.evaluate(rows[1:])["trustworthiness"] > usual - 0.03
    assert np.abs(model.transform(rows[:1])).max() > 1e6


@pytest.mark.parametrize(("factor", "offset"), [(1, 1e9), (1e-30, 0), (1e30, 0)])
@pytest.mark.parametrize("standardize", [False, True])
def test_scale_and_offset_change_nothing_else(factor, offset, standardize):
    rows, plain = ROWS * factor + offset, fitted(standardize=standardize)
    model = small(standardize=standardize).fit(rows)
    z = model.transform(rows)
    np.testing.assert_allclose(z / (1 if standardize else factor), plain.transform(ROWS), atol=0.02)
    restored = (model.inverse_transform(z) - offset) / factor
    np.testing.assert_allclose(restored, plain.inverse_transform(plain.transform(ROWS)), atol=0.02)


@pytest.mark.parametrize(
    "convert",
    [np.float16, np.float32, np.int8, np.bool_, np.ndarray.tolist, np.asfortranarray],
    ids=lambda convert: convert.__name__,
)
def test_every_type_gives_the_map_of_its_values(convert):
    values = (ROWS.mean(0) < ROWS).astype(float)
    rows = convert(values)
    before = copy.deepcopy(rows)
    np.testing.assert_allclose(small().fit_transform(rows), small().fit_transform(values), 1e-6)
    np.testing.assert_array_equal(rows, before)


@pytest.mark.parametrize("shape", [(10, 3000), (33, 1), (4, 8)])
def test_few_rows_fit_with_a_warning_if_k_or_the_batch_is_too_large(shape, recwarn):
    rows = normal(*shape)
    model = small(init=None, n_neighbors=15, neighbor_emphasis="auto").fit(rows)
    assert np.isfinite(model.transform(rows)).all()
    said = " ".join(str(warning.message) for warning in recwarn)
    assert ("n_neighbors=15" in said) == ("batch_size=32" in said) == (len(rows) <= 15)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (changed((7, 2), np.nan), "NaN in row 7, column 2"),
        (changed((9, 0), -np.inf), "infinity in row 9, column 0"),
        (np.ones((20, 3)), "All rows of X are equal"),
        (ROWS[:0], "0 sample"),
        (ROWS[:3], "at least 4 rows"),
        (ROWS[:, 0], "Reshape your data"),
        (ROWS * 1e200, "Scale it"),
        (np.ma.masked_less(ROWS, 0), "masked"),
        ("rows.csv", "not a file name"),
    ],
)
def test_bad_rows_are_named_and_leave_the_earlier_fit_whole(rows, message):
    model = copy.copy(fitted())
    with pytest.raises(ValueError, match=message):
        model.fit(rows)
    np.testing.assert_array_equal(model.transform(ROWS), fitted().transform(ROWS))


@pytest.mark.parametrize(
    ("method", "rows", "message"),
    [
        ("transform", ROWS[:, :7], "7 features, but LPAE is expecting 8"),
        ("transform", changed((7, 2), np.nan), "NaN in row 7, column 2"),
        ("transform", changed(5, 1e300), "row 5 of X is not finite"),
        ("inverse_transform", ROWS, "8 columns, but the map has 2"),
        ("inverse_transform", [[0, np.inf]], "Z contains infinity"),
    ],
)
def test_bad_new_rows_are_named(method, rows, message):
    with pytest.raises(ValueError, match=message):
        getattr(fitted(), method)(rows)


@pytest.mark.parametrize("name", jlpae.LPAE().get_params())
@pytest.mark.parametrize("value", ["2", [2], -2.5])
def test_a_wrongly_typed_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        jlpae.LPAE(**{name: value}).fit(ROWS)


@pytest.mark.parametrize("name", vars(jlpae.Settings()))
def test_a_wrongly_typed_setting_is_named(name):
    with pytest.raises(ValueError, match=name):
        jlpae.Settings(**{name: "2"})


def test_settings_take_switches():
    assert jlpae.Settings(delay_objective=False).delay_objective is False
    with pytest.raises(ValueError, match="delay_objective must be one of"):
        jlpae.Settings(delay_objective="no")
