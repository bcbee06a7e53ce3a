"""The two recipes: all that a fit chooses for itself, from measured properties of the data."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np
import optax
from jax import Array

from jlpae._fitting.emphasis import dial_at, neighbor_term
from jlpae._fitting.layouts import Layout
from jlpae._fitting.settings import Settings
from jlpae._math.constraints import Constraint
from jlpae._math.distances import Metric
from jlpae._math.graphs import cknn_graph, knn_graph, spanning_tree_graph
from jlpae._math.losses import GraphFn
from jlpae._models.architectures import PRESETS, Architecture
from jlpae._models.autoencoder import AutoEncoder
from jlpae._models.priors.base import Prior
from jlpae._training.batch import Batch
from jlpae._training.trainer import Trainer, constraint_names, make_trainer

_LEAST_RECONSTRUCTION_WEIGHT = 0.05
# Beside the neighbour loss, the plain model's whole loss weighs this many times the KL.
_WEIGHT_OVER_KL = 50.0

# Each maps the number of neighbours and δ to a graph function. A new graph is one more line.
GRAPHS: dict[str, Any] = {
    "cknn": lambda k, delta: functools.partial(cknn_graph, n_neighbors=k, delta=delta),
    "knn": lambda k, delta: functools.partial(knn_graph, n_neighbors=k),
    "vr": lambda k, delta: spanning_tree_graph,
    "sne": lambda k, delta: "sne",
}


@dataclasses.dataclass(frozen=True)
class Request:
    """The estimator's parameters, checked, with None for "auto"."""

    n_components: int
    graph: str | GraphFn | None
    prior: Any
    recipe: str
    n_neighbors: int
    metric: Metric
    neighbor_emphasis: float | None
    reconstruction_bound: float | None
    topology_bound: float | None
    standardize: bool
    architecture: str | None
    encoder: Any
    decoder: Any
    settings: Settings
    n_steps: int | None
    batch_size: int | None


@dataclasses.dataclass(frozen=True)
class Plan:
    """All that shapes the compiled step. Fits with equal plans and shapes share one compilation."""

    model: AutoEncoder
    graph: str | GraphFn | None
    n_neighbors: int
    metric: Metric
    paper: bool
    emphasis: float
    n_steps: int
    batch_size: int
    settings: Settings  # with the recipe's choices filled in

    @property
    def constraints(self) -> tuple[str, ...]:
        return constraint_names(self.model.prior is not None, self.graph is not None)


def is_code(parameter: Any) -> bool:
    """Whether a parameter is the user's own function or module, which cannot be stored."""
    return callable(parameter) or isinstance(parameter, Prior)


def choose_architecture(request: Request, row_shape: tuple[int, ...]) -> Architecture:
    preset, size, settings = request.architecture, request.n_components, request.settings
    paper = request.recipe == "paper"
    if preset is None and (paper or request.encoder is not None or request.decoder is not None):
        preset = "cifar10" if paper and len(row_shape) == 3 and row_shape[2] == 3 else "mocap"
    if preset == "cifar10" and len(row_shape) != 3:
        raise ValueError(
            "architecture='cifar10' needs images of shape (n, height, width, channels), "
            f"but each row has shape {row_shape}."
        )
    d = math.prod(row_shape)
    n_axes = d if d <= max(128, 2 * size + 1) else max(127, 2 * size)
    width = max(128, 2 * size)
    encoder, decoder = PRESETS[preset] if preset else ((width,) * 4, (width,) * 2)
    return Architecture(
        networks={None: "projected", "cifar10": "convolutional"}.get(preset, "dense"),
        n_components=size,
        feature_shape=row_shape if preset else (n_axes + (n_axes < d),),
        encoder_hidden=_given(settings.encoder_hidden, encoder),
        decoder_hidden=_given(settings.decoder_hidden, decoder),
        n_axes=n_axes,
        n_encoded_axes=max(48, 2 * size),
        prior=request.prior if isinstance(request.prior, str | None) else "own",
        prior_width=256 if paper or size > 16 else 64,
        n_pseudo_inputs=settings.n_pseudo_inputs,
        widen_prior=not paper,
    )


def choose_batch_size(request: Request, sizes: Architecture) -> int:
    return request.batch_size or (64 if sizes.networks == "convolutional" else 256)


