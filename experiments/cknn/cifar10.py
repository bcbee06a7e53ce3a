"""CIFAR-10: Tables 12 and 13, and Figures 13 and 14. The published figures are in brackets."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from experiments import pictures
from experiments.cknn import protocol
from experiments.cknn.published import CIFAR10
from experiments.records import Record
from jlpae import datasets

# Twice the final training loss of the model with the same graph and no prior, to one digit.
_TOPOLOGY_BOUNDS = {"CkNN": 0.004, "VR": 0.005}


def settings(model: str) -> Record:
    chosen = {"n_steps": 1000, "batch_size": 64, "n_draws": 1}
    chosen |= {"reconstruction_bound": 0.25, "delay_objective": False}
    graph = model.partition("-")[2]
    chosen |= {"kernel_length": 0.1} if graph == "SNE" else {}
    has_both = protocol.has_prior(model) and graph
    return chosen | ({"topology_bound": _TOPOLOGY_BOUNDS[graph]} if has_both else {})


TRIALS = protocol.trials([*CIFAR10, protocol.DEFAULT], settings)
FULL = [trial | protocol.longer(trial, batch_size=512) | {"all_rows": True} for trial in TRIALS]
QUICK = [trial | {"n_steps": 2} for trial in protocol.quick("VAE-CkNN")]


def _split(quick: bool, all_rows: bool) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    if quick:
        images = rng.random((100, 8, 8, 3), np.float32)
    else:
        parts = ["train", "test"] if all_rows else ["test"]
        images = np.concatenate([datasets.cifar10(split=part).data for part in parts])
    return np.split(rng.permutation(images), [int(0.8 * len(images))])


def task(model: str, quick: bool = False, all_rows: bool = False) -> protocol.Task:
    return protocol.Task(
        "cifar10", *_split(quick, all_rows), n_components=128, scored_together=1000
    )


def trial(model: str, quick: bool = False, all_rows: bool = False, **chosen: Any) -> Record:
    return protocol.measure(task(model, quick, all_rows), model, **chosen)


def table(results: pd.DataFrame) -> pd.DataFrame:
    return protocol.table(results, CIFAR10)


def figure_restored(results: pd.DataFrame) -> Figure:
    """Figure 13"""
    test = _split("quick" in results, "all_rows" in results)[1]
    return pictures.images(protocol.in_order(results, CIFAR10), "restored", test)


def figure_samples(results: pd.DataFrame) -> Figure:
    """Figure 14"""
    return pictures.images(protocol.in_order(results, CIFAR10), "samples")
