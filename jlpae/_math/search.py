"""Nearest neighbours by matrix products: among all rows, or among those of the nearest cells."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jlpae._math import masked
from jlpae._math.arguments import as_points, by_row
from jlpae._math.distances import Metric, check_metric, pairwise_distances, squared_distances
from jlpae._math.meshes import Axes, in_shares, on_all_devices
from jlpae._support.errors import check_integer

# Up to this many rows, each is compared with all the others.
EXACT_ROWS = 16_384
# Past that, with one row in so many, but with this many at least and at most.
_ROWS_FOR_A_CANDIDATE, _CANDIDATES = 14, (8192, 16_384)
_CELL_ROWS, _MOST_CELLS = 128, 4096
_LLOYD_PASSES, _LLOYD_ROWS = 3, 16  # the latter for each cell
_QUERY_ROWS, _PIECE_ROWS = 256, 32
_FEW_COLUMNS = 4
_BUNCH = 16


class Neighbors(NamedTuple):
    """Each row's nearest other rows: `indices` and `distances`, both (n, k), nearest first."""

    indices: Any
    distances: Any


def nearest_neighbors(
    x: ArrayLike,
    n_neighbors: int = 15,
    *,
    metric: Metric = "euclidean",
    valid: ArrayLike | None = None,
) -> Neighbors:
    """Find each row's nearest neighbours. Copies of a row count once, and not as its neighbours.

    The search is exact up to 16,384 rows. Past that, the rows are sorted into cells, and each is
    compared with the 8,192 to 16,384 rows of the cells around it. It can be traced, its result
    depends only on its arguments, and the devices of a mesh share the work.

    Parameters
    ----------
    x : array (n, ...)
        Dense rows. Project wide ones on about 100 principal axes first.
    n_neighbors : int, static
        With fewer other rows than this, the farthest stands in for the missing ones.
    metric : str or callable, static
        As in `pairwise_distances`.
    valid : bool array (n,), optional
        False marks padding. Such a row is nobody's neighbour, and lists only itself. So does a row
        with NaN or infinity under `jit`; outside, that is an error.

    Examples
    --------
    >>> nearest_neighbors(jnp.array([[0.0], [1.0], [3.0]]), 1).indices.tolist()
    [[1], [0], [1]]
    """
    check_integer("n_neighbors", n_neighbors)
    check_metric(metric)
    found = search(*as_points(x, valid), k=n_neighbors, metric=metric, skip_copies=True)
    by_row("The metric's distances", found.distances, found.indices.shape, low=0)
    return found


@functools.partial(jax.jit, static_argnames=("k", "metric", "skip_copies"))
@on_all_devices
def search(
    axes: Axes, x: Array, valid: Array, *, k: int, metric: Metric, skip_copies: bool
) -> Neighbors:
    everyone = jnp.arange(len(x))
    originals, used = masked.distinct(x, valid) if skip_copies else (everyone, valid)
    valid &= originals >= 0
    x = jnp.where(used[:, None], x, 0)
    x, unit = masked.normalised(x, used) if metric == "euclidean" else (x, 1.0)
    is_exact = len(x) <= max(EXACT_ROWS, 8 * k)
    found = (among_all if is_exact else _among_cells)(axes, x, used, k, metric)
    return Neighbors(
        jnp.where(valid[:, None], found.indices[originals], everyone[:, None]).astype(jnp.int32),
        jnp.where(valid[:, None], found.distances[originals] * unit, 0),
    )


def doublings(lengths: Any) -> Any:
    """(3, n): how much farther, as a log, each row must look to see twice as many others.

    `lengths` is (k, n), nearest first. In d dimensions each is about log(2) / d. A row's
    near-copies make one of the three long, whereas on a curve all are.
    """
    xp = lengths.__array_namespace__()
    ranks = [min(rank, len(lengths)) - 1 for rank in (1, 2, 4, 8)]
    return xp.diff(xp.log(xp.stack([lengths[rank] for rank in ranks]) + 1e-20), axis=0)


def closeness(a: Array, b: Array, metric: Metric) -> Array:
    """(len(a), len(b)), and higher for the rows of `b` that are nearer. Rows are around 0."""
    if metric != "euclidean":  # NaN comes first, so that it is noticed
        return jnp.nan_to_num(-pairwise_distances(a, b, metric=metric), nan=jnp.inf)
    if a.shape[1] <= _FEW_COLUMNS:
        return -squared_distances(a, b)
    products = jnp.matmul(2 * a, b.T, precision="highest")
    return products - (b**2).sum(axis=1) - (a**2).sum(axis=1, keepdims=True)


def in_blocks(axes: Axes, function: Any, rows: Array) -> Any:
    """`function` of some `rows` at a time, so that memory stays linear in their number."""
    n, size = len(rows), min(len(rows), _QUERY_ROWS)
    blocks = jnp.pad(rows, (0, -n % size), "edge").reshape(-1, size)
    found = in_shares(axes, functools.partial(jax.lax.map, function), blocks, axis=0)
    return jax.tree.map(lambda part: part.reshape(-1, *part.shape[2:])[:n], found)


