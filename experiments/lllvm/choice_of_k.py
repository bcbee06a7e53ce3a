"""The ELBO of a Swiss roll's kNN and CkNN graphs, from a shared start (published: one peak)."""

import warnings
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

import jlpae
from experiments.lllvm.sheet import draw_roll

GRAPHS = [["knn", k] for k in (5, 7, 9, 12, 16)] + [["cknn", k] for k in (9, 12, 16, 24)]
TRIALS = [{"seed": seed, "n": 400, "graphs": GRAPHS, "n_steps": "auto"} for seed in range(3)]
QUICK = [{"seed": 0, "n": 150, "graphs": GRAPHS[1:3], "n_steps": 3}]


def trial(seed: int, n: int, graphs: list[Any], n_steps: int | str) -> dict[str, Any]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*cannot be compared")  # the table marks those
        scores = jlpae.LLLVM(n_steps=n_steps).compare_graphs(draw_roll(n, seed).data, graphs)
    return {"scores": scores.to_dict("list")}


def table(results: pd.DataFrame) -> pd.DataFrame:
    def elbo(scores: dict[str, Any]) -> pd.Series:
        frame = pd.DataFrame(scores).set_index(["kind", "n_neighbors"])
        return frame["elbo"].where(frame["comparable"]).round()

    return pd.DataFrame({f"seed {row.seed}": elbo(row.scores) for row in results.itertuples()})


def figure(results: pd.DataFrame) -> Figure:
    picture = Figure((6, 3.6), layout="constrained")
    jlpae.plot.graph_scores(results["scores"][0], ax=picture.subplots())
    return picture
