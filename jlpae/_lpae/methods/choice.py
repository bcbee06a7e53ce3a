"""The choice of a method, and of its settings, from measured properties of the data."""

import dataclasses

import jax
import numpy as np

from jlpae._geometry.search import agreement
from jlpae._lpae.prepare.pool import Pool
from jlpae._lpae.prepare.survey import Survey
from jlpae._lpae.prepare.task import Task
from jlpae._lpae.settings import Settings, given_or
from jlpae._lpae.train.job import ROUND_STEPS, Plan
from jlpae._math.programs import padded_size, rounded_down
from jlpae._models.anchors import LEAST_GROUP, n_anchors_for
from jlpae._models.architectures import Architecture
from jlpae._support.errors import warn

CURVES, CLUSTERS = 0.5, 0.75  # the `neighbor_emphasis` that each needs
# Between these shares of the neighbours that PCA or Isomap keeps, the need for emphasis ends.
_NEARLY_FLAT_RECALLS = (0.7, 0.85)
_CURVE_DIMENSIONS = 4.0  # with more around a row, no smooth picture keeps clusters apart
_PICTURE_COMPONENTS, _MOST_ANCHOR_COMPONENTS = 3, 64
_LEAST_ANCHOR_ROWS = 270
# Anchors are found by the inputs' own distances, which must keep this share of the neighbours.
_LEAST_AGREEMENT = 0.3
_ANCHOR_STEPS = ([1000, 60_000], [150, 600])  # the number of rows, and the steps that they get
_MORE_ANCHOR_STEPS = 4  # for a prior to learn, or slopes in many dimensions
_MANY_ROWS = 20_000  # from which the anchors' slopes need larger batches
_PAPER_STEPS, _CURVE_STEPS, _SHEET_STEPS, _LATENT_SPACE_STEPS = 5000, 4000, 3000, 1500
_UPDATE_SHARE = 1 / 5  # of a new network's steps and learning rate
_NOISE = 0.6


def choose_plan(task: Task, architecture: Architecture, pool: Pool, found: Survey) -> Plan:
    parameters = task.parameters
    method = _choose_method(task, architecture, pool, found)
    emphasis = given_or(parameters.neighbor_emphasis, _choose_emphasis(task, method, found))
    if method == "anchors":
        n_anchors = n_anchors_for(padded_size(len(pool.rows)))
        sizes = {"n_anchors": n_anchors, "n_encoded_axes": pool.n_signal_axes, "sharpens": True}
        architecture = dataclasses.replace(architecture, **sizes)  # type: ignore[arg-type]
    if parameters.init is not None:
        start = parameters.init if isinstance(parameters.init, str) else "given"
    elif method == "paper":
        start = "random"
    else:
        start = "layout" if emphasis >= CURVES or method == "anchors" else found.start
    return Plan(
        method,
        architecture,
        emphasis,
        start,
        parameters.n_steps or _choose_steps(task, method, emphasis, len(pool.rows)),
        _choose_batch_size(task, architecture),
        _choose_settings(task, method, architecture, emphasis, start, pool),
        is_held=method == "anchors" or task.labels is not None,
    )


def _choose_method(task: Task, architecture: Architecture, pool: Pool, found: Survey) -> str:
    parameters, size = task.parameters, task.parameters.n_components
    if parameters.recipe == "paper":
        return "paper"
    if task.previous:
        return architecture.encoder_kind
    if parameters.encoder_kind:
        return parameters.encoder_kind
    has_clusters = _need_for_emphasis(found) == CURVES and found.dimension > _CURVE_DIMENSIONS
    is_picture = size <= (_PICTURE_COMPONENTS if parameters.prior else _MOST_ANCHOR_COMPONENTS)
    can_anchor = (
        architecture.is_projected
        and parameters.graph == "cknn"  # the others are there to be compared in the paper's loss
        and len(pool.rows) >= _LEAST_ANCHOR_ROWS
        and pool.neighbors.indices.shape[1] >= LEAST_GROUP - 1
        and (pool.own_points is None or agreement(pool.signal, pool.neighbors) > _LEAST_AGREEMENT)
    )
    return "anchors" if has_clusters and is_picture and can_anchor else "network"


