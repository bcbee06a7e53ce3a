"""What a researcher adds to the trainer: terms, side data, weights, optimisers and meshes."""

import functools

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import NamedSharding, PartitionSpec
from oracles import normal
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale

import jlpae

KEY, X = jax.random.key(0), normal(32, 5)
MODEL = jlpae.AutoEncoder(jlpae.MLP((8,), 2, nn.tanh), jlpae.MLP((), 5))
BOUND = {"reconstruction": 0.5}


def label_error(params, output, x, aux):
    return jnp.mean((output.z[:, 0] - aux["label"]) ** 2)


def run(trainer, state, n_steps, x=X, aux=None):
    def step(state, key):
        return trainer.step(key, state, x, aux=aux)

    return jax.jit(functools.partial(jax.lax.scan, step))(state, jax.random.split(KEY, n_steps))


def one_step(model=MODEL, optimizer=None, constraints=BOUND, aux=None, **options):
    trainer = jlpae.make_trainer(model, optimizer or optax.adam(1e-2), constraints, **options)
    state = jax.jit(trainer.init)(KEY, X, aux=aux)
    return state, *jax.jit(trainer.step)(KEY, state, X, aux=aux)


def wine_trainer(optimizer):
    wines = load_wine()
    model = jlpae.AutoEncoder(jlpae.MLP((32,), 2), jlpae.MLP((32,), 13))
    constraints = {"reconstruction": 0.5, "label": 0.05}
    trainer = jlpae.make_trainer(model, optimizer, constraints, terms={"label": label_error})
    x = jnp.float32(scale(wines.data))
    return model, trainer, jax.jit(trainer.init)(KEY, x), x, {"label": jnp.float32(wines.target)}


def test_a_constraint_of_ones_own_is_met():
    model, trainer, state, x, aux = wine_trainer(optax.adam(3e-3))
    state, info = run(trainer, state, 600, x, aux)
    z = model.apply({"params": state.params}, x, method="encode").mean
    assert info.terms["label"][0] > 0.5
    assert np.mean((z[:, 0] - aux["label"]) ** 2) <= 0.05
    titles = [ax.get_title() for ax in jlpae.plot.history(info, {"label": 0.05}).axes]
    assert titles == ["loss", "reconstruction", "topology", "label", "multipliers"]


def test_a_term_gives_the_same_gradients_on_four_devices():
    _, trainer, state, x, aux = wine_trainer(optax.sgd(1.0))  # 178 rows do not divide by four
    one = jax.jit(trainer.step)(KEY, state, x, aux=aux)
    four = jlpae.data_parallel(trainer.step, devices=jax.devices("cpu"))(KEY, state, x, aux=aux)
    chex.assert_trees_all_close(*jax.device_get((one, four)), atol=1e-4)
    assert optax.tree.norm(optax.tree.sub(one[0].params, state.params)) > 0.1


def test_a_free_term_is_added_to_the_objective():
    aux = {"label": X[:, 0]}
    state, _, plain = one_step()
    *_, info = one_step(terms={"label": label_error}, aux=aux)
    z = MODEL.apply({"params": state.params}, X).z
    assert info.loss - plain.loss == pytest.approx(
        float(np.mean((z[:, 0] - X[:, 0]) ** 2)), rel=1e-4
    )


def test_a_term_named_reconstruction_replaces_the_squared_error():
    def absolute(params, output, x, aux):
        return jnp.abs(output.reconstruction - x).mean()

    rule = {"reconstruction": jlpae.Constraint(0.5, rate=0.0, initial=3.0)}
    state, _, info = one_step(constraints=rule, terms={"reconstruction": absolute})
    error = np.abs(MODEL.apply({"params": state.params}, X).reconstruction - X).mean()
    assert info.loss == pytest.approx(float(info.topology + 3 * (error - 0.5)), rel=1e-5)


