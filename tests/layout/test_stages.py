"""The public stages of the default recipe, each against a direct calculation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import normal
from scipy.spatial.distance import cdist

import jlpae
from jlpae import layout
from jlpae._math import masked, search
from jlpae.layout import _graphs, _step

KEY = jax.random.key(0)
CLASSES = np.arange(300) % 3
BLOBS = normal(300, 10) * (1 + CLASSES[:, None]) + 20 * np.eye(10)[CLASSES]


@jax.jit
def run(state, keys):
    return jax.lax.scan(lambda state, key: layout.step(key, state), state, keys)


def finished(x, **options):
    state = layout.init(KEY, x, jlpae.nearest_neighbors(x), n_steps=200, **options)
    return np.asarray(run(state, jax.random.split(KEY, 200))[0].z)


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
    for name, value in [("EXACT_ROWS", 100), ("_CANDIDATES", (1536, 1536)), ("_QUERY_ROWS", 64)]:
        monkeypatch.setattr(search, name, value)
    x = np.vstack([normal(3000, 4) @ normal(4, 10, seed=1), normal(8, 10, seed=2) + 50])
    found = np.asarray(jlpae.nearest_neighbors(x, 5).indices)
    kept = (np.argsort(cdist(x, x))[:, 1:6, None] == found[:, None]).any(axis=2)
    assert kept.mean() > 0.97
    assert kept[-8:].all()


def test_padding_is_nobodys_neighbour_and_the_farthest_fills_a_short_list():
    x, valid = np.array([[0.0], [np.nan], [1], [0.4], [5]]), np.array([1, 0, 1, 0, 1], bool)
    found = jlpae.nearest_neighbors(x, 3, valid=valid)
    assert found.indices.tolist() == [[2, 4, 4], [1, 1, 1], [0, 4, 4], [3, 3, 3], [2, 0, 0]]
    np.testing.assert_allclose(found.distances[:2], [[1, 5, 5], [0, 0, 0]], rtol=1e-6)


def test_near_edges_are_ranked_by_cknns_ratio():
    distances = cdist(BLOBS, BLOBS)
    listed, radius = np.argsort(distances)[:, 1:25], np.sort(distances)[:, 9]
    ratios = np.take_along_axis(distances**2 / np.outer(radius, radius), listed, axis=1)
    neighbors = listed, np.take_along_axis(distances, listed, axis=1)
    found = _graphs.near_edges(search.Neighbors(*neighbors), jnp.ones(300, bool), 9, 1.0)
    expected = np.take_along_axis(listed, np.argsort(ratios)[:, :16], axis=1)
    assert (expected == found.ends.T).mean() > 0.999
    assert (listed[:, :16] != found.ends.T).mean() > 0.3


def test_both_ways_gives_the_symmetric_graph_and_a_hub_its_whole_weight():
    ends = jnp.array([[1, 0, 0, 0, 0, 3], [2, 2, 4, 5, 3, 4]])
    weights = jnp.array([[1.0, 2, 2, 2, 2, 3], [4, 5, 6, 7, 0, 8]])
    found = _graphs.both_ways(_graphs.Edges(ends, weights, weights))
    directed, both = np.zeros((2, 6, 6))
    np.add.at(directed, (np.arange(6), ends), weights)
    np.add.at(both, (np.arange(6), found.ends), found.weights)
    np.testing.assert_allclose(both[1:], (directed + directed.T)[1:] / 2)
    assert both[0].sum() == (directed[0].sum() + directed[:, 0].sum()) / 2


@pytest.mark.parametrize("n_used", [37, 40])
def test_the_sum_over_rings_is_unbiased(n_used):
    column = jnp.where(jnp.arange(48) < n_used, normal(48, 1)[:, 0], 100)

    def estimate(seed):
        def term(own, other):
            return [1 / (1 + (own[0] - other[0]) ** 2)]

        return _step.over_all_pairs((), seed, [column], n_used, term)[0]

    found = jax.vmap(estimate)(masked.noise((4000,))).mean(axis=0)[:n_used]
    exact = (1 / (1 + (column[:n_used, None] - column[:n_used]) ** 2)).sum(axis=1) - 1
    np.testing.assert_allclose(found, exact, rtol=0.02)


def test_the_pull_is_the_gradient_of_the_objective():
    state = layout.init(KEY, BLOBS, jlpae.nearest_neighbors(BLOBS))
    graph, z = state.graph._replace(sample=jnp.arange(300)), state.positions
    near, coarse, far = (jax.tree.map(lambda a: a[0], edges) for edges in graph[:3])

    def lengths(own, edges):  # each row's own side of its edges
        return jnp.sqrt(((own[:, None] - z[:, edges.ends]) ** 2).sum(axis=0) + 1e-12)

    def surprise(own, edges):
        widths = graph.width * graph.width[edges.ends]
        return (edges.weights * jnp.log1p(lengths(own, edges) ** 2 / widths)).sum()

    def equation_1(own, edges, least):
        d_z, w = lengths(z, edges), edges.weights / edges.weights.sum()
        square = (w * d_z**2).sum()
        wanted = edges.lengths * square / (w * d_z * edges.lengths).sum()
        errors = jnp.maximum(lengths(own, edges) - wanted, least)
        return (edges.weights * errors**2).sum() / square

    def objective(own):
        on_edges = 2 * surprise(own, near) + 3 * surprise(own, coarse)
        in_groups = 5 * equation_1(own, coarse, 0) + 4 * equation_1(own, coarse, -np.inf)
        return (on_edges + in_groups + 7 * equation_1(own, far, -np.inf)) / 2

    forces = _step.Forces(near=2, coarse=3, crowding=0, push=0, stretch=5, local=4, far=7)
    found = _step._pull((), state._replace(graph=graph), forces)[0]
    np.testing.assert_allclose(found, jax.grad(objective)(z), rtol=1e-3, atol=1e-3)


def test_the_steps_lower_the_neighbour_loss():
    state = layout.init(KEY, BLOBS, jlpae.nearest_neighbors(BLOBS), n_steps=200)
    losses = run(state, jax.random.split(KEY, 200))[1].neighbors
    assert losses[-1] < min(losses[0], 0) - 0.5


def test_anchors_refuse_to_be_the_mean_of_too_few_rows():
    with pytest.raises(ValueError, match="at least 3 neighbours"):
        layout.anchor_encoder(KEY, BLOBS, BLOBS[:, :2], jlpae.nearest_neighbors(BLOBS, 2))


@pytest.mark.parametrize("n_components", [1, 2, 10])
def test_a_layout_parts_clusters_in_any_dimension(n_components):
    z = finished(BLOBS, n_components=n_components)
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


def test_the_stages_can_be_traced_and_their_parameters_closed_over():
    z, neighbors = finished(BLOBS), jlpae.nearest_neighbors(BLOBS)
    encoder, params = layout.anchor_encoder(KEY, BLOBS, z, neighbors)
    traced = jax.jit(lambda x, z: layout.anchor_encoder(KEY, x, z, neighbors)[1])(BLOBS, z)
    np.testing.assert_allclose(traced["centres"], params["centres"], atol=1e-5)
    mapped = jax.jit(lambda x: encoder.apply({"params": params}, x))(BLOBS)
    assert jlpae.metrics.label_accuracy(mapped, CLASSES) == 1


def test_near_copies_of_a_row_make_no_anchor_of_it():
    x = np.vstack([BLOBS[:288], BLOBS[:4].repeat(3, axis=0) + 0.01 * normal(12, 10, seed=1)])
    params = layout.anchor_encoder(KEY, x, finished(x), jlpae.nearest_neighbors(x))[1]
    assert cdist(params["centres"], x).min() > 0.3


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
    [
        ({"start": np.ones((5, 2))}, "start must have shape"),
        ({"density_weight": 2}, "density_weight"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        layout.init(KEY, BLOBS, jlpae.nearest_neighbors(BLOBS), **options)


def test_a_low_emphasis_gives_the_stretch_to_rows_of_many_dimensions():
    x = normal(300, 20)
    neighbors = jlpae.nearest_neighbors(x)
    usual, low = (
        layout.init(KEY, x, neighbors, neighbor_emphasis=emphasis).forces.stretch
        for emphasis in (0.75, 0.5)
    )
    assert (usual.tolist(), low.tolist()) == ([0, 0], [5, 0.5])


@pytest.mark.parametrize("lists", [(None, None), ([1] * 300, [1.0] * 300), (BLOBS, BLOBS)])
def test_neighbours_in_another_form_are_refused(lists):
    with pytest.raises(ValueError, match=r"\(indices, distances\), each of shape \(300, k\)"):
        layout.init(KEY, BLOBS, lists)


def test_convolutions_are_taught_outside_any_loop(monkeypatch):
    monkeypatch.setattr(jax.lax, "scan", None)  # in which a CPU takes over ten times as long
    x, z = normal(8, 8, 8, 1), normal(8, 2, seed=1)
    model = jlpae.AutoEncoder(jlpae.ConvEncoder(2, 2), jlpae.ConvDecoder((8, 8, 1), 2))
    before = model.init(KEY, x)["params"]
    after = layout.fit_networks(KEY, model, before, x, z, n_steps=20)
    old, new = (((model.apply({"params": p}, x).z - z) ** 2).mean() for p in (before, after))
    assert new < old
