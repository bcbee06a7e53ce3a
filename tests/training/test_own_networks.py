"""NNX modules, networks with state, padded batches, and constraints on vectors."""

import functools

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import oracles
import pytest
from jax.sharding import Mesh, PartitionSpec
from oracles import normal
from own_networks import linen_encoder, load_nnx, nnx_encoder
from sklearn.datasets import load_digits

import jlpae

KEY, X = jax.random.key(0), normal(22, 5)
BOUND = {"reconstruction": 0.5}
DECODER = jlpae.MLP((), 5)
# The real rows lie apart, and the first of four devices gets none.
VALID = np.isin(np.arange(33), [*range(9, 20), *range(21, 32)])
PADDED = np.full((33, 5), np.nan, np.float32)
PADDED[VALID], PADDED[0] = X, np.inf
PRIORS = {
    None: None,
    "normal": jlpae.NormalPrior(2),
    "realnvp": jlpae.RealNVPPrior(2, 2, 4, 2),
    "vamp": jlpae.VampPrior(2, (5,), 4),
    "vhp": jlpae.HierarchicalPrior(2, (4,), n_density_samples=4),
}


def assert_same(found, expected):
    chex.assert_trees_all_close(*jax.device_get((found, expected)), atol=2e-4, rtol=2e-4)


def on_four(trainer):
    return jlpae.data_parallel(trainer.step, devices=jax.devices("cpu"))


def trainer_of(encoder, prior=None, graph="cknn", **options):
    bounds = {**BOUND, "topology": 0.1} if prior and graph else BOUND
    model = jlpae.AutoEncoder(encoder, DECODER, PRIORS[prior], initial_std=0.3)
    return jlpae.make_trainer(model, optax.sgd(0.1), bounds, graph_fn=graph, **options)


@pytest.mark.parametrize(
    ("graph", "prior"),
    [
        ("cknn", "normal"),
        (jlpae.knn_graph, "vamp"),
        (jlpae.spanning_tree_graph, None),
        ("sne", "vhp"),
        (None, "realnvp"),
    ],
)
def test_a_padded_batch_gives_the_step_of_the_short_one(graph, prior):
    trainer = trainer_of(jlpae.MLP((8,), 2, nn.tanh), prior, graph)
    state, step = jax.jit(trainer.init)(KEY, X), jax.jit(trainer.step)
    assert_same(step(KEY, state, PADDED, valid=VALID), step(KEY, state, X))


def test_init_prepare_and_terms_leave_padding_out():
    def label(params, output, x, aux, valid):
        return jnp.mean((output.z[:, 0] - aux) ** 2, where=valid)

    trainer = trainer_of(jlpae.MLP((), 2), terms={"label": label})
    init, step = jax.jit(trainer.init), jax.jit(trainer.step)
    state = init(KEY, X)
    assert_same(init(KEY, PADDED, valid=VALID), state)
    given = {"params": state.params}
    assert_same(init(KEY, PADDED, valid=VALID, **given), init(KEY, X, **given))
    batch = jax.jit(trainer.prepare)(PADDED, valid=VALID)
    assert_same(on_four(trainer)(KEY, state, batch, PADDED[:, 0]), step(KEY, state, X, X[:, 0]))

    careless = trainer_of(jlpae.MLP((), 2), terms={"size": lambda p, output, *_: output.z.var()})
    with pytest.raises(ValueError, match="would count the batch's padding"):
        jax.eval_shape(functools.partial(careless.step, valid=VALID), KEY, state, PADDED)
    with pytest.raises(ValueError, match="valid must have shape"):
        trainer.prepare(X, valid=VALID)


@pytest.mark.parametrize("make", [nnx_encoder, linen_encoder])
def test_batch_norm_sees_the_real_rows_of_all_devices(make):
    trainer = trainer_of(make(5))
    state = jax.jit(trainer.init)(KEY, X)
    expected = jax.jit(trainer.step)(KEY, state, X)
    first = state.params["encoder"]
    hidden = X @ (first["layers"][0] if "layers" in first else first["layers_0"])["kernel"]
    averages = [0.1 * hidden.mean(axis=0), 0.9 + 0.1 * hidden.var(axis=0)]
    assert_same(jax.tree.leaves(expected[0].model_state), averages)
    assert_same(on_four(trainer)(KEY, state, PADDED, valid=VALID), expected)
    mapped = jax.shard_map(
        functools.partial(trainer.step, axis_name="rows"),
        mesh=Mesh(jax.devices("cpu")[:2], "rows"),
        in_specs=(PartitionSpec(), PartitionSpec(), PartitionSpec("rows")),
        out_specs=PartitionSpec(),
    )
    assert_same(jax.jit(mapped)(KEY, state, X), expected)


