"""Compiled programs, of which only a few are kept."""

import functools
import os
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np

_KEPT = 8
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
