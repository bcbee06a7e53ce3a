"""An estimator with networks that hold state, its likelihoods, and the way back to training."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from own_networks import linen_encoder, nnx_encoder
from scipy.special import logsumexp
from scipy.stats import multivariate_normal, norm
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score
from small import ROWS, fitted, quietly, small

import jlpae

KEY = jax.random.key(0)
PIXELS = np.float32(load_digits().data > 8)


def shuffled_auc(model, pixels):
    shuffled = np.random.default_rng(0).permuted(pixels, axis=1)
    scores = model.score_samples(np.r_[pixels, shuffled])
    return roc_auc_score(np.arange(len(scores)) < len(pixels), scores)


@pytest.mark.parametrize("make", [nnx_encoder, linen_encoder])
def test_a_networks_state_is_trained_saved_and_exported(make, tmp_path):
    model = small({"learning_rate": 1e-2}, encoder=make(8, dropout=0.1), reconstruction_bound=0.5)
    z = quietly(model, ROWS).transform(ROWS)
    assert model.evaluate(ROWS)["reconstruction"] < 0.65
    np.testing.assert_array_equal(model.transform(ROWS[:3]), z[:3])
    module, variables = model.to_flax()
    assert all(abs(leaf - 1).max() > 0.01 for leaf in jax.tree.leaves(variables["batch_stats"]))
    np.testing.assert_allclose(module.apply(variables, ROWS).z, z, atol=1e-4)

    model.save(tmp_path / "m.jlpae")
    loaded = jlpae.load(tmp_path / "m.jlpae", encoder=make(8, dropout=0.1))
    np.testing.assert_array_equal(loaded.transform(ROWS), z)
    assert max(loaded.export(tmp_path / "m.onnx").values()) < 1e-4
    with pytest.raises(ValueError, match=r"Pass state\.variables"):
        jlpae.LPAE.from_flax(module, variables["params"], ROWS)


def test_bernoulli_rows_are_probabilities_and_shuffled_ones_are_novel(tmp_path):
    sizes = {"encoder_hidden": (64,), "decoder_hidden": (64,), "learning_rate": 5e-3}
    model = small(sizes, n_components=6, likelihood="bernoulli", prior="normal", graph=None)
    quietly(model.set_params(n_steps=600, reconstruction_bound=0.4), PIXELS[:600])
    model.save(tmp_path / "m.jlpae")
    model, new = jlpae.load(tmp_path / "m.jlpae"), PIXELS[600:800]
    for rows in (model.inverse_transform(3 * model.transform(new)), model.sample(50, 0)):
        assert 0 <= rows.min() < 0.01 and 0.9 < rows.max() <= 1
    assert shuffled_auc(model, new) > 0.95
    np.testing.assert_allclose(model.mean_, PIXELS[:600].mean(axis=0), atol=1e-6)
    shares = (PIXELS[:600].sum(axis=0) + 1) / 602
    independent = np.log(np.where(new, shares, 1 - shares)).sum(axis=1)
    assert independent.mean() < model.log_likelihood(new).mean() < 0
    for refused in (model.score_samples, model.log_likelihood, model.fit):
        with pytest.raises(ValueError, match="values from 0 to 1"):
            refused(2 * new)
    with pytest.raises(ValueError, match="cells as they are"):
        jlpae.LPAE(likelihood="bernoulli", standardize=True).fit(new)


def test_logits_that_a_term_has_taught_are_recognised():
    def pixel_loss(params, output, x, aux):
        return optax.sigmoid_binary_cross_entropy(output.reconstruction, x).mean()

    module, x = jlpae.AutoEncoder(jlpae.MLP((), 8), jlpae.MLP((), 64)), PIXELS[:300]
    terms = {"reconstruction": pixel_loss}
    trainer = jlpae.make_trainer(module, optax.adam(3e-2), {}, terms=terms, graph_fn=None)
    keys = jax.random.split(KEY, 200)
    state, _ = jax.lax.scan(lambda s, key: trainer.step(key, s, x), trainer.init(KEY, x), keys)
    with pytest.warns(jlpae.FitWarning, match="gives logits"):
        model = jlpae.LPAE.from_flax(module, state.params, x)
    assert model.likelihood == "bernoulli"
    assert shuffled_auc(model, x) > 0.95


def test_the_log_likelihood_is_the_integral_over_the_map_in_the_datas_units():
    wide = ROWS @ np.random.default_rng(0).normal(size=(8, 140)) * np.linspace(1, 30, 140)
    wide += np.random.default_rng(1).normal(size=wide.shape) * wide.std(axis=0)
    model = small(prior="normal", graph=None, standardize=True, reconstruction_bound=0.75)
    module, params = quietly(model, wide).to_flax()
    # Wide posteriors cover the true ones, however short the fit was.
    model = jlpae.LPAE.from_flax(module, params | {"shared_std": np.full(2, 3.5)}, wide)
    x, spreads = wide[:8], model.sample(500, 0, latent=True).std(axis=0)
    axes = [np.linspace(-6 * spread, 6 * spread, 120) for spread in spreads]
    grid = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
    decoded, noise = model.inverse_transform(grid), wide.std(axis=0) * model.noise_variance_**0.5
    joint = [norm.logpdf(row, decoded, noise).sum(axis=1) for row in x]
    area = np.prod([axis[1] - axis[0] for axis in axes])
    expected = logsumexp(joint + model.latent_log_density(grid), axis=1) + np.log(area)
    assert np.median(abs(model.log_likelihood(x, 2000) - expected)) < 0.2


def test_the_log_likelihood_of_a_linear_gaussian_model_rises_to_the_closed_form():
    rng, noise = np.random.default_rng(0), 0.25
    weights = np.linalg.qr(rng.normal(size=(5, 2)))[0].T * np.array([[2.0], [1.0]])
    covariance = weights.T @ weights + noise * np.eye(5)
    x = np.float32(rng.multivariate_normal(np.zeros(5), covariance, 400))
    # A posterior that is off its true place, and too wide.
    kernel = 0.9 * np.linalg.solve(covariance, weights.T)
    module = jlpae.AutoEncoder(jlpae.MLP((), 2), jlpae.MLP((), 5), jlpae.NormalPrior(2), 0.6)
    params = {
        "encoder": {"output": {"kernel": kernel, "bias": np.zeros(2)}},
        "decoder": {"output": {"kernel": weights, "bias": np.zeros(5)}},
        "shared_std": np.zeros(2),
    }

    def estimate(n):
        options = {"noise_variance": noise, "method": "log_likelihood"}
        return jax.jit(lambda: module.apply({"params": params}, KEY, x, n, **options))()

    gaps = [multivariate_normal(cov=covariance).logpdf(x) - estimate(n) for n in (1, 6, 2000)]
    assert gaps[0].mean() > 1 > gaps[1].mean() > gaps[2].mean()
    assert abs(gaps[2]).mean() < 0.05
    with pytest.raises(ValueError, match="needs noise_variance"):
        module.apply({"params": params}, KEY, x, method="log_likelihood")


@pytest.mark.parametrize("options", [{}, {"graph": "vr", "prior": "normal", "standardize": True}])
def test_a_trainer_goes_on_where_the_fit_ended(options, tmp_path):
    fitted(**options).save(tmp_path / "m.jlpae")
    model, x = jlpae.load(tmp_path / "m.jlpae"), jnp.float32(ROWS)
    z = jnp.float32(model.transform(ROWS))

    def moved(params, output, rows, places):
        return jnp.abs(output.posterior.mean - places).mean() + 0 * rows.sum()

    free = {"moved": jlpae.Constraint(1e3, rate=0.0, initial=1e-9)}
    if options:
        free["topology"] = model.constraints_["topology"].bound
    trainer, state = model.to_trainer(constraints=free, terms={"moved": moved})

    def step(state, key):
        rows = jax.random.choice(key, len(x), (32,), replace=False)
        return trainer.step(key, state, x[rows], z[rows])

    after, info = jax.lax.scan(step, state, jax.random.split(KEY, 30))
    assert (state.step, after.step) == (100, 130)
    assert state.scale == pytest.approx(fitted(**options)._fitted.scale)
    for name, (value, *_) in model.constraints_.items():
        assert getattr(info, name).mean() == pytest.approx(value, rel=0.3)
        last = model.history_[f"{name}_multiplier"][-1]
        assert info.multipliers[name][0] == pytest.approx(last, rel=0.03)
    assert info.terms["moved"][0] < 1e-4 < info.terms["moved"][-1] < 0.05 * z.std()
    assert ("layout" in info.terms) == (not options)
    again = jlpae.LPAE.from_flax(model.to_flax()[0], after.variables, ROWS)
    assert abs(again.transform(ROWS) - z).mean() < 0.1 * z.std()
    with pytest.raises(ValueError, match="no fit to go on from"):
        again.to_trainer()


def test_the_functions_are_arguments_of_one_compiled_function():
    traces = []

    @jax.jit
    def round_trip(functions, x):
        traces.append(1)
        z = functions.encode(x)
        return functions.decode(z), functions.log_density(z)

    for model, x in [(fitted(), ROWS), (quietly(small(standardize=True), 3 * ROWS), 3 * ROWS)]:
        z, (decoded, density) = model.transform(x), round_trip(model.functions(), x)
        np.testing.assert_allclose(decoded, model.inverse_transform(z), atol=1e-3)
        np.testing.assert_allclose(density, model.latent_log_density(z), atol=1e-2)
    assert len(traces) == 1
