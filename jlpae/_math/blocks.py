"""A batch spread over devices: each holds a block of rows of every (n, n) matrix.

With ``axis_name=None`` the block is the whole batch and these functions do nothing.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jlpae._support.errors import InputError


def gather(block: Array, axis_name: str | None) -> Array:
    """The blocks of all devices, one under the other."""
    return block if axis_name is None else jax.lax.all_gather(block, axis_name, tiled=True)


def total(value: Array, axis_name: str | None) -> Array:
    """The sum of `value` over devices."""
    return value if axis_name is None else jax.lax.psum(value, axis_name)


def row_indices(n_rows: int, axis_name: str | None) -> Array:
    """Where this block's rows lie in the whole batch."""
    offset = 0 if axis_name is None else jax.lax.axis_index(axis_name) * n_rows
    return offset + jnp.arange(n_rows)


def valid_pairs(shape: tuple[int, ...], valid: Array | None, axis_name: str | None) -> Array:
    """Mask of the pairs of two different rows, neither of which is padding."""
    pairs = row_indices(shape[0], axis_name)[:, None] != jnp.arange(shape[1])
    if valid is None:
        return pairs
    valid = jnp.asarray(valid, bool)
    if valid.shape != shape[:1]:
        raise InputError(f"valid must have shape {shape[:1]}, not {valid.shape}.")
    return pairs & valid[:, None] & gather(valid, axis_name)


def without_filler(rows: Array, valid: Array | None, axis_name: str | None) -> Array:
    """Padding may hold anything. A copy of a real row is harmless to every metric and network."""
    if valid is None:
        return rows
    rows, valid = jnp.asarray(rows), jnp.asarray(valid, bool)
    first_real = gather(rows, axis_name)[jnp.argmax(gather(valid, axis_name))]
    return jnp.where(jnp.expand_dims(valid, tuple(range(1, rows.ndim))), rows, first_real)


def weighted_mean(values: Array, weights: Array | None, axis_name: str | None) -> Array:
    """Mean over all devices; 0 if nothing has weight."""
    weights = jnp.ones_like(values) if weights is None else weights.astype(values.dtype)
    weight = total(weights.sum(), axis_name)
    summed = total(jnp.where(weights != 0, weights * values, 0).sum(), axis_name)
    return summed / jnp.where(weight > 0, weight, 1)
