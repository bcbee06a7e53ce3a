"""What a fit is given: the parameters, the data, perhaps a model to update, and where to run."""

import dataclasses
import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from tqdm.auto import tqdm

from jlpae._data import hosts, rows
from jlpae._data.categories import as_classes
from jlpae._data.inputs import MIN_ROWS, check_dimensions
from jlpae._data.units import Units, choose_units
from jlpae._lpae.fitted.inference import FittedAutoEncoder
from jlpae._lpae.parameters import Parameters, is_code
from jlpae._lpae.prepare.given_graph import GivenGraph, as_graph
from jlpae._lpae.settings import Settings
from jlpae._math.distances import ANGULAR_METRICS
from jlpae._support import limits
from jlpae._support.errors import InputError, check_integer, warn

Callback = Callable[[dict[str, float]], object]
# What an update cannot change.
_FIXED = ("n_components", "prior", "likelihood", "recipe", "metric", "architecture", "decoder")
_SIZES = ("encoder_hidden", "decoder_hidden", "n_pseudo_inputs")
_METRICS_OF_SIZE = ("euclidean", "manhattan", *ANGULAR_METRICS)
UPDATED = "model to update"


class Task(NamedTuple):
    parameters: Parameters
    source: rows.Source
    row_shape: tuple[int, ...]
    seed: int = 0
    devices: tuple[jax.Device, ...] = ()
    callbacks: Sequence[Callback] = ()
    verbose: bool = False
    previous: FittedAutoEncoder | None = None  # the model to update
    previous_emphasis: float = 0.0
    labels: np.ndarray | None = None  # whole numbers, and -1 for none
    graph: GivenGraph | None = None
    # Whether it resumes a checkpoint of 0.1.0, whose weights need the rows as they were prepared.
    is_older: bool = False

    @property
    def units(self) -> Units:
        return Units(bool(self.parameters.standardize), bool(self.parameters.normalize_counts))

    @property
    def refines_rows(self) -> bool:
        """Whether it holds rows out, weighs genes, and gives sets one length."""
        return self.parameters.recipe == "auto" and not self.is_older

    @property
    def keeps_axes(self) -> bool:
        """An update does, unless its model's axes leave something out."""
        axes = self.previous.preprocessing.axes if self.previous else None
        return bool(self.previous) and (self.is_older or axes is None or len(axes) == len(axes.T))

    def progress(self, title: str, total: int = 1, unit: str = "step", **options: Any) -> tqdm:
        """A bar for one stage, which makes way for the next."""
        options = {"leave": False, "disable": not (self.verbose and hosts.is_first()), **options}
        return tqdm(desc=title, total=total, unit=unit, **options)


def choose_devices(n_devices: Any) -> tuple[jax.Device, ...]:
    """By default all accelerators, or all devices of all hosts. A CPU is one device already."""
    available = jax.devices()
    if n_devices is None:
        alone = jax.process_count() == 1 and available[0].platform == "cpu"
        return tuple(available[:1] if alone else available)
    check_integer("n_devices", n_devices)
    if n_devices > len(available) or (jax.process_count() > 1 and n_devices < len(available)):
        raise InputError(
            f"n_devices={n_devices}, but JAX sees {len(available)} on {jax.process_count()} "
            "host(s). Leave it at None to use them all."
        )
    return tuple(available[:n_devices])


