"""The training stage, begun anew or taken up from a checkpoint. No other stage knows of these."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

from jlpae._data import rows
from jlpae._lpae.loop import Outcome, Run, train
from jlpae._lpae.parameters import Parameters, is_code
from jlpae._lpae.pools import Pools
from jlpae._lpae.problem import make_problem
from jlpae._lpae.recipes import Plan
from jlpae._lpae.start import new_state, start
from jlpae._lpae.start_layout import StartLayout
from jlpae._storage.checkpoints import Checkpoints
from jlpae._support.atomic import PathLike


@contextlib.contextmanager
def open_checkpoints(
    folder: PathLike | None, parameters: Parameters, source: rows.Source, seed: int
) -> Iterator[Checkpoints | None]:
    """Take the folder for this fit, or refuse it before any work is done."""
    if folder is None:
        yield None
        return
    description = {**_describe(parameters), "data": rows.fingerprint(source), "random_state": seed}
    with Checkpoints(folder, description) as checkpoints:
        yield checkpoints


def train_or_resume(
    parameters: Parameters,
    plan: Plan,
    pools: Pools,
    layout: StartLayout,
    run: Run,
    checkpoints: Checkpoints | None,
) -> tuple[Plan, Outcome]:
    """A resumed fit keeps the plan that it began with, even if the defaults have changed."""
    if checkpoints and (stored := checkpoints.newest()):
        plan = Plan.from_json(stored.plan)
        like = new_state(make_problem(parameters, plan), pools.first(), run.seed)
        now = Outcome(stored.state(like), stored.history)
    else:
        plan, now = start(parameters, plan, pools, layout, run)
        if now.stop_reason == "interrupted":
            return plan, now
        if checkpoints:
            checkpoints.begin(dataclasses.asdict(plan))

    def save(now: Outcome, every: int = parameters.settings.checkpoint_every) -> None:
        if checkpoints and now.step - checkpoints.last_tried >= every:
            checkpoints.save(now.step, now.state, now.history)

    problem = make_problem(parameters, plan)
    now = train(problem, now, pools, run, until=plan.n_steps, title="Fitting", after_round=save)
    with contextlib.suppress(KeyboardInterrupt):  # the model matters more than its last checkpoint
        save(now, every=1)
    return plan, now


def _describe(parameters: Parameters) -> dict[str, Any]:
    """The parameters that a resumed fit must share. Code can only be told from no code."""
    fields = {**vars(parameters), **dataclasses.asdict(parameters.settings)}
    del fields["settings"], fields["checkpoint_every"]
    return {name: "own" if is_code(value) else value for name, value in fields.items()}
