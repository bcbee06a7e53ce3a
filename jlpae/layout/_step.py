"""The layout's state, and one step of it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlpae._math import masked
from jlpae._math.arguments import check_key
from jlpae._math.meshes import Axes, in_shares, on_all_devices
from jlpae.layout._forces import (
    along_edges,
    at,
    curve_order,
    over_all_pairs,
    squared_lengths,
    total,
)
from jlpae.layout._graphs import TINY, Edges

_SORT_EVERY = 8
_MOMENTUM, _SCALE_MEMORY = 0.9, 0.97
_RATE = 2.0  # the longest step, in kernel widths
# Shares of the steps: the rate rises until the first, and falls to 0 from the second. In between,
# the early weights give way to the late ones, slowly enough that classes part in one piece.
_RISEN, _SETTLING = 0.1, 0.55
_GRIP = 0.3  # the share of a step that takes a row back home, under a hold of 0.5


class Forces(NamedTuple):
    """The weights of the objective's terms. Each is a pair: an early value, and a late one."""

    near: Any  # of -log kernel on the edges to a row's neighbours
    coarse: Any  # the same on the edges within groups
    crowding: Any  # of the log of the mean kernel of all pairs
    push: Any  # of the mean log kernel of all pairs, which reaches far
    stretch: Any  # of equation 1 on the edges within groups that are too long
    local: Any  # of equation 1 on all those edges
    far: Any  # of equation 1 on random pairs


class Graph(NamedTuple):
    """What stays the same in all steps. Edges come in sets, which the steps take in turn."""

    near: Edges
    coarse: Edges
    far: Edges
    width: Array  # (n,), of each row's kernel
    used: Array  # (n,), false for padding and for copies
    mass: Array | None  # (n,), how many rows each stands for, with mean 1
    originals: Array  # (n,), the first copy of each row, and -1 for padding
    sample: Array  # some used rows, on which means are measured
    rulers: Edges  # (n_edges, len(sample)), with lengths in the data's unit


class Home(NamedTuple):
    """An earlier map, and how firmly each row is held there."""

    positions: Array  # (n_components, n), less their centre
    centre: Array
    hold: Array


class LayoutState(NamedTuple):
    """What `step` carries: a pytree of arrays. `step` counts up to `n_steps`.

    Read the map as `z`, of shape (n, n_components). It is in the unit of the data's distances,
    and padding is at 0.
    """

    step: Array
    n_steps: Array
    positions: Array  # (n_components, n), in typical kernel widths
    velocity: Array
    gradient_square: Array  # (n,), a running mean
    order: Array  # of the rows along a curve through the map
    places: Array  # of each row in that order
    kernel_sum: Array  # a row's, on average
    zoom: Array  # the positions over those of `home`
    forces: Forces
    graph: Graph
    home: Home | None

    @property
    def z(self) -> Array:
        return _in_data_units(self)


class LayoutInfo(NamedTuple):
    """What one step measured on a sample of the rows, before it moved them. Both are scalars.

    Attributes
    ----------
    neighbors : scalar
        The neighbour loss: the mean of -log kernel over neighbours, plus the log of the mean
        kernel of all pairs. It is 0 for a random map, and lower for a better one.
    topology : scalar
        Equation 1 on the edges within groups, as a share of their mean squared length.
    """

    neighbors: Array
    topology: Array


def step(key: Array, state: LayoutState) -> tuple[LayoutState, LayoutInfo]:
    """Move every point once. Pure, and made for `jax.lax.scan`, with a new key for each step.

    A point is drawn to its neighbours, pushed from all others, and moved towards the distances of
    equation 1. The steps shrink to nothing at `state.n_steps`.
    """
    check_key(key)
    moved, info = _jitted_step(key, state)
    # Handing the same arrays on spares a loop the copying of them.
    return moved._replace(graph=state.graph, home=state.home), info


