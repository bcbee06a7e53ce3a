"""What a report shows."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd


class Quality(NamedTuple):
    """A map beside PCA's, on the same rows."""

    rows: str  # which rows these are, in a sentence or two
    figures: Mapping[str, float]
    pca_figures: Mapping[str, float]


class Distances(NamedTuple):
    """From m rows to n rows, of which they are the first m."""

    in_data: np.ndarray
    on_map: np.ndarray


class Report(NamedTuple):
    """The arrays have one value for each row of `z`, which is NaN if it was not measured."""

    title: str
    facts: Mapping[str, str]
    verdicts: Sequence[tuple[bool, str]]  # whether it is good news, and the sentence
    z: np.ndarray
    carried: pd.DataFrame
    label: str | None
    stretch: np.ndarray
    false_neighbors: np.ndarray
    scores: np.ndarray
    map_note: str
    quality: Quality
    distances: Distances
    history: Mapping[str, np.ndarray]
    constraints: Mapping[str, Any]
