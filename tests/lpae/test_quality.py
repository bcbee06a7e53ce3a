"""Default fits are good maps. `experiments/` has the full figures."""

import numpy as np
import pytest
from oracles import normal, wrapped
from scipy.spatial.distance import pdist
from small import small

import jlpae
from jlpae import datasets

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::jlpae.FitWarning")]


def test_the_long_roll_unrolls_at_its_true_scale():
    train, test = (datasets.swiss_roll(n, long=True, random_state=n) for n in (3000, 300))
    model = jlpae.LPAE(n_steps=1500, random_state=0).fit(train.data)
    mapped, true = pdist(model.transform(test.data)), pdist(test.coordinates)
    assert model.neighbor_emphasis_ == 0
    assert np.corrcoef(mapped, true)[0, 1] > 0.99
    assert np.mean(abs(mapped / true - 1) < 0.1) > 0.95


def test_digits_keep_both_neighbours_and_density():
    rows = np.random.default_rng(0).permutation(datasets.digits().data)
    figures = jlpae.LPAE(random_state=0).fit(rows[:1200]).evaluate(rows[1200:])
    assert figures["trustworthiness"] > 0.96  # PCA: 0.83
    assert figures["density"] > 0.4


def test_wrapped_angles_close_into_a_ring():
    angles = np.linspace(-np.pi, np.pi, 300, endpoint=False)[:, None]
    z = jlpae.LPAE(metric=wrapped, n_steps=1000, random_state=0).fit_transform(angles)
    assert np.linalg.norm(z[0] - z[-1]) < 0.25 * np.linalg.norm(z[0] - z[150])


def test_the_automatic_bound_allows_for_what_the_projection_leaves_out():
    model = small().fit(normal(600, 600))
    assert 0.95 < model.constraints_["reconstruction"].bound <= 1


@pytest.mark.filterwarnings("ignore::jlpae.FitWarning")
def test_a_prior_does_not_loosen_the_bound_on_a_curve():
    angles = np.linspace(0, 2 * np.pi, 300, endpoint=False)[:, None] * np.arange(1, 7)
    curve = np.c_[np.sin(angles), np.cos(angles)]
    options = {"neighbor_emphasis": 0.5, "n_steps": 100, "random_state": 0}
    plain, generative = (
        jlpae.LPAE(prior=prior, **options).fit(curve).constraints_["reconstruction"].bound
        for prior in (None, "normal")
    )
    assert generative <= plain
