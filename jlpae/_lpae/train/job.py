"""What a method is given, and what it returns."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jlpae._lpae.prepare.pool import Pool
from jlpae._lpae.prepare.survey import Survey
from jlpae._lpae.prepare.task import Task
from jlpae._lpae.settings import Settings
from jlpae._models.architectures import Architecture, build_model
from jlpae._models.autoencoder import AutoEncoder
from jlpae._storage.checkpoints import Checkpoint, Checkpoints
from jlpae._training.state import TrainState

ROUND_STEPS = 50

History = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Plan:
    """What was chosen. A checkpoint stores it, so that a resumed fit keeps it."""

    method: str  # "anchors", "network" or "paper"
    architecture: Architecture
    emphasis: float
    start: str  # a name that `init` takes, or "given"
    n_steps: int
    batch_size: int
    settings: Settings  # with no None left that the fit reads
    is_held: bool  # to a layout. Otherwise any emphasis weighs the neighbour loss
    bounds: dict[str, float] | None = None  # by constraint, once they have been found

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Plan":
        architecture = Architecture.from_json(fields["architecture"])
        settings = Settings(**fields["settings"])
        return cls(**{**fields, "architecture": architecture, "settings": settings})


class Job(NamedTuple):
    task: Task
    plan: Plan
    pool: Pool
    survey: Survey
    checkpoints: Checkpoints | None
    stored: Checkpoint | None  # to go on from

    @property
    def model(self) -> AutoEncoder:
        return build_model(self.plan.architecture, **self.task.parameters.own_networks)

    def keep_start(self, z: np.ndarray) -> None:
        """Every checkpoint holds the plan and the map `z`. One of step 0 holds nothing else."""
        if self.checkpoints:
            start = {**self.pool.chosen._asdict(), "z": z[self.pool.originals]}
            self.checkpoints.begin(dataclasses.asdict(self.plan), start)
            self.checkpoints.save(0, {}, {})


def no_history() -> History:
    return {"step": np.zeros(0, int), "loss": np.zeros(0)}


class Outcome(NamedTuple):
    state: TrainState
    history: History
    stop_reason: str = "finished"  # or "callback", "interrupted" or "non-finite"
    failure: str = ""  # what was not finite
    bounds: Mapping[str, float] = {}
    held_out: np.ndarray = np.zeros(0, int)  # rows of the data that training has not seen

    @property
    def step(self) -> int:
        return int(self.state.step)
