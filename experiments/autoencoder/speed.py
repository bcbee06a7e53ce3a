"""Milliseconds for one training step, and for the loss alone. Use an idle machine.

The floor is 6 x parameters x batch, over the rate of a large float32 matrix product. Everything
in a trial is timed in turns, so that a slow moment hits all alike, and each time is a median.
"""

import functools
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd

import jlpae
from experiments.common import machine
from experiments.pages import formatted

# Columns, and the hidden layers of encoder and decoder (Table 14).
SHAPES = {"mocap": (50, (512,) * 3, (512,) * 2), "coil20": (1024, (256,) * 6, (256,) * 6)}
GRAPHS = {"cknn": jlpae.cknn_graph, "vr": jlpae.spanning_tree_graph, "plain": None}
_VERSION = {"jax": jax.__version__}
TRIALS = [
    {"task": task, "batch": batch, **_VERSION, "run": run}
    for run in range(3)
    for task, batch in [("mocap", 512), ("coil20", 1440)]
]
TRIALS += [{"task": "loss", "batch": 2**power, **_VERSION} for power in range(7, 12)]
QUICK = [{"task": task, "batch": 16, **_VERSION} for task in ("mocap", "loss")]
_PRODUCT_SIZE = 1536


def trial(task: str, batch: int, jax: str, run: int = 0) -> dict[str, Any]:
    results = _loss_alone(batch) if task == "loss" else _steps(task, batch)
    return results | {"machine": machine()}


def _steps(architecture: str, batch: int) -> dict[str, Any]:
    d, encoder, decoder = SHAPES[architecture]
    full_batch = architecture == "coil20"
    data = _rows(batch if full_batch else 8 * batch, d)
    model = jlpae.AutoEncoder(jlpae.MLP(encoder, 2), jlpae.MLP(decoder, d))
    x, square = jax.device_put((data[:batch], _rows(_PRODUCT_SIZE, _PRODUCT_SIZE)))
    product = jax.jit(jnp.matmul)
    tasks = {name: _our_step(model, graph_fn, x, full_batch) for name, graph_fn in GRAPHS.items()}
    tasks |= _parts(model, x)
    tasks["product"] = lambda: product(square, square).block_until_ready()
    results = _milliseconds(tasks)
    key = jax.random.key(0)
    shapes = jax.eval_shape(model.init, key, key[None], x[:1])
    operations = 6 * sum(leaf.size for leaf in jax.tree.leaves(shapes)) * batch
    rate = 2 * _PRODUCT_SIZE**3 / results.pop("product")

    # The loop is timed against bare steps that run in its own pauses.
    loop, bare, mark = [], [], [0.0]

    def between_rounds(_: dict[str, float]) -> None:
        loop.append((time.perf_counter() - mark[0]) * 1000 / 50)
        bare.append(_milliseconds({"cknn": tasks["cknn"]}, turns=1)["cknn"])
        mark[0] = time.perf_counter()

    options = {"recipe": "paper", "architecture": architecture, "reconstruction_bound": 10.0}
    estimator = jlpae.LPAE(**options, batch_size=batch, n_steps=150 if full_batch else 400)
    estimator.fit(data, callbacks=[between_rounds])
    over_bare = float(np.median(np.divide(loop, bare)[1:]))
    return results | {"floor": operations / rate, "gflops": rate / 1e6, "loop/bare": over_bare}


def _our_step(model: Any, graph_fn: Any, x: jax.Array, full_batch: bool) -> Callable[[], Any]:
    trainer = jlpae.make_trainer(
        model, optax.adam(1e-3), {"reconstruction": 0.1}, graph_fn=graph_fn
    )
    key, batch = jax.random.key(0), trainer.prepare(x) if full_batch else x
    step, states = jax.jit(trainer.step, donate_argnums=1), [jax.jit(trainer.init)(key, x)]

    def run() -> None:
        states[0] = jax.block_until_ready(step(key, states[0], batch))[0]

    return run


def _parts(model: Any, x: jax.Array) -> dict[str, Callable[[], Any]]:
    """The networks' gradient with no optimiser, and Adam with no networks."""
    keys, adam = jax.random.split(jax.random.key(0), len(x)), optax.adam(1e-3)
    params = jax.jit(model.init)(keys[0], keys, x)

    @jax.jit
    @jax.grad
    def gradient(params: Any, x: jax.Array) -> jax.Array:
        return ((model.apply(params, keys, x).reconstruction - x) ** 2).mean()

    @functools.partial(jax.jit, donate_argnums=0)
    def descend(state: tuple[Any, Any], gradients: Any) -> tuple[Any, Any]:
        updates, opt_state = adam.update(gradients, state[1])
        return optax.apply_updates(state[0], updates), opt_state

    gradients, states = gradient(params, x), [(jax.tree.map(jnp.copy, params), adam.init(params))]

    def run_adam() -> None:
        states[0] = jax.block_until_ready(descend(states[0], gradients))

    return {"networks": lambda: jax.block_until_ready(gradient(params, x)), "adam": run_adam}


def _loss_alone(batch: int) -> dict[str, float]:
    """As in the paper's Figure 1: from given distances, with no gradient."""
    d_x, d_z = (jlpae.pairwise_distances(_rows(batch, d)) for d in (1024, 2))

    @functools.partial(jax.jit, static_argnums=0)
    def loss(graph_fn: Any, d_x: jax.Array, d_z: jax.Array) -> jax.Array:
        return jlpae.masked_distance_loss(d_x, d_z, graph_fn(d_x) | graph_fn(d_z))

    return _milliseconds(
        {name: lambda fn=GRAPHS[name]: float(loss(fn, d_x, d_z)) for name in ("cknn", "vr")}
    )


def _rows(n: int, d: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    return np.sin(rng.normal(size=(n, 4)) @ rng.normal(size=(4, d))).astype(np.float32)


def _milliseconds(tasks: dict[str, Callable[[], Any]], turns: int = 4) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in tasks}
    for _ in range(turns):
        for name, task in tasks.items():
            for repeat in range(9):
                start = time.perf_counter()
                task()
                if repeat > 1:  # the first may compile, or wait for another library's threads
                    times[name].append(1000 * (time.perf_counter() - start))
    return {name: float(np.median(values)) for name, values in times.items()}


def table(results: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Medians of the runs. Ratios are taken within a run."""
    results = results.assign(
        ratio=results["cknn"] / results["floor"], graphs=results["cknn"] - results["plain"]
    )
    results["rest"] = results["plain"] - results["networks"] - results["adam"]
    parts = {"networks": "networks", "adam": "Adam", "graphs": "graphs", "rest": "the rest"}
    shares = {f"{name} share": (heading, ".2f") for name, heading in parts.items()}
    results[list(shares)] = results[list(parts)].div(results["floor"], axis=0).to_numpy()
    medians = results.groupby(["task", "jax", "batch"]).median(numeric_only=True)
    steps, losses = medians.drop("loss"), medians.loc["loss"].dropna(axis=1)

    times = {"floor": "floor", "plain": "no graph", "cknn": "CkNN", "vr": "VR"}
    columns = {name: (heading, ".1f") for name, heading in times.items()}
    ratios = {"ratio": ("CkNN / floor", ".2f"), "loop/bare": ("loop / bare steps", ".2f")}
    return {
        "A step": formatted(steps, columns | ratios),
        "Its parts, in floors": formatted(steps.droplevel("batch"), shares),
        "The loss alone": formatted(losses, columns),
    }
