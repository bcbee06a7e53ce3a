"""The maps that training starts from, in the networks' latent space."""

import jax
import numpy as np

from jlpae import layout
from jlpae._geometry.search import nearest_centres, padded_points
from jlpae._lpae.fitted import inference
from jlpae._lpae.fitted.inference import FittedAutoEncoder
from jlpae._lpae.methods.choice import CLUSTERS
from jlpae._lpae.prepare.survey import to_unit_spread
from jlpae._lpae.train.job import Job
from jlpae._math.meshes import on_each
from jlpae._math.programs import is_real, padded, program

_SHORT_STEPS = (100, 560)  # a fit of fewer steps than the second gets as short a layout
_UPDATE_STEPS = 200
# Free points need some repulsion, or they would keep neighbours worse than PCA does.
_LEAST_EMPHASIS = 0.25
_ROUND_STEPS = 40  # between two looks at the progress bar and for Ctrl-C
# In an update, a row's distance to the old anchors over that to its neighbours. Up to the first
# value it is of a known kind and held in place, and from the second it moves freely.
_KNOWN_TO_NEW = (0.85, 1.0)
_UNSURE = 0.5  # a network cannot tell, and this hold gives way to new neighbours and labels
_GATHERING_PASSES = 10
_LOOSENESS = 0.05  # the share of their scatter that gathered rows keep, so that they can part


def first_map(job: Job) -> np.ndarray:
    """The map of the model to update, the one given as `init`, a random one, or the survey's."""
    task, pool = job.task, job.pool
    if task.previous:
        return inference.encode_some(task.previous._replace(unit=1), task.source, pool.rows)
    if job.plan.start == "given":
        return to_unit_spread(np.asarray(task.parameters.init)[pool.rows])
    if job.plan.start == "random":
        return np.random.default_rng(job.task.seed).normal(size=job.survey.coordinates.shape)
    return job.survey.coordinates


def lay_out(job: Job) -> np.ndarray:
    """The layout of the pool, by the stages of `embed`. A checkpoint keeps it."""
    pool, previous = job.pool, job.task.previous
    if job.stored and job.stored.layout:
        return job.stored.layout["z"][np.searchsorted(job.stored.layout["rows"], pool.rows)]
    if previous:
        z = _updated(job, previous)
    else:
        z = _layout(job, None if job.plan.start == "layout" else first_map(job))
        typical = z[pool.typical(len(z))]
        z = (z - typical.mean(axis=0)) / (np.sqrt(typical.var(axis=0).mean()) or 1)
    job.keep_start(z)
    return z


def _updated(job: Job, before: FittedAutoEncoder) -> np.ndarray:
    """The old model scatters a new kind of row over the map, so those rows are gathered first."""
    home = z = first_map(job)
    known, (indices, distances) = _how_known(job, before), job.pool.neighbors
    for _ in range(_GATHERING_PASSES):
        z = np.where(known[:, None] >= _UNSURE, home, np.median(z[indices], axis=1))
    on_map = np.median(np.linalg.norm(home[indices] - home[:, None], axis=2))
    unit = float(np.median(distances) / on_map) if on_map and distances.any() else 1.0
    return _layout(job, unit * (z + _LOOSENESS * (home - z)), known) / np.float32(unit)


def _how_known(job: Job, before: FittedAutoEncoder) -> np.ndarray:
    """1 for a row of a kind that the model has seen, and 0 for a new kind."""
    pool = job.pool
    if not before.architecture.n_anchors:
        return np.full(len(pool.rows), _UNSURE)
    centres, near = np.asarray(before.params["encoder"]["centres"]), pool.neighbors.indices
    old_reader = job.pool.reader._replace(preprocessing=before.preprocessing, own_metric=None)
    x = old_reader.read(pool.rows)[0][:, : centres.shape[1]]
    radius = np.mean([np.linalg.norm(x - x[column], axis=1) for column in near.T], axis=0)
    ratio = nearest_centres(x, centres)[1] / (radius + 1e-12)
    # One row may be odd by chance, but a new kind is odd together.
    return np.interp(ratio[near].mean(axis=1), _KNOWN_TO_NEW, (1, 0))


def _labels(job: Job, given: np.ndarray) -> np.ndarray:
    """A row has a label if any of its copies has."""
    labels = np.full(len(job.pool.rows), -1)
    np.maximum.at(labels, job.pool.originals, given[job.pool.chosen.rows])
    return labels


def _layout(job: Job, start: np.ndarray | None, hold: np.ndarray | None = None) -> np.ndarray:
    task, parameters, pool = job.task, job.task.parameters, job.pool
    by_row = {
        "neighbors": pool.neighbors,
        "start": start,
        **({} if hold is None else {"hold": hold}),
        "labels": None if task.labels is None else _labels(job, task.labels),
        "weights": pool.weights if pool.is_sampled else None,
    }
    arrays = jax.tree.map(padded, by_row)
    arrays |= {"x": padded_points(pool.points, pool.metric), "valid": is_real(len(pool.rows))}
    n_steps = parameters.n_steps or (_UPDATE_STEPS if task.previous else np.inf)
    emphasis = max(job.plan.emphasis, _LEAST_EMPHASIS + job.plan.emphasis / 2)
    key = jax.random.key(job.task.seed)
    with job.task.progress("Laying out") as bar:
        state = _init(
            key,
            **on_each(job.task.devices, arrays),
            n_components=parameters.n_components,
            n_steps=max(n_steps, _SHORT_STEPS[0]) if n_steps < _SHORT_STEPS[1] else None,
            # As a mere start, the layout is the usual one.
            neighbor_emphasis=emphasis if job.plan.is_held else CLUSTERS,
            density_weight=parameters.density_weight,
            label_weight=parameters.label_weight,
            n_neighbors=parameters.n_neighbors,
            cknn=parameters.graph == "cknn",
            metric=pool.metric,
        )
        bar.reset(total := int(state.n_steps))
        for done in range(0, total, _ROUND_STEPS):
            state = _advance(key, state, min(done + _ROUND_STEPS, total))
            bar.update(int(state.step) - done)
    return np.asarray(_read(state))[: len(pool.rows)]


@program
def _advance(key: jax.Array, state: layout.LayoutState, until: int) -> layout.LayoutState:
    def step(number: jax.Array, state: layout.LayoutState) -> layout.LayoutState:
        return layout.step(jax.random.fold_in(key, number), state)[0]

    return jax.lax.fori_loop(state.step, until, step, state)


_init = program(layout.init, static=("n_components", "n_neighbors", "metric"), runs_once=True)
_read = program(lambda state: state.z, runs_once=True)
