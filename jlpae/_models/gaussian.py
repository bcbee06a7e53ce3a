"""The diagonal Gaussian that an encoder gives for each row."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

# Small enough for any map, large enough that its inverse square stays finite in float32.
_MIN_STD = 1e-5


class Gaussian(NamedTuple):
    """q(z; x): a `mean` and a `std`, each (..., n_components). Without a prior, `std` is 0."""

    mean: Array
    std: Array


def positive_std(raw: Array, at_zero: float) -> Array:
    """A standard deviation from a network's output, equal to `at_zero` where that is 0."""
    return _MIN_STD + jax.nn.softplus(raw + jnp.log(jnp.expm1(at_zero)))


def row_noise(keys: Array, shape: tuple[int, ...]) -> Array:
    """Standard normal noise (n, *shape). One key a row makes it the same on any device."""
    return jax.vmap(lambda key: jax.random.normal(key, shape))(keys)


def row_keys(keys: Array, n: int) -> Array:
    """`n` keys along one axis, from a single key or from `n` of any shape."""
    is_typed = jnp.issubdtype(keys.dtype, jax.dtypes.prng_key)
    keys = keys if is_typed else jax.random.wrap_key_data(keys)
    return keys.reshape(n) if keys.ndim else jax.random.split(keys, n)
