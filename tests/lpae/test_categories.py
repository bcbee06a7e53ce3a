"""Tables with categories, and decoded rows that are possible."""

import copy
import functools

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from small import quietly, small

import jlpae
from jlpae._data.preprocessing import from_features

rng = np.random.default_rng(0)
KINDS = rng.integers(3, size=200)
TABLE = pd.DataFrame(
    {
        "colour": pd.Categorical(np.array(["red", "blue", None])[KINDS], ["red", "blue", "unused"]),
        "gain": 1000 * rng.exponential(size=200) * (KINDS == 0),
        "shape": pd.Categorical(np.where(KINDS == 1, "round", "flat")),
        "balance": rng.normal(size=200) + 3 * KINDS,
    }
)


@functools.cache
def mixed():
    return quietly(small(n_steps=400), TABLE)


def test_categories_are_decoded_into_the_original_table(tmp_path):
    model = mixed()
    assert model.categories_ == {"colour": ["blue", "red", None], "shape": ["flat", "round"]}
    assert (list(model.feature_names_in_), model.n_features_in_) == (list(TABLE), 4)
    decoded = model.inverse_transform(model.transform(TABLE))
    assert list(decoded) == list(TABLE)
    assert (decoded["shape"] == TABLE["shape"]).mean() > 0.95
    assert (decoded.colour.isna() == (KINDS == 2)).mean() > 0.95
    model.save(tmp_path / "m.jlpae")
    again = jlpae.load(tmp_path / "m.jlpae")
    pd.testing.assert_frame_equal(again.inverse_transform(again.transform(TABLE)), decoded)
    # Once the model knows the columns, plain text will do.
    np.testing.assert_array_equal(again.transform(TABLE.astype(object)), model.embedding_)


@pytest.mark.parametrize("standardize", [True, False])
def test_a_category_weighs_as_a_typical_numeric_column(standardize):
    table = TABLE.assign(gain=40 * rng.normal(size=200), balance=40 * rng.normal(size=200))
    model = quietly(small(standardize=standardize), table)
    x = model.standardized(table)
    assert model.standardize_ is standardize
    np.testing.assert_allclose(np.ptp(x[:, 2:], axis=0), x[:, :2].std(axis=0).mean())


def test_a_table_of_categories_alone_is_sampled():
    drawn = quietly(small(prior="normal"), TABLE[["colour", "shape"]]).sample(5, 0)
    assert list(drawn.dtypes) == ["category"] * 2
    assert set(drawn["shape"]) <= {"flat", "round"}


def test_an_unseen_category_warns_and_counts_as_none():
    table = TABLE[:2].assign(shape=["long", None])
    with pytest.warns(jlpae.FitWarning, match="column shape .* 'long'.* 2 rows"):
        x = mixed().standardized(table)
    np.testing.assert_allclose(x[:, -2:], [mixed().standardized(TABLE)[:, -2:].min(axis=0)] * 2)


def test_the_other_methods_take_the_table(tmp_path):
    model = mixed()
    assert model.evaluate(TABLE, KINDS)["accuracy"] > 0.95
    assert model.contrast(TABLE, KINDS == 2).index[0] == "colour="
    assert "shape=round" in model.report(TABLE, ["shape"]).html
    found = jlpae.transfer_labels(model, TABLE, KINDS, TABLE[:9], false_alarm_rate=0)
    assert found.labels.tolist() == KINDS[:9].tolist()
    assert list(model.interpolate(TABLE, 0, 1, straight=True).rows) == list(TABLE)
    with pytest.warns(jlpae.FitWarning, match="leaves out the coding of categories"):
        encode = model.functions().encode
    coded = pd.get_dummies(TABLE, dummy_na=True)
    names = [
        "gain",
        "balance",
        "colour_blue",
        "colour_red",
        "colour_nan",
        "shape_flat",
        "shape_round",
    ]
    np.testing.assert_allclose(encode(coded[names].to_numpy(float)), model.embedding_, atol=1e-3)
    with pytest.warns(jlpae.FitWarning, match="leaves out the coding of categories"):
        model.export(tmp_path / "m.jax")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.astype({"shape": str}), r"column shape holds text.*astype\('category'\)"),
        (TABLE[["gain", "shape"]].astype({"shape": object}), "column shape holds text"),
        (TABLE.assign(day=pd.Timestamp(0)), "column day holds text or dates"),
        (TABLE.assign(gain=TABLE.gain.shift()), "NaN in row 0 .* column gain.*fillna"),
        (TABLE[["balance", "gain"]].shift(-1), "NaN in row 199 .* column balance"),
        (
            pd.DataFrame({"id": pd.Categorical(map(str, range(1001)))}),
            "column id is over the limit",
        ),
    ],
)
def test_other_text_and_gaps_are_refused_by_name(table, message):
    with pytest.raises(ValueError, match=message):
        small().fit(table)


def test_a_column_that_was_never_negative_stays_so():
    def lowest(model):
        """Of gain and balance, if the decoder went far along each axis."""
        fitted = model._fitted
        far = 1e3 * np.eye(fitted.architecture.feature_shape[0])
        return from_features(fitted.preprocessing, np.vstack([far, -far]))[:, :2].min(axis=0)

    model, z = mixed(), np.random.default_rng(0).normal(0, 20, (500, 2))
    assert model.inverse_transform(z).gain.min() >= 0
    assert np.sign(lowest(model)).tolist() == [0, -1]
    model = copy.deepcopy(model).set_params(warm_start=True)
    assert (lowest(quietly(model, TABLE.assign(gain=TABLE.gain - 1))) < 0).all()


def test_decoded_counts_sum_to_the_depth():
    counts = rng.poisson(np.exp(rng.normal(size=(3, 8)))[KINDS]) + np.eye(8)[0]
    model, z = quietly(small(normalize_counts=True), counts), rng.normal(0, 30, (50, 2))
    for decoded in model.inverse_transform(z), model.functions().decode(z):
        np.testing.assert_allclose(decoded.sum(axis=1), 10_000, rtol=1e-5)
        assert decoded.min() >= 0


def test_labels_that_are_transferred_among_categories_can_be_drawn():
    ax = Figure().subplots()
    jlpae.transfer_labels(mixed(), TABLE, KINDS, TABLE[:5], plot=ax)
    assert sum(len(dots.get_offsets()) for dots in ax.collections) == len(TABLE) + 5
