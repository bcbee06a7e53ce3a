"""Choosing a graph by the ELBO: among the user's candidates, or by removing shortcuts.

An edge that closes no short loop crosses a void or joins two layers. The first kind makes the
graph's distances more like a plane's, and the second less. docs/lllvm.md has the steps.
"""

import functools
import itertools
import numbers
import operator
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.spatial.distance import cdist

from jlpae._geometry.edges import edge_lengths, landmark_scaling, length_matrix
from jlpae._support.errors import InputError, check_choice, check_integer, warn
from jlpae.lllvm import _graph as graphs
from jlpae.lllvm._graph import Graph, edges_of, from_edges, pieces_of
from jlpae.lllvm._model import Removed
from jlpae.lllvm._plan import Plan
from jlpae.lllvm._variational import fit_graph, make_start

_MOST_BUNDLES, _LANDMARKS = 32, 64  # each bundle costs a search from each landmark
_MOST_BENDING = 1.6  # the factor by which a harmless bundle may raise the stress
_TRIAL_STEPS = 10  # two fits draw apart in their first steps, and then rise together
_LEAST_GAIN = 5.0  # nats. One shortcut costs about 20, and a harmless edge under 1


def make_graph(plan: Plan, given: Any, k: int) -> Graph:
    """From the name of a kind, or the user's matrix, where a row gets the edges of its copies."""
    n = len(plan.rows)
    if isinstance(given, str):
        check_choice("graph", given, graphs.GRAPHS)
        if k >= n:
            warn(f"n_neighbors={k}, but only {n} rows are distinct: using {n - 1} neighbours.")
        graph = graphs.neighbor_graph(plan.rows, given, int(k))
    else:
        graph = from_edges(plan.inverse[edges_of(graphs.as_graph(given, len(plan.inverse)))], n)
    if not graph.nnz:
        raise InputError("graph has no edges, or joins only equal rows: there is nothing to map.")
    plan.check_memory(graph)
    return graph


def compare_graphs(plan: Plan, given: Any) -> Any:
    """Local optima differ by as much as graphs do, so all fits share one start.

    Each piece is centred, so graphs with other pieces model other numbers.
    """
    import pandas as pd  # slow to load

    if isinstance(given, str) or not isinstance(given, Iterable) or getattr(given, "ndim", 1) == 2:
        given = []
    found: dict[str, tuple[str, Any, Graph]] = {}
    for key, graph in given.items() if isinstance(given, Mapping) else enumerate(given):
        kind, k = _kind_and_size(graph, plan.asked)
        name = str(key) if isinstance(given, Mapping) else f"{kind} {k}" if k else f"graph {key}"
        found[name] = kind, k, make_graph(plan, kind if k else graph, k or 0)
    if not found:
        raise InputError("graphs must be a list of candidates, such as [5, 9, ('cknn', 12)].")
    kinds, sizes, candidates = zip(*found.values(), strict=True)
    names, pieces = pd.Index(found, name="graph"), list(map(pieces_of, candidates))
    own = make_graph(plan, plan.asked.graph, plan.asked.n_neighbors)
    fewest = min(pieces, key=np.max)
    comparable = np.array([np.array_equal(fewest, labels) for labels in pieces])
    if not np.array_equal(fewest, pieces_of(own)):
        own = min(itertools.compress(candidates, comparable), key=lambda graph: graph.nnz)
    start = make_start(plan, remove_shortcuts(plan, own)[0])
    for scaled in plan.but(anneal=False).at_each_scale():
        fits = (fit_graph(scaled, graph, start, name) for name, (*_, graph) in found.items())
        scores = [(fit.elbo_history[-1], fit.model.gamma, fit.model.has_collapsed) for fit in fits]
        elbo, gamma, collapsed = zip(*scores, strict=True)
        best = np.where(comparable, elbo, -np.inf).argmax()
        if not collapsed[best]:
            break
    if not comparable.all():
        warn(
            f"The ELBO of {', '.join(names[~comparable])} cannot be compared with the "
            "others': the rows fall into other pieces. More neighbours would connect them."
        )
    if collapsed[best]:
        warn("The best graph's map collapsed, so the scores say little. Try a smaller data_scale.")
    columns = {
        "kind": kinds,
        "n_neighbors": pd.array(sizes, "Int64"),
        "elbo": elbo,
        "gamma": gamma,
        "n_edges": [graph.nnz // 2 for graph in candidates],
        "n_pieces": [int(labels.max()) + 1 for labels in pieces],
        "collapsed": collapsed,
        "comparable": comparable,
        "best": np.arange(len(elbo)) == best,
    }
    return pd.DataFrame(columns, names)


def _kind_and_size(graph: Any, model: Any) -> tuple[str, int | None]:
    if isinstance(graph, str):
        return graph, model.n_neighbors
    kind, k = model.graph, graph
    if isinstance(graph, tuple | list) and len(graph) == 2 and isinstance(graph[0], str):
        kind, k = graph
    elif not isinstance(graph, numbers.Number):
        return "given", None
    check_integer("A candidate's number of neighbours", k)
    return kind, k


def remove_shortcuts(plan: Plan, graph: Graph) -> tuple[Graph, Removed]:
    """The graph without the bundles that bend it, if a short fit scores clearly higher on that."""
    flat = _flattened(plan.rows, graph, plan.asked.n_components)
    if flat.nnz == graph.nnz:
        return graph, Removed()
    n_steps = min(plan.n_steps or _TRIAL_STEPS, _TRIAL_STEPS)
    trial = plan.but(init="isomap", n_steps=n_steps, anneal=False)
    before, after = (
        fit_graph(trial, candidate, make_start(trial, candidate), name).elbo_history[-1]
        for name, candidate in [("With suspect edges", graph), ("Without them", flat)]
    )
    if after - before < _LEAST_GAIN:  # a real loop, such as a ring's, bends the graph too
        return graph, Removed()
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
        worst = from_edges(left[[detours.argmax()]], len(rows))
        rest = from_edges(left[detours > 0], len(rows))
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
        closing = left[graphs.within_four_hops(trusted, left)]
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
