"""Metropolis moves along x → Ax, C → CA⁻¹, which leave every product Cx as it is.

The data pins x given C and C given x, so Gibbs draws alone hardly change the map's scale or shear.
Only the priors feel these moves, and they need nothing but two d_x × d_x matrices.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jlpae.lllvm._problem import Problem
from jlpae.lllvm._terms import embedding_prior, map_prior, select

_MOVES_PER_ENTRY = 4  # of A
_STRIDE = 2.0  # in standard deviations of a shear, whose precision is about n (1 + d_y)


def reshape(
    key: Array, problem: Problem, x: Array, maps: Array, alpha: Array
) -> tuple[Array, Array]:
    """Each move stretches one coordinate, or adds a multiple of one to another."""
    d, n, n_features = maps.shape
    x_energy = jnp.einsum("ric,sic->rs", x, embedding_prior(problem, alpha) @ x)
    map_energy = jnp.einsum("ric,sic->rs", maps, map_prior(problem) @ maps)
    identity = jnp.eye(d)

    def energy(a: Array, inverse: Array) -> Array:
        return (jnp.vdot(a, a @ x_energy) + jnp.vdot(inverse, map_energy @ inverse)) / 2

    def move(
        pair: tuple[Array, Array], draws: tuple[Array, ...]
    ) -> tuple[tuple[Array, Array], None]:
        entry, size, threshold = draws
        r, s = jnp.divmod(entry, d)
        unit, stretches = jnp.outer(identity[r], identity[s]), r == s
        forth = identity + unit * jnp.where(stretches, jnp.expm1(size), size)
        back = identity + unit * jnp.where(stretches, jnp.expm1(-size), -size)
        proposal = forth @ pair[0], pair[1] @ back
        log_jacobian = jnp.where(stretches, n * (1 - n_features) * size, 0)
        accepted = energy(*proposal) - energy(*pair) - log_jacobian < threshold
        return select(accepted, proposal, pair), None

    entries = jnp.arange(_MOVES_PER_ENTRY * d**2) % d**2
    size_key, threshold_key = jax.random.split(key)
    sizes = _STRIDE / (n * (1 + n_features)) ** 0.5 * jax.random.normal(size_key, entries.shape)
    thresholds = jax.random.exponential(threshold_key, entries.shape)
    (a, inverse), _ = jax.lax.scan(move, (identity, identity), (entries, sizes, thresholds))
    return jnp.einsum("rs,sic->ric", a, x), jnp.einsum("sr,sic->ric", inverse, maps)
