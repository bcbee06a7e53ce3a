import functools

import flax.linen as nn
import jax
import numpy as np
import optax
import oracles
import pytest
from jax.sharding import Mesh, PartitionSpec
from oracles import normal

import jlpae
from jlpae._math.meshes import Share
from jlpae._training.batch import Batch
from jlpae._training.terms import Topology

KEY, X = jax.random.key(0), normal(30, 5)
GRAPHS = {
    "cknn": "cknn",
    "knn": jlpae.knn_graph,
    "vr": jlpae.spanning_tree_graph,
    "sne": "sne",
    None: None,
}
PRIORS = {
    None: None,
    "normal": jlpae.NormalPrior(2),
    "realnvp": jlpae.RealNVPPrior(2, n_couplings=2, width=4, depth=2),
    "vamp": jlpae.VampPrior(2, (5,), 4),
    "vhp": jlpae.HierarchicalPrior(2, (4,)),
}
# Keeps the raw gradients in its state, and moves nothing.
RECORDER = optax.GradientTransformation(
    lambda params: params, lambda gradients, *_: (optax.tree.zeros_like(gradients), gradients)
)


@functools.cache
def started(graph, prior):
    encoder, decoder = jlpae.MLP((8,), 4 if prior else 2, nn.tanh), jlpae.MLP((), 5)
    model = jlpae.AutoEncoder(encoder, decoder, PRIORS[prior], initial_std=0.3)
    constraints = {"reconstruction": jlpae.Constraint(0.5, 0.0, 3.0)}
    if graph and prior:
        constraints["topology"] = jlpae.Constraint(0.1, 0.0, 2.0)
    trainer = jlpae.make_trainer(model, RECORDER, constraints, graph_fn=GRAPHS[graph])
    state = jax.jit(trainer.init)(KEY, X)
    return model, trainer, state, jax.jit(trainer.step)(KEY, state, X)


def assert_same_step(found, expected):
    leaves = (jax.tree.leaves((s.opt_state, s.scale_opt_state, i)) for s, i in (found, expected))
    for a, b in zip(*leaves, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-5 * max(np.abs(b).max(), 1))
    assert optax.tree.norm(expected[0].opt_state[1]) > 0.1


def test_the_loss_is_that_of_problem_2():
    model, _, state, (_, info) = started("cknn", None)
    z = model.apply({"params": state.params}, X, method="encode").mean
    error = ((model.apply({"params": state.params}, z, method="decode") - X) ** 2).mean(0).sum()
    d = oracles.distances(X)
    topology = oracles.equation_1(X, z, oracles.cknn, state.scale) / (d**2)[oracles.cknn(d)].mean()
    expected = topology + 3 * (error / X.var(0).sum() - 0.5)
    assert info.loss == pytest.approx(float(expected), rel=1e-5)


@pytest.mark.parametrize(("k", "delta", "n_valid"), [(4, 0.9, 30), (9, 1.0, 23), (9, 1.0, 5)])
def test_edge_lists_give_the_dense_loss_and_gradient(k, delta, n_valid):
    listed = "cknn"
    dense = functools.partial(jlpae.cknn_graph, n_neighbors=k, delta=delta)
    batch = Batch(X, valid=np.arange(30) < n_valid)

    def loss(z, graph_fn):
        topology, share = Topology(graph_fn, k, delta, "euclidean"), Share(batch.valid)
        geometry = topology.geometry(batch, share)
        assert (geometry.ends is None) == (graph_fn is not listed)
        return topology.loss(geometry, z, 1.5, share)

    both = jax.jit(jax.value_and_grad(loss), static_argnums=1)
    z = X[:, :2] + 0.5 * X[:, 2:4]
    for a, b in zip(both(z, listed), both(z, dense), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-6)


def test_the_loss_is_that_of_problem_3():
    model, _, state, (_, info) = started("cknn", "normal")
    mean, std = model.apply({"params": state.params}, X, method="encode")
    kl = ((mean**2 + std**2 - 1) / 2 - np.log(std)).sum(1).mean()
    expected = kl + 3 * (info.reconstruction - 0.5) + 2 * (info.topology - 0.1)
    assert info.loss == pytest.approx(float(expected), rel=1e-5)


# A graph and a prior meet only in z, so each graph and each prior is taken once.
@pytest.mark.parametrize(
    ("graph", "prior"),
    [
        ("cknn", None),
        ("cknn", "normal"),
        ("knn", "vamp"),
        ("vr", None),
        ("sne", "vhp"),
        (None, "realnvp"),
    ],
)
def test_four_devices_give_the_gradients_of_one_on_a_batch_that_does_not_divide(graph, prior):
    _, trainer, state, expected = started(graph, prior)
    step = jlpae.data_parallel(trainer.step, devices=jax.devices("cpu"))
    assert_same_step(step(KEY, state, X), expected)


@pytest.mark.parametrize(("graph", "prior"), [("cknn", "normal"), ("vr", None)])
def test_the_same_step_runs_under_shard_map(graph, prior):
    _, trainer, state, expected = started(graph, prior)
    step = jax.shard_map(
        functools.partial(trainer.step, axis_name="rows"),
        mesh=Mesh(jax.devices("cpu")[:3], "rows"),
        in_specs=(PartitionSpec(), PartitionSpec(), PartitionSpec("rows")),
        out_specs=PartitionSpec(),
    )
    assert_same_step(jax.jit(step)(KEY, state, X), expected)


def test_a_prepared_batch_gives_the_same_step():
    _, trainer, state, expected = started("cknn", None)
    step = jlpae.data_parallel(trainer.step, devices=jax.devices("cpu"))
    assert_same_step(step(KEY, state, jax.jit(trainer.prepare)(X)), expected)


def test_steps_on_virtual_cpu_devices_do_not_queue_up():
    # A long queue of steps that gather deadlocks XLA's thread pool.
    def slow_step(key, state, batch, axis_name):
        return jax.lax.pmean(jax.lax.fori_loop(0, 200, lambda _, a: a @ a, state), axis_name)

    step = jlpae.data_parallel(slow_step, devices=jax.devices("cpu"))
    assert all(step(KEY, np.eye(128), X).is_ready() for _ in range(3))


def test_mistakes_are_named():
    model = jlpae.AutoEncoder(jlpae.MLP((), 2), jlpae.MLP((), 4))
    with pytest.raises(ValueError, match="needs the constraints"):
        jlpae.make_trainer(model, RECORDER, {"topology": 1.0})
    with pytest.raises(ValueError, match=r"decoder returns rows of shape \(4,\)"):
        jax.eval_shape(jlpae.make_trainer(model, RECORDER, {"reconstruction": 1.0}).init, KEY, X)