def among_all(axes: Axes, x: Array, used: Array, k: int, metric: Metric) -> Neighbors:
    everyone = jnp.arange(len(x))
    return in_blocks(
        axes, lambda rows: _nearest(x[rows], rows, x, everyone, used, k, metric), everyone
    )


def _among_cells(axes: Axes, x: Array, used: Array, k: int, metric: Metric) -> Neighbors:
    """Rows are sorted by cell and cut into pieces, and a block of them meets the nearest pieces."""
    n, centres = len(x), _centres(x, used, metric)
    cells = in_blocks(axes, lambda r: closeness(x[r], centres, metric).argmax(1), jnp.arange(n))
    order = masked.used_first(used, 2 * cells.astype(jnp.uint32))
    pieces = jnp.pad(order, (0, -n % _PIECE_ROWS)).reshape(-1, _PIECE_ROWS)
    is_real = jnp.arange(pieces.size).reshape(pieces.shape) < used.sum()
    points, piece_cells = x[pieces], cells[pieces[:, :: _PIECE_ROWS - 1]]
    least, most = _CANDIDATES
    n_pieces = max(min(max(n // _ROWS_FOR_A_CANDIDATE, least), most), 8 * k) // _PIECE_ROWS

    def meet(rows: Array) -> Neighbors:
        # What counts is how nearly any of the rows belongs to a cell. Their mean would miss the
        # neighbours of a small population that lies far from all centres.
        near = closeness(x[rows], centres, metric)
        margins = (near - near.max(axis=1, keepdims=True)).max(axis=0)
        priority = jnp.where(is_real[:, 0], margins[piece_cells].max(axis=1), -jnp.inf)
        chosen = jax.lax.top_k(priority, n_pieces)[1]
        others = points[chosen].reshape(-1, x.shape[1])
        names, allowed = pieces[chosen].ravel(), is_real[chosen].ravel()
        return _nearest(x[rows], rows, others, names, allowed, k, metric)

    return jax.tree.map(lambda part: masked.unsorted(part, order), in_blocks(axes, meet, order))


def _centres(x: Array, used: Array, metric: Metric) -> Array:
    """Rows, moved to the middle of their cells where the metric has one, and put in a chain."""
    n_cells = min(len(x) // _CELL_ROWS, _MOST_CELLS)
    sample = x[masked.some_rows(used, _LLOYD_ROWS * n_cells)]

    def improve(_: int, centres: Array) -> Array:
        nearest = closeness(sample, centres, metric).argmax(axis=1)
        members = (nearest == jnp.arange(n_cells)[:, None]).astype(x.dtype)
        return (members @ sample + centres) / (members.sum(axis=1, keepdims=True) + 1)

    n_passes = _LLOYD_PASSES if metric == "euclidean" else 0
    centres = jax.lax.fori_loop(0, n_passes, improve, sample[::_LLOYD_ROWS])
    near = closeness(centres, centres, metric)

    # A block of rows spans a few cells, so each cell is followed by the nearest one that is left.
    def follow(chain: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        last, left = chain
        nearest = jnp.where(left, near[last], -jnp.inf).argmax()
        return (nearest, left.at[nearest].set(False)), nearest

    first = jnp.zeros((), int), jnp.ones(n_cells, bool)
    return centres[jax.lax.scan(follow, first, length=n_cells)[1]]


def _nearest(
    points: Array, rows: Array, others: Array, names: Array, allowed: Array, k: int, metric: Metric
) -> Neighbors:
    """For `points`, which are the `rows`, among the `allowed` of `others`, which are `names`."""
    allowed = allowed & (names != rows[:, None])
    near = jnp.where(allowed, closeness(points, others, metric), -jnp.inf)
    near, places = largest(near, min(k, len(others)))
    lengths = -near
    if metric == "euclidean":  # again, without the product's rounding
        lengths = jnp.linalg.norm(points[:, None] - others[places], axis=2)
    order = jax.lax.top_k(jnp.where(near > -jnp.inf, -lengths, -jnp.inf), near.shape[1])[1]
    count = (near > -jnp.inf).sum(axis=1, keepdims=True)
    order = jnp.take_along_axis(order, jnp.minimum(jnp.arange(k), count - 1), axis=1)
    ends, lengths = (jnp.take_along_axis(a, order, axis=1) for a in (names[places], lengths))
    return Neighbors(jnp.where(count > 0, ends, rows[:, None]), jnp.where(count > 0, lengths, 0))


def largest(values: Array, k: int) -> tuple[Array, Array]:
    """`top_k` in half the time: the k largest lie in the k bunches whose own largest lead."""
    n, n_bunches = values.shape[0], max(-(-values.shape[1] // _BUNCH), k)
    spare = _BUNCH * n_bunches - values.shape[1]
    values = jnp.pad(values, ((0, 0), (0, spare)), constant_values=-jnp.inf)
    leading = jax.lax.top_k(values.reshape(n, _BUNCH, n_bunches).max(axis=1), k)[1]
    offsets = n_bunches * np.arange(_BUNCH, dtype=np.int32)[:, None]
    places = (leading[:, None] + offsets).reshape(n, _BUNCH * k)
    pick = functools.partial(jnp.take_along_axis, axis=1, mode="promise_in_bounds")
    found, best = jax.lax.top_k(pick(values, places), k)
    return found, pick(places, best)
