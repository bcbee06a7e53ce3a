"""Scoring several graphs of the same rows by their ELBO."""

import itertools
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jlpae._support.errors import InputError, check_integer, warn
from jlpae.lllvm._fitting.data import DistinctRows, make_graph
from jlpae.lllvm._fitting.loop import fit_graph
from jlpae.lllvm._fitting.plan import Plan
from jlpae.lllvm._fitting.shortcuts import remove_shortcuts
from jlpae.lllvm._fitting.start import make_start
from jlpae.lllvm._graph import Graph, pieces_of


def compare_graphs(model: Any, plan: Plan, data: DistinctRows, candidates: Any) -> pd.DataFrame:
    """Local optima differ by as much as graphs do, so all fits share one start.

    Each piece is centred, so graphs with other pieces model other numbers.
    """
    table, graphs = _read(model, data, candidates)
    for graph in graphs:
        plan.check_memory(graph)
    own, pieces = make_graph(model.graph, data, model.n_neighbors), list(map(pieces_of, graphs))
    fewest = min(pieces, key=np.max)
    comparable = np.array([np.array_equal(fewest, labels) for labels in pieces])
    if not np.array_equal(fewest, pieces_of(own)):
        own = min(itertools.compress(graphs, comparable), key=lambda graph: graph.nnz)
    start = make_start(plan, remove_shortcuts(plan, own)[0])
    for scaled in plan._replace(anneal=False).at_each_scale():
        fits = (fit_graph(scaled, g, start, n) for n, g in zip(table.index, graphs, strict=True))
        scores = [(fit.history[-1], fit.posterior.gamma, fit.has_collapsed) for fit in fits]
        elbo, gamma, collapsed = zip(*scores, strict=True)
        best = np.where(comparable, elbo, -np.inf).argmax()
        if not collapsed[best]:
            break
    if not comparable.all():
        warn(
            f"The ELBO of {', '.join(table.index[~comparable])} cannot be compared with the "
            "others': the rows fall into other pieces. More neighbours would connect them."
        )
    if collapsed[best]:
        warn(
            "The best graph's map collapsed to zero, so the scores say little about the layout. "
            "Try a smaller data_scale in jlpae.lllvm.Settings."
        )
    return table.assign(
        elbo=elbo,
        gamma=gamma,
        n_edges=[graph.nnz // 2 for graph in graphs],
        n_pieces=[int(labels.max()) + 1 for labels in pieces],
        collapsed=collapsed,
        comparable=comparable,
        best=np.arange(len(elbo)) == best,
    )


def _read(model: Any, data: DistinctRows, given: Any) -> tuple[pd.DataFrame, tuple[Graph, ...]]:
    """The table's first columns, and the graphs."""
    if isinstance(given, str) or not isinstance(given, Iterable) or getattr(given, "ndim", 1) == 2:
        raise InputError("graphs must be a list of candidates, such as [5, 9, ('cknn', 12)].")
    found: dict[str, tuple[str, Any, Graph]] = {}
    for key, graph in given.items() if isinstance(given, Mapping) else enumerate(given):
        kind, k = _kind_and_size(graph, model)
        name = str(key) if isinstance(given, Mapping) else f"{kind} {k}" if k else f"graph {key}"
        found[name] = kind, k, make_graph(kind if k else graph, data, k or 0)
    if not found:
        raise InputError("graphs is empty: give at least one candidate.")
    kinds, sizes, graphs = zip(*found.values(), strict=True)
    columns = {"kind": kinds, "n_neighbors": pd.array(sizes, "Int64")}
    return pd.DataFrame(columns, pd.Index(found, name="graph")), graphs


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