def _step(axes: Axes, key: Array, state: LayoutState) -> tuple[LayoutState, LayoutInfo]:
    turn_seed, pair_seed = masked.seeds(key, 2)
    graph, progress = state.graph, jnp.float32(state.step + 1) / state.n_steps
    lateness = jnp.clip((progress - _RISEN) / (_SETTLING - _RISEN), 0, 1)
    forces = jax.tree.map(lambda pair: pair[0] + lateness * (pair[1] - pair[0]), state.forces)
    order, places, kernel_sum = jax.lax.cond(
        state.step % _SORT_EVERY == 0,
        lambda: _sorted(axes, turn_seed, state),
        lambda: (state.order, state.places, state.kernel_sum),
    )
    state = state._replace(order=order, places=places, kernel_sum=kernel_sum)
    pull, info = _pull(axes, state, forces)
    gradient = jnp.where(graph.used, pull - _push(axes, pair_seed, state, forces), 0)

    # Adam, but with one scale for each point, so that no direction of the map is special.
    velocity = _MOMENTUM * state.velocity + (1 - _MOMENTUM) * gradient
    square = _SCALE_MEMORY * state.gradient_square + (1 - _SCALE_MEMORY) * total(gradient**2)
    usual = jnp.sqrt(square / (1 - _SCALE_MEMORY ** jnp.float32(state.step + 1))) + TINY
    pace = jnp.clip(jnp.minimum(progress / _RISEN, (1 - progress) / (1 - _SETTLING)), 0, 1)
    reach = _RATE * pace * graph.width
    z, zoom = state.positions - reach * velocity / usual, state.zoom
    if state.home is not None:
        z, zoom = _held(z, zoom, state.home, reach * _GRIP, graph.width)
    moved = state._replace(
        step=state.step + 1, positions=z, velocity=velocity, gradient_square=square, zoom=zoom
    )
    return moved._replace(graph=None, home=None), info  # type: ignore[arg-type]


_jitted_step = jax.jit(on_all_devices(_step))


def _pull(axes: Axes, state: LayoutState, forces: Forces) -> tuple[Array, LayoutInfo]:
    """The gradient of the terms on edges."""
    z, graph = state.positions, state.graph
    near, coarse, far = (
        jax.tree.map(lambda part: part[state.step % len(part)], edges)
        for edges in (graph.near, graph.coarse, graph.far)
    )
    coarse_scale, coarse_square, topology = _fit_lengths(z, coarse, graph.sample)
    far_scale, far_square, _ = _fit_lengths(z, far, graph.sample)

    def gradient(own: Array, near: Edges, coarse: Edges, far: Edges) -> Array:
        def attraction(edges: Edges, squares: Array) -> Array:
            return edges.weights / (edges.widths + squares)

        def excess(edges: Edges, scale: Array, squares: Array) -> Array:
            return edges.weights * (1 - scale * edges.lengths * jax.lax.rsqrt(squares + TINY))

        def of_coarse(squares: Array) -> Array:
            # In a picture, pushing the short edges apart would close gaps, and twist loops.
            wrong = excess(coarse, coarse_scale, squares) / coarse_square
            stretch = forces.stretch * jnp.maximum(wrong, 0) + forces.local * wrong
            return forces.coarse * attraction(coarse, squares) + stretch

        return (
            forces.near * along_edges(z, own, near.ends, lambda s: attraction(near, s))
            + along_edges(z, own, coarse.ends, of_coarse)
            + along_edges(z, own, far.ends, lambda s: excess(far, far_scale, s))
            * (forces.far / far_square)
        )

    ends, weights = near.ends[:, graph.sample], near.weights[:, graph.sample]
    widths = graph.width[graph.sample] * graph.width[ends]
    surprise = jnp.log1p(squared_lengths(z, graph.sample, ends) / widths)
    mean_kernel = state.kernel_sum / graph.used.sum()
    loss = masked.mean(surprise.ravel(), weights.ravel()) + jnp.log(mean_kernel)
    found = in_shares(axes, gradient, z, near, coarse, far, axis=-1)
    return found, LayoutInfo(loss, topology)


def _fit_lengths(z: Array, edges: Edges, rows: Array) -> tuple[Array, Array, Array]:
    """Equation 1's 1 / γ, the mean square of the lengths on the map, and the share that is wrong.

    With this γ the term neither shrinks nor swells the map.
    """
    ends, weights, d_x = (part[:, rows] for part in edges[:3])
    squares = squared_lengths(z, rows, ends)
    moments = jnp.stack([squares, jnp.sqrt(squares) * d_x, d_x**2]).reshape(3, -1)
    zz, zx, xx = masked.mean(moments, weights.ravel()) + TINY
    return zz / zx, zz, jnp.maximum(1 - zx / zz * zx / xx, 0)