def test_given_weights_are_the_start_and_unknown_entries_are_trained():
    def head(params, output, x, aux):
        return (params["head"] - 1) ** 2

    trainer = jlpae.make_trainer(MODEL, optax.adam(0.1), BOUND, terms={"head": head})
    given = MODEL.init(jax.random.key(7), X)["params"]
    state = trainer.init(KEY, X, params={**given, "head": 0.0})
    chex.assert_trees_all_equal({name: state.params[name] for name in given}, given)
    assert run(trainer, state, 100)[0].params["head"] == pytest.approx(1, abs=0.02)
    with pytest.raises(ValueError, match="has shape"):
        trainer.init(KEY, X[:, :4].repeat(2, axis=1)[:, :5], params=jax.tree.map(jnp.sum, given))


class Conditioned(nn.Module):
    @nn.compact
    def __call__(self, z, aux):
        return nn.Dense(5)(z) + aux


def test_networks_get_side_data_and_drop_out_only_in_training():
    encoder = nn.Sequential([nn.Dense(8), nn.Dropout(0.5), nn.Dense(2)])
    model = jlpae.AutoEncoder(encoder, Conditioned())
    state, _, info = one_step(model, aux=X)
    weights = state.params["encoder"]
    z = (X @ weights["layers_0"]["kernel"]) @ weights["layers_2"]["kernel"]
    result = model.apply({"params": state.params}, X, aux=X)
    np.testing.assert_allclose(result.z, z, atol=1e-5)
    decoded = z @ state.params["decoder"]["Dense_0"]["kernel"]
    np.testing.assert_allclose(result.reconstruction, decoded + X, atol=1e-5)
    without_dropout = (decoded**2).sum(axis=1).mean() / X.var(axis=0).sum()
    assert abs(info.reconstruction / without_dropout - 1) > 0.05


def test_reduce_on_plateau_is_given_the_loss():
    plateau = optax.contrib.reduce_on_plateau(factor=0.5, patience=2)
    trainer = jlpae.make_trainer(MODEL, optax.chain(optax.sgd(0.0), plateau), BOUND)
    state, _ = run(trainer, trainer.init(KEY, X), 10)
    assert optax.tree.get(state.opt_state, "scale") < 1


def test_weight_decay_takes_a_mask_over_the_models_parameters():
    mask = jax.tree.map(lambda leaf: leaf.ndim > 1, MODEL.init(KEY, X)["params"])
    before, decayed, _ = one_step(optimizer=optax.adamw(0.01, weight_decay=10.0, mask=mask))
    _, plain, _ = one_step(optimizer=optax.adam(0.01))
    expected = jax.tree.map(lambda p, old, m: p - 0.1 * m * old, plain.params, before.params, mask)
    chex.assert_trees_all_close(decayed.params, expected, atol=1e-6)
    assert decayed.scale == pytest.approx(plain.scale) != before.scale


def test_an_injected_learning_rate_holds_for_the_scale_too():
    trainer = jlpae.make_trainer(MODEL, optax.inject_hyperparams(optax.sgd)(0.1), BOUND)
    state, step = trainer.init(KEY, X), jax.jit(trainer.step)
    assert step(KEY, state, X)[0].scale != state.scale
    state.opt_state[1].hyperparams["learning_rate"] = jnp.float32(0)
    assert step(KEY, state, X)[0].scale == state.scale


def test_a_bound_may_be_a_schedule():
    rule = jlpae.Constraint(optax.linear_schedule(2.0, 0.0, 4), rate=0.0)
    trainer = jlpae.make_trainer(MODEL, optax.sgd(0.0), {"reconstruction": rule})
    _, info = run(trainer, trainer.init(KEY, X), 5)
    bounds = info.topology + info.reconstruction - info.loss
    np.testing.assert_allclose(bounds, [2, 1.5, 1, 0.5, 0], atol=1e-5)


