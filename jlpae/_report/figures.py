"""The report's still pictures."""

import base64
import io
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jlpae._report.rows import Rows
from jlpae.metrics._distances import distance_blocks
from jlpae.metrics._judging import N_NEIGHBORS
from jlpae.plot import _style, history

_DISTANCE_ROWS, _MAX_PAIRS = 5000, 20_000


def training(model: Any) -> Figure:
    if hasattr(model, "elbo_history_"):
        curves = {"step": np.arange(model.n_iter_) + 1, "ELBO": model.elbo_history_}
        return history(curves, figure=Figure())
    return history(model.history_, model.constraints_, figure=Figure())


def distances(data: Rows) -> Figure:
    """Data distance against map distance, from some rows to their neighbours and to all."""
    some = data.sample(data.all, _DISTANCE_ROWS)
    z = np.asarray(data.ask("transform", some), float)
    order = np.random.default_rng(0).permutation(len(some))
    in_data = next(distance_blocks(data.ask("standardized", some)[order], data.metric))[1]
    on_map = next(distance_blocks(z[order], "euclidean"))[1]
    m, n = in_data.shape
    k = min(N_NEIGHBORS, n - 1)
    nearest = np.argpartition(np.where(np.eye(m, n), np.inf, in_data), k - 1, axis=1)[:, :k]
    pairs = {
        f"Each row and its {k} nearest in the data": (np.repeat(range(m), k), nearest.ravel()),
        "Any two rows": np.triu_indices(m, 1, n),
    }
    figure = _style.new_figure(Figure(), (10, 4.2))
    for ax, (title, pair) in zip(figure.subplots(1, 2), pairs.items(), strict=True):
        shown = np.random.default_rng(0).permutation(len(pair[0]))[:_MAX_PAIRS]
        x, y = in_data[pair][shown], on_map[pair][shown]
        ax.scatter(x, y, s=5, alpha=np.clip(2500 / len(x), 0.15, 0.8), linewidths=0)
        ax.axline((0, 0), slope=1, color="black", linewidth=1, label="equal distance")
        # A few torn pairs should not squeeze the rest into a corner.
        right, top = (1.1 * np.quantile(d, 0.995) or 1 for d in (x, np.maximum(x, y)))
        ax.set(xlim=(0, right), ylim=(0, top), title=title)
        ax.set(xlabel="distance in the data", ylabel="distance on the map")
        ax.spines[["top", "right"]].set_visible(False)
        ax.legend(frameon=False, loc="upper left")
    return figure


def data_url(figure: Figure) -> str:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=130)
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
