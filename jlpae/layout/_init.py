"""The layout's first state, and a loop that runs it to its end."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jlpae._geometry.search import Neighbors, as_points
from jlpae._math.distances import Metric
from jlpae._math.padding import padded_size
from jlpae._support.errors import InputError, check_integer, check_number
from jlpae.layout import _graphs as graphs
from jlpae.layout._forces import forces_at
from jlpae.layout._labels import cut_between_classes, edges_within_classes
from jlpae.layout._step import Graph, LayoutState, step
from jlpae.layout._survey import survey

N_STEPS = 600
_ROUND_STEPS = 25
# Among few rows, the usual groups are hardly coarser than the data, and small ones must order the
# clusters. Among many, the long edges of small groups would tear large clusters in two.
_FEW_TO_MANY_ROWS = (2000, 15_000)
_USUAL_LOG_SPREAD, _MOST_BOOST = 0.22, 1.25
_WIDEST_LOG_RATIO = 3.0  # of a row's kernel to the typical one
# Each of these is the square of a Euclidean distance in some space, and would overstate density.
_SQUARED_METRICS = ("cosine", "correlation", "manhattan", "jaccard", "hamming")
# Rows that start in one spot would feel no force to part them.
_JITTER = 1e-3


def init(
    key: Array,
    x: ArrayLike,
    neighbors: Neighbors,
    *,
    n_components: int = 2,
    n_steps: int = N_STEPS,
    neighbor_emphasis: float | str = "auto",
    density_weight: float = 1.0,
    start: ArrayLike | None = None,
    labels: ArrayLike | None = None,
    label_weight: float = 0.5,
    weights: ArrayLike | None = None,
    n_neighbors: int = 9,
    delta: float | None = 1.0,
    metric: Metric = "euclidean",
) -> LayoutState:
    """Build the graphs and the start of a layout. It works on the host: call it outside `jit`.

    Parameters
    ----------
    key : random key
    x : array (n, ...)
    neighbors : (indices, distances), each (n, about 15)
        From `nearest_neighbors`, or your own, nearest first.
    n_components : int
    n_steps : int
        How often `step` is to be called.
    neighbor_emphasis : "auto" or float in [0, 1]
        As in `LPAE`: 0 keeps the start as it is, 0.5 suits curves, and 0.75 clusters.
    density_weight : float in [0, 1]
        1 keeps dense regions dense, and 0 spreads the rows evenly.
    start : array (n, n_components), optional
        Of unit spread. By default PCA, or Isomap if that unfolds the data.
    labels : int array (n,), optional
        Classes to keep apart, as firmly as `label_weight` says. -1 is no label.
    label_weight : float in [0, 1]
    weights : array (n,), optional
        How many rows each stands for, if they are an uneven sample.
    n_neighbors, delta : int and float
        k and δ of the CkNN graphs. With ``delta=None`` they are kNN graphs.
    metric : str or callable
        The one that found `neighbors`.

    Examples
    --------
    >>> from jlpae import layout, nearest_neighbors
    >>> x = np.random.default_rng(0).normal(size=(200, 10))
    >>> state = layout.init(jax.random.key(0), x, nearest_neighbors(x), n_steps=100)
    >>> state, info = jax.lax.scan(lambda state, _: layout.step(state), state, length=100)
    >>> state.z.shape, bool(info.neighbors[-1] < 0)
    ((200, 2), True)
    """
    points, rng = as_points(x), host_rng(key)
    n, neighbors = len(points), as_neighbors(neighbors, len(points))
    counts = {"n_components": n_components, "n_steps": n_steps, "n_neighbors": n_neighbors}
    for name, count in counts.items():
        check_integer(name, count)
    if start is None or neighbor_emphasis == "auto":
        found = survey(points, neighbors, metric, n_components)
        start = found.coordinates if start is None else start
        neighbor_emphasis = found.emphasis if neighbor_emphasis == "auto" else neighbor_emphasis
    check_number("neighbor_emphasis", neighbor_emphasis, high=1, closed=True)
    check_number("density_weight", density_weight, high=1, closed=True)
    check_number("label_weight", label_weight, high=1, closed=True)
    z = by_row("start", start, (n, n_components))

    near = graphs.near_graph(neighbors, n_neighbors, delta)
    forces = forces_at(float(neighbor_emphasis))
    lengths = graphs.coarse_graph(rng, points, metric, n_neighbors, delta, graphs.GROUP_ROWS)
    coarse = lengths.sign()
    if far_weight := forces.far_weight * np.interp(n, _FEW_TO_MANY_ROWS, (1, 0)):
        far = graphs.coarse_graph(rng, points, metric, n_neighbors, delta, graphs.SMALL_GROUP_ROWS)
        coarse, lengths = coarse + far_weight * far.sign(), lengths.maximum(far)
    if labels is not None and label_weight:
        labels = by_row("labels", labels, (n,))
        near, coarse = (cut_between_classes(g, labels, label_weight) for g in (near, coarse))
        near += edges_within_classes(rng, points, metric, labels, label_weight)

    coarse_edges = graphs.sample_edges(rng, coarse, graphs.COARSE_SETS)
    mass = np.ones(n) if weights is None else by_row("weights", weights, (n,))
    radii = neighbors.distances.mean(axis=1) ** (0.5 if metric in _SQUARED_METRICS else 1)
    near_edges = graphs.sample_edges(rng, near, graphs.NEAR_SETS)
    strangers = np.tile(rng.permutation(resample(mass)), 2)
    z = (z + forces.rate * _JITTER * rng.normal(size=z.shape)).T
    # These are NumPy's arrays until the first step, which the types do not allow for.
    graph: dict[str, Any] = {
        "near": near_edges,
        "coarse": coarse_edges,
        "lengths": graphs.lengths_of(coarse_edges, lengths),
        "width": _widths(radii, density_weight * forces.width_power),
        "strangers": strangers,
        "home": z,
        "hold": np.zeros(n),
        "n_rows": n,
    }
    at_rest: dict[str, Any] = {
        "step": 0,
        "n_steps": n_steps,
        "positions": z,
        "velocity": np.zeros_like(z),
        "gradient_square": np.zeros(n),
        "mean_kernel": 1.0,
    }
    state = LayoutState(**at_rest, forces=forces, graph=Graph(**graph))
    return _in_32_bits(state)


def rounds(state: LayoutState) -> Iterator[tuple[int, np.ndarray]]:
    """Run the layout, and yield the step and the map now and then. Few sizes are compiled."""
    n, n_steps = int(state.graph.n_rows), int(state.n_steps)
    state = jax.device_put(_padded(_in_32_bits(state), padded_size(n)))
    for done in range(0, n_steps, _ROUND_STEPS):
        until = min(done + _ROUND_STEPS, n_steps)
        state = _run_until(state._replace(graph=None), state.graph, until)._replace(  # type: ignore[arg-type]
            graph=state.graph
        )
        yield until, np.asarray(state.positions)[:, :n].T


def resample(weights: np.ndarray) -> np.ndarray:
    """As many indices as weights, each as often as its weight deserves."""
    totals = np.cumsum(weights, dtype=float)
    return np.searchsorted(totals, (np.arange(len(totals)) + 0.5) * totals[-1] / len(totals))


def host_rng(key: Array) -> np.random.Generator:
    is_typed = jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key)
    return np.random.default_rng(np.asarray(jax.random.key_data(key) if is_typed else key))


def as_neighbors(neighbors: Any, n: int) -> Neighbors:
    indices, distances = map(np.asarray, neighbors)
    if indices.ndim != 2 or len(indices) != n or indices.shape != distances.shape:
        raise InputError(
            f"neighbors must be (indices, distances), each of shape ({n}, k), "
            f"not {indices.shape} and {distances.shape}."
        )
    if indices.dtype.kind not in "iu" or indices.min() < 0 or indices.max() >= n:
        raise InputError(f"neighbors must begin with indices of rows, from 0 to {n - 1}.")
    return Neighbors(indices, distances)


def by_row(name: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
    array = np.asarray(values)
    if array.shape != shape or array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise InputError(
            f"{name} must hold finite numbers in shape {shape}. "
            f"It has shape {array.shape} and type {array.dtype}."
        )
    return array


def _widths(radius: np.ndarray, power: float) -> np.ndarray:
    logs = np.log(np.maximum(radius, 1e-3 * radius.mean()) + 1e-30)
    # In many dimensions all radii are nearly equal, and the map would lose their small differences.
    power *= np.clip(np.sqrt(_USUAL_LOG_SPREAD / (logs.std() + 1e-9)), 1, _MOST_BOOST)
    return np.exp((power * (logs - logs.mean())).clip(-_WIDEST_LOG_RATIO, _WIDEST_LOG_RATIO))


def _in_32_bits(state: LayoutState) -> LayoutState:
    def narrowed(leaf: Any) -> np.ndarray:
        return np.asarray(leaf, np.int32 if np.asarray(leaf).dtype.kind in "iu" else np.float32)

    return jax.tree.map(narrowed, state)


def _padded(state: LayoutState, size: int) -> LayoutState:
    """The added rows follow the real ones, but are nobody's neighbours or strangers."""
    n = int(state.graph.n_rows)
    longer = jax.tree.map(lambda a: a[..., np.arange(size) % n] if a.ndim else a, state)
    strangers = np.resize(state.graph.strangers, 2 * size)
    return longer._replace(graph=longer.graph._replace(strangers=strangers))


@jax.jit
def _run_until(moving: LayoutState, graph: Graph, until: Array) -> LayoutState:
    """The graph stays outside the state, so that it is not copied out after each round."""

    def advance(moving: LayoutState) -> LayoutState:
        return step(moving._replace(graph=graph))[0]._replace(graph=moving.graph)

    return jax.lax.while_loop(lambda moving: moving.step < until, advance, moving)
