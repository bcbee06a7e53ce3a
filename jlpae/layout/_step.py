"""One step of the layout. It only gathers, since scattering is slow and its order not fixed.

Arrays have the rows last, which lets a CPU work on many rows at once.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlpae.layout._forces import Forces

N_STRANGERS = 12
_MOMENTUM, _SCALE_MEMORY = 0.93, 0.97
# The shares of the steps between which the early values give way.
_EARLY_DISTANCES, _EARLY_EXAGGERATION = (0.1, 0.25), (0.25, 0.45)
_GOLDEN_STEP = 2654435769  # 2³² over the golden ratio
_UNROLLED_TERMS = 8
_TINY = 1e-9


class Edges(NamedTuple):
    """A sample of each row's edges, in sets that the steps take in turn."""

    ends: Array  # (n_sets, n_edges, n)
    degree: Array  # (n,), the weight of all of a row's edges, with mean 1


class Graph(NamedTuple):
    near: Edges  # to the nearest neighbours among all rows
    coarse: Edges  # of the CkNN graphs of random groups of rows
    lengths: Array  # of the coarse edges in the data, with mean square 1
    width: Array  # (n,), of each row's kernel
    strangers: Array  # (2n,), rows in random order; heavy ones come more often
    home: Array  # (n_components, n), where each row started
    hold: Array  # (n,), how firmly it is held there
    n_rows: Array  # any further rows are padding


class LayoutState(NamedTuple):
    """What `step` carries: a pytree of arrays. Read the map as `z`, of shape (n, n_components).

    Its unit is the width of a typical row's kernel. `step` counts up to `n_steps`.
    """

    step: Array
    n_steps: Array
    positions: Array  # (n_components, n)
    velocity: Array
    gradient_square: Array  # (n,), a running mean
    mean_kernel: Array  # between strangers, a running mean
    forces: Forces
    graph: Graph

    @property
    def z(self) -> Array:
        return self.positions.T


class LayoutInfo(NamedTuple):
    """What one step measured, before it moved the points. Both are scalars.

    Attributes
    ----------
    neighbors : scalar
        The neighbour loss: the mean of -log kernel over neighbours, plus the log of the mean
        kernel between strangers. It is 0 for a random map, and lower for a better one.
    topology : scalar
        Equation 1 on the coarse graph, as a share of its mean squared edge length.
    """

    neighbors: Array
    topology: Array


def step(state: LayoutState) -> tuple[LayoutState, LayoutInfo]:
    """Move every point once. Pure, and made for `jax.lax.scan`; all chance lies in `init`.

    A point is drawn to its neighbours, pushed from a few strangers, and pulled along the edges of
    the coarse CkNN graph that are too long for equation 1. The steps shrink to nothing at
    `state.n_steps`.
    """
    z, graph, forces = state.positions, state.graph, state.forces
    progress = state.step / state.n_steps
    points = jnp.concatenate([z, graph.width[None]])
    attraction, surprise = _attraction(points, graph, state.step)
    repulsion, kernel = _repulsion(points, graph, state.step)
    stretch, topology = _stretch(z, graph, state.step)
    mean_kernel = jnp.where(state.step == 0, kernel, 0.7 * state.mean_kernel + 0.3 * kernel)

    exaggeration = _fade(
        progress, _EARLY_EXAGGERATION, forces.early_exaggeration, forces.exaggeration
    )
    weight = _fade(progress, _EARLY_DISTANCES, forces.early_distance_weight, forces.distance_weight)
    ceiling = _fade(progress, _EARLY_EXAGGERATION, 1.0, forces.kernel_ceiling)
    normaliser = jnp.minimum(mean_kernel, ceiling) + _TINY
    gradient = exaggeration * attraction - repulsion / normaliser + weight * stretch
    gradient += graph.hold * (z - graph.home) / (graph.width**2 + _sum((z - graph.home) ** 2))

    # Adam, but with one scale for each point, so that no direction of the map is special.
    velocity = _MOMENTUM * state.velocity + (1 - _MOMENTUM) * gradient
    square = _SCALE_MEMORY * state.gradient_square + (1 - _SCALE_MEMORY) * _sum(gradient**2)
    usual = jnp.sqrt(square / (1 - _SCALE_MEMORY ** (state.step + 1.0)))
    rate = forces.rate * jnp.clip(2 * (1 - progress), 0, 1) * graph.width
    moved = state._replace(
        step=state.step + 1,
        positions=z - rate * velocity / (usual + _TINY),
        velocity=velocity,
        gradient_square=square,
        mean_kernel=mean_kernel,
    )
    return moved, LayoutInfo(surprise + jnp.log(kernel + _TINY), topology)


