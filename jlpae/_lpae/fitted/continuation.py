"""A trainer that goes on where a fit ended: its losses and its state, for raw rows."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jlpae._data.preprocessing import measured
from jlpae._lpae.fitted.functions import as_features, as_raw_rows
from jlpae._lpae.fitted.inference import FittedAutoEncoder, full_precision
from jlpae._lpae.parameters import Parameters
from jlpae._lpae.settings import given_or
from jlpae._lpae.summary import FitSummary
from jlpae._lpae.train.problem import layout_term, make_constraint
from jlpae._math.constraints import Bound, Constraint
from jlpae._math.trees import Aux, Params
from jlpae._support.errors import InputError
from jlpae._training.batch import Batch, as_batch
from jlpae._training.state import TrainState
from jlpae._training.terms import Output, TermFn
from jlpae._training.trainer import Trainer, make_trainer

# A new Adam's first steps are all of full length, which would shake a model that has settled.
_GENTLE_RATE = optax.linear_schedule(0.0, 2e-4, 50)


def to_trainer(
    fitted: FittedAutoEncoder,
    parameters: Parameters,
    summary: FitSummary,
    optimizer: optax.GradientTransformation | None,
    constraints: Mapping[str, Constraint | Bound],
    terms: Mapping[str, TermFn],
    hold: bool | None,
) -> tuple[Trainer, TrainState]:
    if not len(summary.history["step"]):
        raise InputError("This model has no fit to go on from. Use to_flax and make_trainer.")
    preprocessing, settings = fitted.preprocessing, parameters.settings
    # Earlier releases stored neither.
    scale = given_or(fitted.scale, fitted.unit / preprocessing.scale)
    is_shaped = given_or(fitted.is_shaped, summary.neighbor_emphasis > 0)
    terms = {name: _in_users_units(fitted, term_fn) for name, term_fn in terms.items()}
    if given_or(hold, is_shaped):
        terms = {"layout": functools.partial(_hold, fitted), **terms}
    was_met = all(result.met for result in summary.constraints.values())
    delays = given_or(settings.delay_objective, parameters.recipe == "paper")
    rules: dict[str, Any] = _last_rules(parameters, summary)
    for name, rule in constraints.items():
        is_new_bound = name in rules and not isinstance(rule, Constraint)
        rules[name] = rules[name]._replace(bound=rule) if is_new_bound else rule
    inner = make_trainer(
        fitted.model,
        optimizer or optax.adam(_GENTLE_RATE),
        rules,
        terms=terms,
        metric=parameters.own_metric or "euclidean",
        delay_objective=delays and not was_met,
        **parameters.trained_graph.options,
    )

    def read(x: Batch | Array, valid: Array | None) -> Batch:
        batch = as_batch(x, valid=valid)
        raw = jnp.asarray(batch.x)
        points = measured(preprocessing, raw.reshape(len(raw), -1))
        own = points if parameters.own_metric else None
        return batch._replace(x=as_features(fitted, raw), points=own, raw=raw)

    @full_precision()
    def init(key: Array, x: Array, *args: Any, valid: Array | None = None, **options: Any) -> Any:
        return inner.init(key, read(x, valid), *args, **options)

    @full_precision()
    def step(
        key: Array, state: TrainState, x: Array, *args: Any, valid: Any = None, **options: Any
    ) -> Any:
        return inner.step(key, state, read(x, valid), *args, **options)

    @full_precision()
    def prepare(x: Array, *, valid: Array | None = None) -> Batch:
        return as_batch(x, valid=valid)._replace(geometry=inner.prepare(read(x, valid)).geometry)

    # `noise_variance` is the last error of a cell, and the history has it as a share.
    row_error = summary.noise_variance / fitted.cell_variance(1)
    variance = row_error / (summary.constraints["reconstruction"].value or 1)
    blank = np.zeros((2, *fitted.row_shape), np.float32)
    state = jax.jit(init)(jax.random.key(0), blank, variance, params=fitted.variables)
    state = state._replace(step=jnp.int32(summary.history["step"][-1]))
    return Trainer(init, step, prepare), state.with_scale(scale)


def _last_rules(parameters: Parameters, summary: FitSummary) -> dict[str, Constraint]:
    """The fit's constraints, whose multipliers start where they were in its last round."""
    rules, rate = {}, given_or(parameters.settings.multiplier_rate, Constraint(0).rate)
    for name, (_, bound, met) in summary.constraints.items():
        rule = make_constraint(parameters, float(rate), summary.neighbor_emphasis, name, bound)
        least = max(rule.minimum or 0, np.finfo(np.float32).tiny)
        last = np.clip(summary.history[f"{name}_multiplier"][-1], least, rule.maximum)
        rules[name] = rule._replace(initial=float(last), wait=rule.wait and not met)
    return rules


def _hold(
    fitted: FittedAutoEncoder, params: Params, output: Output, x: Array, aux: Aux, valid: Array
) -> Array:
    """The layout and the neighbours are not stored, so the fitted map stands in for them."""
    posterior: Any = fitted.model.apply(fitted.variables, as_features(fitted, x), method="encode")
    places = jnp.where(valid[:, None], posterior.mean, output.z)  # padding is in its place
    return layout_term(fitted.model, output.z, places) / valid.mean()


def _in_users_units(fitted: FittedAutoEncoder, term_fn: TermFn) -> TermFn:
    """A term sees the map and the decoded rows as `transform` and `inverse_transform` give them."""

    @functools.wraps(term_fn)
    def converted(params: Params, output: Output, x: Array, aux: Aux, **options: Any) -> Array:
        z, posterior = optax.tree.scale(fitted.unit, (output.z, output.posterior))
        output = output._replace(z=z, posterior=posterior, scale=output.scale / fitted.unit)
        output = output._replace(reconstruction=as_raw_rows(fitted, output.reconstruction))
        return term_fn(params, output, x, aux, **options)

    return converted if callable(term_fn) else term_fn