def test_an_nnx_network_starts_from_its_weights_and_drops_out_only_in_training():
    nnx = load_nnx()
    rngs = nnx.Rngs(0)
    dropouts = nnx.Dropout(0.5, rngs=rngs), nnx.Dropout(0.5, rngs=rngs), nnx.Dropout(0.5)
    encoder = nnx.Sequential(nnx.Linear(5, 64, rngs=rngs), *dropouts)
    model = jlpae.AutoEncoder(encoder, DECODER)
    variables = model.init(KEY, X)
    assert_same(model.apply(variables, X).z, encoder.layers[0](X))
    one, two = (
        model.apply(variables, X, train=True, rngs={"dropout": key}).z != 0
        for key in jax.random.split(KEY)
    )
    assert one.mean() == pytest.approx(1 / 8, abs=0.03)  # each layer has a mask of its own
    assert (one & two).mean() < 0.04


@pytest.mark.slow
@pytest.mark.parametrize("spread", [lambda trainer: jax.jit(trainer.step), on_four])
def test_an_nnx_encoder_learns_digits_as_well_as_its_linen_twin(spread, tmp_path):
    x, errors = np.float32(load_digits().data / 16), []
    for make in (linen_encoder, nnx_encoder):
        model = jlpae.AutoEncoder(make(64, 64, 0.1), jlpae.MLP((64,), 64))
        trainer = jlpae.make_trainer(model, optax.adam(1e-2), BOUND)
        state, step = trainer.init(KEY, x), spread(trainer)
        for i, rows in enumerate(np.random.default_rng(0).integers(len(x), size=(400, 128))):
            state, _ = step(jax.random.key(i), state, x[rows])
        estimator = jlpae.LPAE.from_flax(model, jax.device_get(state.variables), x)
        errors.append(estimator.evaluate(x)["reconstruction"])
    assert errors[1] < min(errors[0] + 0.03, 0.6)
    estimator.save(tmp_path / "m.jlpae")
    loaded = jlpae.load(tmp_path / "m.jlpae", encoder=nnx_encoder(64, 64, 0.1, seed=1))
    np.testing.assert_array_equal(loaded.transform(x), estimator.transform(x))


def test_what_cannot_be_trained_is_refused():
    nnx = load_nnx()

    class BareArray(nnx.Module):
        def __init__(self):
            self.kernel = jnp.ones((5, 2))

    nested = nn.Sequential([nn.Sequential([nnx.Linear(5, 2, rngs=nnx.Rngs(0))])])
    for encoder in (jnp.sin, nested, nnx.LoRA(5, 1, 2, rngs=nnx.Rngs(0)), BareArray()):
        with pytest.raises(ValueError, match="be trained"):
            jlpae.AutoEncoder(encoder, DECODER)


def test_a_bridge_of_ones_own_and_a_network_that_asks_for_the_mask():
    nnx = load_nnx()

    class Counting(nnx.Module):
        def __init__(self, rngs):
            self.layer, self.count = nnx.Linear(5, 2, rngs=rngs), nnx.Variable(jnp.int32(0))

        def __call__(self, x, valid=None):
            self.count[...] += 0 if valid is None else valid.sum()
            return self.layer(x)

    for encoder in (Counting(nnx.Rngs(0)), nnx.bridge.to_linen(Counting)):
        trainer = trainer_of(encoder, graph=None)
        before = trainer.init(KEY, X)
        state, _ = jax.jit(trainer.step)(KEY, before, PADDED, valid=VALID)
        assert jax.tree.leaves(state.model_state) == [len(X)]
        assert optax.tree.norm(optax.tree.sub(state.params, before.params)["encoder"]) > 0


def test_an_nnx_network_is_not_applied_without_its_state():
    nested = nn.Sequential([load_nnx().bridge.to_linen(load_nnx().BatchNorm, 5)])
    for encoder in (nnx_encoder(5), nested):
        model = jlpae.AutoEncoder(encoder, DECODER)
        with pytest.raises(ValueError, match=r"state\.variables"):
            model.apply({"params": model.init(KEY, X)["params"]}, X)


def test_a_term_sees_the_posterior_and_may_have_a_multiplier_for_each_entry():
    def widths(params, output, x, aux):
        return output.posterior.std.mean(axis=0)

    model = jlpae.AutoEncoder(jlpae.MLP((), 2), DECODER, jlpae.NormalPrior(2), initial_std=0.3)
    bounds = {**BOUND, "widths": jlpae.Constraint(jnp.array([0.1, 0.7]), rate=1.0)}
    trainer = jlpae.make_trainer(
        model, optax.sgd(0.0), bounds, terms={"widths": widths}, graph_fn=None
    )
    _, info = jax.jit(trainer.step)(KEY, trainer.init(KEY, X), X)
    assert_same(info.multipliers["widths"], np.exp([0.3 - 0.1, 0.3 - 0.7]))


