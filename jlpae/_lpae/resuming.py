"""Training, begun anew or taken up from a checkpoint. No other stage knows of these."""

import contextlib
import dataclasses
import hashlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jlpae._data import rows
from jlpae._data.units import Units
from jlpae._lpae.laying_out import Places
from jlpae._lpae.loop import Outcome, Run, train
from jlpae._lpae.parameters import is_code
from jlpae._lpae.pools import Pools
from jlpae._lpae.problem import make_problem
from jlpae._lpae.recipes import Plan
from jlpae._lpae.start import Start, resume, start
from jlpae._lpae.survey import Survey
from jlpae._lpae.task import Task
from jlpae._storage.checkpoints import Checkpoints, stored_description
from jlpae._support.atomic import PathLike

_UPDATED, _HOLDS_OUT = "model to update", "held-out rows"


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
    return task._replace(parameters=parameters, holds_out=bool(stored.get(_HOLDS_OUT)))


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


def train_or_resume(
    task: Task, plan: Plan, pools: Pools, survey: Survey, run: Run, checkpoints: Checkpoints | None
) -> tuple[Start, Outcome]:
    """A resumed fit keeps the plan that it began with, even if the defaults have changed."""
    if checkpoints and (stored := checkpoints.newest()):
        places = Places.from_arrays(stored.layout) if stored.layout else None
        begun = resume(task, Plan.from_json(stored.plan), pools, places, stored.state, run)
        now = begun.outcome._replace(history=stored.history)
    else:
        begun = start(task, plan, pools, survey, run)
        now = begun.outcome
        if now.stop_reason == "interrupted":
            return begun, now
        if checkpoints:
            layout = begun.places._asdict() if begun.places else {}
            checkpoints.begin(dataclasses.asdict(begun.plan), layout)

    def save(now: Outcome, every: int = task.parameters.settings.checkpoint_every) -> None:
        if checkpoints and now.step - checkpoints.last_tried >= every:
            checkpoints.save(now.step, now.state, now.history)

    problem = make_problem(task.parameters, begun.plan)
    until = begun.plan.n_steps
    now = train(problem, now, begun.pools, run, until=until, title="Fitting", after_round=save)
    try:
        save(now, every=1)
    except KeyboardInterrupt:  # the model matters more than its last checkpoint
        now = now._replace(stop_reason="interrupted")
    return begun, now


def _describe(task: Task) -> dict[str, Any]:
    """What a resumed fit must share. Code can only be told from no code."""
    parameters = task.parameters
    fields = {**vars(parameters), **dataclasses.asdict(parameters.settings)}
    del fields["settings"], fields["checkpoint_every"]
    return {
        **{name: "own" if is_code(value) else value for name, value in fields.items()},
        _HOLDS_OUT: task.holds_out,
        "data": rows.fingerprint(task.source),
        "init": _digest(parameters.init),
        "labels": _digest(task.labels),
        "given graph": _digest(task.graph),
        # An update's weights mean nothing without its model's axes.
        _UPDATED: _digest(task.previous and task.previous.fitted.preprocessing),
    }


def _digest(arrays: Any) -> str | None:
    content = b"".join(np.ascontiguousarray(leaf).tobytes() for leaf in jax.tree.leaves(arrays))
    return hashlib.sha256(content).hexdigest() if content else None
