"""Bridges and components of the graphs, over 100 random batches: Figures 1, 15 and 16.

A bridge joins the two boxes, or two points whose distance along the roll is more than twice that
through space. UMAP counts a point among its own neighbours, so its k = 4 has the edges of 3-NN.
"""

import functools
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from scipy.sparse.csgraph import connected_components, shortest_path
from scipy.spatial.distance import cdist

import jlpae
from experiments.records import Record

_GRAPHS = {
    "CkNN": lambda k: functools.partial(jlpae.cknn_graph, n_neighbors=k, delta=0.9),
    "kNN": lambda k: functools.partial(jlpae.knn_graph, n_neighbors=k),
    "UMAP": lambda k: functools.partial(jlpae.knn_graph, n_neighbors=k - 1),
    "VR": lambda k: jlpae.spanning_tree_graph,
}
TRIALS = [
    {"data": data, "n": n, "graph": graph, "k": k, "n_batches": 100}
    for data, n, cknn_k in [("boxes", 320, 10), ("roll", 256, 9), ("long roll", 256, 9)]
    for graph, k in [("CkNN", cknn_k), ("kNN", 4), ("UMAP", 4), ("VR", 0)]
]
QUICK = [trial | {"n": 40, "n_batches": 2} for trial in TRIALS]


def _batch(data: str, n: int, graph: str, k: int, seed: int) -> tuple[Any, np.ndarray, np.ndarray]:
    """The points, the graph, and which of its edges are bridges."""
    if data == "boxes":
        batch = jlpae.datasets.two_boxes(n, random_state=seed)
        apart = batch.labels[:, None] != batch.labels
    else:
        batch = jlpae.datasets.swiss_roll(n, long=data == "long roll", random_state=seed)
        apart = cdist(batch.coordinates, batch.coordinates) > 2 * cdist(batch.data, batch.data)
    edges = np.asarray(_GRAPHS[graph](k)(jlpae.pairwise_distances(batch.data)))
    edges = np.triu(edges | edges.T)
    return batch, edges, edges & apart


def trial(data: str, n: int, graph: str, k: int, n_batches: int) -> Record:
    found: Record = {"components": [], "bridges": []}
    for seed in range(n_batches):
        _, edges, bridges = _batch(data, n, graph, k, seed)
        found["components"].append(int(connected_components(edges, directed=False)[0]))
        found["bridges"].append(int(bridges.sum()))
    return found


def table(results: pd.DataFrame) -> pd.DataFrame:
    runs = results.set_index(["data", "graph"])
    columns = {
        "mean components": runs["components"].map(np.mean),
        "mean bridges": runs["bridges"].map(np.mean),
        "batches with a bridge": runs["bridges"].map(
            lambda row: f"{np.mean(np.array(row) > 0):.0%}"
        ),
    }
    return pd.DataFrame(columns)


def figure_edges(results: pd.DataFrame) -> Figure:
    """Figures 1 (bottom) and 15: the first batch's graphs, with the bridges in red."""
    figure = Figure((10, 5), layout="constrained")
    axes = figure.subplots(3, 4, height_ratios=[1, 0.6, 2]).flat
    for ax, run in zip(axes, results.itertuples(), strict=True):
        batch, edges, bridges = _batch(run.data, run.n, run.graph, run.k, 0)
        # The long roll is seen along its axis, where its bridges show, and the paper's lies flat.
        points = batch.data[:, [0, 2]] if run.data == "long roll" else batch.coordinates
        for chosen, colour in [(edges, "0.5"), (bridges, "tab:red")]:
            ax.add_collection(LineCollection(points[np.argwhere(chosen)], colors=colour, lw=0.7))
        ax.scatter(*points.T, s=3, linewidths=0, zorder=3)
        ax.set(xticks=[], yticks=[], aspect="equal", title=f"{run.graph}, {run.data}")
    return figure


def figure_paths(results: pd.DataFrame) -> Figure:
    """Figure 1, top right: a bridge makes paths through the graph shorter than the true ones."""
    figure = Figure((10, 5), layout="constrained")
    axes = figure.subplots(2, 4, sharex="row", sharey="row").flat
    for ax, run in zip(axes, results[results["data"] != "boxes"].itertuples(), strict=True):
        batch, edges, _ = _batch(run.data, run.n, run.graph, run.k, 0)
        paths = shortest_path(edges * cdist(batch.data, batch.data), directed=False)
        true = cdist(batch.coordinates, batch.coordinates)
        ax.scatter(true[::4], paths[::4], s=0.3, linewidths=0)
        ax.axline((0, 0), slope=1, color="black", lw=0.5)
        ax.set_title(f"{run.graph}, {run.data}")
    figure.supxlabel("Distance along the roll")
    figure.supylabel("Shortest path in the graph, where there is one")
    return figure


def figure_components(results: pd.DataFrame) -> Figure:
    """Figure 16"""
    figure = Figure((10, 2.6), layout="constrained")
    for ax, (data, runs) in zip(
        figure.subplots(1, 3), results.groupby("data", sort=False), strict=True
    ):
        ax.boxplot(list(runs["components"]), tick_labels=list(runs["graph"]))
        ax.set(title=data, ylabel="Components")
    return figure
