"""Sharing host arrays between the processes of `jax.distributed`.

All processes must make the same calls in the same order, from the main thread. With one process
these functions do nothing.
"""

import math

import jax
import numpy as np
from jax.experimental import multihost_utils


def is_first() -> bool:
    return jax.process_index() == 0


def my_share(n: int) -> slice:
    """This process's part of `n` items. The last parts may be shorter, or empty."""
    size = math.ceil(n / jax.process_count())
    return slice(min(size * jax.process_index(), n), min(size * (jax.process_index() + 1), n))


def stack(array: np.ndarray) -> np.ndarray:
    """Every process's array, along a new first axis."""
    if jax.process_count() == 1:
        return array[None]
    # As bytes, because JAX would round 64-bit numbers.
    raw = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    gathered = np.array(multihost_utils.process_allgather(raw))
    return gathered.view(array.dtype).reshape(-1, *array.shape)


def join_shares(share: np.ndarray, n: int) -> np.ndarray:
    """All `n` rows, from each process's `my_share` of them."""
    if jax.process_count() == 1:
        return share
    padded = np.zeros((math.ceil(n / jax.process_count()), *share.shape[1:]), share.dtype)
    padded[: len(share)] = share
    return stack(padded).reshape(-1, *share.shape[1:])[:n]


def anyone(flag: bool) -> bool:
    return bool(stack(np.array([flag])).any())
