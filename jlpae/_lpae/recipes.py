"""The two recipes: all that a fit chooses for itself, from measured properties of the data."""

import dataclasses
import math
from typing import Any, TypeVar

import jax
import numpy as np

from jlpae._data import rows
from jlpae._geometry.search import distances_between
from jlpae._lpae.emphasis import dial_at
from jlpae._lpae.features import SAMPLE_ROWS
from jlpae._lpae.parameters import Parameters
from jlpae._lpae.pools import Pool, Pools
from jlpae._lpae.selection import LAYOUT_ROWS
from jlpae._lpae.settings import Settings
from jlpae._lpae.survey import CLUSTERS, CURVES, Survey, judged_rows, survey
from jlpae._lpae.task import Task
from jlpae._math.padding import rounded_down
from jlpae._models.architectures import PRESETS, Architecture, build_model
from jlpae._models.autoencoder import AutoEncoder
from jlpae._models.priors.vamp import VampPrior
from jlpae._support.errors import InputError, warn
from jlpae.layout._anchors import LEAST_NEIGHBORS, n_anchors_for

T = TypeVar("T")

_LEAST_ANCHOR_ROWS = 270  # distinct ones
_MOST_ANCHOR_DIMENSIONS = 64
_LEAST_SIGNAL_AXES = 16
# Anchors are found by the inputs' own distances, which must keep this share of the neighbours.
_LEAST_AGREEMENT, _AGREEMENT_RANKS = 0.6, (10, 30)
# The number of rows, and the steps that they get.
_ANCHOR_STEPS = ([300, 1000, 10_000, 60_000], [150, 500, 700, 2000])
_ANCHOR_BATCH_ON_CPU, _ANCHOR_BATCH = 128, 1024
_PAPER_STEPS = 5000
_UPDATE_SHARE = 1 / 5  # of a new fit's steps and, for a network, of its learning rate


@dataclasses.dataclass(frozen=True)
class Plan:
    """What the recipe chose. A checkpoint stores it, so that a resumed fit keeps it."""

    architecture: Architecture
    emphasis: float
    n_steps: int
    batch_size: int
    settings: Settings  # with no None left that the fit reads
    bounds: dict[str, float] | None = None  # by constraint; None until they have been found
    # The networks are held to a layout of free points. Otherwise the neighbour loss shapes the map.
    follows_layout: bool = False
    has_given_graph: bool = False

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Plan":
        architecture = Architecture.from_json(fields["architecture"])
        settings = Settings(**fields["settings"])
        return cls(**{**fields, "architecture": architecture, "settings": settings})

    def model(self, parameters: Parameters) -> AutoEncoder:
        return build_model(self.architecture, **parameters.own_networks)


def choose_architecture(task: Task) -> Architecture:
    """Without anchors, which `choose_plan` may add."""
    if task.previous:
        return task.previous.fitted.architecture
    parameters, row_shape = task.parameters, task.row_shape
    preset, size, settings = parameters.architecture, parameters.n_components, parameters.settings
    paper = parameters.recipe == "paper"
    if preset is None and (
        paper or parameters.encoder is not None or parameters.decoder is not None
    ):
        preset = "cifar10" if paper and len(row_shape) == 3 and row_shape[2] == 3 else "mocap"
    if preset == "cifar10" and len(row_shape) != 3:
        raise InputError(
            "architecture='cifar10' needs images of shape (n, height, width, channels), "
            f"but each row has shape {row_shape}."
        )
    d = math.prod(row_shape)
    n_axes = d if d <= max(128, 2 * size + 1) else max(127, 2 * size)
    width = max(128, 2 * size)
    encoder, decoder = PRESETS[preset] if preset else ((width,) * 4, (width,) * 2)
    feature_shape = row_shape if preset else (n_axes + (n_axes < d),)
    if isinstance(parameters.prior, VampPrior) and parameters.prior.input_shape != feature_shape:
        raise InputError(
            f"The encoder's inputs have shape {feature_shape} after preprocessing, so the "
            f"VampPrior needs that input_shape, not {parameters.prior.input_shape}. "
            "Or use prior='vamp'."
        )
    return Architecture(
        networks={None: "projected", "cifar10": "convolutional"}.get(preset, "dense"),
        n_components=size,
        feature_shape=feature_shape,
        encoder_hidden=_given(settings.encoder_hidden, encoder),
        decoder_hidden=_given(settings.decoder_hidden, decoder),
        n_axes=n_axes,
        n_encoded_axes=max(48, 2 * size),
        prior=parameters.prior if isinstance(parameters.prior, str | None) else "own",
        prior_width=256 if paper or size > 16 else 64,
        n_pseudo_inputs=settings.n_pseudo_inputs,
        widen_prior=not paper,
    )


