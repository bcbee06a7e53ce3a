"""The layout's first state."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jlpae._math import masked
from jlpae._math.arguments import as_points, by_row, check_key
from jlpae._math.distances import Metric, check_metric
from jlpae._math.meshes import Axes, on_all_devices
from jlpae._math.search import Neighbors
from jlpae._support.errors import InputError, check_integer
from jlpae.layout import _graphs as graphs
from jlpae.layout import _start as starts
from jlpae.layout._graphs import TINY, Edges
from jlpae.layout._step import Forces, Graph, Home, LayoutState

EMPHASIS = 0.75
# At that emphasis: the early weight, and the late one.
_WEIGHTS = Forces(
    near=(7.0, 1.03),
    coarse=(0.3, 0.58),
    crowding=(1.0, 1.0),
    push=(0.0, 0.5),
    stretch=(10.0, 1.0),
    local=(0.0, 0.0),
    far=(0.0, 9.0),
)
# Among many rows, clusters would touch without a stronger pull to neighbours, and the long edges
# within groups would blur them. The late weights move to these between the two numbers of rows.
_FEW_TO_MANY_ROWS, _LATE_NEAR, _LATE_COARSE = (10_000, 50_000), 1.9, 0.3
# More components than a picture's have room for true lengths, and add to the late weights.
_COMPONENTS = (3, 5, 8, 16)
_ADDED = Forces(
    near=(0, 0.5, 2.3, 2.3),
    coarse=(0, 0, 0, 0.1),
    crowding=(0, 0, 0, 0),
    push=(0, 0.1, 0.5, -0.15),
    stretch=(0, 0, 0, 0),
    local=(0, 1, 4, 7),
    far=(0, 3, 10, 17),
)
_STEPS = (800, 560)  # for those numbers of rows
_FLAT_WEIGHT = 3000.0  # of equation 1 on a flat sheet, which can keep all distances
# The stretch untwists loops, but would blur clusters. It fades between these dimensions.
_CURVES_TO_CLUSTERS = (4.0, 5.0)
_SET_SIZES = (8, 4, 2)  # the near, coarse and far edges of a row in one step
_MEASURED_ROWS, _MEASURED_NEIGHBORS, _RADIUS_NEIGHBORS = 512, 10, 15
# A row's kernel is as wide as its radius to this power, within a factor of e³ of the typical one.
_WIDTH_POWER, _WIDEST_LOG_RATIO = 1.2, 3.0
_JITTER = 1e-3  # rows that start in one spot would feel no force to part them


def init(
    key: Array,
    x: ArrayLike,
    neighbors: Neighbors,
    *,
    n_components: int = 2,
    n_steps: ArrayLike | None = 600,
    neighbor_emphasis: ArrayLike = EMPHASIS,
    density_weight: ArrayLike = 1.0,
    start: ArrayLike | None = None,
    hold: ArrayLike = 0.0,
    labels: ArrayLike | None = None,
    label_weight: ArrayLike = 0.5,
    weights: ArrayLike | None = None,
    valid: ArrayLike | None = None,
    n_neighbors: int = 9,
    cknn: bool = True,
    metric: Metric = "euclidean",
) -> LayoutState:
    """Build the graphs and the start of a layout. It can be traced.

    The keywords that are not listed here are those of `embed`.

    Parameters
    ----------
    key : random key
    x : array (n, ...)
    neighbors : (indices, distances), each (n, 15 to 30)
        From `nearest_neighbors`, or your own, nearest first. The map gets their unit.
    n_steps : int or None
        How often `step` is to be called. With None, it is as often as `embed` would.
    weights : array (n,), optional
        How many rows each stands for, if they are an uneven sample.
    n_neighbors : int, static
        k of CkNN: the neighbour whose distance is a row's radius.
    cknn : bool
        Rank a row's edges by CkNN's ratio. Otherwise by their length, as kNN does, and
        always under Jaccard's metric.

    Examples
    --------
    >>> from jlpae import layout, nearest_neighbors
    >>> key, x = jax.random.key(0), np.random.default_rng(0).normal(size=(300, 10))
    >>> state = layout.init(key, x, nearest_neighbors(x), n_steps=100)
    >>> keys = jax.random.split(key, 100)
    >>> state, info = jax.lax.scan(lambda state, key: layout.step(key, state), state, keys)
    >>> state.z.shape, bool(info.neighbors[-1] < 0)
    ((300, 2), True)
    """
    points, valid = as_points(x, valid)
    n = len(points)
    check_integer("n_components", n_components)
    check_integer("n_neighbors", n_neighbors)
    if n_steps is None:
        n_steps = round(float(np.interp(n, _FEW_TO_MANY_ROWS, _STEPS)))
    check_key(key)
    check_metric(metric)

    def share(name: str, value: Any) -> Array:
        return by_row(name, value, (), low=0, high=1)

    def each(name: str, values: Any, *shape: int, **limits: Any) -> Any:
        return None if values is None else by_row(name, values, (n, *shape), valid=valid, **limits)

    if start is None and (isinstance(hold, jax.core.Tracer) or np.any(np.asarray(hold))):
        raise InputError("hold keeps rows where they were in an earlier map: pass that as start.")
    hold = each("hold", hold, low=0, high=1) if np.ndim(hold) else share("hold", hold)
    options = {
        "n_steps": by_row("n_steps", n_steps, (), np.int32, low=1),
        "emphasis": share("neighbor_emphasis", neighbor_emphasis),
        "density_weight": share("density_weight", density_weight),
        # Small sets are far from all others, so by that ratio they would choose each other.
        "cknn": share("cknn", cknn) * (metric != "jaccard"),
        "start": each("start", start, n_components),
        "hold": jnp.broadcast_to(hold, n),
        "labels": each("labels", labels, dtype=np.int32, low=-1),
        "label_weight": share("label_weight", label_weight),
        "weights": each("weights", weights, low=0),
    }
    static = {"size": n_components, "k": n_neighbors, "metric": metric}
    return _init(key, points, as_neighbors(neighbors, n), valid, options, **static)


def as_neighbors(neighbors: Any, n: int) -> Neighbors:
    indices, distances = neighbors
    if np.ndim(indices) != 2 or np.result_type(getattr(indices, "dtype", int)).kind not in "iu":
        raise InputError(f"neighbors must be (indices, distances), each of shape ({n}, k).")
    shape = n, np.shape(indices)[-1]
    return Neighbors(
        by_row("The neighbors' indices", indices, shape, np.int32, 0, n - 1),
        by_row("The neighbors' distances", distances, shape, low=0),
    )


@functools.partial(jax.jit, static_argnames=("size", "k", "metric"))
@on_all_devices
def _init(
    axes: Axes,
    key: Array,
    rows: Array,
    neighbors: Neighbors,
    valid: Array,
    options: dict[str, Any],
    *,
    size: int,
    k: int,
    metric: Metric,
) -> LayoutState:
    group_seed, label_seed, jitter_seed = masked.seeds(key, 3)
    originals, used = masked.distinct(rows, valid)
    x = jnp.where(used[:, None], rows, 0)
    x = masked.normalised(rows, used)[0] if metric == "euclidean" else x
    ends, lengths = originals[neighbors.indices], graphs.as_lengths(neighbors.distances, metric)
    lengths /= jnp.where(lengths.max() > 0, lengths.max(), 1)  # so that squares fit into float32

    near = graphs.near_edges(Neighbors(ends, lengths), used, k, options["cknn"])
    coarse, far = graphs.batch_edges(axes, group_seed, x, used, metric, k, options["cknn"])
    # Noise fills many dimensions close up, and curves fill more from afar.
    lists = lengths[:, :_MEASURED_NEIGHBORS].T, coarse.lengths[:: graphs.N_GROUPINGS]
    dimension = jnp.minimum(*(starts.dimension(part, used) for part in lists))
    sheet, is_flat = starts.unrolled(axes, x, used, dimension, size, metric)
    coarse, far = starts.along_sheet((coarse, far), sheet, is_flat)
    if options["labels"] is not None:
        labels, weight = jnp.where(used, options["labels"], -1), options["label_weight"]
        near, coarse = graphs.with_labels(axes, label_seed, x, near, coarse, labels, weight, metric)

    width = _widths(lengths[:, :_RADIUS_NEIGHBORS].mean(axis=1), used, options["density_weight"])
    near, coarse = (
        edges._replace(widths=width * width[edges.ends])
        for edges in map(graphs.both_ways, (near, coarse))
    )
    sample, mass = masked.some_rows(used, _MEASURED_ROWS), options["weights"]
    to, distances = (part[sample, :_MEASURED_NEIGHBORS].T for part in (ends, neighbors.distances))
    near, coarse, far = map(graphs.in_sets, (near, coarse, far), _SET_SIZES)
    mass = None if mass is None else jnp.where(used, mass, 0) / jnp.mean(mass, where=used)
    is_listed_anew = jnp.diff(to, axis=0, prepend=-1) != 0
    rulers = Edges(to, (distances > 0) & (to >= 0) & is_listed_anew, distances)
    graph = Graph(near, coarse, far, width, used, mass, originals, sample, rulers)

    start = options["start"]
    if start is None:
        start = jnp.where(is_flat, sheet, starts.flattened(axes, x, used, size, metric))
    home, zoom = _home(start.T, options["hold"], used)
    z = zoom * home.positions + _JITTER * masked.uniform(home.positions.shape, jitter_seed)
    order = jnp.arange(len(x), dtype=jnp.int32)
    return LayoutState(
        step=jnp.int32(0),
        n_steps=options["n_steps"],
        positions=z,
        velocity=jnp.zeros_like(z),
        gradient_square=jnp.zeros_like(z[0]),
        order=order,
        places=order,
        kernel_sum=jnp.float32(1),
        zoom=zoom,
        forces=_forces(options["emphasis"], used.sum(), dimension, is_flat, size),
        graph=graph,
        home=None if options["start"] is None else home,
    )


def _widths(radius: Array, used: Array, density_weight: Array) -> Array:
    logs = jnp.log(radius + TINY**2)
    logs = jnp.where(used, _WIDTH_POWER * density_weight * (logs - masked.median(logs, used)), 0)
    return jnp.exp(logs.clip(-_WIDEST_LOG_RATIO, _WIDEST_LOG_RATIO))


def _home(start: Array, hold: Array, used: Array) -> tuple[Home, Array]:
    """And the factor that makes it about one kernel wide."""
    used &= jnp.isfinite(start).all(axis=0)  # a row that the earlier map left out is free
    centre = masked.mean(jnp.where(used, start, 0), used)
    positions = jnp.where(used, start - centre[:, None], 0)
    spread = masked.mean(abs(positions).max(axis=0), used)
    hold = jnp.where(used & (spread > 0), hold, 0)  # one spot is no map
    return Home(positions, centre, hold), 1 / jnp.where(spread > 0, spread, 1)


def _forces(emphasis: Array, n_rows: Array, dimension: Array, is_flat: Array, size: int) -> Forces:
    for_many = _WEIGHTS._replace(
        near=(_WEIGHTS.near[0], _LATE_NEAR), coarse=(_WEIGHTS.coarse[0], _LATE_COARSE)
    )
    share = _share_of_the_way(n_rows, *_FEW_TO_MANY_ROWS)
    few, many = np.array([_WEIGHTS, for_many], np.float32)
    late = [np.interp(np.log(size), np.log(_COMPONENTS), values) for values in _ADDED]
    added = np.outer(late, (0, 1)).astype(np.float32)
    weights = Forces(*((1 - share) * few + share * many + added))
    for_neighbors, for_distances = emphasis / EMPHASIS, (1 - emphasis) / (1 - EMPHASIS)
    for_curves = for_distances * (1 - _share_of_the_way(dimension, *_CURVES_TO_CLUSTERS))
    # Noise hides a curve's dimension, so a low emphasis gives any data half the stretch.
    for_curves = jnp.maximum(for_curves, _share_of_the_way(for_distances, 1, 2) / 2) * ~is_flat
    return Forces(*(for_neighbors * weight for weight in weights))._replace(
        stretch=for_curves * weights.stretch,
        local=for_distances * weights.local,
        far=for_distances * jnp.where(is_flat, _FLAT_WEIGHT, weights.far),
    )


def _share_of_the_way(value: Array, low: float, high: float) -> Array:
    return jnp.clip((jnp.float32(value) - low) / (high - low), 0, 1)
