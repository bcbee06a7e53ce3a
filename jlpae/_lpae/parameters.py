"""The parameters that users give to `LPAE`, checked."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import numpy as np

from jlpae._data.inputs import MIN_ROWS, as_latents
from jlpae._lpae.settings import Settings, given_or
from jlpae._math.distances import ANGULAR_METRICS, Metric, check_metric
from jlpae._math.graphs import knn_graph, spanning_tree_graph
from jlpae._math.losses import GraphFn
from jlpae._models.architectures import PRESETS, PRIORS
from jlpae._models.calling import as_linen
from jlpae._models.likelihoods import LIKELIHOODS
from jlpae._models.priors.base import Prior
from jlpae._support.errors import InputError, check_choice, check_integer, check_number
from jlpae._training.terms import constraint_names

_check_share = functools.partial(check_number, high=1, closed=True)
_CHECKS: dict[str, Callable[[str, Any], None]] = {
    **dict.fromkeys(["n_components", "n_neighbors", "n_steps"], check_integer),
    **dict.fromkeys(["label_weight", "density_weight", "neighbor_emphasis"], _check_share),
    **dict.fromkeys(["reconstruction_bound", "topology_bound"], check_number),
    "batch_size": functools.partial(check_integer, minimum=MIN_ROWS),
    "recipe": functools.partial(check_choice, choices=("auto", "paper")),
    "likelihood": functools.partial(check_choice, choices=LIKELIHOODS),
    "architecture": functools.partial(check_choice, choices=("auto", *PRESETS)),
    "standardize": functools.partial(check_choice, choices=("auto", True, False)),
    "normalize_counts": functools.partial(check_choice, choices=("auto", True, False)),
    "warm_start": functools.partial(check_choice, choices=(True, False)),
    "verbose": functools.partial(check_choice, choices=("auto", True, False, 0, 1)),
}
_AUTOMATIC = (
    *("standardize", "normalize_counts", "architecture", "n_steps", "batch_size"),
    *("neighbor_emphasis", "reconstruction_bound", "topology_bound"),
)
_STARTS = ("pca", "isomap", "layout", "random")
_MORE_LISTED = 15  # than the graph's k, for CkNN's ratio to choose from
# Each maps the number of neighbours and δ to the trainer's keywords. A new graph is one more line.
GRAPHS: dict[str, Callable[[int, float], dict[str, Any]]] = {
    "cknn": lambda k, delta: {"graph_fn": "cknn", "n_neighbors": k, "delta": delta},
    "knn": lambda k, delta: {"graph_fn": functools.partial(knn_graph, n_neighbors=k)},
    "vr": lambda k, delta: {"graph_fn": spanning_tree_graph},
    "sne": lambda k, delta: {"graph_fn": "sne", "delta": delta},
}


class Graph(NamedTuple):
    kind: str | GraphFn | None
    n_neighbors: int
    delta: float

    @property
    def options(self) -> dict[str, Any]:
        return (
            GRAPHS[self.kind](*self[1:]) if isinstance(self.kind, str) else {"graph_fn": self.kind}
        )


@dataclasses.dataclass(frozen=True)
class Parameters:
    """The estimator's parameters that decide the model, with None for "auto"."""

    n_components: int
    graph: str | GraphFn | None
    prior: str | Prior | None
    likelihood: str
    recipe: str
    n_neighbors: int
    metric: Metric
    neighbor_emphasis: float | None
    reconstruction_bound: float | None
    topology_bound: float | None
    standardize: bool | None
    architecture: str | None
    encoder: nn.Module | None
    encoder_kind: str | None  # from `encoder`, if that is a name
    decoder: nn.Module | None
    settings: Settings
    n_steps: int | None
    batch_size: int | None
    label_weight: float
    density_weight: float
    normalize_counts: bool | None
    init: np.ndarray | str | None
    warm_start: bool

    @property
    def own_metric(self) -> Metric | None:
        """What measures the rows, or None if Euclidean distances of the networks' inputs serve.

        Under an angular metric the inputs have unit length, and chords order them as angles do.
        """
        return None if self.metric in ("euclidean", *ANGULAR_METRICS) else self.metric

    @property
    def n_listed(self) -> int:
        return self.n_neighbors + _MORE_LISTED

    @property
    def trained_graph(self) -> Graph:
        delta = self.settings.kernel_length if self.graph == "sne" else self.settings.delta
        return Graph(self.graph, self.n_neighbors, delta)

    @property
    def constraints(self) -> tuple[str, ...]:
        return constraint_names(self.prior is not None, self.graph is not None)

    @property
    def own_networks(self) -> dict[str, Any]:
        """The user's parts, as keywords of `build_model`."""
        prior = self.prior if isinstance(self.prior, Prior) else None
        return {"encoder": self.encoder, "decoder": self.decoder, "prior": prior}


