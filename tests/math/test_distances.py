import jax
import numpy as np
import oracles
import pytest
from oracles import normal, wrapped
from scipy.spatial.distance import cdist

from jlpae import pairwise_distances


@pytest.mark.parametrize("metric", ["euclidean", "cosine", wrapped])
@pytest.mark.parametrize("columns", [2, 20])
def test_distances_equal_scipys(metric, columns):
    x, y = 2 * normal(12, columns), 2 * normal(7, columns, seed=1)
    found = pairwise_distances(x, y, metric=metric)
    np.testing.assert_allclose(found, cdist(x, y, metric), rtol=1e-4, atol=1e-6)


def test_an_offset_costs_no_precision():
    x = normal(12, 20) + 10_000
    np.testing.assert_allclose(pairwise_distances(x), oracles.distances(x), rtol=1e-4)


def test_half_precision_does_not_overflow():
    assert pairwise_distances(np.float16([[0], [1000]]))[0, 1] == 1000


@pytest.mark.parametrize("metric", ["euclidean", "cosine", wrapped])
def test_repeated_rows_are_at_distance_0_with_a_finite_gradient(metric):
    x = normal(6, 20).repeat(2, axis=0)
    assert (np.diag(pairwise_distances(x, metric=metric), 1)[::2] == 0).all()
    assert np.isfinite(jax.grad(lambda x: pairwise_distances(x, metric=metric).sum())(x)).all()


@pytest.mark.parametrize(
    ("y", "metric", "message"),
    [
        (normal(3, 4), "euclidean", "5 columns, but y has 4"),
        (normal(5), "euclidean", "shape"),
        (None, "minkowski", "metric must be one of.*a JAX function"),
        (None, lambda a, b: a - b, "one number"),
    ],
)
def test_mistakes_are_named(y, metric, message):
    with pytest.raises(ValueError, match=message):
        pairwise_distances(normal(3, 5), y, metric=metric)


@pytest.mark.parametrize("metric", ["manhattan", "hamming"])
def test_memory_does_not_grow_with_pairs_times_columns(metric):
    compiled = pairwise_distances.lower(np.ones((256, 512), "f"), metric=metric).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 256 * 256 * 512 * 4 / 10
