"""The parameters that users give to `LPAE`, checked."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import numpy as np
from sklearn.utils.validation import check_array

from jlpae._data.inputs import MIN_ROWS
from jlpae._lpae.settings import Settings
from jlpae._math.distances import ANGULAR_METRICS, Metric, check_metric
from jlpae._math.graphs import knn_graph, spanning_tree_graph
from jlpae._math.losses import GraphFn
from jlpae._models.architectures import PRESETS, PRIORS
from jlpae._models.calling import as_linen
from jlpae._models.likelihoods import LIKELIHOODS
from jlpae._models.priors.base import Prior
from jlpae._support.errors import (
    InputError,
    as_input_error,
    check_choice,
    check_integer,
    check_number,
    warn,
)
from jlpae._training.terms import constraint_names

_BOOLEANS = (True, False, np.True_, np.False_)
_STARTS = ("pca", "isomap", "layout", "random")
_MORE_LISTED = 15  # than the graph's k, for CkNN's ratio to choose from
# Each maps the number of neighbours and δ to the trainer's keywords. A new graph is one more line.
GRAPHS: dict[str, Callable[[int, float], dict[str, Any]]] = {
    "cknn": lambda k, delta: {"graph_fn": "cknn", "n_neighbors": k, "delta": delta},
    "knn": lambda k, delta: {"graph_fn": functools.partial(knn_graph, n_neighbors=k)},
    "vr": lambda k, delta: {"graph_fn": spanning_tree_graph},
    "sne": lambda k, delta: {"graph_fn": "sne", "delta": delta},
}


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
    def has_own_networks(self) -> bool:
        return self.encoder is not None or self.decoder is not None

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
    given = dict(parameters)
    for name in ("n_components", "n_neighbors"):
        check_integer(name, given[name])
    check_choice("recipe", given["recipe"], ("auto", "paper"))
    check_choice("likelihood", given["likelihood"], LIKELIHOODS)
    check_choice("architecture", given["architecture"], ("auto", *PRESETS))
    check_choice("warm_start", given["warm_start"], _BOOLEANS)
    for name in ("label_weight", "density_weight"):
        check_number(name, given[name], high=1, closed=True)
    check_choice("verbose", given["verbose"], ("auto", True, False, 0, 1))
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
    if not isinstance(given["settings"], Settings | None):
        raise InputError(f"settings must be a jlpae.Settings or None, not {given['settings']!r}.")
    for name in ("encoder", "decoder", "prior", "graph", "metric"):
        try:
            hash(given[name])
        except TypeError as error:
            raise InputError(f"{name} must be hashable: use tuples for lists in it.") from error

    def automatic(name: str) -> bool:
        if found := isinstance(given[name], str) and given[name] == "auto":
            given[name] = None
        return found

    automatic("architecture")
    for name in ("standardize", "normalize_counts"):
        check_choice(name, given[name], ("auto", *_BOOLEANS))
        automatic(name)
    for name, minimum in [("n_steps", 1), ("batch_size", MIN_ROWS)]:
        if not automatic(name):
            check_integer(name, given[name], minimum=minimum)
    for name in ("reconstruction_bound", "topology_bound"):
        if not automatic(name):
            check_number(name, given[name])
    if not automatic("neighbor_emphasis"):
        check_number("neighbor_emphasis", given["neighbor_emphasis"], high=1, closed=True)
    _check_combination(given)
    if given["likelihood"] == "bernoulli":
        _check_bernoulli(given)
        given |= {"standardize": False, "normalize_counts": False}
    given = {k: v.item() if isinstance(v, np.generic) else v for k, v in given.items()}
    given["settings"] = given["settings"] or Settings()
    return Parameters(**{name: given[name] for name in Parameters.__dataclass_fields__})


def warn_if_few_rows(parameters: Parameters, n: int) -> None:
    if parameters.n_neighbors >= n:
        warn(
            f"n_neighbors={parameters.n_neighbors}, but each row has only {n - 1} others to choose."
        )
    if parameters.batch_size is not None and parameters.batch_size > n:
        warn(
            f"batch_size={parameters.batch_size} is above the {n} rows, so each batch has them all."
        )


def _as_init(init: Any, n_components: int) -> np.ndarray | str | None:
    if init is None or (isinstance(init, str) and init in _STARTS):
        return init
    if np.ndim(init) != 2:
        raise InputError(
            f"init must be one of {', '.join(map(repr, _STARTS))}, or a map of shape "
            f"(n_rows, {n_components}), not {init!r:.40}."
        )
    with as_input_error():
        z = check_array(init, dtype=float, input_name="init")
    if z.shape[1] != n_components:
        raise InputError(f"init has {z.shape[1]} columns, but n_components={n_components}.")
    return z


def _check_bernoulli(given: dict[str, Any]) -> None:
    is_scaled = given["standardize"] or given["normalize_counts"]
    if is_scaled or given["metric"] in ANGULAR_METRICS or given["encoder_kind"] == "anchors":
        raise InputError(
            "likelihood='bernoulli' needs a network that sees the cells as they are. Leave out "
            "standardize, normalize_counts, encoder='anchors', and a cosine or correlation metric."
        )


def _check_combination(given: dict[str, Any]) -> None:
    has_emphasis = given["recipe"] == "auto" and given["graph"] and given["neighbor_emphasis"] != 0
    if (given["label_weight"] or given["density_weight"] < 1) and not has_emphasis:
        raise InputError(
            "label_weight and density_weight act on neighbours. They need recipe='auto', a graph, "
            "and a neighbor_emphasis above 0."
        )
    is_preset = given["recipe"] == "paper" or given["architecture"] or given["decoder"] is not None
    if given["encoder_kind"] == "anchors" and (is_preset or given["graph"] is None):
        raise InputError(
            "encoder='anchors' follows a layout, and brings its own decoder. It needs a graph and "
            "recipe='auto', and takes no architecture or decoder."
        )
    if given["metric"] == "jaccard" and given["standardize"]:
        raise InputError("metric='jaccard' asks which cells are 0, which standardize would undo.")
    if given["neighbor_emphasis"] and given["recipe"] == "paper":
        raise InputError("recipe='paper' has no neighbor_emphasis. Use recipe='auto' with it.")
    if given["neighbor_emphasis"] and given["graph"] is None:
        raise InputError("neighbor_emphasis needs a graph. Use graph='cknn' with it.")
    if given["topology_bound"] and (given["prior"] is None or given["graph"] is None):
        raise InputError(
            "topology_bound needs a prior and a graph: without a prior, the topology loss is the "
            "objective and has no bound."
        )
