"""The layout with one part left out at a time, through its public stages. One seed.

"densities" is twelve clusters in 20 columns, in pairs of a tight one beside a wide one.
"""

from typing import Any

import jax
import numpy as np
import pandas as pd
from sklearn.decomposition import PCA

import jlpae
from experiments import uses
from experiments.autoencoder import peers
from experiments.common import QUICK_STEPS, labelled
from experiments.pages import formatted

# Keywords of `layout.init`, and the force that is set to 0.
CHANGES: dict[str, tuple[dict[str, Any], str | None]] = {
    "default": ({}, None),
    "kNN in place of CkNN": ({"cknn": False}, None),
    "no edges within groups": ({}, "coarse"),
    "no equation 1 on random pairs": ({}, "far"),
    "no long push": ({}, "push"),
    "one kernel width": ({"density_weight": 0.0}, None),
    "no equation 1 within groups": ({}, "stretch"),
}
*_FOR_CLUSTERS, _FOR_CURVES = CHANGES
TRIALS = [
    *({"data": d, "change": c} for d in ("usps", "genomes", "densities") for c in _FOR_CLUSTERS),
    *({"data": "mocap", "change": change} for change in (*_FOR_CLUSTERS[:2], _FOR_CURVES)),
]
QUICK = [{"data": "digits", "change": "no long push", "n_steps": QUICK_STEPS}]


def trial(data: str, change: str, n_steps: int = 800) -> dict[str, Any]:
    rows, labels = _densities() if data == "densities" else labelled(data)[::2]
    x = PCA(min(100, rows.shape[1]), random_state=0).fit_transform(rows)
    (options, force), key = CHANGES[change], jax.random.key(0)
    state = jlpae.layout.init(key, x, jlpae.nearest_neighbors(x, 24), n_steps=n_steps, **options)
    if force:
        state = state._replace(forces=state.forces._replace(**{force: np.zeros(2, "f")}))
    z = np.asarray(_finished(state, jax.random.split(key, n_steps)))
    gaits = uses.openness_of_gaits(rows, labels, z) if data == "mocap" else {}
    accuracy = jlpae.metrics.label_accuracy(z, labels)
    return peers.scores(rows, z, labels) | gaits | {"accuracy": accuracy}


@jax.jit
def _finished(state: jlpae.layout.LayoutState, keys: jax.Array) -> jax.Array:
    return jax.lax.scan(lambda state, key: jlpae.layout.step(key, state), state, keys)[0].z


def _densities() -> tuple[np.ndarray, np.ndarray]:
    rng, labels = np.random.default_rng(0), np.arange(2760) % 12
    centres = 3 * rng.normal(size=(6, 20)).repeat(2, axis=0) + 0.7 * rng.normal(size=(12, 20))
    widths = np.tile([0.4, 1.0], 6)[labels, None]
    return np.float32(centres[labels] + widths * rng.normal(size=(len(labels), 20))), labels


def table(results: pd.DataFrame) -> pd.DataFrame:
    results = results.assign(place=results["change"].map(list(CHANGES).index))
    columns = {"accuracy": ("accuracy", ".3f")} | peers.ON_THE_MAP
    columns |= {f"openness_{gait}": (gait, ".2f") for gait in uses.GAITS}
    return formatted(results.sort_values(["data", "place"]).set_index(["data", "change"]), columns)
