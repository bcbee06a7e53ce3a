"""Time and peak heap on large data, and the speed of inference. Use an idle Linux machine."""

import concurrent.futures
import functools
import multiprocessing
import re
import subprocess
import sys
import tempfile
import threading
import time
import timeit
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.neighbors import NearestNeighbors

import jlpae
from experiments import uses
from experiments.common import QUICK_STEPS, machine, timed_fit
from experiments.pages import formatted

_SIZES = [
    ("populations", 200_000),
    ("populations", 2_000_000),
    ("populations by UMAP, new", 200_000),
    ("embed", 20_000),
    ("embed", 200_000),
    ("neighbours", 200_000),
    ("memory map", 1_000_000),
    ("sparse", 50_000),
    ("inference", 200_000),
]
TRIALS = [{"task": task, "n": n} for task, n in _SIZES]
QUICK = [
    {"task": task, "n": 300, "n_steps": QUICK_STEPS} for task in dict(_SIZES) if "UMAP" not in task
]


def trial(task: str, n: int, n_steps: int | str = "auto") -> dict[str, Any]:
    # A process of its own, so that the peak memory is this task's.
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_watched, task, n, n_steps).result()


def _watched(task: str, n: int, n_steps: int | str) -> dict[str, Any]:
    """Heap is resident anonymous memory, which leaves out the pages of a mapped file."""
    peak = [0]

    def watch() -> None:
        while found := re.search(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text()):
            peak[0] = max(peak[0], int(found[1]))
            time.sleep(0.02)

    if sys.platform == "linux":
        threading.Thread(target=watch, daemon=True).start()
    results = _TASKS[task](n, n_steps)
    return results | {"heap_gb": peak[0] * 1024 / 1e9 or None, "machine": machine()}


def _clusters(n: int, d: int, seed: int) -> np.ndarray:
    shared, rng = np.random.default_rng(0), np.random.default_rng(seed + 1)
    centres, axes = 3 * shared.normal(size=(20, 12)), shared.normal(size=(12, d))
    points = centres[rng.integers(20, size=n)] + rng.normal(size=(n, 12))
    return (points @ axes).astype(np.float32) + rng.random((n, d), np.float32)


def _populations(n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """60 that do not overlap, in 6 families, from 12% of the rows down to 0.008%; 50 new each."""
    rng = np.random.default_rng(0)
    centres = np.repeat(2 * rng.normal(size=(6, 50)), 10, axis=0) + rng.normal(size=(60, 50))
    axes = rng.normal(size=(60, 4, 50)) * rng.uniform(0.05, 0.2, (60, 1, 1))
    shares = rng.permutation(np.geomspace(1500, 1, 60))

    def draw(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        parts = [
            np.float32(rng.normal(centre, 0.4, (count, 50)) + rng.normal(size=(count, 4)) @ own)
            for centre, own, count in zip(centres, axes, counts, strict=True)
        ]
        return np.concatenate(parts), np.repeat(np.arange(60), counts)

    return *draw(np.ceil(n * shares / shares.sum()).astype(int)), *draw(np.full(60, 50))


def _rare(n: int, n_steps: int | str, by_umap: bool = False) -> dict[str, Any]:
    train, labels, test, truth = _populations(n)
    if by_umap:
        from umap import UMAP

        model = UMAP(compatibility_layout=False)
    else:
        model = jlpae.LPAE(n_steps=n_steps, random_state=0, verbose=False)
    start = time.perf_counter()
    model.fit(train)
    seconds = time.perf_counter() - start
    accuracy = uses.accuracy(model.embedding_, labels, model.transform(test), truth)
    return {"seconds": seconds, "accuracy": accuracy}


def _embed(n: int, n_steps: int | str) -> dict[str, Any]:
    rows, steps = _populations(n)[0], None if n_steps == "auto" else n_steps
    jlpae.embed(jax.random.key(0), rows, n_steps=1).block_until_ready()
    start = time.perf_counter()
    jlpae.embed(jax.random.key(0), rows, n_steps=steps).block_until_ready()
    return {"seconds": time.perf_counter() - start}


def _neighbours(n: int, _: int | str) -> dict[str, Any]:
    rows, start = _populations(n)[0], time.perf_counter()
    found = np.asarray(jlpae.nearest_neighbors(rows).indices)
    seconds, some = time.perf_counter() - start, slice(None, None, max(n // 1000, 1))
    true = NearestNeighbors(n_neighbors=16).fit(rows).kneighbors(rows[some])[1][:, 1:]
    return {
        "seconds": seconds,
        "recall": float((true[..., None] == found[some, None]).any(2).mean()),
    }


def _memory_map(n: int, n_steps: int | str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.npy")
        rows = np.lib.format.open_memmap(path, "w+", np.float32, (n, 512))
        for start in range(0, n, 10_000):
            rows[start : start + 10_000] = _clusters(min(10_000, n - start), 512, start)
        rows.flush()
        model, seconds = timed_fit(np.load(path, mmap_mode="r"), random_state=0, n_steps=n_steps)
        return {"seconds": seconds, "trustworthiness": model.evaluate(rows)["trustworthiness"]}


def _sparse(n: int, n_steps: int | str) -> dict[str, Any]:
    rows = sparse.random_array((n, 20_000), density=0.002, format="csr", dtype=np.float32, rng=0)
    return {"seconds": timed_fit(rows, random_state=0, n_steps=n_steps)[1]}


def _inference(n: int, _: int | str) -> dict[str, Any]:
    rows = _clusters(n, 50, 0)
    model, _seconds = timed_fit(rows[:2000], random_state=0, n_steps=QUICK_STEPS)

    def median_seconds(task: Any, repeat: int) -> float:
        return float(np.median(timeit.repeat(task, number=1, repeat=repeat)))

    def python(*arguments: str) -> Any:
        return lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True)

    return {
        "rows_per_second": n / median_seconds(lambda: model.transform(rows), 3),
        "one_row_ms": 1000 * median_seconds(lambda: model.transform(rows[:1]), 200),
        "import_seconds": median_seconds(python("-c", "import jlpae"), 3),
        "help_seconds": median_seconds(python("-m", "jlpae", "--help"), 3),
    }


_TASKS = {
    "populations": _rare,
    "populations by UMAP, new": functools.partial(_rare, by_umap=True),
    "embed": _embed,
    "neighbours": _neighbours,
    "memory map": _memory_map,
    "sparse": _sparse,
    "inference": _inference,
}


def table(results: pd.DataFrame) -> pd.DataFrame:
    columns = {
        "seconds": ("seconds", ".0f"),
        "heap_gb": ("peak heap, GB", ".2f"),
        "accuracy": ("accuracy", ".3f"),
        "recall": ("recall", ".3f"),
        "rows_per_second": ("rows a second", ",.0f"),
        "one_row_ms": ("one row, ms", ".1f"),
        "import_seconds": ("import, s", ".2f"),
        "help_seconds": ("--help, s", ".2f"),
    }
    return formatted(results.set_index(["task", "n"]), columns)
