"""A batch that may be padded, and spread over devices: each then holds a block of its rows."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from jlpae._support.errors import InputError


@dataclasses.dataclass(frozen=True, eq=False)
class Share:
    """This device's block. Without an `axis_name` it is the whole batch."""

    valid: Array | None = None  # False marks padding
    axis_name: str | None = None

    def gather(self, rows: Array) -> Array:
        """The blocks of all devices, one under the other."""
        if self.axis_name is None:
            return rows
        return jax.lax.all_gather(rows, self.axis_name, tiled=True)

    def indices(self, n_rows: int) -> Array:
        """Where the block's rows lie in the whole batch."""
        offset = 0 if self.axis_name is None else jax.lax.axis_index(self.axis_name) * n_rows
        return offset + jnp.arange(n_rows)

    def is_real(self, n_rows: int) -> Array:
        valid = jnp.ones(n_rows, bool) if self.valid is None else jnp.asarray(self.valid, bool)
        if valid.shape != (n_rows,):
            raise InputError(f"valid must have shape {(n_rows,)}, not {valid.shape}.")
        return valid

    def pairs(self, shape: tuple[int, ...]) -> Array:
        """Mask of the pairs of two different rows, neither of which is padding."""
        real = self.is_real(shape[0])
        pairs = self.indices(shape[0])[:, None] != jnp.arange(shape[1])
        return pairs if self.valid is None else pairs & real[:, None] & self.gather(real)

    def without_filler(self, rows: Array) -> Array:
        """Padding may hold anything. A copy of a real row is harmless to a metric or a network."""
        if self.valid is None:
            return rows
        rows, real = jnp.asarray(rows), self.is_real(len(rows))
        first_real = self.gather(rows)[jnp.argmax(self.gather(real))]
        return jnp.where(jnp.expand_dims(real, tuple(range(1, rows.ndim))), rows, first_real)

    def mean(self, values: Array, weights: Array | None) -> Array:
        """Over all devices; 0 if nothing has weight."""
        weights = jnp.ones_like(values) if weights is None else weights.astype(values.dtype)
        weight, total = weights.sum(), jnp.where(weights != 0, weights * values, 0).sum()
        if self.axis_name is not None:
            weight, total = (jax.lax.psum(part, self.axis_name) for part in (weight, total))
        return total / jnp.where(weight > 0, weight, 1)
