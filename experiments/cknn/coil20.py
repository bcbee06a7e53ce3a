"""COIL-20: Table 5, and Figures 10-12. The published figures are in brackets.

The correlation is that of the distances, in the data and on the map, between each view of an
object and the next one, 5° further on.
"""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from experiments import pictures
from experiments.cknn import protocol
from experiments.cknn.published import COIL20
from experiments.records import Record
from jlpae import datasets

_TOPOLOGY_BOUNDS = {"CkNN": 0.22, "VR": 0.45}


def settings(model: str) -> Record:
    chosen = {"n_steps": 2000, "batch_size": 256, "delta": 0.8}
    chosen |= {"kernel_length": 0.1} if model.endswith("SNE") else {}
    if not protocol.has_prior(model):
        return chosen | {"reconstruction_bound": 0.3, "delay_objective": False}
    bound = _TOPOLOGY_BOUNDS[model.partition("-")[2]]
    return chosen | {"reconstruction_bound": 0.35, "topology_bound": bound}


TRIALS = protocol.trials([*COIL20, protocol.DEFAULT], settings)
FULL = [trial | protocol.longer(trial, batch_size=1440) for trial in TRIALS]
QUICK = protocol.quick("VHP-VR")


def _views(quick: bool) -> datasets.Dataset:
    if not quick:
        return datasets.coil20()
    images = np.random.default_rng(0).random((40, 8, 8, 1), np.float32)
    return datasets.Dataset(images, np.arange(40) // 10, 36.0 * (np.arange(40) % 10)[:, None])


def next_views(objects: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """For each image, the one that the camera took next; after the last comes the first."""
    following = np.empty(len(objects), int)
    for name in np.unique(objects):
        ring = np.flatnonzero(objects == name)
        ring = ring[np.argsort(angles[ring])]
        following[ring] = np.roll(ring, -1)
    return following


def task(model: str, quick: bool = False) -> protocol.Task:
    views = _views(quick)
    following = next_views(views.labels, views.coordinates[:, 0])

    def steps(rows: np.ndarray) -> np.ndarray:
        return np.linalg.norm((rows[following] - rows).reshape(len(rows), -1), axis=1)

    def correlation(z: np.ndarray) -> float:
        return np.corrcoef(steps(views.data), steps(z))[0, 1]

    return protocol.Task("coil20", views.data, views.data, correlation)


def trial(model: str, quick: bool = False, **chosen: Any) -> Record:
    return protocol.measure(task(model, quick), model, **chosen)


def table(results: pd.DataFrame) -> pd.DataFrame:
    return protocol.table(results, COIL20)


def figure_maps(results: pd.DataFrame) -> Figure:
    """Figure 10"""
    objects = _views("quick" in results).labels
    return pictures.maps(protocol.in_order(results, COIL20), objects, "tab20", n_columns=4)


def figure_priors(results: pd.DataFrame) -> Figure:
    """Figure 11"""
    return pictures.priors(protocol.in_order(results, COIL20))


def figure_restored(results: pd.DataFrame) -> Figure:
    """Figure 12"""
    runs = protocol.in_order(results, COIL20)
    return pictures.images(runs, "restored", _views("quick" in results).data)
