"""What training reads: the pool's rows on the devices, and which of them make each batch."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from jlpae._lpae.prepare.pool import Pool, resample
from jlpae._lpae.train.job import ROUND_STEPS, Job
from jlpae._math.meshes import Axes, on_all_devices, on_each
from jlpae._math.programs import padded, program
from jlpae._math.search import in_blocks
from jlpae._math.trees import Aux, Params
from jlpae._models.anchors import nearest_anchors
from jlpae._training.batch import Batch

# A batch is made of groups: a random row, and the ends of random walks from it.
_GROUP_SIZE_AND_WALK_LENGTH = {"uniform": (1, 0), "pairs": (2, 1), "patches": (16, 8)}
_WIDEST_LOG_RATIO = 4  # of a row's radius to the typical one


class Round(NamedTuple):
    everything: Batch
    picks: np.ndarray | None  # (ROUND_STEPS, batch_size), or None if each batch is everything


def rounds(job: Job, pool: Pool, z: np.ndarray, params: Params, first: int) -> Iterator[Round]:
    """From round `first` on. Each depends only on the seed and on its number."""
    plan, n = job.plan, len(pool.rows) if pool.is_sampled else job.task.source.shape[0]
    aux, is_uniform = _side_data(job, pool, z, params), plan.settings.batches == "uniform"
    if pool.is_sampled and is_uniform and not aux:
        yield from _stream(job, pool, first)
        return
    everything = Batch(pool.x, points=pool.own_points, aux=aux)  # type: ignore[arg-type]
    draws = resample(pool.weights, max(n, plan.batch_size))
    if is_uniform and plan.batch_size == len(draws):  # its graph is then built only once
        whole = on_each(job.task.devices, jax.tree.map(lambda field: field[draws], everything))
        yield from itertools.repeat(Round(whole, None))
    everything = on_each(job.task.devices, jax.tree.map(padded, everything))
    for number in range(first, math.ceil(plan.n_steps / ROUND_STEPS)):
        yield Round(everything, _picks(job, number, draws, pool.neighbors.indices))


def _stream(job: Job, pool: Pool, first: int) -> Iterator[Round]:
    """Batches that need nothing but their rows come from all the data, a random part at a time."""
    size, seed = max(pool.reader.most_rows, job.plan.batch_size), job.task.seed
    order = np.random.default_rng(seed).permutation(job.task.source.shape[0])
    order = order[~np.isin(order, pool.rows[pool.weights == 0])]
    size = min(size, len(order))
    stay = math.ceil(size / (ROUND_STEPS * job.plan.batch_size))
    for number in range(first, math.ceil(job.plan.n_steps / ROUND_STEPS)):
        if number == first or number % stay == 0:
            part = order.take(number // stay * size + np.arange(size), mode="wrap")
            x, points = on_each(job.task.devices, pool.reader.read(np.sort(part)))
            everything = Batch(x, points=points, aux={})
        yield Round(everything, _picks(job, number, np.arange(size), pool.neighbors.indices))


def _picks(job: Job, number: int, draws: np.ndarray, neighbors: np.ndarray) -> np.ndarray:
    rng, size = np.random.default_rng([job.task.seed, number]), job.plan.batch_size
    group_size, walk_length = _GROUP_SIZE_AND_WALK_LENGTH[str(job.plan.settings.batches)]
    n_groups = math.ceil(size / group_size)
    starts = np.stack([rng.choice(draws, n_groups, replace=False) for _ in range(ROUND_STEPS)])
    walkers = starts[:, np.arange(size - n_groups) % n_groups]
    n_ways = min(job.task.parameters.n_neighbors + 1, neighbors.shape[1])
    for _ in range(walk_length):
        walkers = neighbors[walkers, rng.integers(n_ways, size=walkers.shape)]
    return np.hstack([starts, walkers]).astype(np.int32)


def _side_data(job: Job, pool: Pool, z: np.ndarray, params: Params) -> dict[str, Aux]:
    """What the encoder and the trainer's terms are told of each row."""
    plan = job.plan
    aux: dict[str, Aux] = {}
    if plan.is_held:
        aux["place"] = z.astype(np.float32)
    if plan.method == "anchors":
        rows = on_each(job.task.devices, (params["encoder"]["centres"], padded(pool.x)))
        aux["anchors"] = tuple(np.asarray(part)[: len(z)] for part in _list_anchors(*rows))
    if plan.settings.input_noise or (plan.emphasis and not plan.is_held):
        aux |= _radii(pool, job.task.parameters.n_neighbors + 1)
    return aux


def _radii(pool: Pool, k: int) -> dict[str, np.ndarray]:
    """Each row's mean distance to its neighbours, as it is and over the typical one."""
    indices, distances = (part[:, :k].T for part in pool.neighbors)
    if pool.own_points is None:  # the search has left out the noise
        x = pool.x.reshape(len(pool.x), -1)
        distances = np.stack([np.linalg.norm(x - x[column], axis=1) for column in indices])
    radius = distances.mean(axis=0)
    logs = np.log(np.maximum(radius, 1e-3 * radius.mean()) + 1e-30)
    ratio = np.exp((logs - logs.mean()).clip(-_WIDEST_LOG_RATIO, _WIDEST_LOG_RATIO))
    return {"radius": radius, "relative_radius": ratio}


@program
@on_all_devices
def _list_anchors(axes: Axes, centres: jax.Array, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    inputs = x[:, : centres.shape[1]]
    everyone = jax.numpy.arange(len(x))
    return in_blocks(axes, lambda rows: nearest_anchors(centres, inputs[rows]), everyone)
