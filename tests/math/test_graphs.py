"""One contract for all graphs, then what is particular to each."""

import jax
import numpy as np
import oracles
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import normal
from scipy.sparse.csgraph import connected_components
from scipy.stats import ortho_group

import jlpae
from jlpae._geometry.edges import cknn_edges, nearest_others

GRAPHS = {
    jlpae.cknn_graph: oracles.cknn,
    jlpae.knn_graph: oracles.knn,
    jlpae.spanning_tree_graph: oracles.tree,
}
every_graph = pytest.mark.parametrize("graph_fn", GRAPHS, ids=lambda fn: fn.__name__)
seeds = st.integers(0, 10_000)


def graph_of(graph_fn, x, **options):
    return np.asarray(graph_fn(jlpae.pairwise_distances(np.float32(x)), **options))


@every_graph
@given(seed=seeds)
def test_equals_the_formula_and_is_symmetric(graph_fn, seed):
    x = normal(32, 3, seed=seed)
    graph = graph_of(graph_fn, x)
    assert graph.dtype == bool
    assert (graph == graph.T).all()
    np.testing.assert_array_equal(graph, GRAPHS[graph_fn](oracles.distances(x)))


@every_graph
@given(seed=seeds, power=st.integers(-10, 10), shift=st.integers(-5, 5))
def test_is_invariant_to_permutation_rotation_shift_and_scale(graph_fn, seed, power, shift):
    x, order = normal(32, 3, seed=seed), np.random.default_rng(seed).permutation(32)
    moved = (x[order] @ ortho_group.rvs(3, random_state=seed) + shift) * 3.0**power
    expected = graph_of(graph_fn, x)[np.ix_(order, order)]
    np.testing.assert_array_equal(graph_of(graph_fn, moved), expected)


@every_graph
def test_padding_has_no_edges_and_changes_none(graph_fn):
    x, valid = normal(32, 3), np.arange(32) % 4 != 0
    graph = graph_of(graph_fn, x, valid=valid)
    expected = GRAPHS[graph_fn](oracles.distances(x[valid]))
    np.testing.assert_array_equal(graph[np.ix_(valid, valid)], expected)
    assert graph.sum() == expected.sum()


@every_graph
def test_blocks_of_rows_give_the_graph_of_the_whole(graph_fn):
    d = jlpae.pairwise_distances(normal(32, 3))
    blocks = jax.vmap(lambda d: graph_fn(d, axis_name="i"), axis_name="i")(d.reshape(4, 8, 32))
    np.testing.assert_array_equal(blocks.reshape(32, 32), graph_fn(d))


@every_graph
def test_stays_on_the_device_and_refuses_other_shapes(graph_fn):
    assert "callback" not in str(jax.make_jaxpr(graph_fn)(np.ones((12, 12))))
    with pytest.raises(ValueError, match="square"):
        graph_fn(np.ones((3, 4)))


@pytest.mark.parametrize(("k", "delta"), [(1, 1.0), (4, 0.9), (15, 1.3)])
def test_cknn_follows_k_and_delta_also_when_sparse(k, delta):
    x = normal(32, 3)
    expected = oracles.cknn(oracles.distances(x), k, delta)
    found = graph_of(jlpae.cknn_graph, x, n_neighbors=k, delta=delta)
    np.testing.assert_array_equal(found, expected)
    edges = cknn_edges(x.astype(float), *nearest_others(x.astype(float), k), delta)
    assert {tuple(sorted(edge)) for edge in edges} == set(
        map(tuple, np.argwhere(np.triu(expected)))
    )


def test_k_beyond_the_rows_joins_all():
    assert graph_of(jlpae.knn_graph, normal(5, 3)).sum() == 20


@given(seed=seeds)
def test_the_trees_weight_equals_scipys_with_ties_and_repeats(seed):
    x = np.random.default_rng(seed).integers(3, size=(32, 3))
    d, tree = oracles.distances(x), graph_of(jlpae.spanning_tree_graph, x)
    assert tree.sum() == 2 * 31
    assert connected_components(tree)[0] == 1
    assert d[tree].sum() == pytest.approx(d[oracles.tree(d)].sum())
