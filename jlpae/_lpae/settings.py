"""Settings that few fits need."""

import dataclasses
from collections.abc import Sequence

from jlpae._support.errors import InputError, check_choice, check_integer, check_number

_OMISSIBLE = ("exaggeration", "rank_penalties", "local_kernels", "coarse_graph")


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
        The widths of the dense networks' hidden layers. With `encoder_hidden`, the encoder is such
        a network, and never made of anchors.
    n_pseudo_inputs : int
        Of the VAMP prior.
    start : "pca", "isomap", "layout" or "random"
        What the map starts from. "layout" is a layout of free points, which itself starts from PCA
        or Isomap. The default network encoder has no random start: it then begins as PCA.
    batches : "uniform", "pairs" or "patches"
        What a batch is made of: random rows, pairs of neighbours, or groups of 16 near rows.
    input_noise : float
        The length of the noise on the encoder's input, as a share of each row's kNN radius.
        There is none under a given graph, or the Manhattan, Jaccard, Hamming or your own metric.
    omit : tuple of "exaggeration", "local_kernels", "coarse_graph" and "rank_penalties"
        Parts of the recipe to leave out, to see what they buy. Only a layout has the coarse graph,
        and only a fit that follows no layout has the rank penalties.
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
    start: str | None = None
    batches: str | None = None
    input_noise: float | None = None
    omit: tuple[str, ...] = ()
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
            elif name == "start":
                check_choice(name, value, ("pca", "isomap", "layout", "random"))
            elif name == "batches":
                check_choice(name, value, ("uniform", "pairs", "patches"))
            elif name.endswith("_hidden"):
                if not isinstance(value, Sequence):
                    raise InputError(f"{name} must be a tuple of widths, not {value!r}.")
                for width in value:
                    check_integer(f"Each width in {name}", width)
                object.__setattr__(self, name, tuple(map(int, value)))
            elif name == "omit":
                if isinstance(value, str) or not isinstance(value, Sequence):
                    raise InputError(f"omit must be a tuple of names, not {value!r}.")
                for part in value:
                    check_choice("Each name in omit", part, _OMISSIBLE)
                object.__setattr__(self, name, tuple(value))
            else:
                check_choice(name, value, (True, False))
