"""What the exact model achieves on a Swiss roll, and what it predicts."""

import numpy as np
import pytest
from lllvm import lllvm_oracle as oracle
from scipy.spatial.distance import cdist
from sklearn.linear_model import LinearRegression

import jlpae
from experiments.lllvm.sheet import draw_roll, knn, r2
from jlpae.lllvm import _variational
from jlpae.lllvm._variational import graph_map

ROLL, NEW = draw_roll(400, 30), draw_roll(300, 31)
CLEAN = knn(ROLL.data) & ~ROLL.across_layers()


@pytest.fixture(scope="module")
def model():
    return jlpae.LLLVM(n_steps=16).fit(ROLL.data, graph=CLEAN)


def test_the_roll_is_unrolled(model):
    arc, height = r2(model.embedding_, ROLL.truth)
    assert (model.solver_, model.n_iter_) == ("exact", 16)
    assert arc >= 0.98
    assert height >= 0.85
    assert model.gamma_ > 40
    assert (np.diff(model.elbo_history_) > 0).all()


def test_one_shortcut_lowers_the_elbo(model):
    distances = np.where(ROLL.across_layers(), cdist(ROLL.data, ROLL.data), np.inf)
    start = graph_map("isomap", ROLL.data, model.graph_, 2)
    other = jlpae.LLLVM(init=start, n_steps=16)
    other.fit(ROLL.data, graph=CLEAN | (distances == distances.min()))
    assert other.elbo_ <= model.elbo_ - 10


@pytest.mark.slow
def test_a_default_fit_does_not_fold_the_roll_to_suit_a_shortcut():
    roll = draw_roll(400, 0)  # annealing would end at an R² of 0.63, and 8 nats higher
    clean = knn(roll.data) & ~roll.across_layers()
    gaps = np.where(roll.across_layers(), cdist(roll.data, roll.data), np.inf)
    with pytest.warns(jlpae.FitWarning, match="no error bars.*so many rows.*solver='gibbs'"):
        without, with_one = (
            jlpae.LLLVM().fit(roll.data, graph=graph)
            for graph in (clean, clean | (gaps == gaps.min()))
        )
    assert without.elbo_ - with_one.elbo_ > 20
    assert r2(with_one.embedding_, roll.truth)[0] > 0.9
    assert without.embedding_covariance_ is None


def test_new_rows_are_placed_as_well_as_training_rows(model):
    to_truth = LinearRegression().fit(model.embedding_, ROLL.truth).predict
    old, new = (np.std(to_truth(model.transform(r.data)) - r.truth) for r in (ROLL, NEW))
    assert new <= 1.25 * old
    errors = np.linalg.norm(model.inverse_transform(model.transform(NEW.data)) - NEW.data, axis=1)
    assert errors.mean() < cdist(NEW.data, ROLL.data).min(axis=1).mean()


def test_a_row_between_two_layers_is_placed_on_the_nearer(model):
    distances = np.where(ROLL.across_layers(), cdist(ROLL.data, ROLL.data), np.inf)
    i, j = np.unravel_index(distances.argmin(), distances.shape)
    [placed] = model.transform([0.55 * ROLL.data[i] + 0.45 * ROLL.data[j]])
    to_i, to_j = np.linalg.norm(model.embedding_[[i, j]] - placed, axis=1)
    assert to_i < 0.1 * to_j


def test_local_maps_predict_the_steps_along_edges(model):
    i, j = np.nonzero(CLEAN)
    steps = np.einsum("eyr,er->ey", model.local_maps_[i], model.embedding_[j] - model.embedding_[i])
    actual = ROLL.data[j] - ROLL.data[i]
    assert np.std(steps - actual) < 0.5 * np.std(actual)


def test_rows_off_the_sheet_score_low(model):
    off = model.score_samples(NEW.data + np.array([0, 15, 0]))
    on, training = model.score_samples(NEW.data), model.score_samples(ROLL.data)
    assert off.max() < on.min()
    assert np.median(on) == pytest.approx(np.median(training), rel=0.2)


def test_draws_follow_the_conditional_of_the_literal_energy(model):
    centre = ROLL.data.mean(axis=0)
    size = np.abs(ROLL.data - centre).max()
    x = model.embedding_ / model.embedding_scale_
    maps = model.local_maps_ * model.embedding_scale_ / size

    def energy(rows):  # of row 7, with all others as they are
        y = np.broadcast_to((ROLL.data - centre) / size, (*rows.shape[:-1], 400, 3)).copy()
        y[..., 7, :] = rows
        return oracle.data_energy(CLEAN, y, maps, x, model.gamma_, 1e-3)

    covariance = np.linalg.inv(oracle.hessian(energy, (3,)))
    mean = -covariance @ oracle.gradient_at_zero(energy, (3,))
    draws = (model.sample(200_000, 0, row=7) - centre) / size
    np.testing.assert_allclose(draws.mean(axis=0), mean, atol=4 * (covariance[0, 0] / 2e5) ** 0.5)
    np.testing.assert_allclose(np.cov(draws.T), covariance, atol=0.02 * covariance[0, 0])
    with pytest.raises(ValueError, match="below 400"):
        model.sample(1, row=400)
    with pytest.raises(ValueError, match="the map has 2"):
        model.inverse_transform(np.ones((1, 3)))


@pytest.mark.filterwarnings("ignore::jlpae.FitWarning")
def test_the_estimator_is_the_pure_functions_with_centred_error_bars(monkeypatch):
    monkeypatch.setattr(_variational, "_init", oracle.quick_jit(jlpae.lllvm.init))
    monkeypatch.setattr(
        _variational, "_step", oracle.quick_jit(jlpae.lllvm.step, static_argnames="learn_alpha")
    )
    y, graph = oracle.random_case(12, 3, 2, 0)
    centring = np.eye(12) - oracle.same_piece(graph) / 6
    settings = jlpae.lllvm.Settings(data_scale=0.5, alpha=0.1, epsilon=0.01, learn_alpha=True)
    fitted = jlpae.LLLVM(init=y[:, :2], n_steps=2, settings=settings).fit(y, graph=graph)
    with jlpae.lllvm.float64():
        problem = jlpae.lllvm.prepare(
            0.5 * centring @ y / abs(centring @ y).max(), graph, epsilon=0.01
        )
        state = _variational._init(problem, embedding=y[:, :2], alpha=0.1)
        for _ in range(2):
            state, info = _variational._step(state, problem, learn_alpha=True)
    blocks = np.asarray(state.embedding_covariance).reshape(2, 12, 2, 12)
    expected = np.einsum("ia,rasb,ib->irs", centring, blocks, centring) * fitted.embedding_scale_**2
    np.testing.assert_allclose(jlpae.lllvm.variational_covariance(fitted), expected, rtol=1e-8)
    assert (fitted.elbo_, fitted.alpha_) == pytest.approx((float(info.elbo), float(state.alpha)))
    singular = jlpae.lllvm.Settings(data_scale=1e-200, learn_alpha=True)
    with pytest.raises(np.linalg.LinAlgError, match="Cholesky factorisation failed"):
        fitted.set_params(settings=singular).fit(y, graph=graph)
