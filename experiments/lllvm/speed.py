"""Seconds for an exact step, and time and memory for whole fits. Use an idle machine."""

import concurrent.futures
import multiprocessing
import os
import platform
import resource
import sys
import time
from typing import Any

import jax
import numpy as np
import pandas as pd

import jlpae
from experiments.lllvm.sheet import draw_roll, knn, r2
from experiments.pages import formatted

TRIALS = [{"task": "exact step", "n": 400}, {"task": "sparse fit", "n": 10_000}]
TRIALS += [{"task": "gibbs fit", "n": 400}]
QUICK = [{"task": "exact step", "n": 60}, {"task": "sparse fit", "n": 200}]


def trial(task: str, n: int) -> dict[str, Any]:
    # A process of its own, so that the peak memory is this task's.
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure, task, n).result()


def _measure(task: str, n: int) -> dict[str, Any]:
    results = _exact_step(n) if task == "exact step" else _fit(task.split()[0], n)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return results | {
        "peak_gb": peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024),
        "machine": f"{cores} cores, {platform.machine()}, jax {jax.__version__}",
    }


def _exact_step(n: int) -> dict[str, Any]:
    roll = draw_roll(n, 0)
    y = roll.data - roll.data.mean(axis=0)
    step, seconds = jax.jit(jlpae.lllvm.step), []
    with jlpae.lllvm.float64():
        problem = jlpae.lllvm.prepare(y / np.abs(y).max(), knn(y) & ~roll.across_layers())
        state = jax.block_until_ready(jax.jit(jlpae.lllvm.init)(problem, roll.truth))
        for _ in range(51):
            start = time.perf_counter()
            state, _ = jax.block_until_ready(step(state, problem))
            seconds.append(time.perf_counter() - start)
    return {"seconds": float(np.median(seconds[1:])), "seconds_to_compile": seconds[0]}


def _fit(solver: str, n: int) -> dict[str, Any]:
    roll = draw_roll(n, 0)
    start = time.perf_counter()
    # At 400 rows, a few neighbours lie on the next layer, which is `learn_graph`'s matter.
    graph = knn(roll.data) & ~roll.across_layers() if solver == "gibbs" else None
    model = jlpae.LLLVM(solver=solver, learn_graph=False, random_state=0).fit(
        roll.data, graph=graph
    )
    seconds = time.perf_counter() - start
    arc, height = r2(model.embedding_, roll.truth)
    own = {"r_hat": model.r_hat_} if solver == "gibbs" else {"steps": model.n_iter_}
    return {"seconds": seconds, "r2_arc": arc, "r2_height": height, **own}


def table(results: pd.DataFrame) -> pd.DataFrame:
    columns = {
        "seconds": ("seconds", ".3g"),
        "steps": ("steps", ".0f"),
        "r_hat": ("R-hat", ".2f"),
        "peak_gb": ("peak memory, GB", ".2f"),
        "r2_arc": ("R² of arc length", ".3f"),
        "r2_height": ("R² of height", ".2f"),
    }
    return formatted(results.set_index(["task", "n"]), columns)
