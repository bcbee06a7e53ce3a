"""Pairwise distances with finite gradients everywhere."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jlpae._math.meshes import compiled
from jlpae._support.errors import InputError

Metric = str | Callable[[Array, Array], Array]
_METRICS = ("euclidean", "cosine", "correlation", "manhattan", "jaccard", "hamming")
# These ignore a row's length.
ANGULAR_METRICS = ("cosine", "correlation")

# Up to this many columns, plain differences are as fast as a matrix product, and exact.
_FEW_COLUMNS = 4


@compiled("metric")
def pairwise_distances(
    x: ArrayLike, y: ArrayLike | None = None, *, metric: Metric = "euclidean"
) -> Array:
    """Distances between all rows of `x` and all rows of `y`.

    Parameters
    ----------
    x : array (n, ...)
        Trailing axes are flattened, so images may keep their shape.
    y : array (m, ...), optional
        Defaults to `x`.
    metric : str or callable, static
        "euclidean", "cosine", "correlation", "manhattan", "jaccard" or "hamming", as in SciPy. A
        row of zeros under "cosine", or a constant one under "correlation", is at distance 0.5 from
        any other kind of row. A callable is a JAX function of two flat rows that returns their
        distance.

    Returns
    -------
    array (n, m)
        Equal rows are at distance 0, where the gradient is 0.

    Examples
    --------
    >>> pairwise_distances(jnp.array([[0.0, 0.0], [3.0, 4.0]])).tolist()
    [[0.0, 5.0], [5.0, 0.0]]
    """
    a = as_rows(x)
    b = a if y is None else as_rows(y)
    if a.shape[1] != b.shape[1]:
        raise InputError(f"x has {a.shape[1]} columns, but y has {b.shape[1]}.")
    if callable(metric):
        return _custom_distances(a, b, metric)
    check_metric(metric)
    if metric == "manhattan":
        return _sum_over_columns(lambda u, v: jnp.abs(u - v), a, b)
    if metric == "hamming":
        return _sum_over_columns(jnp.not_equal, a, b) / a.shape[1]
    if metric == "jaccard":
        a, b = (a != 0).astype(a.dtype), (b != 0).astype(b.dtype)
        shared = jnp.matmul(a, b.T, precision="highest")
        either = a.sum(axis=1)[:, None] + b.sum(axis=1) - shared
        return (either - shared) / jnp.maximum(either, 1)
    if metric == "correlation":
        a, b = centred_rows(a), centred_rows(b)
    if metric in ANGULAR_METRICS:
        return squared_distances(_unit_rows(a), _unit_rows(b)) / 2
    return safe_sqrt(squared_distances(a, b))


def check_metric(metric: Metric) -> None:
    if isinstance(metric, str) and metric == "precomputed":
        raise InputError("Distances of your own go to fit(X, graph=distances), and not to metric.")
    if not callable(metric) and not (isinstance(metric, str) and metric in _METRICS):
        raise InputError(
            f"metric must be one of {', '.join(map(repr, _METRICS))}, not {metric!r}. For any "
            "other, a JAX function of two rows will do, such as lambda a, b: jnp.abs(a - b).max()."
        )


def centred_rows(x: Any) -> Any:
    """Each row less its mean. Through its first cell, so that a constant row is exactly 0."""
    shifted = x - x[:, :1]
    return shifted - shifted.mean(axis=1, keepdims=True)


def as_rows(x: ArrayLike) -> Array:
    """Flatten to (n, d) in at least float32: squares overflow and cancel in anything less."""
    x = jnp.asarray(x)
    if x.ndim < 2:
        raise InputError(f"Expected rows of shape (n, d), not an array of shape {x.shape}.")
    return x.reshape(len(x), -1).astype(jnp.promote_types(x.dtype, jnp.float32))


def squared_distances(x: Array, y: Array) -> Array:
    """Squared Euclidean distances between the rows of (n, d) and (m, d)."""
    if x.shape[1] <= _FEW_COLUMNS:
        squares = [(a[:, None] - b) ** 2 for a, b in zip(x.T, y.T, strict=True)]
        return functools.reduce(jnp.add, squares)
    # The product cancels badly far from the origin, and accelerators round it unless told not to.
    centre = jax.lax.stop_gradient(y.mean(axis=0))
    x, y = x - centre, y - centre
    norms = (x**2).sum(axis=1)[:, None] + (y**2).sum(axis=1)
    squared = norms - 2 * jnp.matmul(x, y.T, precision="highest")
    # Anything smaller is rounding error, which would keep repeated rows apart.
    return jnp.where(squared <= 8 * jnp.finfo(squared.dtype).eps * norms, 0, squared)


def safe_sqrt(squared: Array) -> Array:
    """The square root, with derivative 0 at 0."""
    return jnp.where(squared == 0, 0, jnp.sqrt(jnp.where(squared == 0, 1, squared)))


def _unit_rows(x: Array) -> Array:
    """Scale each row to length 1; a row of zeros stays as it is."""
    length = safe_sqrt((x**2).sum(axis=1, keepdims=True))
    return x / jnp.where(length > 0, length, 1)


def _sum_over_columns(term_fn: Callable[[Array, Array], Array], x: Array, y: Array) -> Array:
    """A column at a time, since XLA would hold all (n, m, d) terms in memory."""

    def add(total: Array, columns: tuple[Array, Array]) -> tuple[Array, None]:
        return total + term_fn(columns[0][:, None], columns[1]), None

    zeros = jnp.zeros((len(x), len(y)), jnp.result_type(x, y))
    return jax.lax.scan(add, zeros, (x.T, y.T), unroll=8)[0]


def _custom_distances(x: Array, y: Array, metric: Callable[[Array, Array], Array]) -> Array:
    def distance(a: Array, b: Array) -> Array:
        # The user's function need not have a gradient between equal rows.
        same = jnp.all(a == b)
        a, b = (jnp.where(same, jax.lax.stop_gradient(row), row) for row in (a, b))
        try:
            value = metric(a, b)
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise InputError(
                "JAX cannot trace this metric. Write it with jax.numpy, without NumPy, SciPy or "
                f"an `if` on its values ({type(error).__name__})."
            ) from error
        if jnp.shape(value) != ():
            raise InputError(
                f"metric must return one number for two rows, not shape {jnp.shape(value)}."
            )
        return jnp.where(same, 0, value)

    return jax.vmap(lambda a: jax.vmap(lambda b: distance(a, b))(y))(x)
