"""Sparing compilation: arrays are padded to one of a few lengths, and a few programs are kept."""

import functools
import math
import os
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np

_KEPT = 8
_SMALLEST = 256
_EFFORT = "xla_backend_optimization_level"


def program(
    function: Callable[..., Any], *, static: tuple[str, ...] = (), runs_once: bool = False
) -> Callable[..., Any]:
    """Like `jax.jit`, for calls from the host. The `static` arguments must be keywords.

    JAX would keep a program for every shape that it has met. Each holds hundreds of memory maps,
    and Linux allows a process 65,530. On a CPU, optimising fully would take longer than it saves,
    and what `runs_once` is not optimised at all, unless XLA_FLAGS says otherwise.
    """

    @functools.lru_cache(_KEPT)
    def jitted(fixed: tuple[Any, ...], shapes: Hashable) -> Callable[..., Any]:
        bound = functools.partial(function, **dict(fixed))
        is_ours = jax.default_backend() == "cpu" and _EFFORT not in os.getenv("XLA_FLAGS", "")
        return jax.jit(bound, compiler_options={_EFFORT: int(not runs_once)} if is_ours else None)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        fixed = tuple((name, kwargs.pop(name)) for name in static if name in kwargs)
        leaves, structure = jax.tree.flatten((args, kwargs))
        return jitted(fixed, (structure, *map(np.shape, leaves)))(*args, **kwargs)

    return call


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
