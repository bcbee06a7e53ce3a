"""jlpae beside its peers, on the same splits, each as a whole process. Medians over the seeds.

JLPAE_PEERS_PYTHON may name the Python of another environment that has the peers.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from experiments.autoencoder.common import QUICK_STEPS, SCORES, machine, split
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
_MAPS = Path("build/experiments")


def trial(data: str, method: str, seed: int, n_steps: int | None = None) -> dict[str, Any]:
    train, test = split(data)
    python = sys.executable
    if method != "PCA" and method in PEERS:
        python = os.environ.get("JLPAE_PEERS_PYTHON", python)
    _MAPS.mkdir(parents=True, exist_ok=True)
    output = _MAPS / f"{data}-{method}-{seed}.npz"
    with tempfile.TemporaryDirectory() as folder:
        inputs = [Path(folder, "train.npy"), Path(folder, "test.npy")]
        np.save(inputs[0], train)
        np.save(inputs[1], test)
        script = Path(__file__).with_name("embed.py")
        command = [python, "-P", script, method, seed, *inputs, output, *[n_steps] * bool(n_steps)]
        start = time.perf_counter()
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
        seconds = time.perf_counter() - start
    if done.returncode == 3:
        return {"skipped": "not installed"}
    if done.returncode:
        raise RuntimeError(f"{method} failed on {data}:\n{done.stderr[-2000:]}")
    with np.load(output) as arrays:
        results: dict[str, Any] = metrics.evaluate(test, arrays["z"])
        if "restored" in arrays:
            error = ((arrays["restored"] - test) ** 2).mean() / test.var(axis=0).mean()
            results["reconstruction"] = float(error)
    return results | {"seconds": seconds, "machine": machine()}


def table(results: pd.DataFrame) -> pd.DataFrame:
    # Times on different numbers of cores do not compare, so they are those of each first seed.
    groups = results.groupby(["data", "method"], sort=False)
    summary = groups[[*SCORES, "global", "reconstruction"]].median()
    return summary.join(groups[[c for c in ("seconds", "skipped") if c in results]].first())


def figure(results: pd.DataFrame) -> Figure:
    names, methods = results["data"].unique(), ["jlpae", *PEERS]
    drawing = Figure((1.9 * len(methods), 2 * len(names)), layout="constrained")
    for axes, data in zip(
        drawing.subplots(len(names), len(methods), squeeze=False), names, strict=True
    ):
        colours = np.unique(_test_labels(data), return_inverse=True)[1]
        for ax, method in zip(axes, methods, strict=True):
            ax.set(xticks=[], yticks=[])
            if (path := _MAPS / f"{data}-{method}-0.npz").exists():
                palette = "tab20" if colours.max() > 9 else "tab10"
                ax.scatter(*np.load(path)["z"].T, c=colours, s=2, linewidths=0, cmap=palette)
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
