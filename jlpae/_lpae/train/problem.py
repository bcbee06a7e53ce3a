"""The constrained problem that a plan stands for, and its trainer."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jlpae import layout
from jlpae._lpae.parameters import Graph, Parameters
from jlpae._lpae.train.job import Job
from jlpae._math.constraints import Constraint
from jlpae._math.distances import Metric, pairwise_distances
from jlpae._math.losses import neighbor_loss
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
# The neighbour loss at an emphasis of 0.5: its weight beside equation 1, the width of a typical
# row's kernel in a latent space of unit spread, and its exaggeration early and late.
_NEIGHBOR_WEIGHT, _KERNEL_WIDTH, _EXAGGERATION = 0.56, 0.3, (6.5, 1.3)
_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Problem:
    """A pytree. Problems that differ only in their numbers share one compiled step."""

    model: AutoEncoder = dataclasses.field(metadata=_STATIC)
    graph: Graph = dataclasses.field(metadata=_STATIC)
    metric: Metric = dataclasses.field(metadata=_STATIC)
    paper: bool = dataclasses.field(metadata=_STATIC)
    batches: str = dataclasses.field(metadata=_STATIC)
    is_held: bool = dataclasses.field(metadata=_STATIC)
    n_steps: int
    learning_rate: float
    input_noise: float | None
    neighbor_weight: float | None
    density_weight: float
    constraints: dict[str, Constraint]
    delay_objective: bool


def make_problem(job: Job) -> Problem:
    """Without bounds, the weights are held still and the KL is left out, to measure what fits."""
    parameters, plan = job.task.parameters, job.plan
    settings, has_prior = plan.settings, parameters.prior is not None
    assert settings.batches and settings.learning_rate
    bounds = plan.bounds or dict.fromkeys(parameters.constraints, _TYPICAL_BOUND)
    rule_for = functools.partial(
        make_constraint, parameters, settings.multiplier_rate or 0, plan.emphasis
    )
    rules = {name: rule_for(name, bound) for name, bound in bounds.items()}
    if plan.bounds is None:  # a bound that cannot be met keeps a delayed objective out
        rules = {name: rule._replace(bound=-1.0, rate=0.0) for name, rule in rules.items()}
    odds = plan.emphasis / max(1 - plan.emphasis, 0.05)
    return Problem(
        model=job.model,
        graph=parameters.trained_graph,
        metric=job.pool.metric,
        paper=plan.method == "paper",
        batches=settings.batches,
        n_steps=plan.n_steps,
        learning_rate=float(settings.learning_rate),
        input_noise=float(settings.input_noise) if settings.input_noise else None,
        is_held=plan.is_held,
        neighbor_weight=_NEIGHBOR_WEIGHT * odds if odds and not plan.is_held else None,
        density_weight=float(parameters.density_weight),
        constraints=rules,
        delay_objective=bool(settings.delay_objective) if plan.bounds else has_prior,
    )


def build_trainer(problem: Problem) -> Trainer:
    return make_trainer(
        problem.model,
        _optimizer(problem),
        problem.constraints,
        terms=terms_of(problem),
        metric=problem.metric,
        delay_objective=problem.delay_objective,
        **problem.graph.options,
    )


def terms_of(problem: Problem) -> dict[str, TermFn]:
    if problem.is_held:
        return {"layout": lambda _, out, x, aux: layout_term(problem.model, out.z, aux["place"])}
    if problem.neighbor_weight is not None:
        return {"neighbors": functools.partial(_neighbors, problem)}
    return {}


def make_constraint(
    parameters: Parameters, rate: float, emphasis: float, name: str, bound: float
) -> Constraint:
    """How a multiplier starts and moves."""
    paper, rate = parameters.recipe == "paper", rate / bound
    if parameters.prior is not None:
        # Where the KL's pull on the posterior's width would balance an error of this size.
        balance = float(np.clip(parameters.n_components / (2 * bound), 1, _MAX_WEIGHT_OVER_KL))
        least = 0.0 if paper else _least_weight_over_kl(emphasis, name)
        rule = Constraint(bound, rate, max(balance, least), least, _MAX_WEIGHT_OVER_KL)
    elif paper:
        rule = Constraint(bound, rate, minimum=0.0, maximum=_MAX_WEIGHT)
    else:
        rate *= min(bound / _TIGHT_BOUND, 1)
        rule = Constraint(bound, rate, minimum=_LEAST_RECONSTRUCTION_WEIGHT, maximum=_MAX_WEIGHT)
    return (
        rule._replace(bound=float(bound), wait=True) if paper else rule._replace(bound=_AIM * bound)
    )


def _least_weight_over_kl(emphasis: float, name: str) -> float:
    """With a prior, the neighbour loss must not outweigh the rest more than it does without."""
    share = 1 if name == "topology" else _LEAST_RECONSTRUCTION_WEIGHT
    return _WEIGHT_OVER_KL * share if emphasis else 1.0


def _optimizer(problem: Problem) -> optax.GradientTransformation:
    if problem.paper:
        return optax.adam(problem.learning_rate)
    adam = optax.adam(functools.partial(_rise_and_fall, problem), b2=0.99)
    if isinstance(problem.model.encoder, AnchorEncoder):
        # Adam's pass over the fixed centres would cost more than all the rest.
        mask = functools.partial(jax.tree.map_with_path, lambda p, _: p[-1].key not in FIXED_PARAMS)
        adam, pace = optax.masked(adam, mask), _PACE_OF_ANCHORS
    elif problem.batches == "patches":
        pace = _PACE_ON_PATCHES
    else:
        return adam
    paced = optax.masked(optax.scale(pace), lambda params: {n: n == "encoder" for n in params})
    return optax.chain(adam, paced)


def _rise_and_fall(problem: Problem, step: Array) -> Array:
    """Up in the first thirtieth of the steps, then down to 0. Optax's need a static length."""
    rise = jnp.maximum(problem.n_steps // 30, 1)
    rising = (1 + step * (1 - 1 / rise)) / rise
    falling = 1 - (step - rise) / jnp.maximum(problem.n_steps - rise, 1)
    return problem.learning_rate * jnp.where(step < rise, rising, falling)


def layout_term(model: AutoEncoder, z: Array, places: Array) -> Array:
    return layout.loss(z, places) * (_WEIGHT_OVER_KL if model.prior else 1)


def _neighbors(problem: Problem, params: Params, output: Output, x: Array, aux: Aux) -> Array:
    assert output.distances is not None and problem.neighbor_weight is not None
    loss = neighbor_loss(
        output.distances,
        pairwise_distances(output.z),
        aux["radius"],
        _KERNEL_WIDTH * aux["relative_radius"] ** problem.density_weight,
        exaggeration=jnp.where(output.step < problem.n_steps // 4, *_EXAGGERATION),
        intrusion_weight=12,
        extrusion_weight=45,
    )
    return loss * problem.neighbor_weight * (_WEIGHT_OVER_KL if problem.model.prior else 1)