def _push(axes: Axes, seed: Array, state: LayoutState, forces: Forces) -> Array:
    """Minus the gradient of the terms on all pairs."""
    size, n_used = len(state.positions), state.graph.used.sum()
    short, long = forces.crowding / state.kernel_sum, forces.push / n_used

    def term(own: Sequence[Array], other: Sequence[Array]) -> list[Array]:
        offsets, kernel, inverse = _meet(own, other, size)
        strength = inverse * (short * kernel + long)
        return [strength * offset for offset in offsets]

    pushes = over_all_pairs(axes, seed, _in_order(state, state.order), n_used, term)
    return jnp.stack([at(push, state.places) for push in pushes])


def _sorted(axes: Axes, seed: Array, state: LayoutState) -> tuple[Array, Array, Array]:
    """A new order, each row's place in it, and the mean over rows of their kernels' sum."""
    used, size = state.graph.used, len(state.positions)
    order = curve_order(seed, state.positions, used)

    def term(own: Sequence[Array], other: Sequence[Array]) -> list[Array]:
        kernel = _meet(own, other, size)[1]
        return [kernel * other[-1] if len(other) > size + 1 else kernel]

    [sums] = over_all_pairs(axes, ~seed, _in_order(state, order), used.sum(), term)
    places = masked.unsorted(jnp.arange(len(order), dtype=order.dtype), order)
    return order, places, masked.mean(sums, used[order]) + TINY


def _in_order(state: LayoutState, order: Array) -> list[Array]:
    """The coordinates, the width and any mass."""
    columns = [*state.positions, state.graph.width, state.graph.mass]
    return [at(column, order) for column in columns if column is not None]


def _meet(own: Sequence[Array], other: Sequence[Array], size: int) -> tuple[list, Array, Array]:
    """The offsets, the kernel, and the factor that makes offsets into its log's gradient."""
    offsets = [a - b for a, b in zip(own[:size], other[:size], strict=True)]
    widths = own[size] * other[size]
    inverse = 1 / (widths + total([offset**2 for offset in offsets]))
    return offsets, widths * inverse, inverse * other[-1] if len(other) > size + 1 else inverse


def _held(z: Array, zoom: Array, home: Home, reach: Array, width: Array) -> tuple[Array, Array]:
    """Take each point some way back home. The way has a limit, so that a steady force wins.

    Home swells with the map. Rows that have left it have little say in that.
    """
    say = home.hold / (width**2 + total((z - zoom * home.positions) ** 2))
    spread = (say * total(home.positions**2)).sum()
    fitted = (say * total(z * home.positions)).sum() / spread
    zoom = jnp.where((spread > 0) & (fitted > 0), fitted, zoom)
    offsets = z - zoom * home.positions
    way = reach * home.hold / (1 - home.hold)
    share = jnp.where(home.hold < 1, way * jax.lax.rsqrt(total(offsets**2) + TINY), 1)
    return z - jnp.minimum(share, 1) * offsets, zoom


@jax.jit
def _in_data_units(state: LayoutState) -> Array:
    """Scaled so that the median edge to a neighbour is as long as in the data."""
    z, graph, home = state.positions, state.graph, state.home
    on_map = jnp.sqrt(squared_lengths(z, graph.sample, graph.rulers.ends))
    ratios = jnp.where(graph.rulers.weights > 0, graph.rulers.lengths / (on_map + TINY), jnp.nan)
    scale = jnp.nan_to_num(jnp.nanmedian(ratios))
    if home is None:
        z = scale * (z - masked.mean(z, graph.used)[:, None])
    else:  # the firmer the hold, the more the earlier map's unit counts
        firmest = home.hold.max()
        z = home.centre[:, None] + scale ** (1 - firmest) / state.zoom**firmest * z
    return jnp.where(graph.originals >= 0, z[:, graph.originals], 0).T