def is_code(parameter: Any) -> bool:
    """Whether a parameter is the user's own function or module."""
    return callable(parameter) or isinstance(parameter, Prior)


def as_parameters(parameters: dict[str, Any]) -> Parameters:
    given = {k: v.item() if isinstance(v, np.generic) else v for k, v in parameters.items()}
    for name, check in _CHECKS.items():
        if name in _AUTOMATIC and isinstance(given[name], str) and given[name] == "auto":
            given[name] = None
        else:
            check(name, given[name])
    if hasattr(given["graph"], "shape"):
        raise InputError("A matrix of distances goes to fit: LPAE().fit(X, graph=distances).")
    if not callable(given["graph"]):
        check_choice("graph", given["graph"], (*GRAPHS, None))
    check_metric(given["metric"])
    given["init"] = _as_init(given["init"], given["n_components"])
    if not isinstance(given["prior"], Prior):
        check_choice("prior", given["prior"], (None, *PRIORS))
    elif given["prior"].n_components != given["n_components"]:
        raise InputError(f"prior must have n_components={given['n_components']}, like the model.")
    given["encoder_kind"] = None
    if isinstance(given["encoder"], str):
        check_choice("encoder", given["encoder"], ("anchors", "network"))
        given["encoder_kind"], given["encoder"] = given["encoder"], None
    for name in ("encoder", "decoder"):
        given[name] = None if given[name] is None else as_linen(name, given[name])
    given["settings"] = given_or(given["settings"], Settings())
    if not isinstance(given["settings"], Settings):
        raise InputError(f"settings must be a jlpae.Settings or None, not {given['settings']!r}.")
    for name in ("encoder", "decoder", "prior", "graph", "metric"):
        try:
            hash(given[name])
        except TypeError as error:
            raise InputError(f"{name} must be hashable: use tuples for lists in it.") from error
    if given["likelihood"] == "bernoulli":
        given |= {name: bool(given[name]) for name in ("standardize", "normalize_counts")}
    checked = Parameters(**{name: given[name] for name in Parameters.__dataclass_fields__})
    _check_combination(checked)
    return checked


def _as_init(init: Any, n_components: int) -> np.ndarray | str | None:
    if init is None or (isinstance(init, str) and init in _STARTS):
        return init
    if np.ndim(init) != 2:
        raise InputError(
            f"init must be one of {', '.join(map(repr, _STARTS))}, or a map of shape "
            f"(n_rows, {n_components}), not {init!r:.40}."
        )
    return as_latents(init, n_components, "init").astype(float)


def _check_combination(given: Parameters) -> None:
    is_paper, wants_anchors = given.recipe == "paper", given.encoder_kind == "anchors"
    can_emphasise = not is_paper and given.graph is not None
    if given.neighbor_emphasis and not can_emphasise:
        raise InputError("neighbor_emphasis needs recipe='auto' and a graph, such as 'cknn'.")
    if (given.label_weight or given.density_weight < 1) and (
        not can_emphasise or given.neighbor_emphasis == 0
    ):
        raise InputError(
            "label_weight and density_weight act on neighbours. They need recipe='auto', a graph, "
            "and a neighbor_emphasis above 0."
        )
    if wants_anchors and (not can_emphasise or given.architecture or given.decoder is not None):
        raise InputError(
            "encoder='anchors' follows a layout, and brings its own decoder. It needs a graph and "
            "recipe='auto', and takes no architecture or decoder."
        )
    is_scaled = given.standardize or given.normalize_counts or given.metric in ANGULAR_METRICS
    if given.likelihood == "bernoulli" and (is_scaled or wants_anchors):
        raise InputError(
            "likelihood='bernoulli' needs a network that sees the cells as they are. Leave out "
            "standardize, normalize_counts, encoder='anchors', and a cosine or correlation metric."
        )
    if given.metric == "jaccard" and given.standardize:
        raise InputError("metric='jaccard' asks which cells are 0, which standardize would undo.")
    if given.topology_bound and "topology" not in given.constraints:
        raise InputError(
            "topology_bound needs a prior and a graph: without a prior, the topology loss is the "
            "objective and has no bound."
        )
