"""Where a layout starts: on the principal axes, or on a sheet that has been unrolled."""

import jax
import jax.numpy as jnp
from jax import Array

from jlpae._math import masked
from jlpae._math.distances import Metric
from jlpae._math.meshes import Axes
from jlpae._math.search import among_all, closeness, doublings, in_blocks
from jlpae.layout._graphs import TINY, Edges, as_lengths, both_ways

N_AXES = 100
_AXIS_ROWS, _AXIS_PASSES = 8192, 3
_WILD = 5.0  # a row farther out than so many typical ones turns the axes as if it were there
_PATH_ROWS, _PATH_NEIGHBORS, _LANDMARKS = 4096, 8, 32
# Of the paths' squared lengths, the share that a flat sheet's coordinates may miss.
_FLAT_ERROR = 0.003
_THICKNESS = 1.5  # the dimensions that noise may add to a sheet's


def principal_coordinates(axes: Axes, x: Array, used: Array, n_axes: int = N_AXES) -> Array:
    """Largest variance first, in the unit of `x`, which is around 0."""
    length = jnp.linalg.norm(x, axis=1)
    reach = _WILD * masked.median(length, used) + TINY
    say = used * reach / jnp.maximum(length, reach)
    if x.shape[1] > n_axes:
        basis = _wide_basis(x, say, n_axes)
        x = in_blocks(axes, lambda rows: _product(x[rows], basis), jnp.arange(len(x)))
    x = x - masked.mean(x.T, say)
    tame = x * say[:, None]
    turn = jnp.linalg.eigh(_product(tame.T, tame))[1][:, ::-1]
    # An eigenvector's sign is arbitrary; the skew fixes it, so that like data gives like maps.
    return _product(x, turn * jnp.where((_product(tame, turn) ** 3).sum(axis=0) < 0, -1, 1))


def flattened(axes: Axes, x: Array, used: Array, size: int, metric: Metric) -> Array:
    """Classical scaling (n, size), which under the Euclidean metric is PCA."""
    if metric == "euclidean":
        leading = principal_coordinates(axes, x, used)[:, :size]
        return jnp.pad(leading, ((0, 0), (0, size - leading.shape[1])))
    landmarks = masked.some_rows(used, max(N_AXES, 2 * size))
    lengths = as_lengths(-closeness(x, x[landmarks], metric), metric)
    return _scaled(jnp.where(used[:, None], lengths, 0) ** 2, landmarks, used, size)


def dimension(lengths: Array, used: Array) -> Array:
    """The intrinsic one, from the lengths (k, n) to near rows."""
    growth = masked.median(doublings(jnp.sort(lengths, axis=0)).T, used)
    return jnp.log(2) / (jnp.median(growth) + TINY)


def unrolled(
    axes: Axes, x: Array, used: Array, own_dimension: Array, size: int, metric: Metric
) -> tuple[Array, Array]:
    """Isomap's coordinates (n, size), and whether the rows are a sheet that they lay flat."""
    none = jnp.zeros((len(x), size), x.dtype)

    def unroll() -> tuple[Array, Array]:
        # Few enough rows for the paths to be short, whatever the size of the data.
        count = min(len(x), _PATH_ROWS)
        some = masked.shuffled(used)[:count]
        sheet, error = _isomap(x[some], used[some], size, metric)

        def nearest(rows: Array) -> Array:
            return jnp.where(used[some], closeness(x[rows], x[some], metric), -jnp.inf).argmax(1)

        return sheet[in_blocks(axes, nearest, jnp.arange(len(x)))], error < _FLAT_ERROR

    may_be_flat = own_dimension < size + _THICKNESS
    return jax.lax.cond(may_be_flat, unroll, lambda: (none, jnp.array(False)))


def along_sheet(lists: tuple[Edges, ...], sheet: Array, is_flat: Array) -> tuple[Edges, ...]:
    """On a flat sheet, lengths are measured along it, or they would roll it up again."""

    def along(edges: Edges) -> Edges:
        return edges._replace(lengths=jnp.linalg.norm(sheet - sheet[edges.ends], axis=2))

    return jax.lax.cond(is_flat, lambda: tuple(map(along, lists)), lambda: lists)


def _isomap(x: Array, used: Array, size: int, metric: Metric) -> tuple[Array, Array]:
    """The scaling of path lengths, and the share of them that it misses. Used rows come first."""
    ends, distances = among_all((), x, used, _PATH_NEIGHBORS, metric)
    edges = both_ways(Edges(ends.T, jnp.sign(distances.T), as_lengths(distances.T, metric)))
    landmarks = jnp.arange(max(_LANDMARKS, 2 * size)) % jnp.maximum(used.sum(), 1)
    paths = _shortest_paths(edges, landmarks)
    is_reached = used & jnp.isfinite(paths).all(axis=1)
    squares = jnp.where(is_reached[:, None], paths, 0) ** 2

    sheet = _scaled(squares, landmarks, is_reached, size)
    straight = jnp.linalg.norm(sheet[:, None] - sheet[landmarks], axis=2)
    errors = ((straight - jnp.sqrt(squares)) ** 2).sum(axis=1)
    error = masked.mean(errors, used) / (masked.mean(squares.sum(axis=1), used) + TINY)
    return sheet, jnp.where((is_reached == used).all(), error, jnp.inf)


def _scaled(squares: Array, landmarks: Array, used: Array, size: int) -> Array:
    """Landmark scaling (de Silva and Tenenbaum 2004) of squared lengths (n, n_landmarks)."""
    centred = squares - squares[landmarks].mean(axis=0)
    centred -= centred.mean(axis=1, keepdims=True)
    values, vectors = jnp.linalg.eigh(-centred[landmarks] / 2)
    values, vectors = values[::-1][:size], vectors[:, ::-1][:, :size]
    is_axis = values > 1e-4 * values[0]
    points = -_product(centred, vectors) * jnp.where(is_axis, 0.5 / jnp.sqrt(values), 0)
    return points * jnp.where(masked.mean(points.T**3, used) < 0, -1, 1)


def _shortest_paths(edges: Edges, landmarks: Array) -> Array:
    """(n, n_landmarks), by Bellman and Ford."""
    lengths = jnp.where(edges.weights > 0, edges.lengths, jnp.inf)[..., None]

    def shorten(state: tuple[Array, Array]) -> tuple[Array, Array]:
        paths = jnp.minimum(state[0], (state[0][edges.ends] + lengths).min(axis=0))
        return paths, (paths < state[0]).any()

    is_landmark = jnp.arange(edges.ends.shape[1])[:, None] == landmarks
    first = jnp.where(is_landmark, 0, jnp.inf).astype(lengths.dtype), jnp.array(True)
    return jax.lax.while_loop(lambda state: state[1], shorten, first)[0]


def _wide_basis(x: Array, say: Array, n_axes: int) -> Array:
    """Subspace iteration on a sample, which needs no (d, d) matrix."""
    some = masked.some_rows(say > 0, _AXIS_ROWS) if len(x) > _AXIS_ROWS else jnp.arange(len(x))
    sample = (x[some] - masked.mean(x[some].T, say[some])) * say[some, None]

    def improve(_: int, basis: Array) -> Array:
        return jnp.linalg.qr(_product(sample.T, _product(sample, basis)))[0]

    basis = masked.uniform((x.shape[1], n_axes)) - 0.5
    return jax.lax.fori_loop(0, _AXIS_PASSES, improve, basis)


def _product(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, precision="highest")