def test_the_bernoulli_error_is_a_share_of_the_nats_that_the_mean_loses():
    x = np.float32(X > 0.3)
    model = jlpae.AutoEncoder(jlpae.MLP((), 2), DECODER, likelihood="bernoulli")
    trainer = jlpae.make_trainer(model, optax.sgd(0.1), BOUND, graph_fn=None)
    state = trainer.init(KEY, x)
    decoded = model.apply(state.variables, model.apply(state.variables, x).z, method="decode")
    ours, means = (-np.log(np.where(x, p, 1 - p)).sum() for p in (decoded, x.mean(axis=0)))
    assert jax.jit(trainer.step)(KEY, state, x)[1].reconstruction == pytest.approx(
        ours / means, 1e-5
    )
    with pytest.raises(ValueError, match="from 0 to 1"):
        trainer.init(KEY, X)
    with pytest.raises(ValueError, match="tanh=False"):
        model.clone(decoder=jlpae.ConvDecoder((8, 8, 1)))


@pytest.mark.parametrize("name", list(PRIORS)[1:])
def test_a_prior_takes_any_leading_axes(name):
    def encode(x):
        return jlpae.Gaussian(x[:, :2], jnp.ones((len(x), 2)))

    @jax.jit
    def densities_and_kls(z):
        prior = PRIORS[name].bind(PRIORS[name].init(KEY, z, encode))
        kl = prior.kl(KEY, z, jlpae.Gaussian(z / 2, jnp.ones_like(z)), encode)
        return jnp.stack([prior(z, encode), prior.log_density(z, encode), kl])

    z = normal(4, 6, 2)
    assert_same(densities_and_kls(z), densities_and_kls(z.reshape(24, 2)).reshape(3, 4, 6))


def test_vamp_asks_for_its_encoder():
    with pytest.raises(ValueError, match="needs that encoder"):
        PRIORS["vamp"].init(KEY, X[:, :2])


def test_a_multiplier_comes_back_in_a_time_that_the_slack_does_not_lengthen():
    def steps_to_recover(n_slack, rule):
        optimizer = jlpae.lagrange_multipliers({"c": rule})

        def step(state, value):
            state = optimizer.update(0.0, state, constraints={"c": value})[1]
            return state, state.multipliers["c"]

        path = jax.lax.scan(step, optimizer.init(0.0), np.repeat([0.0, 2.0], [n_slack, 4000]))[1]
        return np.argmax(path[n_slack:] >= 1)

    assert 600 < steps_to_recover(1000, 1.0) == steps_to_recover(3000, 1.0) < 800
    assert steps_to_recover(3000, jlpae.Constraint(1.0, minimum=0.0)) > 2900


def test_a_vector_of_constraints_finds_each_multiplier():
    """At the least w² with w ≥ floor, λ is 2 floor where that binds."""
    floors = jnp.array([1.0, 0.25, -1.0])
    optimizer = optax.chain(jlpae.lagrange_multipliers({"c": -floors}), optax.sgd(0.1))

    def step(carry, _):
        w, state = carry
        gradient = jax.grad(lambda w: jlpae.lagrangian((w**2).sum(), {"c": -w}, state))(w)
        update, state = optimizer.update(gradient, state, constraints={"c": -w})
        return (w + update, state), None

    w, state = jax.lax.scan(step, (jnp.zeros(3), optimizer.init(0.0)), length=4000)[0]
    np.testing.assert_allclose(w, [1, 0.25, 0], atol=2e-3)
    np.testing.assert_allclose(state[0].multipliers["c"], [2, 0.5, 0], atol=4e-3)
    with pytest.raises(ValueError, match=r"jnp.full\(\(3,\), bound\)"):
        jlpae.lagrangian(0.0, {"c": floors}, jlpae.lagrange_multipliers({"c": 0.0}).init(0.0))


def test_the_normalised_loss_does_not_depend_on_either_scale():
    z, d = X[:, :2], oracles.distances(X)
    loss = functools.partial(jlpae.local_distance_loss, normalize=True)
    share = oracles.equation_1(X, z, oracles.cknn, 1.5) / (d**2)[oracles.cknn(d)].mean()
    assert loss(100 * X, z, scale=150.0) == pytest.approx(share, rel=1e-4)
    least = min(loss(X, z, scale=scale) for scale in np.linspace(0.5, 2.5, 100))
    assert loss(100 * X, z / 7) == pytest.approx(float(least), rel=1e-3)
    assert np.isfinite(jax.grad(lambda z: loss(X, z))(0 * z)).all()
