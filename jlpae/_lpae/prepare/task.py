"""What a fit is given: the parameters, the data, and perhaps a model to update."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jlpae._data import rows
from jlpae._data.categories import as_classes
from jlpae._data.inputs import MIN_ROWS, check_dimensions
from jlpae._data.units import Units, choose_units
from jlpae._lpae.fitted.inference import FittedAutoEncoder
from jlpae._lpae.parameters import Parameters, warn_if_few_rows
from jlpae._lpae.prepare.given_graph import GivenGraph, as_graph
from jlpae._lpae.settings import Settings
from jlpae._math.distances import ANGULAR_METRICS
from jlpae._support import limits
from jlpae._support.errors import InputError, warn

_FIXED_IN_AN_UPDATE = (
    "n_components",
    "prior",
    "likelihood",
    "recipe",
    "metric",
    "architecture",
    "decoder",
)
_METRICS_OF_SIZE = ("euclidean", "manhattan", *ANGULAR_METRICS)
_SIZES = ("encoder_hidden", "decoder_hidden", "n_pseudo_inputs")


class Previous(NamedTuple):
    fitted: FittedAutoEncoder
    emphasis: float


class Habits(NamedTuple):
    """How the rows are prepared. The defaults are those of checkpoints that do not say."""

    holds_out: bool = False  # rows, for the thresholds of novelty
    keeps_features: bool = True  # in an update
    scales_sets: bool = False  # to one length, under Jaccard's metric
    weighs_genes: bool = False  # see `leading_axes`


class Task(NamedTuple):
    parameters: Parameters
    source: rows.Source
    row_shape: tuple[int, ...]
    labels: np.ndarray | None = None  # whole numbers, and -1 for none
    graph: GivenGraph | None = None
    previous: Previous | None = None
    habits: Habits = Habits()

    @property
    def units(self) -> Units:
        return Units(bool(self.parameters.standardize), bool(self.parameters.normalize_counts))


def make_task(
    parameters: Parameters,
    source: rows.Source,
    row_shape: tuple[int, ...],
    y: Any,
    graph: Any,
    previous: Previous | None,
) -> Task:
    """Check what must go with the rows."""
    n = source.shape[0]
    if n < MIN_ROWS:
        raise InputError(f"A fit needs at least {MIN_ROWS} rows, but n_samples = {n}.")
    check_dimensions(parameters.n_components, rows.n_columns(source))
    limits.BATCH_ROWS.check(
        f"batch_size={parameters.batch_size}", min(parameters.batch_size or 0, n)
    )
    neighbors = f"n_neighbors={parameters.n_neighbors} (--neighbors)"
    limits.NEIGHBORS.check(neighbors, min(parameters.n_neighbors, n))
    warn_if_few_rows(parameters, n)
    if previous:  # the model's own map is the start
        parameters = dataclasses.replace(parameters, init=None)
    if isinstance(parameters.init, np.ndarray) and len(parameters.init) != n:
        raise InputError(f"init has {len(parameters.init)} rows, but X has {n}.")
    if parameters.label_weight and y is None:
        raise InputError("label_weight needs labels: call fit(X, y).")
    labels = as_classes(y, n).codes if parameters.label_weight else None
    if labels is not None and labels.max() < 0:
        warn("No row of y has a label, so the map is made without labels.")
        labels = None
    if graph is not None and parameters.graph is None:
        raise InputError("With LPAE(graph=None) the map keeps no distances, so fit takes no graph.")
    given = None if graph is None else as_graph(graph, n, parameters.n_listed)
    if isinstance(source, rows.Batched) and given is not None:
        raise InputError("A given graph's distances cannot be corrected, so it takes no batch.")
    axes = previous.fitted.preprocessing.axes if previous else None
    habits = Habits(
        holds_out=parameters.recipe == "auto",
        keeps_features=axes is None or axes.shape[0] == axes.shape[1],
        scales_sets=parameters.recipe == "auto" and parameters.metric == "jaccard",
        weighs_genes=parameters.recipe == "auto",
    )
    return Task(parameters, source, row_shape, labels, given, previous, habits)


def with_units(task: Task, names: np.ndarray | None, *, of_cells: bool) -> Task:
    """Settle "auto". The paper scales nothing, and some metrics need the cells as they are."""
    parameters = task.parameters
    may_scale = parameters.recipe == "auto" and parameters.metric in _METRICS_OF_SIZE
    asked: dict[str, Any] = {name: getattr(parameters, name) for name in Units._fields}
    asked = {name: "auto" if value is None else value for name, value in asked.items()}
    if task.previous:
        units = task.previous.fitted.preprocessing.units
    else:
        units = choose_units(task.source, names if may_scale else None, of_cells=of_cells, **asked)
    return task._replace(parameters=dataclasses.replace(parameters, **units._asdict()))


def check_same_model(
    before: Mapping[str, Any], now: Mapping[str, Any], fitted: FittedAutoEncoder
) -> None:
    units = fitted.preprocessing.units
    old, new = (parameters["settings"] or Settings() for parameters in (before, now))
    changed = [name for name in _FIXED_IN_AN_UPDATE if before[name] != now[name]]
    changed += [name for name, was in units._asdict().items() if now[name] not in ("auto", was)]
    changed += [name for name in _SIZES if getattr(old, name) != getattr(new, name)]
    if now["encoder"] not in (before["encoder"], fitted.architecture.encoder_kind):
        changed.append("encoder")
    if changed:
        raise InputError(
            f"warm_start updates the fitted model, so it cannot change {', '.join(changed)}. "
            "For a new fit, set warm_start=False, or leave out --warm-start."
        )
