"""The data splits and the few measurements that several experiments share."""

import functools
import os
import platform
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA

import jlpae
from jlpae import datasets

# Each score's heading and format.
SCORES = {
    "trustworthiness": ("trustworthiness", ".4f"),
    "continuity": ("continuity", ".4f"),
    "recall": ("recall", ".3f"),
    "local": ("local", ".2f"),
    "density": ("density", ".2f"),
}
# Long enough to run all of the code, and no longer.
QUICK_STEPS = 20
_ARCHIVES = {"banking77": "banking77_minilm.npz", "genomes": "genomes.npz"}


class Split(NamedTuple):
    train: np.ndarray
    test: np.ndarray
    train_labels: np.ndarray
    test_labels: np.ndarray


@functools.cache
def labelled(name: str) -> Split:
    """Flat training and test rows. COIL-20 is scored on its training rows, as in the paper."""
    if name in _ARCHIVES:
        file = np.load(Path(os.environ["JLPAE_DATA"], name, _ARCHIVES[name]))
        parts = [(file[n].astype(np.float32), file[f"{n}_labels"]) for n in ("train", "test")]
    elif name == "coil20":
        parts = [datasets.coil20()[:2]] * 2
    elif name in ("usps", "mnist"):
        load = getattr(datasets, name)
        parts = [load()[:2], tuple(column[:2500] for column in load(split="test")[:2])]
    else:
        rows, labels = (
            datasets.cifar10(split="test") if name == "cifar10" else getattr(datasets, name)()
        )[:2]
        order = np.random.default_rng(0).permutation(len(rows))
        halves = (
            np.split(order, [450])[::-1]
            if name == "digits"
            else np.split(order, [int(0.8 * len(rows))])
        )
        parts = [(rows[half], labels[half]) for half in halves]
    (train, train_labels), (test, test_labels) = parts
    return Split(
        train.reshape(len(train), -1), test.reshape(len(test), -1), train_labels, test_labels
    )


def split(name: str) -> tuple[np.ndarray, np.ndarray]:
    return labelled(name)[:2]


def timed_fit(rows: Any, callbacks: Any = (), **parameters: Any) -> tuple[Any, float]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jlpae.FitWarning)  # the results record the constraints
        start = time.perf_counter()
        model = jlpae.LPAE(verbose=False, **parameters).fit(rows, callbacks=callbacks)
    return model, time.perf_counter() - start


def embed_in_a_process(
    method: str, seed: int, train: np.ndarray, test: np.ndarray, n_steps: int | None = None
) -> dict[str, np.ndarray] | None:
    """The arrays of `embed.py`, or None if the method is not installed."""
    python = sys.executable
    if method not in ("LPAE", "embed", "PCA"):
        python = os.environ.get("JLPAE_PEERS_PYTHON", python)
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("train.npy", "test.npy", "map.npz")]
        np.save(files[0], train)
        np.save(files[1], test)
        script = Path(__file__).with_name("embed.py")
        command = [python, "-P", script, method, seed, *files, *[n_steps] * bool(n_steps)]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
        if done.returncode == 3:
            return None
        if done.returncode:
            raise RuntimeError(f"{method} failed:\n{done.stderr[-2000:]}")
        with np.load(files[2]) as arrays:
            return dict(arrays)


def pca_error(train: np.ndarray, test: np.ndarray, n_components: int = 2) -> float:
    """PCA's squared reconstruction error, as a share of the test rows' variance."""
    train, test = (rows.reshape(len(rows), -1) for rows in (train, test))
    pca = PCA(n_components, random_state=0).fit(train)
    errors = pca.inverse_transform(pca.transform(test)) - test
    return float((errors**2).mean() / test.var(axis=0).mean())


def geodesic_figures(flat: Any, z: np.ndarray) -> dict[str, float]:
    """How distances on the map compare with those along the sheet."""
    true, mapped = pdist(flat), pdist(z)
    return {
        "geodesic_correlation": float(np.corrcoef(true, mapped)[0, 1]),
        "within_10_percent": float(np.mean(abs(mapped / true - 1) < 0.1)),
    }


def machine() -> str:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    device = jax.devices()[0].device_kind
    return f"{device}, {cores} cores, {platform.machine()}, jax {jax.__version__}"
