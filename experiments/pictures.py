"""Sheets of maps and of images, from stored results."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import jlpae
from experiments.records import unpack


def panels(titles: list[str], n_columns: int = 5) -> tuple[Figure, list[Axes]]:
    n_columns = max(min(n_columns, len(titles)), 1)
    n_rows = max(math.ceil(len(titles) / n_columns), 1)
    figure = Figure((2.1 * n_columns, 2.1 * n_rows), layout="constrained")
    axes = [figure.add_subplot(n_rows, n_columns, i + 1) for i in range(len(titles))]
    for ax, title in zip(axes, titles, strict=True):
        ax.set(xticks=[], yticks=[])
        ax.set_title(title, fontsize="medium")
    return figure, axes


def maps(
    results: pd.DataFrame, colours: Any, palette: str, titles: Any = None, n_columns: int = 5
) -> Figure:
    """The test rows' maps, each with one scale on both axes."""
    results = results.dropna(subset="map")
    figure, axes = panels(list(results["model"] if titles is None else titles), n_columns)
    for ax, packed in zip(axes, results["map"], strict=True):
        ax.scatter(*unpack(packed).T, c=colours, s=2, linewidths=0, cmap=palette)
        ax.set_aspect("equal", "datalim")
    return figure


def priors(results: pd.DataFrame) -> Figure:
    """Samples of each prior, in red, over the encodings."""
    results = results.dropna(subset="prior_map")
    figure, axes = panels(list(results["model"]), n_columns=4)
    for ax, row in zip(axes, results.itertuples(), strict=True):
        z, samples = unpack(row.map), unpack(row.prior_map)
        ax.scatter(*z.T, color="0.7", s=3, linewidths=0)
        ax.scatter(*samples.T, color="tab:red", s=1.5, linewidths=0)
        # A flow throws a few samples very far, which would leave the map a dot.
        low, high = np.percentile(np.vstack([z, samples]), [0.3, 99.7], axis=0)
        x_limits, y_limits = (low + high)[:, None] / 2 + 0.6 * max(high - low) * np.array([-1, 1])
        ax.set(xlim=x_limits, ylim=y_limits, aspect="equal")
    return figure


def shown(rows: np.ndarray) -> np.ndarray:
    """The ten test rows whose reconstructions are kept."""
    return rows[:: -(-len(rows) // 10)]


def images(results: pd.DataFrame, column: str, test: np.ndarray | None = None) -> Figure:
    """A line of images for each model, under the test images if they are given."""
    lines = {} if test is None else {"Data": shown(test)}
    lines |= {
        model: unpack(packed)
        for model, packed in results.set_index("model")[column].dropna().items()
    }
    return jlpae.plot.images(lines, figure=Figure())