def with_row_data(task: Task, y: Any, graph: Any) -> Task:
    """Check the parameters against the rows, and take on the labels and the graph."""
    parameters, n = task.parameters, task.source.shape[0]
    k, batch_size = parameters.n_neighbors, parameters.batch_size or 0
    if n < MIN_ROWS:
        raise InputError(f"A fit needs at least {MIN_ROWS} rows, but n_samples = {n}.")
    check_dimensions(parameters.n_components, rows.n_columns(task.source))
    limits.BATCH_ROWS.check(f"batch_size={batch_size}", min(batch_size, n))
    limits.NEIGHBORS.check(f"n_neighbors={k} (--neighbors)", min(k, n))
    if k >= n:
        warn(f"n_neighbors={k}, but each row has only {n - 1} others to choose.")
    if batch_size > n:
        warn(f"batch_size={batch_size} is above the {n} rows, so each batch has them all.")
    if task.previous:  # the model's own map is the start
        task = task._replace(parameters=dataclasses.replace(parameters, init=None))
    elif isinstance(parameters.init, np.ndarray) and len(parameters.init) != n:
        raise InputError(f"init has {len(parameters.init)} rows, but X has {n}.")
    if parameters.label_weight and y is None:
        raise InputError("label_weight needs labels: call fit(X, y).")
    labels = as_classes(y, n).codes if parameters.label_weight else None
    if labels is not None and labels.max() < 0:
        warn("No row of y has a label, so the map is made without labels.")
        labels = None
    if graph is None:
        return task._replace(labels=labels)
    if parameters.graph is None:
        raise InputError("With LPAE(graph=None) the map keeps no distances, so fit takes no graph.")
    if isinstance(task.source, rows.Batched):
        raise InputError("A given graph's distances cannot be corrected, so it takes no batch.")
    return task._replace(labels=labels, graph=as_graph(graph, n, parameters.n_listed))


def with_units(task: Task, names: Any, stored: Mapping[str, Any], *, of_cells: bool) -> Task:
    """Settle "auto". What it chose for a model, or for a `stored` checkpoint, holds."""
    parameters = task.parameters
    asked: dict[str, Any] = {name: getattr(parameters, name) for name in Units._fields}
    for name in [name for name in asked if asked[name] is None]:
        asked[name] = bool(stored.get(name)) if stored else "auto"
    if task.previous:
        units = task.previous.preprocessing.units
    else:  # the paper scales nothing, and some metrics need the cells as they are
        may_scale = parameters.recipe == "auto" and parameters.metric in _METRICS_OF_SIZE
        units = choose_units(task.source, names if may_scale else None, of_cells=of_cells, **asked)
    parameters = dataclasses.replace(parameters, **units._asdict())
    return task._replace(parameters=parameters, is_older=stored.get("older", bool(stored)))


def check_same_model(
    before: Mapping[str, Any], now: Mapping[str, Any], fitted: FittedAutoEncoder
) -> None:
    units = fitted.preprocessing.units
    old, new = (parameters["settings"] or Settings() for parameters in (before, now))
    changed = [name for name in _FIXED if before[name] != now[name]]
    changed += [name for name, was in units._asdict().items() if now[name] not in ("auto", was)]
    changed += [name for name in _SIZES if getattr(old, name) != getattr(new, name)]
    if now["encoder"] not in (before["encoder"], fitted.architecture.encoder_kind):
        changed.append("encoder")
    if changed:
        raise InputError(
            f"warm_start updates the fitted model, so it cannot change {', '.join(changed)}. "
            "For a new fit, set warm_start=False, or leave out --warm-start."
        )


def describe(task: Task) -> dict[str, Any]:
    """What a resumed fit must share with its checkpoint. Code can only be told from no code."""
    parameters, graph = task.parameters, task.graph
    fields = {**vars(parameters), **dataclasses.asdict(parameters.settings)}
    del fields["settings"], fields["checkpoint_every"]
    batch = task.source.batch.codes if isinstance(task.source, rows.Batched) else None
    is_named = isinstance(parameters.init, str)
    # As much of the lists as every format version has had.
    nearest = graph and [part[:, : parameters.n_neighbors + 6] for part in graph.neighbors]
    return {
        **{name: "own" if is_code(value) else value for name, value in fields.items()},
        "random_state": task.seed,
        "older": task.is_older,
        "data": rows.fingerprint(task.source) + (_digest(batch) or ""),
        "init": None if is_named else _digest(parameters.init),
        "name of init": parameters.init if is_named else None,
        "labels": _digest(task.labels),
        "given graph": _digest(graph and (nearest, graph.from_landmarks)),
        # An update's weights mean nothing without its model's axes.
        UPDATED: _digest(task.previous and task.previous.preprocessing),
    }


def _digest(arrays: Any) -> str | None:
    content = b"".join(np.ascontiguousarray(leaf).tobytes() for leaf in jax.tree.leaves(arrays))
    return hashlib.sha256(content).hexdigest() if content else None
