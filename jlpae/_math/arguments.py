"""Checking the arrays of a function that may be traced: always shapes, and values if known."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from jlpae._support.errors import InputError


def as_points(x: Any, valid: Any = None) -> tuple[Array, Array]:
    """Flat rows in float32, and which of them are not padding."""
    if sparse.issparse(x):
        raise InputError("x must be dense. Project it first, as with TruncatedSVD(100).")
    points = _as_numbers("x", x)
    if points.ndim < 2 or points.size == 0:
        raise InputError(f"x must be rows of numbers, not of shape {points.shape}.")
    n = len(points)
    valid = by_row("valid", np.ones(n, bool) if valid is None else valid, (n,), bool, 0, 1)
    with np.errstate(over="ignore"):
        points = points.reshape(n, -1).astype(np.float32)
    if is_known(points, valid):
        is_bad = np.asarray(valid) & ~np.isfinite(np.asarray(points)).all(axis=1)
        if is_bad.any():
            raise InputError(
                f"Row {is_bad.argmax()} of x holds NaN, infinity or a number beyond float32. "
                "Fill it in, or mark it as not `valid`."
            )
    return jax.lax.stop_gradient(jnp.asarray(points)), valid


def by_row(
    name: str,
    values: Any,
    shape: tuple[int, ...],
    dtype: Any = np.float32,
    low: float = -np.inf,
    high: float = np.inf,
    valid: Any = True,
) -> Array:
    """An array of this shape, with finite values from `low` to `high` in its `valid` rows."""
    array = _as_numbers(name, values)
    if array.shape != shape:
        raise InputError(f"{name} must have shape {shape}, not {array.shape}.")
    if is_known(array, valid):
        known = np.asarray(array)[np.asarray(valid)]
        if not (np.isfinite(known) & (known >= low) & (known <= high)).all():
            bounds = f" from {low:g} to {high:g}" if np.isfinite([low, high]).any() else ""
            raise InputError(f"{name} must hold finite numbers{bounds}.")
    return jax.lax.stop_gradient(jnp.asarray(array, dtype))


def check_key(key: Any) -> None:
    is_typed = isinstance(key, Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
    if not (key.shape == () if is_typed else np.shape(key) == (2,)):
        raise InputError("key must be one random key, such as jax.random.key(0).")


def _as_numbers(name: str, values: Any) -> Any:
    array = values if isinstance(values, Array) else np.asarray(values)
    if not jnp.issubdtype(array.dtype, jnp.floating) and array.dtype.kind not in "biu":
        raise InputError(f"{name} must hold real numbers, not {array.dtype}.")
    return array


def is_known(*arrays: Any) -> bool:
    return not any(isinstance(array, jax.core.Tracer) for array in arrays)
