"""What labels do to the layout's graphs. They are whole numbers, and -1 is no label."""

import numpy as np
from scipy import sparse

from jlpae._geometry.edges import list_edges
from jlpae._geometry.search import nearest_neighbors
from jlpae._math.distances import Metric
from jlpae.layout._graphs import symmetric

# An edge between two classes keeps (1 - label_weight) to this power of its weight.
_CUT_POWER = 7
_N_NEAR, _N_RANDOM = 5, 4  # further edges of each labelled row, within its class
_NEAR_WEIGHT, _RANDOM_WEIGHT = 1.0, 0.15


def cut_between_classes(
    weights: sparse.csr_array, labels: np.ndarray, label_weight: float
) -> sparse.csr_array:
    edges = weights.tocoo()
    a, b = labels[edges.row], labels[edges.col]
    kept = np.where((a != b) & (a >= 0) & (b >= 0), (1 - label_weight) ** _CUT_POWER, 1)
    return sparse.csr_array((edges.data * kept, (edges.row, edges.col)), weights.shape)


def edges_within_classes(
    rng: np.random.Generator,
    points: np.ndarray,
    metric: Metric,
    labels: np.ndarray,
    label_weight: float,
) -> sparse.csr_array:
    """Near edges take a stray row to its class, and random ones join the pieces of a class."""
    n = len(points)
    near, random = (np.tile(np.arange(n)[:, None], count) for count in (_N_NEAR, _N_RANDOM))
    for label in np.unique(labels[labels >= 0]):
        members = np.flatnonzero(labels == label)
        near[members] = members[nearest_neighbors(points[members], _N_NEAR, metric=metric).indices]
        random[members] = rng.choice(members, (len(members), _N_RANDOM))
    edges = list_edges(np.hstack([near, random]))
    weights = np.tile(np.repeat([_NEAR_WEIGHT, _RANDOM_WEIGHT], [_N_NEAR, _N_RANDOM]), n)
    real = edges[:, 0] != edges[:, 1]
    # With few labels, the nearest row of the same class is far off, and would tear a row from home.
    share = (labels >= 0).mean()
    return symmetric(edges[real], label_weight * share * weights[real], n)