def choose_plan(
    request: Request, sizes: Architecture, model: AutoEncoder, layout: Layout, n_rows: int
) -> Plan:
    paper, given = request.recipe == "paper", request.settings
    emphasis = request.neighbor_emphasis
    if emphasis is None:
        # Data that lies flat needs no help: equation 1 alone keeps it, and exactly.
        need = np.interp(layout.recall, [0.7, 0.85], [0.5, 0.0])
        emphasis = 0.0 if paper or request.graph != "cknn" else round(float(need), 1)
    projected, dial = sizes.networks == "projected", dial_at(emphasis)
    batch_size = min(choose_batch_size(request, sizes), n_rows)
    batches = "pairs" if emphasis else "uniform"
    start = _given(given.start, "random" if paper else layout.name)
    if not paper and start == "isomap" and emphasis < 0.3 and request.graph not in (None, "sne"):
        # The graph of a thin sample has edges between a sheet's layers, which would fold it again.
        batches = "patches"
    settings = dataclasses.replace(
        given,
        learning_rate=_given(given.learning_rate, 4e-3 if projected else 1e-3),
        multiplier_rate=_given(given.multiplier_rate, 0.01),
        delay_objective=_given(given.delay_objective, paper),
        start=start,
        batches=_given(given.batches, batches),
        # The noise's size comes from distances, which under another metric are not the inputs'.
        input_noise=0.0 if callable(request.metric) else _given(given.input_noise, dial.noise),
        checkpoint_every=1,  # has no bearing on the step
    )
    n_steps = 5000 if paper else dial.n_steps
    n_steps = 50 * round(n_steps * np.interp(n_rows, [100, 1000], [0.25, 1]) / 50)
    return Plan(
        model=model,
        graph=request.graph,
        n_neighbors=request.n_neighbors,
        # Rows under the cosine metric have unit length, and chords order them as angles do.
        metric=request.metric if callable(request.metric) else "euclidean",
        paper=paper,
        emphasis=emphasis,
        n_steps=request.n_steps or n_steps,
        batch_size=batch_size,
        settings=settings,
    )


def constraint_rules(plan: Plan, bounds: dict[str, float]) -> dict[str, Constraint]:
    """How each multiplier moves."""
    rules = {}
    for name, bound in bounds.items():
        rate = (plan.settings.multiplier_rate or 0) / bound
        if plan.model.prior is not None:
            # Where the KL's pull on the posterior's width would balance an error of this size.
            balance = float(np.clip(plan.model.prior.n_components / (2 * bound), 1, 1e4))
            least = 0.0 if plan.paper else _least_weight(plan, name)
            rule = Constraint(bound, rate, max(balance, least), least, 1e4)
        elif plan.paper:
            rule = Constraint(bound, rate, maximum=1e2)
        else:
            # An eager multiplier would fold the map before the decoder has had time to learn.
            rule = Constraint(
                bound, rate * min(bound / 0.05, 1), 1.0, _LEAST_RECONSTRUCTION_WEIGHT, 1e2
            )
        # A value hovers around what its multiplier aims at, so the default aims a little lower.
        rules[name] = rule._replace(wait=True) if plan.paper else rule._replace(bound=0.95 * bound)
    return rules


def build_trainer(plan: Plan) -> Trainer:
    """The bounds here are placeholders: the step reads the real ones from its state."""
    graph_fn: Any = plan.graph
    if isinstance(graph_fn, str):
        graph_fn = GRAPHS[graph_fn](plan.n_neighbors, plan.settings.delta)
    return make_trainer(
        plan.model,
        _optimizer(plan),
        dict.fromkeys(plan.constraints, 1.0),
        graph_fn=graph_fn,
        metric=plan.metric,
        _extra_loss_fn=functools.partial(_neighbor_term, plan) if plan.emphasis else None,
    )


def _optimizer(plan: Plan) -> optax.GradientTransformation:
    peak: Any = plan.settings.learning_rate
    if plan.paper:
        return optax.adam(peak)
    rise = max(plan.n_steps // 30, 1)
    phases = [
        optax.linear_schedule(peak / rise, peak, rise),
        optax.linear_schedule(peak, 0.0, max(plan.n_steps - rise, 1)),
    ]
    adam = optax.adam(optax.join_schedules(phases, [rise]), b2=0.99)
    if plan.settings.batches != "patches":
        return adam
    # Patches hardly resist bending, so large steps would let an unrolled sheet curl up again.
    return optax.chain(adam, optax.masked(optax.scale(0.05), _only_encoder))


def _only_encoder(learned: tuple[Any, Array]) -> Any:
    return {name: name == "encoder" for name in learned[0]}, False


def _least_weight(plan: Plan, name: str) -> float:
    """With a prior, the neighbour loss must not outweigh the rest more than it does without."""
    share = 1 if name == "topology" else _LEAST_RECONSTRUCTION_WEIGHT
    return _WEIGHT_OVER_KL * share if plan.emphasis else 1.0


def _neighbor_term(
    plan: Plan, d_x: Array, d_z: Array, batch: Batch, step: Array, axis_name: str | None
) -> Array:
    early = step < plan.n_steps // 4
    dial = dial_at(plan.emphasis, plan.settings.omit)
    loss = neighbor_term(dial, d_x, d_z, batch, early, axis_name)
    return loss * (_WEIGHT_OVER_KL if plan.model.prior else 1)


def _given(value: Any, default: Any) -> Any:
    return default if value is None else value
