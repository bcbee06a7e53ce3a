"""The layout stage: free points for a pool's rows, which the networks follow or start from."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jlpae import layout
from jlpae._geometry.search import nearest_centres
from jlpae._lpae import inference
from jlpae._lpae.loop import Run
from jlpae._lpae.pools import Pool, Pools
from jlpae._lpae.recipes import Plan
from jlpae._lpae.selection import select_rows
from jlpae._lpae.task import Previous, Task
from jlpae.layout._init import N_STEPS, rounds
from jlpae.layout._survey import Survey, survey

_LEAST_STEPS = 50
_USUAL_SPREAD = 8.0  # of a finished layout, in kernel widths
# In an update, a row's distance to the old anchors over that to its neighbours. Up to the first
# value it is of a known kind and held in place, and from the second it moves freely.
_KNOWN_TO_NEW = (0.85, 1.0)
_HOLD = 2.0
_GATHERING_PASSES = 10
_LOOSENESS = 0.05  # the share of their scatter that gathered rows keep, so that they can part
_UPDATE_SHARE = 1 / 4


class Places(NamedTuple):
    """A finished layout. A checkpoint stores it, since another machine would not find the same."""

    rows: np.ndarray
    weights: np.ndarray
    z: np.ndarray  # in the networks' latent units
    spread: np.ndarray  # that unit, in kernel widths
    interrupted: bool = False

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> "Places":
        return cls(arrays["rows"], arrays["weights"], arrays["z"], arrays["spread"])


def select_pool(plan: Plan, pools: Pools, run: Run, known: Places | None) -> Pool:
    """The one pool of a fit that follows a layout."""
    if known is None:
        with run.progress("Choosing rows", pools.source.shape[0], "row") as bar:
            indices, weights = select_rows(pools, run.seed, bar.update)
    else:
        indices, weights = known.rows, known.weights
    architecture, first = plan.architecture, pools.first
    drops_noise = architecture.n_anchors and architecture.n_encoded_axes < architecture.n_axes
    if len(indices) == len(first.rows) == pools.source.shape[0] and (
        not drops_noise or first.own_points is not None
    ):
        return first
    with run.progress("Finding neighbours"):
        n_axes = architecture.n_encoded_axes if architecture.n_anchors else None
        return pools.load(indices, n_axes)._replace(weights=weights)


def lay_out(task: Task, plan: Plan, pool: Pool, found: Survey, run: Run) -> Places:
    """After Ctrl-C, the layout as far as it has come."""
    n_steps = int(np.clip(plan.n_steps, _LEAST_STEPS, N_STEPS))
    if task.previous:
        n_steps = min(n_steps, int(_UPDATE_SHARE * N_STEPS))
    with run.progress("Laying out", n_steps) as bar:
        state = _first_state(task, plan, pool, found, n_steps, run.seed)
        z, interrupted = np.asarray(state.z), False
        try:
            for step, z in rounds(state):  # noqa: B007
                bar.update(step - bar.n)
        except KeyboardInterrupt:
            interrupted = True
    if task.previous:
        spread = _previous_spread(task.previous)
    else:
        typical = z[pool.typical(len(z))]
        z, spread = z - typical.mean(axis=0), float(np.sqrt(typical.var(axis=0).mean())) or 1.0
    return Places(pool.rows, pool.weights, z / np.float32(spread), np.array(spread), interrupted)


def given_start(task: Task, pool: Pool) -> np.ndarray:
    """The pool's rows of `init`, at unit spread."""
    assert task.parameters.init is not None
    z = task.parameters.init[pool.rows]
    z = z - z.mean(axis=0)
    return z / (np.sqrt((z**2).mean()) or 1)


def _first_state(
    task: Task, plan: Plan, pool: Pool, found: Survey, n_steps: int, seed: int
) -> layout.LayoutState:
    parameters, omit = task.parameters, plan.settings.omit
    points = pool.points
    if plan.architecture.n_anchors and pool.own_points is None:
        points = points[:, : plan.architecture.n_encoded_axes]
    state = layout.init(
        np.array([0, seed], np.uint32),  # type: ignore[arg-type]
        points,
        pool.neighbors,
        n_components=parameters.n_components,
        n_steps=n_steps,
        # As a mere start, the layout is the one that suits the data.
        neighbor_emphasis=plan.emphasis if plan.follows_layout else max(found.emphasis, 0.5),
        density_weight=0.0 if "local_kernels" in omit else parameters.density_weight,
        start=_start(task, plan, pool, found, seed),
        labels=None if task.labels is None else task.labels[pool.rows],
        label_weight=parameters.label_weight,
        weights=pool.weights,
        n_neighbors=parameters.n_neighbors,
        delta=plan.settings.delta if parameters.graph == "cknn" else None,
        metric=pool.metric,
    )
    forces = state.forces
    if "exaggeration" in omit:
        forces = forces._replace(exaggeration=1.0, early_exaggeration=1.0)
    if "coarse_graph" in omit:
        forces = forces._replace(distance_weight=0.0, early_distance_weight=0.0)
    if task.previous or parameters.init is not None:  # the early forces would undo the start
        forces = forces._replace(
            early_exaggeration=forces.exaggeration, early_distance_weight=forces.distance_weight
        )
    if task.previous:
        state = _held(state, _how_known(task.previous, pool), pool)
    return state._replace(forces=forces)


def _start(task: Task, plan: Plan, pool: Pool, found: Survey, seed: int) -> np.ndarray:
    size, name = task.parameters.n_components, task.parameters.settings.start
    if task.previous:
        fitted = task.previous.fitted._replace(unit=_previous_spread(task.previous))
        return inference.encode_some(fitted, task.source, pool.rows)
    if task.parameters.init is not None:
        return _USUAL_SPREAD * given_start(task, pool)
    if name == "random":
        return np.random.default_rng(seed).normal(size=(len(pool.rows), size))
    if len(found.coordinates) == len(pool.rows):
        return found.coordinates
    return survey(pool.points, pool.neighbors, pool.metric, size, found.start).coordinates


def _held(state: layout.LayoutState, known: np.ndarray, pool: Pool) -> layout.LayoutState:
    """The old model scatters a new kind of row over the map, so those rows are gathered first."""
    home = z = np.asarray(state.z)
    for _ in range(_GATHERING_PASSES):
        z = np.where(known[:, None] > 0.5, home, np.median(z[pool.neighbors.indices], axis=1))
    positions: Any = (z + _LOOSENESS * (home - z)).T
    return state._replace(positions=positions, graph=state.graph._replace(hold=_HOLD * known))


def _previous_spread(previous: Previous) -> float:
    return previous.fitted.layout_spread or _USUAL_SPREAD


def _how_known(previous: Previous, pool: Pool) -> np.ndarray:
    """1 for a row of a kind that the model has seen, and 0 for a new kind."""
    if not previous.fitted.architecture.n_anchors:
        return np.ones(len(pool.x))
    centres = jax.device_get(previous.fitted.params["encoder"]["centres"])
    x, near = pool.x[:, : centres.shape[1]], pool.neighbors.indices
    radius = np.mean([np.linalg.norm(x - x[column], axis=1) for column in near.T], axis=0)
    ratio = nearest_centres(x, centres)[1] / (radius + 1e-12)
    # One row may be odd by chance, but a new kind is odd together.
    return np.interp(ratio[near].mean(axis=1), _KNOWN_TO_NEW, (1, 0))
