"""Every graph with every prior, the presets, and the user's own parts."""

import itertools
import pickle

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import normal, wrapped
from small import ROWS, fitted, quietly, small

import jlpae
from jlpae._data.preprocessing import to_features
from jlpae._lpae.parameters import as_parameters
from jlpae._lpae.prepare.features import choose_architecture
from jlpae._lpae.prepare.task import Task
from jlpae._models.architectures import build_model

# The rest of the grid adds no new pairing of code, only compilation time.
QUICK = [("cknn", None), ("knn", "vamp"), ("vr", "normal"), ("sne", "vhp"), (None, "realnvp")]
GRID = [
    pytest.param(graph, prior, marks=() if (graph, prior) in QUICK else pytest.mark.slow)
    for graph in ("cknn", "knn", "vr", "sne", None)
    for prior in (None, "normal", "realnvp", "vamp", "vhp")
]


def outputs(model, rows):
    z = model.transform(rows)
    found = [z, model.inverse_transform(z), model.score_samples(rows)]
    return found + ([model.posterior_std(rows), model.sample(5, 0)] if model.prior else [])


def assert_survives_saving(model, rows, path, **code):
    model.save(path)
    loaded = jlpae.load(path, **code)
    for before, after in zip(outputs(model, rows), outputs(loaded, rows), strict=True):
        assert np.isfinite(before).all()
        np.testing.assert_array_equal(after, before, strict=True)
    assert loaded.get_params() == model.get_params()
    assert loaded.constraints_ == model.constraints_
    np.testing.assert_equal(loaded.history_, model.history_)


@pytest.mark.parametrize(("graph", "prior"), GRID)
def test_trains_saves_and_loads(graph, prior, tmp_path):
    model = fitted(graph=graph, prior=prior)
    assert model.stop_reason_ == "finished"
    untrained = quietly(small({"learning_rate": 1e-9}, graph=graph, prior=prior), ROWS)
    goal = "kl" if prior else "topology" if graph else "reconstruction"
    share = 0.95 if graph or prior else 1  # a plain auto-encoder starts at PCA, near its best
    assert model.history_[goal][-1] < share * untrained.history_[goal][-1]
    assert ("topology" in model.constraints_) == bool(graph and prior)
    assert (model.neighbor_emphasis_ > 0) == (graph == "cknn")
    assert_survives_saving(model, ROWS, tmp_path / "m.jlpae")


@pytest.mark.slow
@pytest.mark.parametrize(("graph", "prior"), [*QUICK, ("cknn", "realnvp")])
def test_four_devices_give_the_fit_of_one(graph, prior):
    options = {"graph": graph, "prior": prior, "n_steps": 20, "batch_size": 30}
    one, four = (quietly(small(**options, n_devices=n), ROWS) for n in (1, 4))
    assert (one.n_devices_, four.n_devices_) == (1, 4)
    np.testing.assert_allclose(four.transform(ROWS), one.transform(ROWS), atol=2e-3)


def dense_sizes(*widths):
    return sum((a + 1) * b for a, b in itertools.pairwise(widths))


@pytest.mark.parametrize(
    ("name", "shape", "expected"),
    [
        ("swiss_roll", (3,), dense_sizes(3, 512, 512, 512, 2) + dense_sizes(2, 512, 512, 3)),
        ("mocap", (50,), dense_sizes(50, 512, 512, 512, 2) + dense_sizes(2, 512, 512, 50)),
        ("coil20", (32, 32, 1), sum(dense_sizes(a, *[256] * 6, 1026 - a) for a in (2, 1024))),
    ],
)
def test_presets_have_the_sizes_of_table_14(name, shape, expected):
    parameters = as_parameters(jlpae.LPAE(architecture=name).get_params())
    model, key = build_model(choose_architecture(Task(parameters, None, shape))), jax.random.key(0)
    params = jax.eval_shape(model.init, key, key[None], jnp.zeros((1, *shape)))
    assert sum(leaf.size for leaf in jax.tree.leaves(params)) == expected


