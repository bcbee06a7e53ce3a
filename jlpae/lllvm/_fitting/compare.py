"""Scoring several graphs of the same rows by their ELBO."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from jlpae.lllvm._fitting.loop import EMPlan, check_memory, fit_graph, has_collapsed, make_start
from jlpae.lllvm._fitting.shortcuts import remove_shortcuts
from jlpae.lllvm._fitting.solve import scales_to_try
from jlpae.lllvm._graph import Graph, pieces_of


def score_graphs(plan: EMPlan, graphs: Mapping[str, Graph], own: Graph) -> dict[str, Any]:
    """The columns of a table with a row for each graph.

    Local optima differ by as much as graphs do, so all fits share one start: the layout of `own`
    without its shortcuts. Graphs with other pieces model other numbers, since each
    piece is centred, and so only those with the fewest pieces are comparable.
    """
    for graph in graphs.values():
        check_memory(plan, graph)
    pieces = [pieces_of(graph) for graph in graphs.values()]
    fewest = min(pieces, key=np.max)
    comparable = np.array([np.array_equal(fewest, labels) for labels in pieces])
    if not np.array_equal(fewest, pieces_of(own)):
        own = min(itertools.compress(graphs.values(), comparable), key=lambda graph: graph.nnz)
    start = make_start(plan, remove_shortcuts(plan, own)[0])
    for scaled in scales_to_try(plan):
        fits = (fit_graph(scaled, graph, start, name) for name, graph in graphs.items())
        elbo, gamma, collapsed = zip(
            *((fit.elbo, fit.posterior.gamma, has_collapsed(fit.posterior)) for fit in fits),
            strict=True,
        )
        best = np.where(comparable, elbo, -np.inf).argmax()
        if not collapsed[best]:
            break
    return {
        "elbo": elbo,
        "gamma": gamma,
        "n_edges": [graph.nnz // 2 for graph in graphs.values()],
        "n_pieces": [int(labels.max()) + 1 for labels in pieces],
        "collapsed": collapsed,
        "comparable": comparable,
        "best": np.arange(len(elbo)) == best,
    }
