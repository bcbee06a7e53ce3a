"""From the scores of ordinary rows to the threshold that gives a false-alarm rate."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import betaincinv

from jlpae._support.errors import InputError

_ROUGH_FACTOR = 1.6


def thresholds(scores: np.ndarray, rates: Sequence[float]) -> tuple[float, ...]:
    """A new ordinary row falls under the k-th lowest of n scores with probability k / (n + 1)."""
    return tuple(np.quantile(np.asarray(scores, float), rates, method="weibull").tolist())


def check_enough(n_rows: int, rate: float, advice: str = "") -> None:
    if n_rows < (needed := math.ceil(1 / rate - 1 - 1e-9)):
        raise InputError(
            f"A false-alarm rate of {rate:g} needs at least {needed} rows to set the threshold, "
            f"and there are {n_rows}. {advice}".strip()
        )


def likely_rates(n_rows: int, rate: float) -> list[float]:
    """A 90% interval of the false-alarm rate that a threshold from so many rows really has."""
    rank = rate * (n_rows + 1)
    return betaincinv(rank, max(n_rows + 1 - rank, 1e-9), [0.05, 0.95]).tolist()


def is_rough(n_rows: int, rate: float) -> bool:
    return likely_rates(n_rows, rate)[1] > _ROUGH_FACTOR * rate


def uncertainty(n_rows: int, rate: float) -> str:
    low, high = likely_rates(n_rows, rate)
    return (
        f"The threshold comes from {n_rows:,} rows, so its false-alarm rate of {rate:.1%} may "
        f"really be {low:.1%} to {high:.1%} (a 90% interval). More rows would narrow that."
    )
