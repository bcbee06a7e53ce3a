"""The forces on the layout's points. They only gather: scatters are slow, and their order varies.

Points are (n_components, n), with the rows last, which lets a CPU work on many at once.
"""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array

from jlpae._math import masked
from jlpae._math.meshes import Axes, in_shares
from jlpae.layout._graphs import TINY

_UNROLLED_TERMS = 16
_CURVE_BITS = 15  # for each of two axes


def along_edges(z: Array, own: Array, ends: Array, stiffness_fn: Callable[[Array], Array]) -> Array:
    """The pull of springs on the points `own`, whose stiffness depends on their squared length."""
    offsets = [mine - at(column, ends) for mine, column in zip(own, z, strict=True)]
    stiffness = stiffness_fn(total([offset**2 for offset in offsets]))
    return jnp.stack([total(stiffness * offset) for offset in offsets])


def squared_lengths(z: Array, starts: Array, ends: Array) -> Array:
    return total([(at(column, starts) - at(column, ends)) ** 2 for column in z])


def curve_order(seed: Array, z: Array, used: Array) -> Array:
    """The rows along a Z curve through the randomly turned map: near in it is near on the map."""
    angles = masked.uniform((2, len(z)), seed) - 0.5
    if len(z) == 2:
        angles = jnp.stack([angles[0], angles[0, ::-1] * jnp.array([-1, 1], angles.dtype)])
    turned = jnp.where(used, total(angles.T[..., None] * z[:, None]), 0)
    turned -= turned.min(axis=1, keepdims=True)
    cells = (turned / (turned.max() + TINY) * (2**_CURVE_BITS - 1)).astype(jnp.uint32)
    for shift, mask in ((8, 0x00FF00FF), (4, 0x0F0F0F0F), (2, 0x33333333), (1, 0x55555555)):
        cells = (cells | cells << shift) & mask
    return masked.used_first(used, cells[0] << 1 | cells[1] << 2)


def over_all_pairs(
    axes: Axes,
    seed: Array,
    columns: Sequence[Array],
    n_used: Array,
    term_fn: Callable[[Sequence[Array], Sequence[Array]], list[Array]],
) -> list[Array]:
    """For each row, an unbiased estimate of the sum of `term_fn(own, other)` over all others.

    The `columns` are in the curve's order. A row meets one other from each ring of 1, 2, 4, ...
    places on either side, which stands for the whole ring. So near rows, whose terms are large,
    are sampled densely, and each meeting costs only a slice.
    """
    n = len(columns[0])
    edges = 2 ** jnp.arange((n // 2).bit_length() + 1, dtype=jnp.int32)
    n_used = jnp.int32(n_used)
    # Around the circle of the used rows, the two sides meet in the middle.
    rings = jnp.minimum(edges, jnp.stack([n_used // 2 + 1, (n_used + 1) // 2])[:, None])
    sizes = jnp.diff(rings)
    shifts = rings[:, :-1] + (sizes * masked.uniform(sizes.shape, seed)).astype(sizes.dtype)
    shifts = jnp.concatenate([shifts[0], n_used - shifts[1]])
    twice = [jax.lax.dynamic_update_slice(jnp.tile(c, 3), c, (n_used,)) for c in columns]

    def add_up(places: Array, own: Sequence[Array]) -> list[Array]:
        first = places[0] if axes else 0

        def meet(totals: list[Array], ring: tuple[Array, Array]) -> tuple[list[Array], None]:
            others = [jax.lax.dynamic_slice(c, (first + ring[0],), places.shape) for c in twice]
            terms = term_fn(own, others)
            return [
                a + ring[1].astype(b.dtype) * b for a, b in zip(totals, terms, strict=True)
            ], None

        zeros = [jnp.zeros_like(term) for term in term_fn(own, own)]
        return jax.lax.scan(meet, zeros, (shifts, sizes.ravel()))[0]

    return in_shares(axes, add_up, jnp.arange(n, dtype=jnp.int32), list(columns), axis=0)


def at(column: Array, rows: Array) -> Array:
    return column.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)


def total(terms: Array | Sequence[Array]) -> Array:
    """Over the first axis. A few additions fuse with the work around them; a reduction does not."""
    if len(terms) > _UNROLLED_TERMS:
        return jnp.asarray(terms).sum(axis=0)
    return functools.reduce(jnp.add, terms)
