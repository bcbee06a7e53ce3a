"""What a method is given, and what it returns."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from jlpae._lpae.prepare.pool import Pool, Reader
from jlpae._lpae.prepare.selection import Chosen, pool_size
from jlpae._lpae.prepare.survey import Survey
from jlpae._lpae.prepare.task import Task
from jlpae._lpae.run import Run
from jlpae._lpae.settings import Settings
from jlpae._math.trees import Params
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
    reader: Reader
    chosen: Chosen
    pool: Pool
    survey: Survey
    run: Run
    checkpoints: Checkpoints | None
    stored: Checkpoint | None  # to go on from

    @property
    def model(self) -> AutoEncoder:
        return build_model(self.plan.architecture, **self.task.parameters.own_networks)

    @property
    def is_sampled(self) -> bool:
        """Whether the data has more rows than the pool takes."""
        return self.task.graph is None and self.task.source.shape[0] > pool_size(self.reader)


class Outcome(NamedTuple):
    state: TrainState
    history: History
    stop_reason: str = "finished"  # or "callback", "interrupted" or "non-finite"
    failure: str = ""  # what was not finite

    @property
    def step(self) -> int:
        return int(self.state.step)

    @property
    def params(self) -> Params:
        return jax.device_get(self.state.params)


class Trained(NamedTuple):
    outcome: Outcome
    bounds: dict[str, float]
    held_out: np.ndarray = np.zeros(0, int)  # rows of the data that training has not seen
