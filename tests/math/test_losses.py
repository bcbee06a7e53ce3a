import jax
import numpy as np
import oracles
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import normal
from scipy.stats import ortho_group

import jlpae
from jlpae._math.losses import neighbor_loss


def through(graph_fn):
    return lambda x, z, **options: jlpae.local_distance_loss(x, z, graph_fn=graph_fn, **options)


LOSSES = {
    "cknn": (through(jlpae.cknn_graph), lambda x, z, s: oracles.equation_1(x, z, oracles.cknn, s)),
    "knn": (through(jlpae.knn_graph), lambda x, z, s: oracles.equation_1(x, z, oracles.knn, s)),
    "vr": (
        through(jlpae.spanning_tree_graph),
        lambda x, z, s: oracles.equation_1(x, z, oracles.tree, s),
    ),
    "sne": (
        lambda x, z, **options: jlpae.sne_loss(x, z, length_scale=0.7, **options),
        lambda x, z, s: oracles.sne(x, s * z, 0.7),
    ),
}
every_loss = pytest.mark.parametrize(("loss_fn", "oracle"), LOSSES.values(), ids=LOSSES)
X, Z = normal(24, 6), normal(24, 2, seed=1)


@every_loss
def test_value_and_gradient_equal_the_formula_and_its_finite_differences(loss_fn, oracle):
    value_and_grad = jax.value_and_grad(lambda z, s: loss_fn(X, z, scale=s), (0, 1))
    value, (by_z, by_scale) = value_and_grad(Z, 1.5)
    assert value == pytest.approx(oracle(X, Z, 1.5), rel=1e-5)
    for seed in range(3):
        dz, ds = 1e-7 * normal(24, 2, seed=seed + 2).astype(float), 1e-7 * (seed - 1)
        change = (oracle(X, Z + dz, 1.5 + ds) - oracle(X, Z - dz, 1.5 - ds)) / 2
        assert (by_z * dz).sum() + by_scale * ds == pytest.approx(change, rel=1e-3, abs=0)
    repeated = jax.value_and_grad(lambda z, s: loss_fn(X[:2].repeat(12, 0), z, scale=s), (0, 1))
    assert all(np.isfinite(a).all() for a in jax.tree.leaves(repeated(Z[:2].repeat(12, 0), 1.5)))


@every_loss
@given(seed=st.integers(0, 10_000), shift=st.integers(-5, 5), factor=st.floats(0.01, 100))
def test_is_invariant_to_permutation_rotation_shift_and_latent_scale(
    loss_fn, oracle, seed, shift, factor
):
    order = np.random.default_rng(seed).permutation(24)
    x, z = (a[order] @ ortho_group.rvs(a.shape[1], random_state=seed) + shift for a in (X, Z))
    found = loss_fn(np.float32(x), np.float32(factor * z), scale=1 / factor)
    assert found == pytest.approx(float(loss_fn(X, Z, scale=1.0)), rel=1e-4)


@every_loss
def test_padding_may_hold_anything_also_on_several_devices(loss_fn, oracle):
    valid = np.arange(24) < 17
    x, z = (np.where(valid[:, None], a, np.nan).reshape(4, 6, -1) for a in (X, Z))
    mapped = jax.vmap(
        jax.value_and_grad(lambda z, x, v: loss_fn(x, z, valid=v, axis_name="i")), axis_name="i"
    )
    values, gradient = mapped(z, x, valid.reshape(4, 6))
    np.testing.assert_allclose(values, oracle(X[valid], Z[valid], 1), rtol=1e-5)
    assert np.isfinite(gradient).all()
    assert not gradient.reshape(24, 2)[~valid].any()


def test_a_graph_function_may_take_distances_alone():
    def balls(d):
        return (d > 0) & (d < 2)

    found = jlpae.local_distance_loss(X, Z, graph_fn=balls)
    assert found == pytest.approx(oracles.equation_1(X, Z, balls), rel=1e-5)


def test_masked_loss_is_a_weighted_mean_of_any_block():
    d_x, d_z, weights = np.abs(normal(3, 4, 7))
    expected = np.average((d_x - 2 * d_z) ** 2, weights=weights)
    assert jlpae.masked_distance_loss(d_x, d_z, weights, scale=2) == pytest.approx(expected, 1e-5)
    assert jlpae.masked_distance_loss(d_x, d_z, 0 * weights) == 0
    with pytest.raises(ValueError, match="one shape"):
        jlpae.masked_distance_loss(d_x, d_z, weights[0])


def test_neighbor_loss_equals_its_formula_row_by_row():
    d_x, d_z = oracles.distances(X), oracles.distances(Z)
    radius, width = np.linspace(1, 3, 24), np.linspace(0.5, 1, 24)
    expected = []
    for i in range(24):
        a, b, w = (np.delete(row, i) for row in (d_x[i], d_z[i], width))
        p = np.exp(-10 * np.maximum(a / max(radius[i], a.min()) - 1, 0))
        q = 1 / (1 + b**2 / (width[i] * w))
        ranks = 1 / (1 + np.exp(-1.7 * (a - a.mean()) / a.std()))
        own = np.average(b, weights=p) ** 2
        contrast = np.log(q.sum()) - 1.5 * np.average(np.log(q), weights=p)
        ranking = 2 * np.average(ranks, weights=q**2) + 3 * np.mean(own / (own + b**2))
        expected.append(contrast + ranking)
    options = {"exaggeration": 1.5, "intrusion_weight": 2, "extrusion_weight": 3}
    found = jax.jit(lambda *arrays: neighbor_loss(*arrays, **options))(d_x, d_z, radius, width)
    assert found == pytest.approx(np.mean(expected), rel=1e-5)
