"""The default map, from rows to points, as one function that can be traced."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jlpae._math import masked
from jlpae._math.arguments import as_points
from jlpae._math.distances import Metric, check_metric
from jlpae._math.meshes import Axes, on_all_devices
from jlpae._math.search import Neighbors, nearest_neighbors
from jlpae.layout._init import EMPHASIS, init
from jlpae.layout._start import N_AXES, principal_coordinates
from jlpae.layout._step import LayoutState, step

N_LISTED = 24  # neighbours, of which CkNN's ratio picks the best
_RULERS, _RULER_RANK = 511, 4


def embed(
    key: Array,
    x: ArrayLike,
    *,
    n_components: int = 2,
    start: ArrayLike | None = None,
    hold: ArrayLike = 0.0,
    valid: ArrayLike | None = None,
    metric: Metric = "euclidean",
    neighbor_emphasis: ArrayLike = EMPHASIS,
    density_weight: ArrayLike = 1.0,
    labels: ArrayLike | None = None,
    label_weight: ArrayLike = 0.5,
    n_steps: int | None = None,
) -> Array:
    """A map of the rows that shows their clusters, and keeps their neighbours and distances.

    It is a pure function with no call to the host, so it works inside `jit`, `vmap` and `scan`. If
    the rows are sharded over a mesh, its devices share the work, and each gets the whole result.
    It has no gradient, and works in float32.

    Outside `jit`, a bad value raises a ValueError. Inside, only shapes can be checked: a row with
    NaN or infinity is left out of the map, and its place is NaN. Other values out of range give a
    map that means nothing.

    Parameters
    ----------
    key : random key
    x : array (n, ...)
        Under the Euclidean metric, rows of more than 100 columns are projected on that many
        principal axes. Copies of a row count once, and share the first one's place.
    n_components : int, static
    start : array (n, n_components), optional
        An earlier map of the same rows. The new one has its orientation and its centre. Under
        `jit`, rows whose start is NaN are not held; nor is any if all start in one spot.
    hold : float or array (n,), from 0 to 1
        How firmly the rows stay at `start`. At 0.1 they follow gradual changes of the data, at 0.5
        only new neighbours elsewhere move them, and at 1 nothing does. The firmest hold also says
        how far the map keeps the unit of `start`.
    valid : bool array (n,), optional
        False marks padding, which has no effect, whatever it holds. Its place is 0.
    metric : str or callable, static
        As in `pairwise_distances`.
    neighbor_emphasis : float in [0, 1]
        0 is equation 1 alone, which keeps distances. 1 leaves it out, and keeps only neighbours.
    density_weight : float in [0, 1]
        1 keeps dense regions dense, and 0 spreads the rows evenly.
    labels : int array (n,), optional
        Classes to keep apart, as firmly as `label_weight` says. -1 is no label.
    label_weight : float in [0, 1]
    n_steps : int, static, optional
        By default 800, and down to 560 for many rows.

    Returns
    -------
    array (n, n_components)
        In the unit of the data's distances: the median edge to a neighbour keeps its length.

    Examples
    --------
    >>> x = jax.random.normal(jax.random.key(1), (480, 20))
    >>> embed(jax.random.key(0), x).shape
    (480, 2)
    """
    points, valid = as_points(x, valid)
    check_metric(metric)
    is_projected = metric == "euclidean" and points.shape[1] > N_AXES
    searched = _projected(points, valid) if is_projected else points
    neighbors = nearest_neighbors(searched, N_LISTED, metric=metric, valid=valid)
    state = init(
        key,
        searched,
        _in_true_unit(points, neighbors) if is_projected else neighbors,
        n_components=n_components,
        n_steps=n_steps,
        neighbor_emphasis=neighbor_emphasis,
        density_weight=density_weight,
        start=start,
        hold=hold,
        labels=labels,
        label_weight=label_weight,
        valid=valid,
        metric=metric,
    )
    z = _run(key, state)
    return jnp.where((valid & (state.graph.originals < 0))[:, None], jnp.nan, z)


@jax.jit
def _run(key: Array, state: LayoutState) -> Array:
    def advance(number: Array, state: LayoutState) -> LayoutState:
        # The number is the loop's own, so that the branch on it stays a branch under `vmap`.
        return step(jax.random.fold_in(key, number), state._replace(step=number))[0]

    return jax.lax.fori_loop(0, state.n_steps, advance, state).z


@jax.jit
@on_all_devices
def _projected(axes: Axes, x: Array, valid: Array) -> Array:
    """On the principal axes. Copies stay copies, and a row that is not finite stays so."""
    originals, used = masked.distinct(x, valid)
    centred, unit = masked.normalised(x, used)
    coordinates = unit * principal_coordinates(axes, centred, used)
    return jnp.where(originals[:, None] >= 0, coordinates[originals], jnp.nan)


@jax.jit
def _in_true_unit(x: Array, neighbors: Neighbors) -> Neighbors:
    """The projection shortens distances, so some are measured again."""
    some = masked.some_rows(neighbors.distances[:, _RULER_RANK] > 0, _RULERS)
    ends, shortened = (part[some, _RULER_RANK] for part in neighbors)
    ratios = jnp.linalg.norm((x[some] - x[ends]) / shortened[:, None], axis=1)
    return neighbors._replace(distances=neighbors.distances * jnp.nan_to_num(jnp.median(ratios)))