@pytest.mark.slow
def test_the_convolutional_model_keeps_the_shape_and_range_of_images(tmp_path):
    images = (255 * np.random.default_rng(0).random((12, 7, 10, 3))).astype(np.uint8)
    model = quietly(jlpae.LPAE(3, recipe="paper", n_steps=2, random_state=0), images)
    assert "conv_4" in model._fitted.params["encoder"]
    assert model.inverse_transform(model.transform(images)).shape == images.shape
    assert np.ptp(model.inverse_transform(1e6 * normal(50, 3))) > 255
    assert_survives_saving(model, images, tmp_path / "m.jlpae")
    with pytest.raises(ValueError, match=r"shape \(7, 10, 3\), not \(10, 7, 3\)"):
        model.transform(images.transpose(0, 2, 1, 3))


def test_the_papers_recipe_says_when_its_objective_never_began():
    model = small(recipe="paper", reconstruction_bound=1e-6)
    with pytest.warns(jlpae.FitWarning, match="never met.*objective never took effect"):
        model.fit(ROWS)
    assert not model.constraints_["reconstruction"].met
    assert (model.history_["reconstruction_multiplier"] == 1).all()
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(copy.transform(ROWS), model.transform(ROWS))


class Linear(nn.Module):
    size: int

    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.size)(x)


class Laplace(jlpae.Prior):
    def log_density(self, z, encode):
        return jax.scipy.stats.laplace.logpdf(z).sum(axis=1)

    def sample(self, key, n, encode):
        return jax.random.laplace(key, (n, self.n_components))


def test_own_parts_train_and_are_asked_for_on_loading(tmp_path):
    code = {
        "encoder": Linear(2),
        "decoder": Linear(8),
        "prior": Laplace(2),
        "graph": lambda d: (d > 0) & (d < d.mean()),
        "metric": wrapped,
    }
    path = tmp_path / "m.jlpae"
    assert_survives_saving(quietly(small(**code), ROWS), ROWS, path, **code)
    with pytest.raises(ValueError, match=r"your own decoder.*decoder=\.\.\."):
        jlpae.load(path, **{**code, "decoder": None})
    with pytest.raises(ValueError, match=r"does not fit.*shape"):
        jlpae.load(path, **{**code, "decoder": Linear(7)})


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"prior": "realnvp", "n_components": 1}, "use.* 'vamp' or 'vhp'"),
        ({"architecture": "cifar10"}, "needs images"),
        ({"recipe": "paper", "neighbor_emphasis": 0.5}, "needs recipe='auto'"),
        ({"graph": None, "neighbor_emphasis": 0.5}, "and a graph"),
        ({"topology_bound": 0.1}, "needs a prior"),
        ({"prior": Laplace(3)}, "n_components=2"),
        ({"encoder": jlpae.MLP([8], 2)}, "encoder must be hashable"),
    ],
)
def test_what_cannot_work_is_refused_before_training(parameters, message):
    with pytest.raises(ValueError, match=message):
        jlpae.LPAE(**parameters).fit(ROWS, callbacks=[pytest.fail])


def test_sampling_needs_a_prior_and_says_so_even_before_the_fit():
    for model in (jlpae.LPAE(), fitted()):
        with pytest.raises(ValueError, match="prior='realnvp'"):
            model.sample(3)


def test_an_own_conv_decoder_gets_images_that_its_tanh_can_reach():
    images = jlpae.datasets.digits().data[:40]
    networks = {"encoder": jlpae.MLP((), 2), "decoder": jlpae.ConvDecoder((8, 8, 1), 2)}
    model = small(init="random", **networks, n_steps=1, reconstruction_bound=9.0).fit(images)
    features = to_features(model._fitted.preprocessing, images.reshape(40, -1))
    assert np.abs(features).max() == pytest.approx(1)


def test_a_vamp_prior_of_the_wrong_shape_is_told_the_right_one():
    with pytest.raises(ValueError, match=r"shape \(8,\).*input_shape"):
        small(prior=jlpae.VampPrior(2, (2, 4))).fit(ROWS.reshape(-1, 2, 4))