def choose_batch_size(parameters: Parameters, architecture: Architecture) -> int:
    """A batch's size sets the scale of its graph, so it follows the device only under anchors."""
    if architecture.n_anchors:
        on_cpu = jax.default_backend() == "cpu"
        return parameters.batch_size or (_ANCHOR_BATCH_ON_CPU if on_cpu else _ANCHOR_BATCH)
    return parameters.batch_size or (64 if architecture.networks == "convolutional" else 256)


def survey_pool(task: Task, pool: Pool) -> Survey:
    start, size = task.parameters.settings.start, task.parameters.n_components
    name = "pca" if start == "random" else None if start == "layout" else start
    by_paths = task.graph is not None and task.graph.from_landmarks is None
    return survey(pool.points, pool.neighbors, pool.metric, size, name, by_paths=by_paths)


def choose_plan(task: Task, architecture: Architecture, found: Survey, pools: Pools) -> Plan:
    parameters, pool = task.parameters, pools.first
    paper, given = parameters.recipe == "paper", parameters.settings
    can_anchor = _can_anchor(task, architecture, pool)
    emphasis = _choose_emphasis(task, found, can_anchor=can_anchor)
    follows_layout = emphasis > CURVES or task.labels is not None
    if task.previous:
        follows_layout = bool(task.previous.fitted.layout_spread) or task.labels is not None
    if follows_layout and can_anchor:
        architecture = _with_anchors(task, architecture, pool)

    start = found.start
    if emphasis == CURVES and not (parameters.neighbor_emphasis and found.emphasis == CLUSTERS):
        start = "layout"
    start = _given(given.start, "random" if paper else start)
    batches = "pairs" if emphasis and not follows_layout else "uniform"
    if not paper and start == "isomap" and emphasis < 0.3 and parameters.graph not in (None, "sne"):
        # The graph of a thin sample has edges between a sheet's layers, which would fold it again.
        batches = "patches"
    learning_rate = 4e-3 if architecture.is_projected else 1e-3
    if task.previous and not architecture.n_anchors:
        learning_rate *= _UPDATE_SHARE
    noise = _given(given.input_noise, 0.0 if architecture.n_anchors else dial_at(emphasis).noise)
    if given.input_noise and pool.own_points is not None:
        warn("input_noise is left out, since this metric or graph cannot say how large it is.")
    settings = dataclasses.replace(
        given,
        learning_rate=_given(given.learning_rate, learning_rate),
        multiplier_rate=_given(given.multiplier_rate, 0.01),
        delay_objective=_given(given.delay_objective, paper),
        start=start,
        batches=_given(given.batches, batches),
        # The noise's size comes from distances, which under another metric are not the inputs'.
        input_noise=noise if pool.own_points is None else 0.0,
    )
    n_steps = parameters.n_steps or _choose_steps(task, architecture, emphasis, len(pool.rows))
    batch_size = min(choose_batch_size(parameters, architecture), len(pool.rows))
    if not (paper or parameters.batch_size):
        batch_size = rounded_down(batch_size)  # or each small number of rows would compile anew
    return Plan(
        architecture,
        emphasis,
        n_steps,
        batch_size,
        settings,
        follows_layout=follows_layout,
        has_given_graph=bool(task.graph),
    )


