"""The correction of batches, on rows whose true places are known."""

import jax
import numpy as np
import pytest

import jlpae

fit = jax.jit(jlpae.fit_correction, static_argnames=("n_batches", "hold_first"))
KEY = jax.random.key(0)
rng = np.random.default_rng(0)
KINDS = rng.integers(5, size=900)
BATCH = np.where(KINDS == 0, 0, rng.integers(3, size=900))  # only batch 0 has kind 0
CENTRES = 3 * rng.normal(size=(5, 12))
TRUE = CENTRES[KINDS] + rng.normal(size=(900, 12))
# Each batch is shifted, and each kind in it by a further amount of its own.
X = TRUE + 4 * rng.normal(size=(3, 12))[BATCH] + rng.normal(size=(3, 5, 12))[BATCH, KINDS] * 0.7


def means(x, batch):
    return np.array([x[(kind == KINDS) & (batch == BATCH)].mean(axis=0) for kind in range(1, 5)])


def test_batches_meet_kind_by_kind_and_a_lone_kind_stays_apart():
    y = np.asarray(jlpae.correct(fit(KEY, X, BATCH, n_batches=3), X, BATCH))
    centred = X - np.array([X[b == BATCH].mean(axis=0) for b in range(3)])[BATCH]
    for other in (1, 2):
        assert np.linalg.norm(means(centred, other) - means(centred, 0), axis=1).min() > 2
        assert np.linalg.norm(means(y, other) - means(y, 0), axis=1).max() < 1
    gaps = np.linalg.norm(means(y, 0) - y[KINDS == 0].mean(axis=0), axis=1)
    true_gaps = np.linalg.norm(CENTRES[1:] - CENTRES[0], axis=1)
    np.testing.assert_allclose(gaps, true_gaps, rtol=0.2)
    np.testing.assert_allclose(y[KINDS == 0].std(axis=0), 1, atol=0.2)


def test_a_reference_is_held_and_rows_are_corrected_one_by_one():
    correction = fit(KEY, X, BATCH, n_batches=3, hold_first=True)
    y = np.asarray(jlpae.correct(correction, X, BATCH))
    np.testing.assert_allclose(y[BATCH == 0], X[BATCH == 0], atol=1e-4)
    assert np.linalg.norm(means(y, 1) - means(X, 0), axis=1).max() < 1
    np.testing.assert_allclose(jlpae.correct(correction, X[5:6], BATCH[5:6]), y[5:6], atol=1e-4)


def test_random_batches_are_only_shifted_and_hardly_that():
    batch = np.random.default_rng(1).integers(3, size=900)
    y = jlpae.correct(fit(KEY, TRUE, batch, n_batches=3), TRUE, batch)
    for own in (batch == b for b in range(3)):
        assert np.ptp((y - TRUE)[own], axis=0).max() < 1e-4
    assert abs(y - TRUE).max() < 0.3


def test_no_centroid_is_one_row():
    x = TRUE.copy()
    x[::10] = 12 * np.random.default_rng(2).normal(size=(90, 12))
    correction = fit(KEY, x, BATCH, n_batches=3)
    ends = correction.centroids[:, :-1] / correction.centroids[:, -1:] / 2
    points = np.asarray(ends * correction.unit + correction.centre)
    assert np.linalg.norm(points[:, None] - x, axis=2).min() > 1


def test_a_batch_out_of_range_is_refused():
    with pytest.raises(ValueError, match="batch must hold finite numbers from -1 to 1"):
        jlpae.fit_correction(KEY, X, BATCH, n_batches=2)
