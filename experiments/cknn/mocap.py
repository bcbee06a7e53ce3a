"""Motion capture: Tables 1-4, and Figures 8 and 9. The published figures are in brackets."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from experiments import pictures, uses
from experiments.cknn import protocol
from experiments.cknn.published import MOCAP
from experiments.records import Record, unpack
from jlpae import datasets

_NOISE = 0.03
# The paper does not say how often its noise is drawn. Each frame gets this many draws.
COPIES = 8
_TOPOLOGY_BOUNDS = {"CkNN": 0.2, "VR": 0.45, "SNE": 0.08}


def settings(model: str) -> Record:
    chosen = {"batch_size": 512, "n_starts": 3}
    chosen |= {"kernel_length": 0.1} if model.endswith("SNE") else {}
    if not protocol.has_prior(model):
        plain = {"reconstruction_bound": 0.07, "delta": 0.9, "delay_objective": False}
        return chosen | {"n_steps": 6000, **plain}
    bound = _TOPOLOGY_BOUNDS[model.partition("-")[2]]
    return chosen | {"n_steps": 1500, "reconstruction_bound": 0.15, "topology_bound": bound}


TRIALS = protocol.trials([*MOCAP, protocol.DEFAULT], settings)
FULL = [trial | protocol.longer(trial) for trial in TRIALS]
QUICK = protocol.quick("AE-VR", "VAMP-SNE")


def _split(quick: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Training frames, test frames, and the movement that each test frame shows."""
    rng = np.random.default_rng(0)
    frames = datasets.Dataset(rng.random((160, 50)), np.zeros(160)) if quick else datasets.mocap()
    train, test = np.split(rng.permutation(len(frames.data)), [int(0.8 * len(frames.data))])
    return frames.data[train], frames.data[test], frames.labels[test]


def task(model: str, quick: bool = False) -> protocol.Task:
    train, test, _ = _split(quick)
    # These two build their graph on all rows, where a frame's copies would be its neighbours.
    copies = 1 if model in (protocol.DEFAULT, protocol.UMAP) else COPIES
    noisy = np.random.default_rng(1).normal(np.tile(train, (copies, 1)), _NOISE)
    return protocol.Task("mocap", noisy.astype(np.float32), test)


def trial(model: str, quick: bool = False, **chosen: Any) -> Record:
    results = protocol.measure(task(model, quick), model, **chosen)
    return results if quick or "map" not in results else results | openness(results["map"])


def openness(packed: Record) -> Record:
    """Of each gait's loop, on the map of the test frames."""
    _, test, movements = _split(False)
    return uses.openness_of_gaits(test, movements, unpack(packed))


def table(results: pd.DataFrame) -> pd.DataFrame:
    lines = protocol.table(results, MOCAP)
    rows = protocol.in_order(results, MOCAP)
    for gait in uses.GAITS:
        if f"openness_{gait}" in rows:
            lines[f"openness, {gait}"] = rows[f"openness_{gait}"].map("{:.2f}".format).to_numpy()
    return lines


def figure_maps(results: pd.DataFrame) -> Figure:
    """Figure 9"""
    movements, codes = np.unique(_split("quick" in results)[2], return_inverse=True)
    figure = pictures.maps(protocol.in_order(results, MOCAP), codes, "Dark2")
    handles = figure.axes[0].collections[0].legend_elements()[0]
    figure.legend(handles, movements, loc="lower right", frameon=False)
    return figure


def figure_priors(results: pd.DataFrame) -> Figure:
    """Figure 8"""
    return pictures.priors(protocol.in_order(results, MOCAP))
