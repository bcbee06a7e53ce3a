"""Check the device that JAX uses: its results against the CPU's, its maps, and its speed.

A difference is the largest error of any output, as a share of that output's largest value on the
CPU. The floor is that of `autoencoder.speed`, for a matrix product in full float32 precision.
"""

import concurrent.futures
import functools
import math
import multiprocessing
import sys
import time
import traceback
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

import jlpae
from experiments import records, uses
from experiments.autoencoder import speed
from experiments.common import QUICK_STEPS, machine, split, timed_fit
from experiments.pages import formatted
from experiments.records import Record

GRAPHS = ("cknn", "knn", "vr", "sne", "none")
PRIORS = ("none", "normal", "realnvp", "vamp", "vhp")
# Well above what another order of summation costs, in float32 and in float64.
TOLERANCES = {"LPAE": 1e-3, "LLLVM": 1e-6}
# Rounding moves single points of a layout far, so its scores are compared instead.
_SCORE_TOLERANCE = 0.05

TRIALS: list[Record] = [
    {"task": "device"},
    *({"task": "LPAE", "graph": graph, "prior": prior} for graph in GRAPHS for prior in PRIORS),
    {"task": "LLLVM", "n": 200},
    {"task": "embed", "n": 2000},
    {"task": "embed", "n": 30_000},
    {"task": "default", "least": 0.95},
    {"task": "step", "batch": 512},
    {"task": "large", "n": 200_000, "least": 0.95},
]
QUICK: list[Record] = [
    {"task": "device"},
    {"task": "LPAE", "graph": "cknn", "prior": "normal"},
    {"task": "LLLVM", "n": 60},
    {"task": "embed", "n": 300},
    {"task": "default", "least": 0.7, "n_steps": QUICK_STEPS},
    {"task": "step", "batch": 16},
    {"task": "large", "n": 300, "least": 0.7, "n_steps": QUICK_STEPS},
]


def check(trials: Sequence[Record], path: Path) -> list[str]:
    """Run every trial afresh, store it under the device's name, and list what failed."""
    failures = []
    # Only a process that sees no accelerator is sure to compute everything on the CPU.
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context, _use_the_cpu) as cpu:

        def trial(device: str, **settings: Any) -> Record:
            start, name = time.perf_counter(), " ".join(map(str, settings.values()))
            try:
                results = _measure(cpu, **settings)
            except Exception as error:  # one operation that the device lacks must not hide the rest
                traceback.print_exc()
                results = {"failure": f"{type(error).__name__}: {error}"}
            if failure := results.get("failure"):
                failures.append(f"{name}: {failure}")
            seconds = time.perf_counter() - start
            print(f"{name}: {failure or 'passed'} ({seconds:.0f} s on {device})", file=sys.stderr)
            return results | {"passed": not failure, "trial_seconds": seconds, "machine": machine()}

        device = _devices()[0]
        records.measure(trial, [{"device": device} | t for t in trials], path, fresh=True)
    return failures


def _use_the_cpu() -> None:
    jax.config.update("jax_platforms", "cpu")


def _devices() -> tuple[str, str | None]:
    """Their description, and the warning if JAX has missed an accelerator."""
    jax.devices()  # starts the backend, whose own warnings are not ours to judge
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        name = jlpae.describe_devices()
    return name, str(caught[0].message) if caught else None


def _measure(cpu: concurrent.futures.Executor, task: str, **settings: Any) -> Record:
    if task in TOLERANCES:
        outputs_fn = functools.partial(_lpae if task == "LPAE" else _lllvm, **settings)
        expected = cpu.submit(outputs_fn)
        return compare(outputs_fn(), expected.result(), TOLERANCES[task])
    if task == "embed":
        expected, found = cpu.submit(_embed, **settings), _embed(**settings)
        scores = compare(found, {"scores": expected.result()["scores"]}, _SCORE_TOLERANCE)
        failure = {} if found["repeats"] else {"failure": "the same key gave another map"}
        return scores | failure | {"seconds": found["seconds"]}
    if task == "device":
        # Otherwise the CPU would be compared with itself, and pass for the accelerator.
        if missed := _devices()[1]:
            return {"failure": missed}
        return {"reference": cpu.submit(jlpae.describe_devices).result()}
    if task == "step":
        with jax.default_matmul_precision("highest"):
            return speed.trial("mocap", settings["batch"], jax.__version__)
    train, test = split("digits") if task == "default" else _clusters(settings.pop("n"))
    return _fit(train, test, **settings)


