"""What a fit keeps in its checkpoints, and what a resumed one must share with them."""

import contextlib
import dataclasses
import hashlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jlpae._data import rows
from jlpae._data.units import Units
from jlpae._lpae.parameters import is_code
from jlpae._lpae.prepare.given_graph import GivenGraph
from jlpae._lpae.prepare.task import Habits, Task
from jlpae._lpae.train.job import Job, Outcome
from jlpae._storage.checkpoints import Checkpoints, stored_description
from jlpae._support.atomic import PathLike

_UPDATED = "model to update"


def holds_a_new_fit(folder: PathLike | None) -> bool:
    """Whether the folder has a checkpoint, and that is not an update's."""
    stored = None if folder is None else stored_description(folder)
    return stored is not None and stored.get(_UPDATED) is None


def as_begun(task: Task, folder: PathLike | None) -> Task:
    """What "auto" chose for a checkpoint's fit holds to its end. Earlier releases chose nothing."""
    if folder is None or (stored := stored_description(folder)) is None:
        return task
    left_open = [name for name in Units._fields if getattr(task.parameters, name) is None]
    chosen: dict[str, Any] = {name: bool(stored.get(name)) for name in left_open}
    parameters = dataclasses.replace(task.parameters, **chosen)
    return task._replace(parameters=parameters, habits=Habits(*stored.get("habits", ())))


@contextlib.contextmanager
def open_checkpoints(
    folder: PathLike | None, task: Task, seed: int
) -> Iterator[Checkpoints | None]:
    """Take the folder for this fit, or refuse it before any work is done."""
    if folder is None:
        yield None
        return
    with Checkpoints(folder, {**_describe(task), "random_state": seed}) as checkpoints:
        yield checkpoints


def keep_start(job: Job, z: np.ndarray) -> None:
    """Every checkpoint holds the plan and the map `z`. One of step 0 holds nothing else."""
    if job.checkpoints:
        start = {**job.chosen._asdict(), "z": z[job.pool.originals]}
        job.checkpoints.begin(dataclasses.asdict(job.plan), start)
        job.checkpoints.save(0, {}, {})


def save(job: Job, now: Outcome, every: int) -> None:
    if job.checkpoints and now.step - job.checkpoints.last_tried >= every:
        job.checkpoints.save(now.step, now.state, now.history)


def _describe(task: Task) -> dict[str, Any]:
    """What a resumed fit must share. Code can only be told from no code."""
    parameters = task.parameters
    fields = {**vars(parameters), **dataclasses.asdict(parameters.settings)}
    del fields["settings"], fields["checkpoint_every"]
    batch = task.source.batch.codes if isinstance(task.source, rows.Batched) else None
    is_named = isinstance(parameters.init, str)
    return {
        **{name: "own" if is_code(value) else value for name, value in fields.items()},
        "habits": task.habits,
        "data": rows.fingerprint(task.source) + (_digest(batch) or ""),
        "init": None if is_named else _digest(parameters.init),
        "name of init": parameters.init if is_named else None,
        "labels": _digest(task.labels),
        "given graph": _digest(task.graph and _nearest_part(task.graph, parameters.n_neighbors)),
        # An update's weights mean nothing without its model's axes.
        _UPDATED: _digest(task.previous and task.previous.fitted.preprocessing),
    }


def _nearest_part(graph: GivenGraph, n_neighbors: int) -> Any:
    """As much of the lists as every format version has had."""
    return [part[:, : n_neighbors + 6] for part in graph.neighbors], graph.from_landmarks


def _digest(arrays: Any) -> str | None:
    content = b"".join(np.ascontiguousarray(leaf).tobytes() for leaf in jax.tree.leaves(arrays))
    return hashlib.sha256(content).hexdigest() if content else None
