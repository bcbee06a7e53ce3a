"""Removing shortcuts: topology proposes edges, flatness sifts them, and the ELBO decides.

An edge that closes no short loop crosses a void or joins two layers. The first kind makes the
graph's distances more like a plane's, and the second less. docs/lllvm.md has the steps.
"""

import functools
import operator
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.spatial.distance import cdist

from jlpae._geometry.edges import edge_lengths, length_matrix
from jlpae._geometry.scaling import landmark_scaling
from jlpae.lllvm._fitting.loop import fit_graph
from jlpae.lllvm._fitting.plan import Plan
from jlpae.lllvm._fitting.start import make_start
from jlpae.lllvm._graph import Graph, edges_of, from_edges, pieces_of, within_four_hops

_MOST_BUNDLES, _LANDMARKS = 32, 64  # each bundle costs a search from each landmark
_MOST_BENDING = 1.6  # the factor by which a harmless bundle may raise the stress
_TRIAL_STEPS = 10  # two fits draw apart in their first steps, and then rise together
_LEAST_GAIN = 5.0  # nats. One shortcut costs about 20, and a harmless edge under 1


class Removed(NamedTuple):
    edges: np.ndarray  # (m, 2)
    gains: np.ndarray  # (m,): the rise in the ELBO without each edge and those tested with it


NOTHING_REMOVED = Removed(np.empty((0, 2), np.intp), np.empty(0))


def remove_shortcuts(plan: Plan, graph: Graph) -> tuple[Graph, Removed]:
    """The graph without the bundles that bend it, if a short fit scores clearly higher on that."""
    flat = _flattened(plan.rows, graph, plan.n_components)
    if flat.nnz == graph.nnz:
        return graph, NOTHING_REMOVED
    n_steps = min(plan.n_steps or _TRIAL_STEPS, _TRIAL_STEPS)
    trial = plan._replace(init="isomap", n_steps=n_steps, anneal=False)
    before, after = (
        fit_graph(trial, candidate, make_start(trial, candidate), name).history[-1]
        for name, candidate in [("With suspect edges", graph), ("Without them", flat)]
    )
    if after - before < _LEAST_GAIN:  # a real loop, such as a ring's, bends the graph too
        return graph, NOTHING_REMOVED
    edges = edges_of(graph - flat)
    return flat, Removed(edges, np.full(len(edges), after - before))


def _flattened(rows: np.ndarray, graph: Graph, d: int) -> Graph:
    """Take all bundles out, and put back each that does not bend its piece."""
    bundles, pieces = _suspect_bundles(rows, graph), pieces_of(graph)
    flat = functools.reduce(operator.sub, bundles, graph)
    homes = [pieces[bundle.indices[0]] for bundle in bundles]
    for piece in set(homes):
        stress_of = functools.partial(_stress, rows, np.flatnonzero(pieces == piece), d)
        own = [bundle for bundle, home in zip(bundles, homes, strict=True) if home == piece]
        stress = stress_of(flat)
        # Tears are closed first, since beside one of those a shortcut looks harmless.
        for number in np.argsort([stress_of(flat + bundle) for bundle in own]):
            if (with_it := stress_of(flat + own[number])) <= _MOST_BENDING * stress:
                flat, stress = flat + own[number], with_it
    return flat


def _stress(rows: np.ndarray, members: np.ndarray, d: int, graph: Graph) -> float:
    """How badly `d` dimensions keep the shortest paths between some of the `members`."""
    edges, landmarks = edges_of(graph), np.random.default_rng(0).permutation(members)[:_LANDMARKS]
    lengths = length_matrix(edges, edge_lengths(rows, edges), len(rows))
    paths = csgraph.dijkstra(lengths, directed=False, indices=landmarks)[:, landmarks]
    points = landmark_scaling(paths, np.arange(len(paths)), d)
    return float(np.linalg.norm(cdist(points, points) - paths) / np.linalg.norm(paths))


def _suspect_bundles(rows: np.ndarray, graph: Graph) -> list[Graph]:
    """Edges that vouch for each other go together, or the layers would stay joined."""
    trusted = _trusted(rows, graph)
    left = edges_of(graph - trusted)
    detours = np.array([csgraph.dijkstra(trusted, unweighted=True, indices=i)[j] for i, j in left])
    bundles: list[Graph] = []
    while detours.any() and len(bundles) < _MOST_BUNDLES:
        worst, rest = (
            from_edges(e, len(rows)) for e in (left[[detours.argmax()]], left[detours > 0])
        )
        bundles.append(_close_loops(trusted + rest, trusted + worst) - trusted)
        detours[bundles[-1][left[:, 0], left[:, 1]] > 0] = 0
    return bundles


def _trusted(rows: np.ndarray, graph: Graph) -> Graph:
    """The graph without its suspects, which has the same pieces.

    Long shortcuts come in bundles, whose ends share neighbours, so they go first, by length. Noise
    also makes short ones, and the ends of those then have few neighbours in common.
    """
    for power in (0, 1):
        edges, near = edges_of(graph), graph + sparse.eye_array(len(rows), format="csr")
        shared = (near[edges[:, 0]] * near[edges[:, 1]]).sum(axis=1)
        cosines = shared / np.sqrt(near.sum(axis=1)[edges].prod(axis=1))
        costs = edge_lengths(rows, edges) * np.sqrt(1 - cosines) ** power
        graph = _close_loops(graph, _cheapest(edges, costs, len(rows)))
    return graph


def _close_loops(graph: Graph, trusted: Graph) -> Graph:
    """Trust every edge whose ends are within four trusted hops, until there is no more."""
    while len(left := edges_of(graph - trusted)):
        closing = left[within_four_hops(trusted, left)]
        if not len(closing):
            break
        trusted = trusted + from_edges(closing, graph.shape[0])
    return trusted


def _cheapest(edges: np.ndarray, costs: np.ndarray, n: int) -> Graph:
    """A minimum spanning forest, and the half of the edges that are cheap for their region."""
    forest = csgraph.minimum_spanning_tree(length_matrix(edges, costs, n))
    in_forest = sparse.csr_array(forest + forest.T)[edges[:, 0], edges[:, 1]] > 0
    ends = edges.ravel()
    usual = np.bincount(ends, np.repeat(costs, 2))[edges] / np.bincount(ends)[edges]
    relative = costs / np.maximum(usual.min(axis=1), 1e-100)
    return from_edges(edges[in_forest | (relative < np.median(relative))], n)
