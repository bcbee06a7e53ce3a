"""jlpae beside its peers, on the same splits, each in a process of its own. Medians of the seeds.

JLPAE_PEERS_PYTHON may name the Python of another environment that has the peers. Use an idle
machine, and let UMAP fill its cache of compiled code first.
"""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from experiments import uses
from experiments.common import QUICK_STEPS, SCORES, embed_in_a_process, labelled, machine
from experiments.pages import formatted
from experiments.records import pack, unpack
from jlpae import metrics

DATA = ["digits", "usps", "mnist", "banking77", "coil20", "mocap"]
COMPARED = ["jlpae", "UMAP", "UMAP, new"]
OTHERS = ["PCA", "densMAP", "ParametricUMAP", "openTSNE", "PaCMAP"]
TRIALS = [
    {"data": data, "method": method, "seed": seed}
    for data in DATA
    for method in [*COMPARED, *OTHERS]
    for seed in range(3 if method == "jlpae" else 1)
]
QUICK = [
    {"data": "digits", "method": method, "seed": 0, "n_steps": QUICK_STEPS}
    for method in ("jlpae", "PCA", "PaCMAP")
]
_USES = {
    "accuracy": ("accuracy", ".3f"),
    "clusters": ("clusters", ".2f"),
    "close_up": ("close-up", ".2f"),
    "spread": ("spread", ".2f"),
}
_TIMES = {"seconds": ("first fit, s", ".1f"), "seconds_again": ("second fit, s", ".1f")}
_NEW_ROWS = SCORES | {"global": ("global", ".2f"), "reconstruction": ("error", ".2f")}
_OPENNESS = {f"openness_{gait}": (gait, ".2f") for gait in uses.GAITS}


def trial(data: str, method: str, seed: int, n_steps: int | None = None) -> dict[str, Any]:
    train, test, labels, test_labels = labelled(data)
    arrays = embed_in_a_process(method, seed, train, test, n_steps)
    if arrays is None:
        return {"skipped": "not installed"}
    results: dict[str, Any] = metrics.evaluate(test, arrays["z"])
    results |= {name: float(arrays[name]) for name in _TIMES if name in arrays and seed == 0}
    if "restored" in arrays:
        error = ((arrays["restored"] - test) ** 2).mean() / test.var(axis=0).mean()
        results["reconstruction"] = float(error)
    if (z := arrays.get("z_train")) is not None:
        results |= uses.close_look(train, z) | ({"map": pack(z)} if seed == 0 else {})
        if data == "mocap":
            results |= uses.openness_of_gaits(train, labels, z)
        elif data != "coil20":
            results["accuracy"] = uses.accuracy(z, labels, arrays["z"], test_labels)
            results["clusters"] = uses.clusters(z, labels)
    return results | {"machine": machine()}


def table(results: pd.DataFrame) -> dict[str, pd.DataFrame]:
    medians = _medians(results)
    tables = {
        "What people do with a map": formatted(medians.dropna(subset="spread"), _USES | _TIMES),
        "New rows among themselves": formatted(medians, _NEW_ROWS),
    }
    if "openness_walking" in medians:
        tables["Openness of the gait loops"] = formatted(
            medians.dropna(subset=list(_OPENNESS)), _OPENNESS
        )
    return tables


def headline(results: pd.DataFrame) -> pd.DataFrame:
    """For the README."""
    medians = _medians(results).dropna(subset="accuracy").drop("UMAP, new", level="method")
    shown = ["accuracy", "clusters", "trustworthiness", "local", "density", *_TIMES]
    return formatted(medians, {name: (_USES | _NEW_ROWS | _TIMES)[name] for name in shown})


def figures(results: pd.DataFrame) -> dict[str, Figure]:
    maps = results.set_index(["data", "method"])["map"].dropna()
    names = [name for name in DATA if name in maps.index]
    drawn = {"": _sheet(maps, names, COMPARED)}
    if len(names) == len(DATA):
        drawn["headline"] = _sheet(maps, ["mnist", "banking77", "mocap"], COMPARED[:2])
    return drawn


def _medians(results: pd.DataFrame) -> pd.DataFrame:
    medians = results.groupby(["data", "method"]).median(numeric_only=True).dropna(subset="local")
    order = pd.MultiIndex.from_product([DATA, [*COMPARED, *OTHERS]])
    return medians.loc[[pair for pair in order if pair in medians.index]]


def _sheet(maps: pd.Series, names: list[str], methods: list[str]) -> Figure:
    """All training rows, with a line of panels for each method."""
    methods = [method for method in methods if (names[0], method) in maps.index]
    size = min(3.6, 15 / len(names))
    drawing = Figure((size * len(names), size * len(methods)), layout="constrained")
    for axes, method in zip(
        drawing.subplots(len(methods), len(names), squeeze=False), methods, strict=True
    ):
        for ax, data in zip(axes, names, strict=True):
            z, codes = (
                unpack(maps[data, method]),
                np.unique(labelled(data).train_labels, return_inverse=True)[1],
            )
            colours = (
                {"cmap": "tab20", "vmax": 20} if codes.max() > 9 else {"cmap": "tab10", "vmax": 10}
            )
            ax.scatter(*z.T, c=codes % 20, s=min(4, 9000 / len(z)), linewidths=0, vmin=0, **colours)
            ax.set(xticks=[], yticks=[], title=data if method == methods[0] else "")
            ax.set_aspect("equal", "datalim")
        axes[0].set_ylabel(method, fontsize="large")
    return drawing