def _attraction(points: Array, graph: Graph, step: Array) -> tuple[Array, Array]:
    """Half the gradient of -log kernel to a few neighbours, and the mean of that."""
    others = _at(points, graph.near.ends[step % len(graph.near.ends)])
    offsets, widths = points[:-1, None] - others[:-1], points[-1] * others[-1]
    spans = widths + _sum(offsets**2)
    gradient = _mean_over_edges(offsets / spans) * graph.near.degree
    return gradient, _mean_over_rows(jnp.log(spans[0] / widths[0]), graph)


def _repulsion(points: Array, graph: Graph, step: Array) -> tuple[Array, Array]:
    """Minus half the gradient of the mean kernel to a few strangers, and that mean.

    A window on the shuffled rows gives every row a random stranger, at the cost of a slice.
    """
    shuffled, n = _at(points, graph.strangers), points.shape[1]

    def meet(i: Array, totals: tuple[Array, Array]) -> tuple[Array, Array]:
        turn = jnp.uint32(step * N_STRANGERS + i) * jnp.uint32(_GOLDEN_STEP)
        first = (turn / 2.0**32 * graph.n_rows).astype(jnp.int32)
        others = jax.lax.dynamic_slice_in_dim(shuffled, first, n, axis=1)
        offsets, widths = points[:-1] - others[:-1], points[-1] * others[-1]
        inverse = 1 / (widths + _sum(offsets**2))
        kernel = widths * inverse
        return totals[0] + kernel * inverse * offsets, totals[1] + kernel

    zeros = jnp.zeros_like(points[:-1]), jnp.zeros_like(points[-1])
    push, kernel = jax.lax.fori_loop(0, N_STRANGERS, meet, zeros)
    return push / N_STRANGERS, _mean_over_rows(kernel, graph) / N_STRANGERS


def _stretch(z: Array, graph: Graph, step: Array) -> tuple[Array, Array]:
    """Half the gradient of equation 1 on the edges that are too long, and its whole value.

    Pushing the short ones apart would close the gaps between clusters, and twist loops.
    """
    turn = step % len(graph.coarse.ends)
    offsets, d_x = z[:, None] - _at(z, graph.coarse.ends[turn]), graph.lengths[turn]
    d_z = jnp.sqrt(_sum(offsets**2) + _TINY)
    scale = _mean_over_rows(_sum(d_x * d_z), graph) / _mean_over_rows(_sum(d_z**2), graph)  # γ
    excess = scale * d_z - d_x
    gradient = _mean_over_edges(offsets * (jnp.maximum(excess, 0) * scale / d_z))
    return gradient * graph.coarse.degree, _mean_over_rows(excess[0] ** 2, graph)


def _at(points: Array, rows: Array) -> Array:
    return jnp.stack([column.at[rows].get(mode="promise_in_bounds") for column in points])


def _sum(terms: Array) -> Array:
    """Over the first axis. A few additions fuse with the work around them; a reduction does not."""
    return functools.reduce(jnp.add, terms) if len(terms) <= _UNROLLED_TERMS else terms.sum(axis=0)


def _mean_over_edges(values: Array) -> Array:
    return _sum(values.swapaxes(0, 1)) / values.shape[1]


def _mean_over_rows(values: Array, graph: Graph) -> Array:
    return jnp.where(jnp.arange(len(values)) < graph.n_rows, values, 0).sum() / graph.n_rows


def _fade(progress: Array, span: tuple[float, float], early: float, late: float) -> Array:
    return early + (late - early) * jnp.clip((progress - span[0]) / (span[1] - span[0]), 0, 1)
