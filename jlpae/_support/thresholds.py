"""From the scores of ordinary rows to the threshold that gives a false-alarm rate."""

import math
from collections.abc import Sequence

import numpy as np

from jlpae._support.errors import InputError


def thresholds(scores: np.ndarray, rates: Sequence[float]) -> tuple[float, ...]:
    """A new ordinary row falls under the k-th lowest of n scores with probability k / (n + 1)."""
    return tuple(np.quantile(np.asarray(scores, float), rates, method="weibull").tolist())


def check_enough(n_rows: int, rate: float, advice: str = "") -> None:
    if n_rows < (needed := math.ceil(1 / rate - 1 - 1e-9)):
        raise InputError(
            f"A false-alarm rate of {rate:g} needs at least {needed} rows to set the threshold, "
            f"and there are {n_rows}. {advice}".strip()
        )
