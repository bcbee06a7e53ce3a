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
from experiments.embed import most
from experiments.pages import formatted
from experiments.records import pack, unpack
from jlpae import metrics

DATA = ["digits", "genomes", "usps", "banking77", "mnist", "coil20", "mocap"]
_CURVES = DATA[-2:]
DRAWN = ["LPAE", "UMAP, new"]
METHODS = ["LPAE", "embed", "UMAP, new", "openTSNE", "PCA"]
METHODS += ["UMAP", "densMAP", "ParametricUMAP", "PaCMAP"]  # for new rows only
TRIALS = [
    {"data": data, "method": method, "seed": seed}
    for data in DATA
    for method in METHODS
    for seed in range(3 if method in METHODS[:2] else 1)
]
QUICK = [
    {"data": "digits", "method": method, "seed": 0, "n_steps": QUICK_STEPS}
    for method in ("LPAE", "embed", "PaCMAP")
]
ON_THE_MAP = {name: (name, ".2f") for name in ("clusters", "gaps", "nearest", "order", "spread")}
_USES = {"accuracy": ("accuracy", ".3f"), **ON_THE_MAP, "drift": ("drift", ".2f")}
_TIMES = {
    "seconds": ("first fit", ".1f"),
    "seconds_again": ("second fit", ".1f"),
    "seconds_map": ("map alone", ".1f"),
}
_NEW_ROWS = SCORES | {"reconstruction": ("error", ".2f")}
_OPENNESS = {f"openness_{gait}": (gait, ".2f") for gait in uses.GAITS}
_DRAWN_ROWS = 8000


def trial(data: str, method: str, seed: int, n_steps: int | None = None) -> dict[str, Any]:
    train, test, labels, test_labels = labelled(data)
    arrays = embed_in_a_process(method, seed, train, test, n_steps)
    if arrays is None:
        return {"skipped": "not installed"}
    results: dict[str, Any] = metrics.evaluate(test, arrays["z"]) if "z" in arrays else {}
    results |= {name: float(arrays[name]) for name in _TIMES if name in arrays and seed == 0}
    if "restored" in arrays:
        error = ((arrays["restored"] - test) ** 2).mean() / test.var(axis=0).mean()
        results["reconstruction"] = float(error)
    if (z := arrays.get("z_train")) is not None:
        if "z_other" in arrays:
            results["drift"], turned = uses.drift(z[most(len(z))], arrays["z_other"])
        if seed == 0 and method in [*DRAWN, "embed"]:
            results["maps"] = pack(turned[:, _drawn(turned.shape[1])], "u1")
        if data == "mocap":
            results |= uses.openness_of_gaits(train, labels, z)
        elif data not in _CURVES:
            results |= scores(train, z, labels)
            if "z" in arrays:
                results["accuracy"] = uses.accuracy(z, labels, arrays["z"], test_labels)
    return results | {"machine": machine()}


def scores(x: np.ndarray, z: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    by_class = {"gaps": uses.gaps(z, labels), "clusters": uses.clusters(z, labels)}
    return uses.truth(x, z) | uses.close_look(x, z) | by_class


def table(results: pd.DataFrame) -> dict[str, pd.DataFrame]:
    medians = _medians(results)
    tables = {
        "The map of the training rows": formatted(medians.dropna(subset="spread"), _USES),
        "New rows among themselves": formatted(medians.dropna(subset="local"), _NEW_ROWS),
        "Openness of the gait loops": formatted(medians, _OPENNESS).dropna(how="all"),
        "Seconds": formatted(medians.drop("PCA", level=1, errors="ignore"), _TIMES),
    }
    return {title: table.dropna(how="all") for title, table in tables.items()}


def headline(results: pd.DataFrame) -> pd.DataFrame:
    """For the README."""
    medians = _medians(results).loc[["usps", "banking77"], [*DRAWN, "openTSNE"], :]
    medians["seconds_again"] = medians["seconds_again"].fillna(medians["seconds_map"])
    shown = ["accuracy", "clusters", "nearest", "order", "spread", "drift", *list(_TIMES)[:2]]
    return formatted(medians, {name: (_USES | _TIMES)[name] for name in shown})


def figures(results: pd.DataFrame) -> dict[str, Figure]:
    maps = results.set_index(["data", "method"])["maps"].dropna()
    names = [name for name in DATA if name in maps.index]
    seeds = [(method, seed) for method in ["embed", *DRAWN] for seed in (0, 1)]
    drawn = {"": _sheet(maps, names, seeds)}
    if len(names) == len(DATA):
        lines = [(method, 0) for method in DRAWN]
        drawn["headline"] = _sheet(maps, ["mnist", "banking77", "mocap"], lines)
    return drawn


def _drawn(n: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(n)[:_DRAWN_ROWS]


def _medians(results: pd.DataFrame) -> pd.DataFrame:
    medians = results.groupby(["data", "method"]).median(numeric_only=True)
    order = pd.MultiIndex.from_product([DATA, METHODS])
    return medians.loc[[pair for pair in order if pair in medians.index]]


def _sheet(maps: pd.Series, names: list[str], lines: list[tuple[str, int]]) -> Figure:
    """A line of panels for each method and seed. The second seed is turned onto the first."""
    size = min(3.6, 16 / len(names))
    drawing = Figure((size * len(names), size * len(lines)), layout="constrained")
    grid = drawing.subplots(len(lines), len(names), squeeze=False)
    for axes, (method, seed) in zip(grid, lines, strict=True):
        for ax, data in zip(axes, names, strict=True):
            ax.set(xticks=[], yticks=[], title=data if ax in grid[0] else "")
            if (data, method) in maps.index:
                labels, z = labelled(data).train_labels, unpack(maps[data, method])[seed]
                codes = np.unique(labels[most(len(labels))], return_inverse=True)[1]
                palette, n = ("tab20", 20) if codes.max() > 9 else ("tab10", 10)
                colours = {
                    "c": codes[_drawn(len(codes))] % n,
                    "cmap": palette,
                    "vmin": 0,
                    "vmax": n,
                }
                ax.scatter(*z.T, s=0.7 * size, linewidths=0, **colours)
                ax.set_aspect("equal", "datalim")
        has_seeds = any(seed for _, seed in lines)
        axes[0].set_ylabel(f"{method}, seed {seed}" if has_seeds else method, fontsize="large")
    return drawing
