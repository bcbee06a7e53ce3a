"""The layout's state, and one step of it.

The forces only gather: scatters are slow, and their order varies. Points are (n_components, n),
with the rows last, which lets a CPU work on many at once.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jlpae._math import masked
from jlpae._math.arguments import check_key
from jlpae._math.meshes import Axes, in_shares, on_all_devices
from jlpae.layout._graphs import TINY, Edges

_SORT_EVERY = 8
_MOMENTUM, _SCALE_MEMORY = 0.9, 0.97
_RATE = 2.0  # the longest step, in kernel widths
# Shares of the steps: the rate rises until the first, and falls to 0 from the second. In between,
# the early weights give way to the late ones, slowly enough that classes part in one piece.
_RISEN, _SETTLING = 0.1, 0.55
_GRIP = 0.3  # the share of a step that takes a row back home, under a hold of 0.5
_UNROLLED_TERMS = 16
_CURVE_BITS = 15  # for each of two axes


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
