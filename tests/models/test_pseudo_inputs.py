"""VAMP's pseudo-inputs lie where the rows do, and give none of them away."""

import jax
import numpy as np
import pytest
from oracles import normal
from scipy.spatial.distance import cdist
from small import quietly

import jlpae
from jlpae._data.preprocessing import to_features

CLASSES = np.arange(1024) % 8
ROWS, STRANGERS = np.split(normal(8, 50, seed=1)[CLASSES] + normal(1024, 50), 2)


def start_at(x):
    prior = jlpae.VampPrior(2, x.shape[1:])
    return np.asarray(jax.jit(prior.start_at)(jax.random.key(0), {}, x)["pseudo_inputs"])


def n_told_apart(points, rows, strangers):
    """How many rows are nearer to a point than any stranger is. By chance, it is about one."""
    return (cdist(rows, points).min(axis=1) < cdist(strangers, points).min()).sum()


@pytest.mark.parametrize(
    "chosen",
    [np.arange(512), np.arange(512) // 5, np.arange(512).clip(0, 450), np.arange(512).clip(0, 50)],
    ids=["single", "five of each", "many of one", "mostly one"],
)
@pytest.mark.parametrize("noise", [0, 0.02])
def test_they_start_hardly_nearer_to_the_rows_than_to_strangers(chosen, noise):
    points = start_at(ROWS[chosen] + noise * normal(512, 50, seed=2))
    assert cdist(ROWS[chosen], points).min() > 0.75 * cdist(STRANGERS, points).min()


def test_they_cover_every_cluster_and_stay_on_a_curve():
    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, 128)
    ring = np.column_stack([np.cos(angles), np.sin(angles)])
    centres = 9 * np.float32([[0, 0], [0, 1], [1, 0], [1, 1]])
    gaps = cdist(start_at((centres[:, None] + ring).reshape(512, 2)), centres)
    np.testing.assert_allclose(np.bincount(gaps.argmin(axis=1)), 64, atol=16)
    assert np.median(abs(gaps.min(axis=1) - 1)) < 0.15


@pytest.mark.parametrize("x", [np.ones((5, 2, 3)), normal(1, 4), normal(3, 4)])
def test_few_or_equal_rows_give_finite_ones(x):
    points = start_at(x)
    assert points.shape == (256, *x.shape[1:])
    assert np.isfinite(points).all()


def test_the_file_of_a_fit_by_the_papers_recipe_tells_hardly_any_row(tmp_path):
    settings = jlpae.Settings(encoder_hidden=(16,), decoder_hidden=(16,))
    model = jlpae.LPAE(prior="vamp", recipe="paper", n_steps=50, settings=settings, random_state=0)
    assert told_by_file(quietly(model, ROWS), tmp_path) < 15


def told_by_file(model, folder):
    model.save(folder / "m.jlpae")
    points = np.load(folder / "m.jlpae")["weights/prior/pseudo_inputs"]
    preprocessing = model._fitted.preprocessing
    return n_told_apart(points, *(to_features(preprocessing, x) for x in (ROWS, STRANGERS)))


@pytest.mark.slow
def test_training_does_not_draw_them_to_the_rows(tmp_path):
    assert told_by_file(quietly(jlpae.LPAE(prior="vamp", random_state=0), ROWS), tmp_path) < 15