def _choose_emphasis(task: Task, found: Survey, *, can_anchor: bool) -> float:
    parameters = task.parameters
    if parameters.neighbor_emphasis is not None:
        return parameters.neighbor_emphasis
    if task.previous:
        return task.previous.emphasis or (0.0 if task.labels is None else CLUSTERS)
    if task.labels is not None or parameters.density_weight < 1:
        return CLUSTERS
    if parameters.recipe == "paper" or parameters.graph != "cknn":
        return 0.0
    return found.emphasis if can_anchor else min(found.emphasis, CURVES)


def _choose_steps(task: Task, architecture: Architecture, emphasis: float, n_rows: int) -> int:
    if architecture.n_anchors:
        n_steps = np.interp(task.source.shape[0], *_ANCHOR_STEPS)
        n_steps *= 1 if task.parameters.prior is None else 2
    else:
        n_steps = _PAPER_STEPS if task.parameters.recipe == "paper" else dial_at(emphasis).n_steps
        n_steps *= np.interp(n_rows, [100, 1000], [0.25, 1])
    return 50 * max(round(n_steps * (_UPDATE_SHARE if task.previous else 1) / 50), 1)


def _can_anchor(task: Task, architecture: Architecture, pool: Pool) -> bool:
    if task.previous:
        return architecture.n_anchors > 0
    if pool.neighbors.indices.shape[1] < LEAST_NEIGHBORS:
        return False
    is_default = architecture.is_projected and task.parameters.settings.encoder_hidden is None
    is_default &= architecture.n_components <= _MOST_ANCHOR_DIMENSIONS
    if not is_default or len(np.unique(pool.neighbors.indices)) < _LEAST_ANCHOR_ROWS:
        return False
    return pool.own_points is None or _agreement(pool) >= _LEAST_AGREEMENT


def _agreement(pool: Pool) -> float:
    """The share of the rows' neighbours that are also near by the inputs' Euclidean distances."""
    some = judged_rows(len(pool.rows))
    by_metric, by_inputs = (
        np.argsort(distances_between(points[some], points[some], metric), axis=1)[:, :count]
        for points, metric, count in zip(
            (pool.points, pool.x), (pool.metric, "euclidean"), _AGREEMENT_RANKS, strict=True
        )
    )
    return float((by_metric[:, 1:, None] == by_inputs[:, None]).any(axis=2).mean())


def _with_anchors(task: Task, architecture: Architecture, pool: Pool) -> Architecture:
    n_axes = (
        architecture.n_encoded_axes if task.previous else _signal_axes(task, architecture, pool)
    )
    n_anchors = n_anchors_for(min(task.source.shape[0], LAYOUT_ROWS))
    return dataclasses.replace(architecture, n_anchors=n_anchors, n_encoded_axes=n_axes)


def _signal_axes(task: Task, architecture: Architecture, pool: Pool) -> int:
    """How many principal axes stand out from noise. In few, wide rows, most of them do not.

    The threshold is that of Gavish and Donoho (2014), for noise as strong as the axes after each.
    """
    d, n_axes = rows.n_columns(task.source), architecture.n_axes
    if n_axes == d:
        return n_axes
    n = min(task.source.shape[0], rows.affordable_rows(task.source, SAMPLE_ROWS))
    variances = (pool.x.astype(float) ** 2).mean(axis=0)
    noise = np.cumsum(variances[::-1])[::-1][1:] / (d - np.arange(1, n_axes + 1))
    ratio = d / n
    threshold = 2 * (ratio + 1) + 8 * ratio / (ratio + 1 + math.sqrt(ratio**2 + 14 * ratio + 1))
    stands_out = variances[:n_axes] > noise * threshold
    count = int(np.append(stands_out, False).argmin())
    return min(max(count, _LEAST_SIGNAL_AXES, 2 * architecture.n_components), n_axes)


def _given(value: T | None, default: T) -> T:
    return default if value is None else value