def _choose_emphasis(task: Task, method: str, found: Survey) -> float:
    parameters = task.parameters
    if task.previous and (task.previous_emphasis or task.labels is None):
        return task.previous_emphasis
    if method == "anchors" or task.labels is not None or parameters.density_weight < 1:
        return CLUSTERS
    is_picture = parameters.n_components <= _PICTURE_COMPONENTS
    is_ours = method == "network" and parameters.graph == "cknn"
    return _need_for_emphasis(found) if is_picture and is_ours else 0.0


def _need_for_emphasis(found: Survey) -> float:
    """Data that lies flat needs no help: equation 1 alone keeps it, and exactly."""
    return round(float(np.interp(found.recall, _NEARLY_FLAT_RECALLS, [CURVES, 0])), 1)


def _choose_steps(task: Task, method: str, emphasis: float, n_rows: int) -> int:
    is_picture = task.parameters.n_components <= _PICTURE_COMPONENTS
    if method == "anchors":
        is_plain = is_picture and task.parameters.prior is None
        n_steps = np.interp(n_rows, *_ANCHOR_STEPS) * (1 if is_plain else _MORE_ANCHOR_STEPS)
    else:
        usual = _CURVE_STEPS if emphasis else _SHEET_STEPS if is_picture else _LATENT_SPACE_STEPS
        n_steps = np.interp(n_rows, [100, 1000], [0.25, 1])
        n_steps *= _PAPER_STEPS if method == "paper" else usual
        n_steps *= _UPDATE_SHARE if task.keeps_axes else 1
    return ROUND_STEPS * max(round(n_steps / ROUND_STEPS), 1)


def _choose_batch_size(task: Task, architecture: Architecture) -> int:
    """A batch's size sets the scale of its graph, so it follows the device only under anchors."""
    parameters, n = task.parameters, task.source.shape[0]
    usual = 64 if architecture.networks == "convolutional" else 256
    if architecture.n_anchors:
        usual = 1024 if jax.default_backend() != "cpu" else 512 if n > _MANY_ROWS else 128
    if parameters.batch_size or parameters.recipe == "paper":
        return min(parameters.batch_size or usual, n)
    return rounded_down(min(usual, n))  # or each small number of rows would compile anew


def _choose_settings(
    task: Task, method: str, architecture: Architecture, emphasis: float, start: str, pool: Pool
) -> Settings:
    given, is_network = task.parameters.settings, method == "network"
    if given.encoder_hidden is not None and method == "anchors":
        warn("Anchors have no hidden layers. For encoder_hidden to count, pass encoder='network'.")
    if given.input_noise and pool.own_points is not None:
        warn("input_noise is left out, since this metric or graph cannot say how large it is.")
    batches = "pairs" if is_network and emphasis and task.labels is None else "uniform"
    if is_network and start == "isomap" and emphasis < 0.3:
        # The graph of a thin sample has edges between a sheet's layers, which would fold it again.
        batches = batches if task.parameters.graph in (None, "sne") else "patches"
    learning_rate = 4e-3 if architecture.is_projected else 1e-3
    if method == "anchors" and task.parameters.prior is None:  # only fine detail is left to learn
        learning_rate /= 2
    learning_rate *= _UPDATE_SHARE if task.previous and method != "anchors" else 1
    noise = given_or(given.input_noise, _NOISE * min(emphasis / CURVES, 1) * is_network)
    return dataclasses.replace(
        given,
        learning_rate=given_or(given.learning_rate, learning_rate),
        multiplier_rate=given_or(given.multiplier_rate, 0.01),
        delay_objective=given_or(given.delay_objective, method == "paper"),
        batches=given_or(given.batches, batches),
        input_noise=noise if pool.own_points is None else 0.0,
    )
