"""Settings that few fits need."""

import dataclasses
from collections.abc import Sequence
from typing import TypeVar

from jlpae._support.errors import InputError, check_choice, check_integer, check_number

T = TypeVar("T")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """Rarely needed settings of `LPAE`. None leaves the choice to the recipe.

    Attributes
    ----------
    delta : float
        δ of the CkNN graph.
    learning_rate : float
        Adam's; under ``recipe="auto"``, its peak.
    multiplier_rate : float
        η times the bound: how fast a multiplier grows while the value is twice its bound.
    delay_objective : bool
        `InitialPhaseKL`: leave the objective out until every constraint has been met once.
    encoder_hidden, decoder_hidden : tuple of int
        The widths of the dense networks' hidden layers. An encoder of anchors has none.
    n_pseudo_inputs : int
        Of the VAMP prior.
    batches : "uniform", "pairs" or "patches"
        What a batch is made of: random rows, pairs of neighbours, or groups of 16 near rows.
    input_noise : float
        The length of the noise on the encoder's input, as a share of each row's kNN radius.
        There is none under a given graph, or the Manhattan, Jaccard, Hamming or your own metric.
    checkpoint_every : int
        The number of steps between checkpoints, rounded up to a multiple of 50.
    kernel_length : float
        Under ``graph="sne"``, in typical distances between neighbours of a batch.

    Examples
    --------
    >>> Settings(delta=0.9).delta
    0.9
    """

    delta: float = 1.0
    learning_rate: float | None = None
    multiplier_rate: float | None = None
    delay_objective: bool | None = None
    encoder_hidden: tuple[int, ...] | None = None
    decoder_hidden: tuple[int, ...] | None = None
    n_pseudo_inputs: int = 256
    batches: str | None = None
    input_noise: float | None = None
    checkpoint_every: int = 500
    kernel_length: float = 1.0

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            name, value = field.name, getattr(self, field.name)
            if value is None and field.default is None:
                continue
            if name in ("delta", "learning_rate", "kernel_length"):
                check_number(name, value)
            elif name in ("multiplier_rate", "input_noise"):
                check_number(name, value, closed=True)
            elif name in ("n_pseudo_inputs", "checkpoint_every"):
                check_integer(name, value)
            elif name == "batches":
                check_choice(name, value, ("uniform", "pairs", "patches"))
            elif name.endswith("_hidden"):
                if not isinstance(value, Sequence):
                    raise InputError(f"{name} must be a tuple of widths, not {value!r}.")
                for width in value:
                    check_integer(f"Each width in {name}", width)
                object.__setattr__(self, name, tuple(map(int, value)))
            else:
                check_choice(name, value, (True, False))


def given_or(value: T | None, default: T) -> T:
    return default if value is None else value
