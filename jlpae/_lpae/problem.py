"""The constrained problem that a plan stands for, and its trainer."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jlpae import layout
from jlpae._lpae.emphasis import Dial, dial_at, neighbor_term
from jlpae._lpae.parameters import GRAPHS, Parameters
from jlpae._lpae.recipes import Plan
from jlpae._math.constraints import Constraint
from jlpae._math.distances import Metric
from jlpae._math.losses import GraphFn
from jlpae._math.trees import Aux, Params
from jlpae._models.anchors import FIXED_PARAMS, AnchorEncoder
from jlpae._models.autoencoder import AutoEncoder
from jlpae._training.terms import Output, TermFn
from jlpae._training.trainer import Trainer, make_trainer

_LEAST_RECONSTRUCTION_WEIGHT = 0.05
# Beside the neighbour loss, the plain model's whole loss weighs this many times the KL.
_WEIGHT_OVER_KL = 50.0
# A value hovers around what its multiplier aims at, so the default aims a little under the bound.
_AIM = 0.95
# Under this bound, an eager multiplier would fold the map before the decoder has learnt.
_TIGHT_BOUND = 0.05
_MAX_WEIGHT, _MAX_WEIGHT_OVER_KL = 1e2, 1e4
# The weights are those for this bound while the real bounds are still being measured.
_TYPICAL_BOUND = 0.1
# Patches hardly resist bending, so full steps would let an unrolled sheet curl up again.
_PACE_ON_PATCHES = 0.05
# An anchor is in few batches, so Adam takes long steps on it, which would blur the map close up.
_PACE_OF_ANCHORS = 0.4
_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Problem:
    """A pytree. Problems that differ only in their numbers share one compiled step."""

    model: AutoEncoder = dataclasses.field(metadata=_STATIC)
    graph: str | GraphFn | None = dataclasses.field(metadata=_STATIC)
    n_neighbors: int = dataclasses.field(metadata=_STATIC)
    delta: float = dataclasses.field(metadata=_STATIC)
    metric: Metric = dataclasses.field(metadata=_STATIC)
    paper: bool = dataclasses.field(metadata=_STATIC)
    batch_size: int = dataclasses.field(metadata=_STATIC)
    batches: str = dataclasses.field(metadata=_STATIC)
    follows_layout: bool = dataclasses.field(metadata=_STATIC)
    n_steps: int
    learning_rate: float
    input_noise: float | None
    dial: Dial | None  # of the neighbour loss, if there is one
    constraints: dict[str, Constraint]
    delay_objective: bool


def make_problem(parameters: Parameters, plan: Plan) -> Problem:
    """Without bounds, the weights are held still and the KL is left out, to measure what fits."""
    settings, has_prior = plan.settings, parameters.prior is not None
    assert settings.batches and settings.learning_rate
    bounds = plan.bounds or dict.fromkeys(parameters.constraints, _TYPICAL_BOUND)
    rules = {name: _constraint(parameters, plan, name, bound) for name, bound in bounds.items()}
    if plan.bounds is None:  # a bound that cannot be met keeps a delayed objective out
        rules = {name: rule._replace(bound=-1.0, rate=0.0) for name, rule in rules.items()}
    dial = dial_at(plan.emphasis, settings.omit)
    dial = dial._replace(width_power=parameters.density_weight * dial.width_power)
    return Problem(
        model=plan.model(parameters),
        graph=parameters.graph,
        n_neighbors=parameters.n_neighbors,
        delta=settings.kernel_length if parameters.graph == "sne" else settings.delta,
        metric="euclidean" if plan.has_given_graph else parameters.own_metric or "euclidean",
        paper=parameters.recipe == "paper",
        batch_size=plan.batch_size,
        batches=settings.batches,
        n_steps=plan.n_steps,
        learning_rate=float(settings.learning_rate),
        input_noise=float(settings.input_noise) if settings.input_noise else None,
        follows_layout=plan.follows_layout,
        dial=dial if plan.emphasis and not plan.follows_layout else None,
        constraints=rules,
        delay_objective=bool(settings.delay_objective) if plan.bounds else has_prior,
    )


def build_trainer(problem: Problem) -> Trainer:
    graph: dict[str, Any] = {"graph_fn": problem.graph}
    if isinstance(problem.graph, str):
        graph = GRAPHS[problem.graph](problem.n_neighbors, problem.delta)
    return make_trainer(
        problem.model,
        _optimizer(problem),
        problem.constraints,
        terms=terms_of(problem),
        metric=problem.metric,
        delay_objective=problem.delay_objective,
        **graph,
    )


def terms_of(problem: Problem) -> dict[str, TermFn]:
    if problem.follows_layout:
        return {"layout": functools.partial(_layout, problem)}
    return {} if problem.dial is None else {"neighbors": functools.partial(_neighbors, problem)}


def _constraint(parameters: Parameters, plan: Plan, name: str, bound: float) -> Constraint:
    """How a multiplier starts and moves."""
    paper, rate = parameters.recipe == "paper", (plan.settings.multiplier_rate or 0) / bound
    if parameters.prior is not None:
        # Where the KL's pull on the posterior's width would balance an error of this size.
        balance = float(np.clip(parameters.n_components / (2 * bound), 1, _MAX_WEIGHT_OVER_KL))
        least = 0.0 if paper else _least_weight_over_kl(plan, name)
        rule = Constraint(bound, rate, max(balance, least), least, _MAX_WEIGHT_OVER_KL)
    elif paper:
        rule = Constraint(bound, rate, maximum=_MAX_WEIGHT)
    else:
        rate *= min(bound / _TIGHT_BOUND, 1)
        rule = Constraint(bound, rate, minimum=_LEAST_RECONSTRUCTION_WEIGHT, maximum=_MAX_WEIGHT)
    return (
        rule._replace(bound=float(bound), wait=True) if paper else rule._replace(bound=_AIM * bound)
    )


def _least_weight_over_kl(plan: Plan, name: str) -> float:
    """With a prior, the neighbour loss must not outweigh the rest more than it does without."""
    share = 1 if name == "topology" else _LEAST_RECONSTRUCTION_WEIGHT
    return _WEIGHT_OVER_KL * share if plan.emphasis else 1.0


def _optimizer(problem: Problem) -> optax.GradientTransformation:
    if problem.paper:
        return optax.adam(problem.learning_rate)
    adam = optax.adam(functools.partial(_rise_and_fall, problem), b2=0.99)
    if isinstance(problem.model.encoder, AnchorEncoder):
        # Adam's pass over the fixed centres would cost more than all the rest.
        adam, pace = optax.masked(adam, _all_but_fixed), _PACE_OF_ANCHORS
    elif problem.batches == "patches":
        pace = _PACE_ON_PATCHES
    else:
        return adam
    return optax.chain(adam, optax.masked(optax.scale(pace), _only_encoder))


def _rise_and_fall(problem: Problem, step: Array) -> Array:
    """Up in the first thirtieth of the steps, then down to 0. Optax's need a static length."""
    rise = jnp.maximum(problem.n_steps // 30, 1)
    rising = (1 + step * (1 - 1 / rise)) / rise
    falling = 1 - (step - rise) / jnp.maximum(problem.n_steps - rise, 1)
    return problem.learning_rate * jnp.where(step < rise, rising, falling)


def _only_encoder(params: Params) -> dict[str, bool]:
    return {name: name == "encoder" for name in params}


def _all_but_fixed(params: Params) -> Params:
    return jax.tree.map_with_path(lambda path, _: path[-1].key not in FIXED_PARAMS, params)


def _layout(problem: Problem, params: Params, output: Output, x: Array, aux: Aux) -> Array:
    return layout.loss(output.z, aux["place"]) * (_WEIGHT_OVER_KL if problem.model.prior else 1)


def _neighbors(problem: Problem, params: Params, output: Output, x: Array, aux: Aux) -> Array:
    assert problem.dial is not None
    loss = neighbor_term(problem.dial, output, aux, early=output.step < problem.n_steps // 4)
    return loss * (_WEIGHT_OVER_KL if problem.model.prior else 1)
