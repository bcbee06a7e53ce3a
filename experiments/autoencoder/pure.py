"""`jlpae.embed` beside UMAP's new layout and PCA, on the training rows. Medians of the seeds.

A time is that of seed 0's second call, or of UMAP's second fit. Use an idle machine.
"""

import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.decomposition import PCA

import jlpae
from experiments import uses
from experiments.common import QUICK_STEPS, labelled, machine
from experiments.pages import formatted
from experiments.records import pack, unpack

DATA = ["digits", "genomes", "usps", "banking77", "mnist"]
DRAWN = ["embed", "UMAP, new"]
_SEEDS = {"embed": 3, "UMAP, new": 1, "PCA": 1}
TRIALS = [
    {"data": data, "method": method, "seed": seed}
    for data in DATA
    for method, count in _SEEDS.items()
    for seed in range(count)
]
QUICK = [{"data": "digits", "method": "embed", "seed": 0, "n_steps": QUICK_STEPS}]
COLUMNS = {name: (name, ".2f") for name in ("nearest", "order", "gaps", "clusters", "spread")}
_DRAWN_ROWS = 6000


def trial(data: str, method: str, seed: int, n_steps: int | None = None) -> dict[str, Any]:
    x, _, labels, _ = labelled(data)
    map_fn, everyone, kept = _map_fn(method, x, n_steps), np.ones(len(x), bool), uses.most(len(x))
    other = map_fn(kept, 2 * seed + 1)  # also compiles
    start = time.perf_counter()
    z = map_fn(everyone, 2 * seed)
    results: dict[str, Any] = {"seconds": time.perf_counter() - start} if seed == 0 else {}
    drift, turned = uses.drift(z[kept], other)
    if seed == 0 and method in DRAWN:
        maps = turned[:, _drawn(kept.sum())]
        results["maps"] = pack(maps, "u1")
    return results | scores(x, z, labels) | {"drift": drift, "machine": machine()}


def scores(x: np.ndarray, z: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    by_class = {"gaps": uses.gaps(z, labels), "clusters": uses.clusters(z, labels)}
    return uses.truth(x, z) | uses.close_look(x, z) | by_class


def _map_fn(method: str, x: np.ndarray, n_steps: int | None) -> Callable[..., np.ndarray]:
    """The map of the rows in a mask. UMAP gets no seed, which would cost it threads."""

    def ours(rows: np.ndarray, seed: int) -> np.ndarray:
        z = jlpae.embed(jax.random.key(seed), x, valid=rows, n_steps=n_steps)
        return np.asarray(z)[rows]

    def umap(rows: np.ndarray, seed: int) -> np.ndarray:
        from umap import UMAP

        return UMAP(compatibility_layout=False).fit_transform(x[rows])

    def pca(rows: np.ndarray, seed: int) -> np.ndarray:
        return PCA(2, random_state=seed).fit_transform(x[rows])

    return {"embed": ours, "UMAP, new": umap, "PCA": pca}[method]


def _drawn(n: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(n)[:_DRAWN_ROWS]


def table(results: pd.DataFrame) -> pd.DataFrame:
    medians = results.groupby(["data", "method"]).median(numeric_only=True)
    order = [pair for pair in pd.MultiIndex.from_product([DATA, _SEEDS]) if pair in medians.index]
    more = {"drift": ("drift", ".2f"), "seconds": ("seconds", ".1f")}
    return formatted(medians.loc[order], COLUMNS | more)


def figure(results: pd.DataFrame) -> Figure:
    """Two seeds side by side for each method. The second is turned onto the first."""
    maps = results.set_index(["data", "method"])["maps"].dropna()
    names = [name for name in DATA if name in maps.index]
    drawing = Figure((11, 2.7 * len(names)), layout="constrained")
    grid = drawing.subplots(len(names), 2 * len(DRAWN), squeeze=False)
    for (data, method), packed in maps.items():
        labels = labelled(data).train_labels
        codes = np.unique(labels[uses.most(len(labels))], return_inverse=True)[1]
        colours = codes[_drawn(len(codes))] % 10
        for seed, z in enumerate(unpack(packed)):
            ax = grid[names.index(data), 2 * DRAWN.index(method) + seed]
            ax.scatter(*z.T, c=colours, cmap="tab10", s=2, linewidths=0)
            ax.set_title(f"{data}: {method}, seed {seed}", fontsize="medium")
            ax.set_aspect("equal", "datalim")
    for ax in grid.flat:
        ax.set(xticks=[], yticks=[])
    return drawing
