"""The layout stage: free points for a pool's rows, which the networks follow or start from."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jlpae import layout
from jlpae._geometry.search import nearest_centres
from jlpae._lpae import inference
from jlpae._lpae.loop import Run
from jlpae._lpae.pools import Pool, Pools
from jlpae._lpae.recipes import Plan
from jlpae._lpae.selection import select_rows
from jlpae._lpae.survey import CLUSTERS, Survey, survey
from jlpae._lpae.task import Previous, Task
from jlpae._math.padding import is_real, padded
from jlpae._math.trees import Params
from jlpae._models.anchors import AnchorEncoder
from jlpae.layout._anchors import place_anchors
from jlpae.layout._embed import run as run_layout
from jlpae.layout._embed import steps_for

_LEAST_STEPS = 100
_ROUND_STEPS = 40  # between two looks at the progress bar and for Ctrl-C
# In an update, a row's distance to the old anchors over that to its neighbours. Up to the first
# value it is of a known kind and held in place, and from the second it moves freely.
_KNOWN_TO_NEW = (0.85, 1.0)
_GATHERING_PASSES = 10
_LOOSENESS = 0.05  # the share of their scatter that gathered rows keep, so that they can part
_UPDATE_SHARE = 1 / 4

# Most of its work is in matrix products, so optimising the rest would take longer than it saves.
_init = jax.jit(
    layout.init,
    static_argnames=("n_components", "n_neighbors", "metric"),
    compiler_options={"xla_backend_optimization_level": 0},
)


class Places(NamedTuple):
    """A finished layout. A checkpoint stores it, since another machine would not find the same."""

    rows: np.ndarray
    weights: np.ndarray
    z: np.ndarray  # in the networks' latent units
    spread: np.ndarray  # that unit, in the layout's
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
    usual = int(steps_for(len(pool.rows)) * (_UPDATE_SHARE if task.previous else 1))
    n_steps = int(np.clip(task.parameters.n_steps or usual, _LEAST_STEPS, usual))
    key, interrupted = jax.random.key(run.seed), False
    with run.progress("Laying out", n_steps) as bar:
        start, hold, spread = _start(task, pool, found, run.seed)
        state = _first_state(key, task, plan, pool, start, hold, n_steps)
        try:
            for done in range(0, n_steps, _ROUND_STEPS):
                until = min(done + _ROUND_STEPS, n_steps)
                state = jax.block_until_ready(run_layout(key, state, np.int32(until)))
                bar.update(until - done)
        except KeyboardInterrupt:
            interrupted = True
    z = np.asarray(state.z)[: len(pool.rows)]
    if not task.previous:
        typical = z[pool.typical(len(z))]
        z, spread = z - typical.mean(axis=0), float(np.sqrt(typical.var(axis=0).mean())) or 1.0
    return Places(pool.rows, pool.weights, z / np.float32(spread), np.array(spread), interrupted)


def anchors_on(encoder: AnchorEncoder, pool: Pool, z: np.ndarray, seed: int) -> Params:
    """The encoder's parameters for a map `z` of the pool."""
    rows = jax.tree.map(padded, (pool.x, z.astype(np.float32), pool.neighbors))
    return place_anchors(jax.random.key(seed), encoder, *rows, is_real(len(z)))


def given_start(task: Task, pool: Pool) -> np.ndarray:
    """The pool's rows of `init`, at unit spread."""
    assert task.parameters.init is not None
    z = task.parameters.init[pool.rows]
    z = z - z.mean(axis=0)
    return z / (np.sqrt((z**2).mean()) or 1)


def _first_state(
    key: jax.Array,
    task: Task,
    plan: Plan,
    pool: Pool,
    start: np.ndarray | None,
    hold: np.ndarray,
    n_steps: int,
) -> layout.LayoutState:
    parameters, omit = task.parameters, plan.settings.omit
    by_row = {
        "x": pool.points,
        "neighbors": pool.neighbors,
        "start": start,
        **({} if start is None else {"hold": hold}),
        "labels": None if task.labels is None else task.labels[pool.rows],
        "weights": None if (pool.weights == 1).all() else pool.weights,
    }
    by_row = jax.tree.map(padded, by_row)
    if plan.architecture.n_anchors and pool.own_points is None:
        # Zeros in place of the noisy axes, so that their number causes no compilation.
        by_row["x"][:, plan.architecture.n_encoded_axes :] = 0
    state = _init(
        key,
        **by_row,
        valid=is_real(len(pool.rows)),
        n_components=parameters.n_components,
        # As a mere start, the layout is the usual one.
        neighbor_emphasis=plan.emphasis if plan.follows_layout else CLUSTERS,
        density_weight=0.0 if "local_kernels" in omit else parameters.density_weight,
        label_weight=parameters.label_weight,
        n_neighbors=parameters.n_neighbors,
        cknn=parameters.graph == "cknn",
        metric=pool.metric,
    )
    forces = state.forces
    if "exaggeration" in omit:
        forces = forces._replace(near=forces.crowding)
    if "coarse_graph" in omit:
        forces = forces._replace(stretch=0 * forces.stretch, far=0 * forces.far)
    return state._replace(forces=forces, n_steps=jnp.int32(n_steps))


def _start(
    task: Task, pool: Pool, found: Survey, seed: int
) -> tuple[np.ndarray | None, np.ndarray, float]:
    """Any start but the layout's own, each row's hold, and the start's unit in the layout's."""
    size, name = task.parameters.n_components, task.parameters.settings.start
    free = np.zeros(len(pool.rows))
    if task.previous:
        return _earlier_map(task.previous, task, pool)
    if task.parameters.init is not None:
        return given_start(task, pool), free, 1.0
    if name == "random":
        return np.random.default_rng(seed).normal(size=(len(free), size)), free, 1.0
    if name not in ("pca", "isomap"):
        return None, free, 1.0
    if len(found.coordinates) != len(free):
        found = survey(pool.points, pool.neighbors, pool.metric, size, name)
    return found.coordinates, free, 1.0


def _earlier_map(
    previous: Previous, task: Task, pool: Pool
) -> tuple[np.ndarray, np.ndarray, float]:
    """The old model scatters a new kind of row over the map, so those rows are gathered first."""
    home = z = inference.encode_some(previous.fitted._replace(unit=1.0), task.source, pool.rows)
    known, (indices, distances) = _how_known(previous, pool), pool.neighbors
    for _ in range(_GATHERING_PASSES):
        z = np.where(known[:, None] > 0.5, home, np.median(z[indices], axis=1))
    on_map = np.median(np.linalg.norm(home[indices] - home[:, None], axis=2))
    spread = float(np.median(distances) / on_map) if on_map and distances.any() else 1.0
    return spread * (z + _LOOSENESS * (home - z)), known, spread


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
