"""Each stage of the default recipe beside a floor, after compilation. Use an idle machine.

The floor of the two searches is their one matrix product, and that of the layout is reading and
writing once what a step gathers. Both use rates that are measured in the same run.
"""

import functools
import timeit
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pandas as pd

import jlpae
from experiments.common import machine
from experiments.pages import formatted

TRIALS = [{"n": 12_288, "n_columns": 128}]
QUICK = [{"n": 256, "n_columns": 16}]
_SQUARE, _STEPS = 1536, 100
# Numbers that a layout step gathers for each row: 4 neighbours, 12 strangers and 2 coarse edges.
_GATHERED = 3 * 4 + 3 * 12 + 2 * 2


def trial(n: int, n_columns: int) -> dict[str, Any]:
    rng, key = np.random.default_rng(0), jax.random.key(0)
    x = np.float32(rng.normal(size=(n, 12)) @ rng.normal(size=(12, n_columns)))
    square, long = jax.device_put((np.ones((_SQUARE,) * 2, "f"), np.ones(n * _GATHERED, "f")))
    operation = _seconds(jax.jit(jax.numpy.matmul), square, square) / (2 * _SQUARE**3)

    neighbors = jlpae.nearest_neighbors(x)
    state = jlpae.layout.init(key, x, neighbors, n_steps=_STEPS)
    steps = functools.partial(jax.lax.scan, lambda s, _: jlpae.layout.step(s), length=_STEPS)
    encoder, params = jlpae.layout.anchor_encoder(key, x, jax.jit(steps)(state)[0].z, neighbors)
    times = {
        "neighbour search": _seconds(jlpae.nearest_neighbors, x),
        "layout step": _seconds(jax.jit(steps), state) / _STEPS,
        "encoding by anchors": _seconds(jax.jit(encoder.apply), {"params": params}, x),
    }
    floors = [
        2 * n * n * n_columns * operation,
        _seconds(jax.jit(jax.numpy.negative), long),
        2 * n * len(params["centres"]) * n_columns * operation,
    ]
    return {"seconds": times, "floors": floors, "machine": machine()}


def _seconds(function: Callable[..., Any], *arguments: Any) -> float:
    times = timeit.repeat(lambda: jax.block_until_ready(function(*arguments)), number=1, repeat=4)
    return float(np.median(times[1:]))


def table(results: pd.DataFrame) -> pd.DataFrame:
    run = results.iloc[-1]
    lines = 1000 * pd.DataFrame({"time": run["seconds"]}).assign(floor=run["floors"])
    columns = {"time": ("ms", ".2f"), "floor": ("floor, ms", ".2f"), "ratio": ("ratio", ".1f")}
    return formatted(
        lines.assign(ratio=lines["time"] / lines["floor"]).rename_axis("stage"), columns
    )
