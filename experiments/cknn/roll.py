"""The Swiss roll: Tables 7-11, and Figures 1 and 3-7. The published figures are in brackets."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.spatial.distance import pdist
from sklearn.neighbors import NearestNeighbors

from experiments import pictures
from experiments.cknn import protocol
from experiments.cknn.published import ROLL
from experiments.records import Record, unpack
from jlpae import datasets

_COMPARED_ROWS = 1024
_UMAP_ROWS = 4096
# Most random starts leave the sheet twisted, and a prior makes it harder to undo.
_WITH_PRIOR = {
    "CkNN": {"topology_bound": 0.002, "n_starts": 10},
    "VR": {"topology_bound": 0.002, "n_starts": 10},
    "SNE": {"topology_bound": 0.04},
}


def settings(model: str) -> Record:
    chosen = {"n_steps": 1000, "batch_size": 256, "delta": 1.3, "delay_objective": False}
    if not protocol.has_prior(model):
        return chosen | {"reconstruction_bound": 0.05}
    graph = model.partition("-")[2]
    return chosen | {"reconstruction_bound": 0.02, "delta": 1.0, **_WITH_PRIOR[graph]}


TRIALS = protocol.trials(
    [*ROLL, protocol.DEFAULT],
    lambda model: settings(model) | ({} if protocol.has_prior(model) else {"n_starts": 3}),
)
TRIALS += [
    {"model": model, "seed": 0, **settings(model), "batch_size": size, "figure": 5}
    for model in ("AE-CkNN", "AE-VR")
    for size in (64, 128, 256, 512)
]
TRIALS += [
    {"model": model, "seed": seed, **settings(model), "figure": 7}
    for model in ("AE-CkNN", "AE-SNE")
    for seed in range(5)
]
FULL = [
    trial | ({"all_rows": True} if trial["model"] == protocol.UMAP else protocol.longer(trial))
    for trial in TRIALS
]
QUICK = protocol.quick("AE-CkNN", "NVP-CkNN")
QUICK += [QUICK[0] | {"figure": figure} for figure in (5, 7)]


def _test(quick: bool) -> datasets.Dataset:
    return datasets.swiss_roll(64 if quick else 2048, random_state=1)


def task(model: str, quick: bool = False, all_rows: bool = False) -> protocol.Task:
    n_rows = 64 if quick else _UMAP_ROWS if model == protocol.UMAP and not all_rows else 2**16
    train, test = datasets.swiss_roll(n_rows, random_state=0), _test(quick)
    geodesics = pdist(test.coordinates[:_COMPARED_ROWS])

    def correlation(z: np.ndarray) -> float:
        return np.corrcoef(geodesics, pdist(z[:_COMPARED_ROWS]))[0, 1]

    return protocol.Task("swiss_roll", train.data, test.data, correlation)


def trial(
    model: str, figure: int = 0, quick: bool = False, all_rows: bool = False, **chosen: Any
) -> Record:
    return protocol.measure(task(model, quick, all_rows), model, **chosen)


def table(results: pd.DataFrame) -> pd.DataFrame:
    return protocol.table(results, ROLL)


def figure_maps(results: pd.DataFrame) -> Figure:
    """Figure 3"""
    return _maps(protocol.in_order(results, ROLL))


def figure_priors(results: pd.DataFrame) -> Figure:
    """Figure 4"""
    return pictures.priors(protocol.in_order(results, ROLL))


def figure_batches(results: pd.DataFrame) -> Figure:
    """Figure 5"""
    runs = results[results["figure"] == 5].sort_values(["model", "batch_size"])
    titles = [
        f"{run.model}, batch {run.batch_size:.0f}\ncorrelation {run.correlation:.2f}"
        for run in runs.itertuples()
    ]
    return _maps(runs, titles, n_columns=4)


def figure_distances(results: pd.DataFrame) -> Figure:
    """Figure 6"""
    runs = protocol.in_order(results, ROLL).dropna(subset="map")
    flat = _test("quick" in results).coordinates
    figure, axes = pictures.panels(list(runs["model"]))
    for ax, packed in zip(axes, runs["map"], strict=True):
        ax.scatter(pdist(flat[:100]), pdist(unpack(packed)[:100]), s=0.5, linewidths=0)
    figure.supxlabel("Distance along the roll")
    figure.supylabel("Distance on the map")
    return figure


def figure_seeds(results: pd.DataFrame) -> Figure:
    """Figure 7"""
    runs = results[results["figure"] == 7].sort_values(["model", "seed"])
    titles = [
        f"{run.model}, seed {run.seed}\nloss {run.last_batches['topology']:.2g}, "
        f"r {run.correlation:.2f}"
        for run in runs.itertuples()
    ]
    return _maps(runs, titles)


def figure_density(results: pd.DataFrame) -> Figure:
    """Figure 1, top: the kNN radius along the roll, in 1,024 points of each kind."""
    run = protocol.in_order(results, ROLL).set_index("model").loc["NVP-CkNN"]
    test, z = _test("quick" in results), unpack(run["map"])
    # The direction on the map in which the roll runs.
    along = np.linalg.lstsq(np.c_[z, np.ones(len(z))], test.coordinates[:, 0])[0]
    clouds = {"Data": test.data, "NVP-CkNN: encodings": z, "Its prior": unpack(run["prior_map"])}
    figure = Figure((9, 2.6), layout="constrained")
    axes = figure.subplots(1, 3, sharex=True, sharey=True)
    for ax, (title, points) in zip(axes, clouds.items(), strict=True):
        points = points[:_COMPARED_ROWS]
        radius = NearestNeighbors(n_neighbors=9).fit(points).kneighbors()[0][:, -1]
        place = test.coordinates[: len(points), 0]
        ax.scatter(place if title == "Data" else points @ along[:2] + along[2], radius, s=2)
        ax.set(title=title, xlabel="Arc length")
        if title == "Data":
            ax.set(xlim=(place.min() - 3, place.max() + 3), ylim=(0, 1.3 * radius.max()))
    axes[0].set_ylabel("Distance to the 9th neighbour")
    return figure


def _maps(runs: pd.DataFrame, titles: list[str] | None = None, n_columns: int = 5) -> Figure:
    arc_length = _test("quick" in runs).coordinates[:, 0]
    return pictures.maps(runs, arc_length, "viridis", titles, n_columns)
