"""Filling arrays up to one of a few lengths, so that data of other sizes needs no compilation."""

import math

import numpy as np

_SMALLEST = 256


def padded_size(n: int) -> int:
    """The next of 256, 384, 512, 768, 1024, ..."""
    power = 2 ** math.ceil(math.log2(max(n, _SMALLEST)))
    return max(power * 3 // 4, _SMALLEST) if n <= power * 3 // 4 else power


def padded(rows: np.ndarray) -> np.ndarray:
    """The rows, and then the first of them again, up to `padded_size`."""
    return rows[np.arange(padded_size(len(rows))) % len(rows)]


def is_real(n: int) -> np.ndarray:
    """Which rows of `padded` are the n given ones."""
    return np.arange(padded_size(n)) < n


def rounded_down(n: int) -> int:
    """The last of 4, 6, 8, 12, 16, 24, ... that is at most n."""
    power = 2 ** (n.bit_length() - 1)
    return power * 3 // 2 if n >= power * 3 // 2 else power
