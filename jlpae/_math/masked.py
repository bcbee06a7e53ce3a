"""Rows of which only some are in use, with shapes that do not depend on which."""

import math

import jax
import jax.numpy as jnp
from jax import Array

_GOLDEN = 0x9E3779B9  # 2³² over the golden ratio
_CENTRE_ROWS = 127


def used_first(used: Array, keys: Array) -> Array:
    """All rows in the order of their uint32 `keys`, and those that are not `used` last."""
    return jnp.argsort(jnp.where(used, keys >> 1, jnp.uint32(2**31))).astype(jnp.int32)


def noise(shape: tuple[int, ...], seed: Array | int = 0) -> Array:
    """Random uint32 from a hash. Each call of `jax.random` would add to the compilation."""
    counts = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    return _mixed(_mixed(counts + 1) + jnp.uint32(seed))


def uniform(shape: tuple[int, ...], seed: Array | int = 0) -> Array:
    return (noise(shape, seed) >> 8).astype(jnp.float32) / 2**24


def seeds(key: Array, count: int) -> Array:
    """For `noise` and `uniform`, from a random key."""
    words = jax.random.key_data(key)
    return noise((count,), _mixed(words[0]) + words[-1])


def shuffled(used: Array, seed: Array | int = 0) -> Array:
    return used_first(used, noise(used.shape, seed))


def some_rows(used: Array, size: int) -> Array:
    """A fixed sample of the used rows. They come more than once only if there are too few."""
    return shuffled(used)[jnp.arange(size) % jnp.maximum(used.sum(), 1)]


def median(values: Array, used: Array, size: int = 1023) -> Array:
    """Over the first axis, of a sample."""
    return jnp.sort(values[some_rows(used, size)], axis=0)[size // 2]


def mean(values: Array, weights: Array) -> Array:
    """Over the last axis; 0 if nothing has weight."""
    total = weights.sum()
    return (values * weights).sum(axis=-1) / jnp.where(total > 0, total, 1)


def normalised(x: Array, used: Array) -> tuple[Array, Array]:
    """Rows around 0 whose squares fit into float32, and their unit. A wild row has no say."""
    x = jnp.where(used[:, None], x - median(x, used, _CENTRE_ROWS), 0)
    sizes = abs(x).max(axis=1)
    unit = median(sizes, used, _CENTRE_ROWS)
    unit = jnp.where(unit > 0, unit, 1)
    return jnp.clip(x / unit, -1e12, 1e12), unit


def distinct(x: Array, valid: Array) -> tuple[Array, Array]:
    """The first row that equals each, and which rows are such firsts, by their 64-bit hashes.

    Padding and rows that are not finite have -1 for it.
    """
    valid, everyone = valid & jnp.isfinite(x).all(axis=1), jnp.arange(len(x))
    bits = jax.lax.bitcast_convert_type(jnp.where(x == 0, 0, x).astype(jnp.float32), jnp.uint32)
    cells = _mixed(bits + noise(x.shape[1:]))
    hashes, checks = (part.sum(axis=1, dtype=jnp.uint32) for part in (cells, _mixed(cells)))
    hashes = jnp.where(valid, hashes | 1, 0)
    order = jnp.argsort(hashes)
    first = order[jnp.searchsorted(hashes[order], hashes)]
    first = jnp.where(valid, jnp.where(checks[first] == checks, first, everyone), -1)
    return first.astype(jnp.int32), first == everyone


def unsorted(values: Array, order: Array) -> Array:
    """Undo `values[order]`."""
    return jnp.zeros_like(values).at[order].set(values, unique_indices=True)


def _mixed(bits: Array) -> Array:
    for _ in range(2):
        bits = (bits ^ bits >> 16) * jnp.uint32(_GOLDEN)
    return bits ^ bits >> 16
