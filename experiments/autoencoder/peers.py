"""jlpae beside its peers, on the same splits, each as a whole process. Medians over the seeds.

JLPAE_PEERS_PYTHON may name the Python of another environment that has the peers.
"""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from experiments.common import QUICK_STEPS, SCORES, embed_in_a_process, machine, split
from experiments.pages import formatted
from experiments.records import pack, unpack
from jlpae import datasets, metrics

DATA = ["coil20", "mocap", "usps", "mnist"]
PEERS = ["PCA", "UMAP", "densMAP", "ParametricUMAP", "openTSNE", "PaCMAP"]
EMPHASISED = "jlpae, emphasis 1"
TRIALS = [
    {"data": data, "method": method, "seed": seed}
    for data in DATA
    for method in ["jlpae", *[EMPHASISED] * (data in ("usps", "mnist")), *PEERS]
    for seed in range(3 if method.startswith("jlpae") else 1)
]
QUICK = [
    {"data": "digits", "method": method, "seed": 0, "n_steps": QUICK_STEPS}
    for method in ("jlpae", "PCA", "PaCMAP")
]


def trial(data: str, method: str, seed: int, n_steps: int | None = None) -> dict[str, Any]:
    train, test = split(data)
    arrays, seconds = embed_in_a_process(method, seed, train, test, n_steps)
    if arrays is None:
        return {"skipped": "not installed"}
    results: dict[str, Any] = metrics.evaluate(test, arrays["z"])
    if "restored" in arrays:
        error = ((arrays["restored"] - test) ** 2).mean() / test.var(axis=0).mean()
        results["reconstruction"] = float(error)
    if seed == 0:
        results["map"] = pack(arrays["z"])
    return results | {"seconds": seconds, "machine": machine()}


def table(results: pd.DataFrame) -> pd.DataFrame:
    order = pd.MultiIndex.from_product([[*DATA, "digits"], ["jlpae", EMPHASISED, *PEERS]])
    scores = SCORES | {"global": ("global", ".2f"), "reconstruction": ("error", ".2f")}
    groups = results.groupby(["data", "method"])
    summary = groups[list(scores)].median()
    # Times on different numbers of cores do not compare, so only those on the most are shown.
    cores = results["machine"].str.extract(r"(\d+) cores")[0].astype(float)
    timed = results[cores == cores.max()]
    summary["seconds"] = timed.groupby(["data", "method"])["seconds"].median()
    if "skipped" in results:
        summary["skipped"] = groups["skipped"].first()
    summary = summary.loc[[pair for pair in order if pair in summary.index]]
    return formatted(summary, scores | {"seconds": ("seconds", ".0f"), "skipped": ("skipped", "")})


def figure(results: pd.DataFrame) -> Figure:
    names, methods = results["data"].unique(), ["jlpae", *PEERS]
    maps = results.set_index(["data", "method"])["map"].dropna().to_dict()
    drawing = Figure((1.9 * len(methods), 2 * len(names)), layout="constrained")
    for axes, data in zip(
        drawing.subplots(len(names), len(methods), squeeze=False), names, strict=True
    ):
        colours = np.unique(_test_labels(data), return_inverse=True)[1]
        for ax, method in zip(axes, methods, strict=True):
            ax.set(xticks=[], yticks=[])
            if (data, method) in maps:
                palette = "tab20" if colours.max() > 9 else "tab10"
                ax.scatter(
                    *unpack(maps[data, method]).T, c=colours, s=2, linewidths=0, cmap=palette
                )
                ax.set_aspect("equal", "datalim")
            else:
                ax.text(0.5, 0.5, "not run", ha="center", transform=ax.transAxes)
            ax.set_title(method if data == names[0] else "")
        axes[0].set_ylabel(data)
    return drawing


def _test_labels(data: str) -> np.ndarray:
    load = getattr(datasets, data)
    if data in ("usps", "mnist"):
        return load(split="test").labels[:2500]
    labels = load().labels
    if data == "coil20":
        return labels
    return np.random.default_rng(0).permutation(labels)[int(0.8 * len(labels)) :]
