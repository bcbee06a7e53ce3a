"""The public stages of the default recipe, each against a direct calculation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import normal
from scipy.spatial.distance import cdist

import jlpae
from jlpae import layout
from jlpae._geometry import search
from jlpae.layout import _step
from jlpae.layout._init import rounds

KEY = jax.random.key(0)
CLASSES = np.arange(300) % 3
BLOBS = normal(300, 10) * (1 + CLASSES[:, None]) + 20 * np.eye(10)[CLASSES]


def finished(x, **options):
    state = layout.init(KEY, x, jlpae.nearest_neighbors(x), n_steps=200, **options)
    return np.asarray(jax.lax.scan(lambda s, _: layout.step(s), state, length=200)[0].z)


@pytest.mark.parametrize(
    ("metric", "width"), [("euclidean", 3), ("euclidean", 20), ("manhattan", 9)]
)
def test_neighbours_are_the_nearest_distinct_rows(metric, width):
    x = normal(80, width) + 100
    found = jlpae.nearest_neighbors(np.vstack([x, x[:30]]), 5, metric=metric)
    distances = cdist(x, x, metric.replace("manhattan", "cityblock"))
    expected = np.argsort(distances)[:, 1:6]
    np.testing.assert_array_equal(found.indices, np.vstack([expected, expected[:30]]))
    np.testing.assert_allclose(found.distances[:80], np.sort(distances)[:, 1:6], rtol=1e-4)


def test_the_search_by_cells_finds_most_neighbours_and_all_of_a_rare_population(monkeypatch):
    for name, value in [("EXACT_ROWS", 100), ("_CANDIDATES", 512), ("_CELL_ROWS", 64)]:
        monkeypatch.setattr(search, name, value)
    x = np.vstack([normal(3000, 4) @ normal(4, 10, seed=1), normal(8, 10, seed=2) + 50])
    found = jlpae.nearest_neighbors(x, 5).indices
    kept = (np.argsort(cdist(x, x))[:, 1:6, None] == found[:, None]).any(axis=2)
    assert kept.mean() > 0.97
    assert kept[-8:].all()


def test_the_forces_are_the_gradients_of_the_losses():
    state = layout.init(KEY, BLOBS[:40], jlpae.nearest_neighbors(BLOBS[:40]))
    graph, z = state.graph, jnp.asarray(state.positions)
    points, ends = jnp.vstack([z, graph.width]), graph.near.ends[0]

    def surprise(own):  # each row's own side of its edges
        squares = ((own[:, None] - z[:, ends]) ** 2).sum(axis=0)
        each = jnp.log1p(squares / (graph.width * graph.width[ends]))
        return (each.mean(axis=0) * graph.near.degree).sum() / 2

    graph = jax.tree.map(jnp.asarray, graph)
    np.testing.assert_allclose(
        _step._attraction(points, graph, 0)[0], jax.grad(surprise)(z), atol=1e-5
    )
    d_x, others = graph.lengths[0], z[:, graph.coarse.ends[0]]

    def lengths(own):
        return jnp.sqrt(((own[:, None] - others) ** 2).sum(axis=0) + 1e-9)

    scale = (d_x * lengths(z)).sum() / (lengths(z) ** 2).sum()

    def stretch(own):
        excess = jnp.maximum(scale * lengths(own) - d_x, 0)
        return ((excess**2).mean(axis=0) * graph.coarse.degree).sum() / 2

    np.testing.assert_allclose(_step._stretch(z, graph, 0)[0], jax.grad(stretch)(z), atol=1e-5)

    def half_kernel(own):  # to row 0, which is made every row's only stranger
        squares = ((own - z[:, :1]) ** 2).sum(axis=0)
        return (1 / (1 + squares / (graph.width * graph.width[0]))).sum() / 2

    push, mean = _step._repulsion(points, graph._replace(strangers=0 * graph.strangers), 0)
    np.testing.assert_allclose(push, -jax.grad(half_kernel)(z), atol=1e-5)
    assert mean == pytest.approx(float(half_kernel(z)) / 20, rel=1e-5)


def test_anchors_refuse_to_be_the_mean_of_too_few_rows():
    with pytest.raises(ValueError, match="at least 3 neighbours"):
        layout.anchor_encoder(KEY, BLOBS, BLOBS[:, :2], jlpae.nearest_neighbors(BLOBS, 2))


@pytest.mark.parametrize("n_components", [1, 2, 10])
def test_a_layout_parts_clusters_in_any_dimension(n_components):
    z = finished(BLOBS, n_components=n_components, neighbor_emphasis=0.75)
    assert jlpae.metrics.label_accuracy(z, CLASSES) > 0.98


def test_density_weight_trades_true_density_for_an_even_spread():
    true, even = (finished(BLOBS, density_weight=weight) for weight in (1, 0))
    ratios = [
        z[CLASSES == 2].std(axis=0).sum() / z[CLASSES == 0].std(axis=0).sum() for z in (true, even)
    ]
    assert ratios[0] > 3
    assert ratios[1] < 2


def test_a_few_clusters_do_not_shrink_to_dots():
    z = finished(normal(300, 50) + 20 * np.eye(50)[CLASSES])
    assert min(z[c == CLASSES].std(axis=0).sum() for c in range(3)) > 0.1 * z.std(axis=0).sum()


def test_padding_changes_no_step():
    state = layout.init(KEY, BLOBS, jlpae.nearest_neighbors(BLOBS), n_steps=3)
    [(_, padded)] = rounds(state)
    plain = jax.lax.scan(lambda s, _: layout.step(s), state, length=3)[0].z
    np.testing.assert_allclose(padded, plain, atol=1e-3)


def test_anchors_hold_no_row_and_map_continuously():
    z = finished(BLOBS)
    encoder, params = layout.anchor_encoder(KEY, BLOBS, z, jlpae.nearest_neighbors(BLOBS))
    assert cdist(params["centres"], BLOBS).min() > 0.5
    encode = jax.jit(encoder.apply)
    assert np.median(abs(encode({"params": params}, BLOBS) - z)) < 0.1 * z.std()
    # A jump would keep its size as the steps along a line get shorter.
    coarse, fine = (
        abs(np.diff(encode({"params": params}, np.linspace(*BLOBS[[0, 3]], n)), axis=0)).max()
        for n in (500, 5000)
    )
    assert fine < coarse / 5


def test_a_batch_of_patches_stays_within_its_starts_clusters():
    neighbors = jlpae.nearest_neighbors(BLOBS).indices
    batch = jlpae.neighbor_batch(KEY, neighbors, 32, group_size=8, walk_length=3)
    assert (CLASSES[batch].reshape(8, 4) == CLASSES[batch[:4]]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [({"start": np.ones((5, 2))}, "start must hold"), ({"density_weight": 2}, "density_weight")],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        layout.init(KEY, BLOBS, jlpae.nearest_neighbors(BLOBS), **options)
