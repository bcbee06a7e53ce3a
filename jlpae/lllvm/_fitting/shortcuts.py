"""Learning the graph: topology proposes edges that may be shortcuts, and the ELBO decides.

On a sheet, the ends of an edge are also joined by a short path of other edges. So the shortest
edges are trusted, and then every edge that closes a short loop with trusted ones. What is left
crosses a void or joins two layers. Edges that vouch for each other are tested as one bundle,
because removing one of them would leave the layers joined.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from jlpae._geometry.edges import edge_lengths, length_matrix
from jlpae.lllvm._fitting.graphs import within_four_hops
from jlpae.lllvm._fitting.loop import EMPlan, GraphFit, fit_graph, make_start
from jlpae.lllvm._graph import Graph, edges_of, from_edges

MAX_BUNDLES = 12  # each costs a fit


class Removed(NamedTuple):
    edges: np.ndarray  # (m, 2)
    gains: np.ndarray  # (m,): the rise in the ELBO without each edge's bundle


NOTHING_REMOVED = Removed(np.empty((0, 2), np.intp), np.empty(0))


def learn_graph(plan: EMPlan, graph: Graph) -> tuple[GraphFit, Removed]:
    """Fit without any suspect, then put back each bundle that does not lower the ELBO."""
    bundles = suspect_bundles(plan.rows, graph)
    cleaned = without(graph, bundles)
    start = make_start(plan, cleaned)
    best, removed = fit_graph(plan, cleaned, start), NOTHING_REMOVED
    for number, bundle in enumerate(reversed(bundles), 1):
        enlarged = best.graph + from_edges(bundle, len(plan.rows))
        trial = fit_graph(plan, enlarged, start, f"suspect {number} of {len(bundles)}")
        if trial.elbo >= best.elbo:
            best = trial
        else:
            gains = np.full(len(bundle), best.elbo - trial.elbo)
            removed = Removed(np.vstack([bundle, removed.edges]), np.r_[gains, removed.gains])
    return best, removed


def suspect_bundles(rows: np.ndarray, graph: Graph) -> list[np.ndarray]:
    """Bundles of edges, the one that saves the longest way first. They never split the graph."""
    n, edges = len(rows), edges_of(graph)
    trusted = _close_loops(edges, _shortest_edges(rows, edges), n)
    detours = np.zeros(len(edges))
    detours[~trusted] = _hops(from_edges(edges[trusted], n), edges[~trusted])
    bundles: list[np.ndarray] = []
    while detours.any() and len(bundles) < MAX_BUNDLES:
        with_worst = trusted | (np.arange(len(edges)) == detours.argmax())
        bundle = _close_loops(edges, with_worst, n) & (detours > 0)
        bundles.append(edges[bundle])
        detours[bundle] = 0
    return bundles


def without(graph: Graph, bundles: list[np.ndarray]) -> Graph:
    return graph - from_edges(np.vstack(bundles), graph.shape[0]) if bundles else graph


def _shortest_edges(rows: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """A minimum spanning forest, and the half of the edges that are short for their region."""
    n, lengths = len(rows), edge_lengths(rows, edges)
    forest = csgraph.minimum_spanning_tree(length_matrix(edges, lengths, n))
    in_forest = sparse.csr_array(forest + forest.T)[edges[:, 0], edges[:, 1]] > 0
    ends = edges.ravel()
    usual = np.bincount(ends, np.repeat(lengths, 2))[edges] / np.bincount(ends)[edges]
    relative = lengths / np.maximum(usual.min(axis=1), 1e-100)
    return in_forest | (relative < np.median(relative))


def _close_loops(edges: np.ndarray, trusted: np.ndarray, n: int) -> np.ndarray:
    """Trust every edge whose ends are within four trusted hops, until there is no more."""
    trusted, before = trusted.copy(), -1
    while before < trusted.sum() < len(edges):
        before = trusted.sum()
        trusted[~trusted] = within_four_hops(from_edges(edges[trusted], n), *edges[~trusted].T)
    return trusted


def _hops(graph: Graph, pairs: np.ndarray) -> list[float]:
    return [csgraph.dijkstra(graph, unweighted=True, indices=i)[j] for i, j in pairs]