def test_an_injected_bound_can_be_changed():
    def multipliers(bound):
        return jlpae.lagrange_multipliers({"c": jlpae.Constraint(bound, rate=1.0)})

    optimizer = optax.inject_hyperparams(multipliers)(bound=1.0)
    state = optimizer.init(0.0)
    state.hyperparams["bound"] = jnp.float32(3.0)
    _, state = optimizer.update(0.0, state, constraints={"c": 2.0})
    assert state.inner_state.multipliers["c"] == pytest.approx(np.exp(2 - 3))


def cknn_of(x):
    return jlpae.cknn_graph(jlpae.pairwise_distances(x))


def trained_once(x):
    trainer = jlpae.make_trainer(MODEL, optax.sgd(0.1), BOUND)
    return trainer.step(KEY, trainer.init(KEY, x), x)[0].params


@pytest.mark.parametrize(
    "block",
    [
        cknn_of,
        lambda x: jlpae.knn_graph(jlpae.pairwise_distances(x)),
        lambda x: jlpae.spanning_tree_graph(jlpae.pairwise_distances(x)),
        jax.grad(lambda x: jlpae.local_distance_loss(x, jnp.sin(x[:, :2]))),
        jax.grad(lambda x: jlpae.sne_loss(x, jnp.sin(x[:, :2]))),
        trained_once,
    ],
)
def test_the_blocks_take_rows_that_are_sharded_on_an_explicit_mesh(block):
    mesh = jax.make_mesh((4,), ("rows",), axis_types=(jax.sharding.AxisType.Explicit,))
    sharded, expected = (
        jax.device_put(X, NamedSharding(mesh, PartitionSpec("rows"))),
        jax.jit(block)(X),
    )
    with jax.set_mesh(mesh):
        found = jax.jit(block)(sharded)
    chex.assert_trees_all_close(*jax.device_get((found, expected)), atol=1e-5)
    if block in (cknn_of, trained_once):  # without entering the mesh
        chex.assert_trees_all_close(*jax.device_get((jax.jit(block)(sharded), expected)), atol=1e-5)


@pytest.mark.parametrize(
    "prior",
    [
        jlpae.NormalPrior(2),
        jlpae.RealNVPPrior(2, 2, 4, 2),
        jlpae.VampPrior(2, (5,), 4),
        jlpae.HierarchicalPrior(2, (4,)),
    ],
    ids=lambda prior: type(prior).__name__,
)
def test_priors_and_models_start_like_any_flax_module(prior):
    init = functools.partial(prior.init_with_output, encode=lambda x: (x[:, :2], x[:, :2] ** 2))
    density, _ = jax.eval_shape(init, KEY, X[:, :2])
    chex.assert_shape(density, (32,))
    result, _ = jax.eval_shape(MODEL.clone(prior=prior).init_with_output, KEY, X)
    chex.assert_shape(list(result), [(32, 2), (32, 5), (32,)])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"terms": {"a": lambda *_: jnp.ones(3)}}, "must return a scalar"),
        ({"terms": {"kl": label_error}}, "Rename your term"),
        ({"constraints": {**BOUND, "a": 1.0}}, "Nothing measures"),
        ({"aux": np.ones(3)}, "one entry for each of the 32 rows"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        one_step(**options)


def test_the_blocks_take_rows_that_are_sharded_on_a_default_mesh():
    mesh, x = jax.make_mesh((4,), ("rows",)), jnp.asarray(X[:16])
    sharded = jax.device_put(x, jax.NamedSharding(mesh, jax.sharding.PartitionSpec("rows")))
    loss = jax.jit(lambda x: jlpae.local_distance_loss(x, x[:, :2]))
    np.testing.assert_allclose(loss(sharded), loss(x), rtol=1e-5)
    trainer = jlpae.make_trainer(MODEL, optax.adam(1e-2), BOUND)
    state, step = trainer.init(KEY, x), jax.jit(trainer.step)
    np.testing.assert_allclose(step(KEY, state, sharded)[1].loss, step(KEY, state, x)[1].loss, 1e-4)
