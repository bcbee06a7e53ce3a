"""The share of rows that `transfer_labels` calls unknown, whatever kin the reference has."""

import functools

import numpy as np
import pytest
from sklearn.datasets import load_digits

import jlpae
from jlpae._transfer import kin_groups

pytestmark = pytest.mark.filterwarnings("ignore::jlpae.FitWarning")


@functools.cache
def model_of(n_columns):
    """Labels do not depend on the map, so any model that leaves the rows as they are will do."""
    rows = np.random.default_rng(0).normal(size=(40, n_columns))
    return jlpae.LLLVM(n_steps=1, solver="exact").fit(rows)


def is_unknown(reference, labels, query):
    model = model_of(reference.shape[1])
    return jlpae.transfer_labels(model, reference, labels, query).labels == "unknown"


def blobs(n_columns, rng):
    classes = np.arange(1800) % 10
    centres = 3 * rng.normal(size=(10, n_columns))
    return centres[classes] + rng.normal(size=(1800, n_columns)), classes


def digits(rng):
    x, classes = load_digits(return_X_y=True)
    order = rng.permutation(len(x))
    return x[order] / x.std(), classes[order]


@pytest.mark.parametrize(("times", "noise"), [(1, 0), (2, 0), (5, 0), (3, 0.2), (5, 0.1)])
@pytest.mark.parametrize("data", [functools.partial(blobs, 20), digits], ids=["blobs", "digits"])
def test_the_rate_holds_with_copies_and_replicates_in_any_order(data, times, noise):
    rng = np.random.default_rng(0)
    x, classes = data(rng)
    chosen = rng.permutation(np.flatnonzero(classes[:800] != 2).repeat(times))
    reference, query = (part + noise * rng.normal(size=part.shape) for part in (x[chosen], x[800:]))
    found, is_new = is_unknown(reference, classes[chosen], query), classes[800:] == 2
    assert 0.02 < found[~is_new].mean() < 0.09
    assert found[is_new].mean() > 0.8


def test_wide_rows_are_judged_as_those_that_set_the_threshold():
    x, classes = blobs(64, np.random.default_rng(0))
    assert 0.03 < is_unknown(x[:900], classes[:900], x[900:]).mean() < 0.07


def test_the_rate_holds_for_new_recordings():
    rng = np.random.default_rng(0)
    time = np.linspace(0, 2 * np.pi, 40)[:, None, None]
    waves = np.sin(time + rng.uniform(0, 7, (200, 20))).transpose(1, 0, 2)
    classes = np.arange(200) % 2
    recordings = waves + 0.3 * rng.normal(size=(200, 1, 20)) + 5 * classes[:, None, None]
    reference, query = recordings.reshape(2, -1, 20)
    assert 0.02 < is_unknown(reference, classes[:100].repeat(40), query).mean() < 0.09


def test_a_small_tight_class_is_not_taken_for_replicates_of_one_row():
    rng = np.random.default_rng(0)
    centres, classes = 5 * rng.normal(size=(61, 20)), np.arange(60).repeat(9)
    reference = centres[classes] + rng.normal(size=(540, 20))
    assert is_unknown(reference, classes, centres[60] + rng.normal(size=(50, 20))).all()


def test_copies_share_a_group_however_many_they_are():
    rng = np.random.default_rng(0)
    originals = rng.permutation(np.arange(100).repeat(np.arange(100) % 30 + 1))
    groups = kin_groups(rng.normal(size=(100, 30))[originals], np.zeros_like(originals))
    assert len(set(zip(originals, groups, strict=True))) == 100
    assert len(set(groups)) > 80


def test_an_unfitted_model_is_refused():
    with pytest.raises(ValueError, match="not fitted"):
        jlpae.transfer_labels(jlpae.LPAE(), np.eye(30), np.arange(30) % 2, np.eye(30))