def compare(found: Mapping[str, Any], expected: Mapping[str, Any], tolerance: float) -> Record:
    differences = {name: _difference(found.get(name), value) for name, value in expected.items()}
    worst = max(differences, key=differences.__getitem__)
    results: Record = {"worst": worst, "tolerance": tolerance}
    if math.isinf(differences[worst]):
        return results | {"failure": f"{worst} is not finite, or not of the CPU's shape"}
    if differences[worst] > tolerance:
        results["failure"] = f"{worst} differs from the CPU's by {differences[worst]:.1e}"
    return results | {"difference": differences[worst]}


def _difference(found: Any, expected: Any) -> float:
    found, expected = np.asarray(found, float), np.asarray(expected, float)
    if found.shape != expected.shape or not np.isfinite([found, expected]).all():
        return math.inf
    size = max(np.abs(expected).max(), np.finfo(np.float32).tiny)
    return float(np.abs(found - expected).max() / size)


def _lpae(graph: str, prior: str) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    rows = np.sin(rng.normal(size=(256, 3)) @ rng.normal(size=(3, 16)) / 2)
    # Rounding errors grow with every step, so there are few. The objective is not delayed, or
    # these few might train nothing but the constraints.
    settings = jlpae.Settings(
        encoder_hidden=(32,), decoder_hidden=(32,), n_pseudo_inputs=16, delay_objective=False
    )
    has_topology_bound = "none" not in (graph, prior)
    model, _ = timed_fit(
        rows,
        graph=None if graph == "none" else graph,
        prior=None if prior == "none" else prior,
        recipe="paper",
        reconstruction_bound=1.0,
        topology_bound=1.0 if has_topology_bound else "auto",
        settings=settings,
        n_steps=10,
        batch_size=64,
        random_state=0,
    )
    z = model.transform(rows)
    outputs = {**model.history_, "map": z, "decoded": model.inverse_transform(z)}
    if prior != "none":
        outputs["density"] = model.latent_log_density(z)
        outputs["samples"] = model.sample(16, random_state=0)
    return outputs


def _lllvm(n: int) -> dict[str, np.ndarray]:
    rows = jlpae.datasets.swiss_roll(n, random_state=0).data
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jlpae.FitWarning)  # so few steps do not converge
        model = jlpae.LLLVM(solver="exact", n_steps=10, verbose=False).fit(rows)
    return {
        "ELBO": model.elbo_history_,
        "map": model.embedding_,
        "covariance": jlpae.lllvm.variational_covariance(model),
        "local maps": model.local_maps_,
    }


def _embed(n: int) -> Record:
    rows, embed = _clusters(n)[0], functools.partial(jax.jit(jlpae.embed), jax.random.key(0))
    first, start = np.asarray(embed(rows)), time.perf_counter()
    z = np.asarray(embed(rows))
    seconds, scores = time.perf_counter() - start, list(uses.truth(rows, z).values())
    return {"scores": scores, "repeats": np.array_equal(first, z), "seconds": seconds}


def _fit(train: np.ndarray, test: np.ndarray, least: float, n_steps: int | str = "auto") -> Record:
    model, seconds = timed_fit(train, n_steps=n_steps, random_state=0)
    results = model.evaluate(test) | {"seconds": seconds}
    if model.stop_reason_ != "finished":
        results["failure"] = f"the fit stopped early: {model.stop_reason_}"
    elif not results["trustworthiness"] >= least:
        results["failure"] = f"trustworthiness is {results['trustworthiness']:.3f}, under {least}"
    return results


def _clusters(n: int) -> tuple[np.ndarray, np.ndarray]:
    """Training and test rows. Of 200,000, the layout takes a part."""
    rng, n_test = np.random.default_rng(0), min(n, 2000)
    centres, axes = 3 * rng.normal(size=(20, 12)), rng.normal(size=(12, 512))
    points = centres[rng.integers(20, size=n + n_test)] + rng.normal(size=(n + n_test, 12))
    rows = points.astype(np.float32) @ axes.astype(np.float32)
    rows += rng.random(rows.shape, np.float32)
    return rows[:n], rows[n:]


def table(results: pd.DataFrame) -> pd.DataFrame:
    """A line for each task. The auto-encoders share one, which has the worst of them."""
    columns = {
        "difference": ("difference", ".0e"),
        "trustworthiness": ("trustworthiness", ".3f"),
        "local": ("local", ".2f"),
        "seconds": ("fit, s", ".0f"),
        "cknn": ("step, ms", ".2f"),
        "floor": ("floor, ms", ".2f"),
        "loop/bare": ("loop / bare steps", ".2f"),
    }
    tasks = results.groupby(["device", "task"], sort=False)
    lines = formatted(tasks[[name for name in columns if name in results]].max(), columns)
    lines.insert(
        0, "passed", tasks["passed"].agg(lambda passed: f"{passed.sum()} of {len(passed)}")
    )
    return lines
