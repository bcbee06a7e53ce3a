"""The default fit of a Swiss roll whose 9-NN graph has shortcuts, and the cost of one shortcut."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.spatial.distance import cdist
from sklearn.manifold import Isomap

import jlpae
from experiments.lllvm.sheet import draw_roll, knn, r2
from experiments.pages import formatted

TRIALS = [{"seed": seed, "n": 400, "n_steps": "auto"} for seed in range(10)]
QUICK = [{"seed": 0, "n": 150, "n_steps": 3}]


def trial(seed: int, n: int, n_steps: int | str) -> dict[str, Any]:
    roll = draw_roll(n, seed)
    raw, across = np.triu(knn(roll.data)), roll.across_layers()
    model = jlpae.LLLVM(n_steps=n_steps).fit(roll.data)
    removed = across[tuple(model.removed_edges_.T)]
    arc, height = r2(model.embedding_, roll.truth)
    plain = Isomap(n_neighbors=9, eigen_solver="dense").fit_transform(roll.data)
    clean, gaps = knn(roll.data) & ~across, np.where(across, cdist(roll.data, roll.data), np.inf)
    without, with_one = (
        jlpae.LLLVM(n_steps=n_steps).fit(roll.data, graph=graph).elbo_
        for graph in (clean, clean | (gaps == gaps.min()))
    )
    return {
        "shortcut_cost": without - with_one,
        "shortcuts": int((raw & across).sum()),
        "shortcuts_removed": int(removed.sum()),
        "others_removed_percent": float(100 * (~removed).sum() / (raw & ~across).sum()),
        "r2_arc": arc,
        "r2_height": height,
        "isomap_r2_arc": r2(plain, roll.truth)[0],
    }


def table(results: pd.DataFrame) -> pd.DataFrame:
    rows = {
        "shortcuts": ("Shortcuts", "d"),
        "shortcuts_removed": ("Of those, removed", "d"),
        "others_removed_percent": ("Other edges removed, %", ".1f"),
        "r2_arc": ("R² of arc length", ".3f"),
        "isomap_r2_arc": ("The same of Isomap on the raw graph", ".3f"),
        "shortcut_cost": ("Nats that the shortest shortcut costs the clean graph", ".1f"),
    }
    return formatted(results.set_index("seed"), rows).T.rename_axis("Seed")


def figure(results: pd.DataFrame) -> Figure:
    """The first seed's roll, fitted again: the results hold scores, not maps."""
    seed, n, n_steps = results[["seed", "n", "n_steps"]].iloc[0]
    roll, picture = draw_roll(int(n), int(seed)), Figure((10, 3.4), layout="constrained")
    for ax, learn in zip(picture.subplots(1, 2), (False, True), strict=True):
        model = jlpae.LLLVM(learn_graph=learn, solver="exact", n_steps=n_steps).fit(roll.data)
        arc_length = pd.Series(roll.truth[:, 0], name="arc length")
        jlpae.plot.embedding(model.embedding_, arc_length, ax=ax)
        graph = f"{len(model.removed_edges_)} edges removed" if learn else "Raw 9-NN graph"
        ax.set_title(f"{graph}: ELBO {model.elbo_:,.0f}")
    return picture
